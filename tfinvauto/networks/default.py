"""The default recipe: a U-Net on backbone features, around a core of coupling blocks.

The discriminators are small heads on the same frozen features, as in Projected GAN (Sauer et al.,
2021). There is no normalization layer, which would discard an image's own brightness and color.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from tfdomains.models.initializers import Initializers
from tfdomains.ops import image_ops, nn
from tfdomains.types import Tensor
from tfinvauto import layers
from tfinvauto.config import Config
from tfinvauto.networks import backbone, blocks, carriers, moments, styles
from tfinvauto.networks.activation import SLOPE, LeakyReLU
from tfinvauto.networks.gain_and_shift import GainAndShiftTranslator
from tfinvauto.networks.translator import Translation
from tfinvauto.networks.upsampling import BilinearUpsampling2D

_HE_GAIN = 2 / (1 + SLOPE**2)
_BACKBONE_STRIDE, _BACKBONE_RADIUS = 16, 106  # Of the last stage, in pixels.
_FILM_WIDTH = 128
_HEAD_WIDTH = 64
_THUMBNAIL_STRIDE = 4
_SATURATION_LIMIT = 2.2  # Beyond it tanh passes little gradient, and training does not recover.


class DefaultTranslator(GainAndShiftTranslator):
    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config, name)
        core_stride = 2 ** (config.downsamplings + 1)
        self.stride = max(core_stride, _BACKBONE_STRIDE)
        self.receptive_radius = (
            _BACKBONE_RADIUS + _BACKBONE_STRIDE + (2 * config.blocks + 5) * core_stride
        )

    def build_encoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        return Encoder(self.config, channels, initializers, name)

    def build_decoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        return Decoder(self.config, channels, initializers, name)

    def build_blocks(self, initializers: Initializers) -> list[layers.TiedLayer]:
        """Alternates the sign of the gains, since W^T act(W v) always points along v at first."""
        return [
            layers.CouplingBlock(
                self.config.core_channels,
                0.2 * (-1) ** (index // 2),
                initializers.make_variance_scaling(_HE_GAIN / 4),
                name=f"block_{index}",
            )
            for index in range(self.config.blocks)
        ]

    def build_discriminator(
        self, channels: int, initializers: Initializers, name: str
    ) -> keras.Layer:
        """Returns a head on each backbone stage, and a PatchGAN on a thumbnail for the colors."""
        images, dtype = keras.Input((None, None, channels)), self.compute_dtype
        features = [keras.Input((None, None, n), dtype=dtype) for n in backbone.STAGE_CHANNELS]
        pixel_filters = max(1, 2 * self.config.filters // 3)
        thumbnails = keras.layers.AveragePooling2D(_THUMBNAIL_STRIDE, padding="same")(images)
        logits = blocks.apply_patch_discriminator(thumbnails, pixel_filters, initializers)[:1]
        for stage, x in enumerate(features):
            for index, (kernel_size, stride) in enumerate([(1, 1), (3, 1 if stage else 2)]):
                initializer = initializers.make_variance_scaling(_HE_GAIN)
                conv_name = f"stage_{stage}_conv_{index}"
                x = blocks.apply_conv(x, _HEAD_WIDTH, initializer, conv_name, kernel_size, stride)
                x = LeakyReLU(SLOPE)(x)
            initializer = initializers.make_variance_scaling(0.2)
            logits.append(blocks.apply_conv(x, 1, initializer, f"stage_{stage}_output", 1))
        return keras.Model([images, *features], logits, name=name)

    def encode_images(
        self, images: Tensor, inverse: bool, features: Sequence[Tensor]
    ) -> list[Tensor]:
        encoder = self.encoder_b if inverse else self.encoder_a
        return list(encoder(self.prepare_images(images, inverse), features))

    def decode_features(
        self, images: Tensor, encoded: Sequence[Tensor], inverse: bool, style: Any
    ) -> Translation:
        decoder = self.decoder_a if inverse else self.decoder_b
        logits = self.compute_logits(images, decoder(encoded, style), inverse)
        penalty = ops.mean(ops.relu(ops.abs(logits) - _SATURATION_LIMIT))
        return Translation(self.convert_logits(logits), penalty)


class Encoder(keras.layers.Layer):
    """Returns the skip connections from fine to coarse, and then the core's input."""

    def __init__(self, config: Config, channels: int, initializers: Initializers, name: str):
        super().__init__(name=name)
        widths = _get_widths(config)
        self.convs = [
            _build_conv(inputs, outputs, initializers, f"down_{level}", kernel_size=4, stride=2)
            for level, (inputs, outputs) in enumerate(
                zip([channels, *widths], widths, strict=False)
            )
        ]
        self.projections = [
            _build_conv(inputs, widths[-1], initializers, f"projection_{stage}", 1, gain=0.16)
            for stage, inputs in enumerate(backbone.STAGE_CHANNELS)
            if stage
        ]
        self.upsampling, self.built = BilinearUpsampling2D(), True

    def call(self, images: Tensor, features: Sequence[Tensor]) -> list[Tensor]:
        x, skips = images, []
        for conv in self.convs:
            skips.append(x := nn.leaky_relu(conv(x), SLOPE))
        # Stage 1 has the resolution of level 2.
        for level, (projection, maps) in enumerate(
            zip(self.projections, features[1:], strict=True), start=3
        ):
            # A gradient through the backbone would double the cost of the cycle pass.
            projected = projection(ops.stop_gradient(maps))
            for _ in range(len(self.convs), level):
                projected = self.upsampling(projected)
            if level < len(self.convs):
                projected = ops.average_pool(projected, 2 ** (len(self.convs) - level))
            x += projected
        return [*skips, x]


