"""Convolution, batch normalization and ReLU: the unit of the encoders and the generators."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
from keras import ops

from tfcdaae.networks.normalization import DomainSpecificBatchNorm, NormalizationContext
from tfdomains.models.initializers import Initializers
from tfdomains.ops import nn
from tfdomains.types import Tensor

# Below He's 2: normalization follows, so smaller kernels only speed up early training.
_INITIALIZER_GAIN = 0.5


class FeatureShape(NamedTuple):
    """The shape of a square feature map."""

    size: int
    channels: int


class BlockSpec(NamedTuple):
    """A block's output shape, kernel size and activation.

    The input size determines the stride: 1 for an equal output size, 2 for half of it, and a
    transposed 2 for twice it. Kernel size 0 is a dense layer over the whole feature map.
    """

    output_shape: FeatureShape
    kernel_size: int
    use_norm: bool = True  # Otherwise the block has a bias.
    use_relu: bool = True


def downsample_size(size: int, times: int = 1) -> int:
    return int(-(-size // 2**times))


class Block(keras.layers.Layer):
    """One `BlockSpec`, with batch normalization statistics for each of `domains`."""

    def __init__(
        self,
        input_shape: FeatureShape,
        spec: BlockSpec,
        domains: str,
        initializers: Initializers,
        name: str,
    ) -> None:
        super().__init__(name=name)
        self.input_size, self.spec = input_shape.size, spec
        (size, channels), kernel_size = spec.output_shape, spec.kernel_size
        self.is_transposed = bool(kernel_size) and size > self.input_size
        shape: tuple[int, ...] = (kernel_size, kernel_size, input_shape.channels, channels)
        if not kernel_size:
            shape = (self.input_size**2 * input_shape.channels, size**2 * channels)
        elif self.is_transposed:
            shape = (kernel_size, kernel_size, channels, input_shape.channels)
        self.kernel = self.add_weight(
            shape, initializers.make_variance_scaling(_INITIALIZER_GAIN), name="kernel"
        )
        self.norm: DomainSpecificBatchNorm | None = None
        if spec.use_norm:
            self.norm = DomainSpecificBatchNorm(channels, domains, "norm")
        else:
            self.bias = self.add_weight((channels,), "zeros", name="bias")
        self.built = True

    def call(self, inputs: Tensor, *, normalization: NormalizationContext) -> Tensor:
        if self.norm is None:
            x = self._convolve(inputs, self.kernel) + self.bias
        elif normalization.batch_context is not None:
            x = self.norm(self._convolve(inputs, self.kernel), normalization=normalization)
        else:
            # The moving statistics scale the smaller tensor: a convolution's kernel, or a dense
            # layer's outputs. TensorFlow fuses `ops.add`, unlike `+`, with the convolution.
            scale, offset = self.norm.get_scale_and_offset(normalization.domain, inputs.dtype)
            if self.spec.kernel_size:
                kernel = self.kernel * (scale[:, None] if self.is_transposed else scale)
                x = ops.add(self._convolve(inputs, kernel), offset)
            else:
                x = self._convolve(inputs, self.kernel) * scale + offset
        return ops.relu(x) if self.spec.use_relu else x

    def _convolve(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        size, channels = self.spec.output_shape
        if not self.spec.kernel_size:
            rows = ops.matmul(ops.reshape(inputs, (-1, kernel.shape[0])), kernel)
            return ops.reshape(rows, (-1, size, size, channels))
        if size == self.input_size:
            return nn.conv(inputs, kernel, "same")
        outputs = nn.strided_conv(inputs, kernel, transpose=self.is_transposed)
        return outputs if outputs.shape[1] == size else outputs[:, :size, :size]


class BlockStack(keras.layers.Layer):
    """A sequence of blocks."""

    def __init__(
        self,
        input_shape: FeatureShape,
        specs: Sequence[BlockSpec],
        domains: str,
        initializers: Initializers,
        name: str,
    ) -> None:
        super().__init__(name=name)
        shapes = [input_shape, *(spec.output_shape for spec in specs)]
        self.blocks = [
            Block(shapes[i], spec, domains, initializers, f"block_{i}")
            for i, spec in enumerate(specs)
        ]
        self.feature_shape = shapes[-1]
        self.built = True

    def call(self, inputs: Tensor, *, normalization: NormalizationContext) -> Tensor:
        for block in self.blocks:
            inputs = block(inputs, normalization=normalization)
        return inputs
