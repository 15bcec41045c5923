"""The compact recipe: a shallow encoder and decoder around a core of reflection blocks.

Context comes from the core. There is no normalization layer, which would discard an image's own
brightness and color.
"""

from collections.abc import Sequence
from typing import Any

import keras

from tfdomains.models.initializers import Initializers
from tfdomains.types import Tensor
from tfinvauto import layers
from tfinvauto.config import Config
from tfinvauto.networks import blocks
from tfinvauto.networks.activation import SLOPE, LeakyReLU
from tfinvauto.networks.gain_and_shift import GainAndShiftTranslator
from tfinvauto.networks.translator import Translation
from tfinvauto.networks.upsampling import BilinearUpsampling2D


class CompactTranslator(GainAndShiftTranslator):
    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config, name)
        self.stride = 2 ** (config.downsamplings + 1)
        self.receptive_radius = (2 * config.blocks + 6) * self.stride

    def build_encoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        x = images = keras.Input((None, None, channels))
        for level in range(self.config.downsamplings + 1):
            width, initializer = (
                self.config.filters * 2**level,
                initializers.make_variance_scaling(),
            )
            x = blocks.apply_downsampling(x, width, initializer, f"down_{level}")
        return keras.Model(images, x, name=name)

    def build_decoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        """Returns a network that predicts a gain and a shift for every pixel.

        Both start at zero, so training starts from the input and not from its negative. They are
        upsampled bilinearly, because transposed convolutions leave checkerboard artifacts.
        """
        x = features = keras.Input((None, None, self.config.core_channels))
        for level in reversed(range(self.config.downsamplings)):
            x = blocks.apply_conv(
                x,
                self.config.filters * 2**level,
                initializers.make_variance_scaling(),
                f"up_{level}",
            )
            x = LeakyReLU(SLOPE)(BilinearUpsampling2D()(x))
        x = BilinearUpsampling2D(dtype="float32")(
            blocks.apply_conv(x, 2 * channels, "zeros", "output")
        )
        return keras.Model(features, x, name=name)

    def build_blocks(self, initializers: Initializers) -> list[layers.TiedLayer]:
        """Returns pairs of blocks with equal weights and opposite slopes, which nearly cancel."""
        config, core_layers = self.config, list[layers.TiedLayer]()
        seeds = [initializers.next_seed() for _ in range(0, config.blocks, 2)]
        for i in range(config.blocks):
            alpha = 1 / config.alpha if i % 2 else config.alpha
            core_layers += [
                layers.ReflectionBlock(
                    config.core_channels, alpha, seeds[i // 2], name=f"block_{i}"
                ),
                layers.TiedBias(config.core_channels, name=f"bias_{i}"),
            ]
        return core_layers

    def build_discriminator(
        self, channels: int, initializers: Initializers, name: str
    ) -> keras.Layer:
        images = keras.Input((None, None, channels))
        logits = blocks.apply_patch_discriminator(images, self.config.filters, initializers)
        return keras.Model([images], logits, name=name)

    def decode_features(
        self, images: Tensor, encoded: Sequence[Tensor], inverse: bool, style: Any
    ) -> Translation:
        decoded = (self.decoder_a if inverse else self.decoder_b)(encoded[-1])
        return Translation(self.convert_logits(self.compute_logits(images, decoded, inverse)))