class Decoder(keras.layers.Layer):
    """Predicts a gain and a shift for every pixel. Both start at zero.

    Each level is modulated (FiLM) by the image's mean features and the style code.
    """

    def __init__(self, config: Config, channels: int, initializers: Initializers, name: str):
        super().__init__(name=name, autocast=False)
        widths = _get_widths(config)
        self.convs = [
            _build_conv(2 * width, width, initializers, f"up_{level}")
            for level, width in enumerate(widths[:-1])
        ]
        self.output_conv = _build_conv(widths[0], 4 * 2 * channels, None, "output")
        self.amplitudes = _build_conv(
            widths[0], widths[0], initializers, "amplitudes", 1, gain=0.25
        )
        code_size = styles.get_code_size(channels)
        self.feature_film = _build_conv(widths[-1], _FILM_WIDTH, initializers, "film", 1, gain=0.2)
        self.style_film = _build_conv(code_size, _FILM_WIDTH, initializers, "style_film", 1)
        self.modulations = [
            _build_conv(_FILM_WIDTH, 2 * width, None, f"modulation_{level}", 1)
            for level, width in enumerate(widths)
        ]
        self.upsampling, self.built = BilinearUpsampling2D(), True

    def call(self, encoded: Sequence[Tensor], style: Tensor | None) -> Tensor:
        *skips, x = encoded
        cached = moments.get_cached_moments(self, x)
        mean = cached[0][None] if cached else ops.mean(x, axis=(1, 2))
        if style is None:
            style = ops.zeros((1, self.style_film.kernel.shape[2]))
        hidden = self.feature_film(mean[:, None, None]) + self.style_film(style[:, None, None])
        hidden = nn.leaky_relu(hidden, SLOPE)

        def modulate(maps: Tensor, level: int) -> Tensor:
            scale, offset = ops.split(self.modulations[level](hidden), 2, axis=-1)
            return maps * (1 + scale) + offset

        x = modulate(x, -1)
        for level in reversed(range(len(self.convs))):
            coarse = self.convs[level](x)
            x = self.upsampling(coarse) + skips[level]
            if level == 0:
                x += self.upsampling(self.amplitudes(coarse)) * carriers.make_carriers(x)
            x = nn.leaky_relu(modulate(x, level), SLOPE)
        return _blur_maps(ops.cast(_shuffle_pixels(self.output_conv(x)), "float32"))


def _get_widths(config: Config) -> list[int]:
    return [config.filters * 2**level for level in range(config.downsamplings + 1)]


def _build_conv(
    inputs: int,
    outputs: int,
    initializers: Initializers | None,
    name: str,
    kernel_size: int = 3,
    stride: int = 1,
    gain: float = 1.0,
) -> keras.Layer:
    """Returns a built convolution. Without `initializers`, its kernel starts at zero."""
    initializer = initializers.make_variance_scaling(gain * _HE_GAIN) if initializers else "zeros"
    conv = keras.layers.Conv2D(
        outputs, kernel_size, stride, "same", kernel_initializer=initializer, name=name
    )
    conv.build((None, None, None, inputs))
    return conv


def _blur_maps(x: Tensor) -> Tensor:
    """Returns 2x2 means, which cancel the period-2 checkerboard of a sub-pixel convolution."""
    return image_ops.box_filter(x, 2)


def _shuffle_pixels(x: Tensor) -> Tensor:
    """Returns depth-to-space with a block size of 2."""
    count, height, width, channels = ops.shape(x)
    rows = ops.transpose(ops.reshape(x, (-1, width, 2, channels // 2)), (0, 2, 1, 3))
    return ops.reshape(rows, (count, 2 * height, 2 * width, channels // 4))
