"""The base of every recipe's generators: both directions of Fig. 5 around one core."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from tfdomains.models.batch_context import BatchContext
from tfdomains.models.initializers import Initializers
from tfdomains.ops import nn
from tfdomains.types import Tensor
from tfinvauto import layers
from tfinvauto.config import Config
from tfinvauto.layers import reflection
from tfinvauto.networks.core import Core


class Translation(NamedTuple):
    images: Tensor
    penalty: Tensor = 0.0  # A regularizer for the generators' loss.


class Translator(keras.layers.Layer):
    """Dec_B(E(Enc_A(x))), or Dec_A(D(Enc_B(x))) when inverse, on images of any size.

    Attributes:
        stride: The ratio of the image size to the core's feature map size.
        receptive_radius: A bound on the distance in pixels at which an input affects the output.
    """

    stride: int
    receptive_radius: int

    def __init__(self, config: Config, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.config, initializers = config, Initializers(config.seed)
        self.encoder_a = self.build_encoder(config.channels_a, initializers, "encoder_a")
        self.encoder_b = self.build_encoder(config.channels_b, initializers, "encoder_b")
        self.decoder_a = self.build_decoder(config.channels_a, initializers, "decoder_a")
        self.decoder_b = self.build_decoder(config.channels_b, initializers, "decoder_b")
        self.build_statistics()
        self.core = Core(self.build_blocks(initializers), config.core_channels, "core")
        self.untied_core = None
        if not config.tied:
            blocks = self.build_blocks(initializers)
            self.untied_core = Core(blocks, config.core_channels, "untied_core")
        self.built = True

    # The recipe's interface.

    def build_encoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        raise NotImplementedError

    def build_decoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        raise NotImplementedError

    def build_blocks(self, initializers: Initializers) -> list[layers.TiedLayer]:
        raise NotImplementedError

    def build_discriminator(
        self, channels: int, initializers: Initializers, name: str
    ) -> keras.Layer:
        """Returns a network from standardized [images, *features] to a list of logit maps."""
        raise NotImplementedError

    def build_statistics(self) -> None:
        """Creates the non-trainable state that `standardize_images` reads."""

    def standardize_images(self, images: Tensor, domain: str) -> Tensor:
        """Returns the input of an encoder or a discriminator."""
        return images

    def get_statistics_updates(
        self, images: Tensor, domain: str, context: BatchContext
    ) -> list[tuple[keras.Variable, Tensor]]:
        """Returns the new values of that state after a training batch of real images."""
        return []

    def call_core(self, core: Core, features: Tensor, inverse: bool, kernels: Any) -> Tensor:
        return core(features, inverse=inverse, kernels=kernels)

    def encode_images(
        self, images: Tensor, inverse: bool, features: Sequence[Tensor]
    ) -> list[Tensor]:
        """Returns any skip connections, followed by the core's input."""
        encoder = self.encoder_b if inverse else self.encoder_a
        return [encoder(self.prepare_images(images, inverse))]

    def decode_features(
        self, images: Tensor, encoded: Sequence[Tensor], inverse: bool, style: Any
    ) -> Translation:
        """Translates `images`, from their skip connections followed by the core's output."""
        decoder = self.decoder_a if inverse else self.decoder_b
        return Translation(self.crop_padding(decoder(encoded[-1]), images))

    # Shared by the recipes.

    def call(
        self,
        images: Tensor,
        inverse: bool = False,
        kernels: Any = None,
        features: Sequence[Tensor] = (),
        style: Tensor | None = None,
    ) -> Translation:
        """Translates float images.

        Args:
            kernels: The result of `compute_kernels`, or None to compute it.
            features: The standardized backbone features of `pad_images(images)`.
            style: Style codes of the target domain: one, or one for each image.
        """
        core = self._get_core(inverse)
        kernels = core.compute_kernels() if kernels is None else kernels[-1 if inverse else 0]
        *skips, x = self.encode_images(images, inverse, features)
        encoded = [*skips, self.call_core(core, x, inverse, kernels)]
        return self.decode_features(images, encoded, inverse, style)

    def compute_kernels(self) -> list[Any]:
        """Returns the core's kernels, followed by the untied core's if there is one."""
        kernels = [core.compute_kernels() for core in self._get_cores()]
        return nn.prepare_kernels(kernels) if self.compute_dtype == "float32" else kernels

    def get_core_weights(self) -> list[keras.Variable]:
        return [weight for core in self._get_cores() for weight in core.weights]

    def compute_inversion_error(
        self, images: Tensor, inverse: bool, backbone_features: Sequence[Tensor]
    ) -> Tensor:
        features = self.encode_images(images, inverse, backbone_features)[-1]
        encoded = self._get_core(inverse)(features, inverse=inverse)
        reconstruction = self._get_core(not inverse)(encoded, inverse=not inverse)
        error, norm = (
            ops.sum(ops.square(ops.cast(values, "float32")))
            for values in (reconstruction - features, features)
        )
        return ops.sqrt(error / ops.maximum(norm, 1e-12))

    def _get_cores(self) -> list[Core]:
        return [self.core, self.untied_core] if self.untied_core else [self.core]

    def _get_core(self, inverse: bool) -> Core:
        return self._get_cores()[-1 if inverse else 0]

    def prepare_images(self, images: Tensor, inverse: bool) -> Tensor:
        """Returns the input of an encoder."""
        return self.pad_images(self.standardize_images(images, "b" if inverse else "a"))

    def crop_padding(self, maps: Tensor, images: Tensor) -> Tensor:
        _, height, width, _ = ops.shape(images)
        return maps[:, :height, :width]

    def pad_images(self, images: Tensor) -> Tensor:
        """Repeats the last row and column, up to a multiple of `stride` that the core accepts."""
        min_size = reflection.MIN_INPUT_SIZE * self.stride
        for axis in (1, 2):
            size = ops.shape(images)[axis]
            if isinstance(size, int):
                padded_size = max(size + -size % self.stride, min_size)
                if padded_size == size:
                    continue
            else:
                padded_size = ops.maximum(size + -size % self.stride, min_size)
            images = ops.take(images, ops.minimum(ops.arange(padded_size), size - 1), axis=axis)
        return images
