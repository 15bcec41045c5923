"""The encoder, decoder and discriminator as published (Tables 6, 7 and 8)."""

from typing import Any

import keras
from keras import ops

from tfdomains.models.initializers import Initializers
from tfdomains.ops import nn
from tfdomains.types import Shape, Tensor
from tfinvauto import layers
from tfinvauto.config import Config
from tfinvauto.networks import moments
from tfinvauto.networks.activation import SLOPE
from tfinvauto.networks.core import Core
from tfinvauto.networks.translator import Translator

# The paper gives neither; both are CycleGAN's, on which it builds.
_INITIAL_STDDEV = 0.02
_NORM_EPSILON = 1e-5
_CORE_STDDEV = 0.002  # From the usual 0.02, the features grow to millions.


@keras.saving.register_keras_serializable(package="tfinvauto")
class Conv(keras.layers.Conv2D):
    """Keras's convolution, with the CPU fast path."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.strides != (1, 1):
            return nn.strided_conv(inputs, kernel)
        return nn.conv(inputs, kernel, self.padding)


@keras.saving.register_keras_serializable(package="tfinvauto")
class ConvTranspose(keras.layers.Conv2DTranspose):
    """Keras's transposed convolution with stride 2 and no bias, with the CPU fast path."""

    def call(self, inputs: Tensor) -> Tensor:
        return nn.strided_conv(inputs, self.kernel, transpose=True)


@keras.saving.register_keras_serializable(package="tfinvauto")
class InstanceNorm(keras.layers.Layer):
    """Instance normalization without scale and offset, as in CycleGAN."""

    def call(self, inputs: Tensor) -> Tensor:
        if cached := moments.get_cached_moments(self, inputs):
            return (inputs - cached[0]) * ops.rsqrt(cached[1] + _NORM_EPSILON)
        return nn.instance_norm(inputs, _NORM_EPSILON)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape


class PaperTranslator(Translator):
    def __init__(self, config: Config, name: str) -> None:
        super().__init__(config, name)
        self.stride = 2**config.downsamplings
        self.receptive_radius = 6 + (2 * config.blocks + 4) * self.stride

    def build_encoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        filters, images = self.config.filters, keras.Input((None, None, channels))
        x = _conv_norm_relu(_reflection_pad(images), filters, 7, 1, initializers, "stem", "valid")
        for level in range(1, self.config.downsamplings + 1):
            x = _conv_norm_relu(x, filters * 2**level, 3, 2, initializers, f"down_{level}")
        return keras.Model(images, x, name=name)

    def build_decoder(self, channels: int, initializers: Initializers, name: str) -> keras.Layer:
        x = features = keras.Input((None, None, self.config.core_channels))
        for level in reversed(range(self.config.downsamplings)):
            filters = self.config.filters * 2**level
            x = _conv_norm_relu(
                x, filters, 3, 2, initializers, f"up_{level}", "same", ConvTranspose
            )
        initializer = initializers.make_normal(_INITIAL_STDDEV)
        x = Conv(channels, 7, kernel_initializer=initializer, name="output")(_reflection_pad(x))
        return keras.Model(features, keras.layers.Activation("tanh", dtype="float32")(x), name=name)

    def build_blocks(self, initializers: Initializers) -> list[layers.TiedLayer]:
        return [
            layers.TiedResidualBlock(
                self.config.core_channels,
                alpha=self.config.alpha,
                kernel_initializer=initializers.make_normal(_CORE_STDDEV),
                name=f"block_{i}",
            )
            for i in range(self.config.blocks)
        ]

    def build_discriminator(
        self, channels: int, initializers: Initializers, name: str
    ) -> keras.Layer:
        x = images = keras.Input((None, None, channels))
        for level, stride in enumerate((2, 2, 2, 1)):
            filters = self.config.filters * 2**level
            x = _conv_norm_relu(x, filters, 4, stride, initializers, f"conv_{level}")
        initializer = initializers.make_normal(_INITIAL_STDDEV)
        x = Conv(1, 4, padding="same", kernel_initializer=initializer, name="output")(x)
        return keras.Model([images], [x], name=name)

    def call_core(self, core: Core, features: Tensor, inverse: bool, kernels: Any) -> Tensor:
        """Rescales the features between blocks in float16, where they would overflow.

        The core has no bias and the decoder starts by normalizing, so the result is the same.
        """
        if self.compute_dtype != "float16":
            return super().call_core(core, features, inverse, kernels)
        blocks = list(zip(core.layers, kernels, strict=True))
        for block, block_kernels in reversed(blocks) if inverse else blocks:
            features = block(features, inverse=inverse, kernels=block_kernels)
            magnitude = ops.mean(ops.abs(features), axis=(1, 2, 3), keepdims=True)
            features = features / ops.stop_gradient(ops.maximum(magnitude, 1.0))
        return features


def _reflection_pad(x: Tensor) -> Tensor:
    return ops.pad(x, [(0, 0), (3, 3), (3, 3), (0, 0)], "reflect")


def _conv_norm_relu(
    x: Tensor,
    filters: int,
    kernel_size: int,
    stride: int,
    initializers: Initializers,
    name: str,
    padding: str = "same",
    layer_class: type[keras.Layer] = Conv,
) -> Tensor:
    arguments = {"use_bias": False, "kernel_initializer": initializers.make_normal(_INITIAL_STDDEV)}
    x = layer_class(filters, kernel_size, stride, padding, name=name, **arguments)(x)
    return keras.layers.LeakyReLU(SLOPE)(InstanceNorm()(x))
