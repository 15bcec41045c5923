"""TensorFlow CPU implementations of `nn`'s operations, their gradients, and when they apply."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from keras import ops

from tfdomains import onednn
from tfdomains.ops import winograd
from tfdomains.ops.winograd import WinogradKernel
from tfdomains.types import Size, Tensor

# Shapes from which each implementation is no slower than the reference: see benchmarks/routes.py.
# With fewer channels, use the reference convolution: its lower rounding error inverts better.
_MIN_WINOGRAD_CHANNELS = 128  # Of both the input and the output.
_MIN_WINOGRAD_SIZE = 12  # Smaller feature maps waste too much of each tile on padding.
_MIN_WINOGRAD_PIXELS, _MIN_PREPARED_PIXELS = 24 * 24, 16 * 16  # In a batch.
_MAX_FEW_CHANNELS = 4  # Of the input or the output. oneDNN computes 16 outputs as fast as one.
_MIN_FEW_CHANNELS_KERNEL_SIZE = 7
_MIN_LARGE_SIZE = 64  # For few channels.

type Gradients = Callable[[Tensor], tuple[Any, ...]]


def is_cpu_without_xla() -> bool:
    """Returns whether operations run on a CPU, and not through XLA."""
    only_cpus = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
    return only_cpus and tf.__internal__.get_enclosing_xla_context() is None


def prepare_kernel(weights: Tensor) -> Tensor | WinogradKernel:
    if not _fits_winograd(weights):
        return weights
    return WinogradKernel(
        weights, *(winograd.transform_kernel(weights, transpose) for transpose in (False, True))
    )


def should_use_fast_conv(inputs: Tensor, weights: Tensor, is_prepared: bool) -> bool:
    height, width = _get_static_size(inputs)
    if _fits_winograd(weights):
        min_pixels = _MIN_PREPARED_PIXELS if is_prepared else _MIN_WINOGRAD_PIXELS
        return (
            min(height, width) >= _MIN_WINOGRAD_SIZE
            and (inputs.shape[0] or 1) * height * width >= min_pixels
        )
    has_few_channels = (
        weights.shape[0] >= _MIN_FEW_CHANNELS_KERNEL_SIZE
        and min(weights.shape[2:]) <= _MAX_FEW_CHANNELS
    )
    return has_few_channels and min(height, width) >= _MIN_LARGE_SIZE


def conv(
    inputs: Tensor, kernel: Tensor | WinogradKernel, padding: str, transpose: bool, allows_xla: bool
) -> Tensor:
    """XLA fuses Winograd's transforms and has the faster batched product, unless oneDNN is on.

    It compiles for each size, so it is used only in a graph whose image size is fixed.
    """
    uses_xla = (
        allows_xla
        and _fits_winograd(tf.nest.flatten(kernel)[0])
        and all(inputs.shape[1:3])
        and not (tf.executing_eagerly() or onednn.is_enabled())
    )
    call = functools.partial(_call_as_function, uses_xla=uses_xla)

    @tf.custom_gradient
    def convolve(inputs: Tensor, *kernel: Tensor) -> tuple[Tensor, Gradients]:
        def compute_gradients(upstream: Tensor) -> tuple[Any, ...]:
            input_gradient, transformed_upstream = call(
                _conv, upstream, kernel, padding, not transpose
            )
            arguments = (
                inputs,
                transformed_upstream if _fits_winograd(kernel[0]) else upstream,
                kernel[0],
                padding,
                transpose,
            )
            return (
                input_gradient,
                call(_compute_kernel_gradient, *arguments),
                *[None] * (len(kernel) - 1),
            )

        forward = functools.partial(call, _conv_outputs) if uses_xla else _conv_outputs
        return forward(inputs, kernel, padding, transpose), compute_gradients

    return convolve(*map(tf.convert_to_tensor, (inputs, *tf.nest.flatten(kernel))))


def _conv_outputs(*arguments: Any) -> Tensor:
    return _conv(*arguments)[0]


def _conv(
    inputs: Tensor, kernel: Sequence[Tensor], padding: str, transpose: bool
) -> tuple[Tensor, Tensor]:
    """Returns the outputs, and `inputs` after the Winograd transform if that was applied.

    A transposed convolution is a convolution with the flipped kernel and different padding.
    """
    weights, *transforms = kernel
    kernel_size, (_, height, width, _) = weights.shape[0], ops.shape(inputs)
    leading_padding = _get_leading_padding(kernel_size, padding, transpose)
    size_change = (kernel_size - 1) * (padding == "valid")
    size = (
        (height + size_change, width + size_change)
        if transpose
        else (height - size_change, width - size_change)
    )
    if not _fits_winograd(weights):
        return _conv_few_channels(
            inputs, _flip_kernel(weights) if transpose else weights, leading_padding, size
        ), inputs
    transformed_kernel = (
        transforms[transpose] if transforms else winograd.transform_kernel(weights, transpose)
    )
    transformed_inputs = winograd.transform_input(inputs, kernel_size, leading_padding, size)
    return winograd.multiply_transforms(
        transformed_inputs, transformed_kernel, kernel_size, size
    ), transformed_inputs


def _compute_kernel_gradient(
    inputs: Tensor, transformed_upstream: Tensor, weights: Tensor, padding: str, transpose: bool
) -> Tensor:
    """`transformed_upstream` is the second result of `_conv` on the upstream gradient."""
    kernel_size = weights.shape[0]
    if _fits_winograd(weights):
        return winograd.compute_kernel_gradient(
            transformed_upstream, inputs, kernel_size, not transpose
        )
    forward_inputs, output_gradient = (
        (transformed_upstream, inputs) if transpose else (inputs, transformed_upstream)
    )
    return _compute_few_channels_gradient(
        forward_inputs,
        output_gradient,
        kernel_size,
        _get_leading_padding(kernel_size, padding, False),
    )


def _call_as_function(function: Callable[..., Any], *arguments: Any, uses_xla: bool) -> Any:
    """Calls a shared graph. Inlining a step's hundred gradients costs seconds and 200 MB."""
    # Calling the graphs directly would warn of retracing, once for each input shape.
    return _get_tf_function(function, uses_xla).get_concrete_function(*arguments)(*arguments)


@functools.cache
def _get_tf_function(function: Callable[..., Any], uses_xla: bool) -> Any:
    return tf.function(
        function,
        autograph=False,
        jit_compile=uses_xla or None,
        experimental_attributes={"_noinline": True},
    )


def instance_norm(inputs: Tensor, epsilon: float) -> Tensor:
    """Merges the batch axis into the channels, to use the fused batch normalization kernel."""
    batch_size, height, width, channels = ops.shape(inputs)
    merged = tf.reshape(
        tf.transpose(inputs, (1, 2, 0, 3)), (1, height, width, batch_size * channels)
    )
    ones = tf.ones([batch_size * channels])
    outputs, *_ = tf.compat.v1.nn.fused_batch_norm(merged, ones, 0 * ones, epsilon=epsilon)
    return tf.transpose(tf.reshape(outputs, (height, width, batch_size, channels)), (2, 0, 1, 3))


def leaky_relu(inputs: Tensor, slope: float) -> Tensor:
    """Computes the gradient from the outputs, which have the same signs as `inputs`.

    If the gradient reads `inputs`, Grappler tries to fuse them into the preceding convolution, logs
    an error, and skips all fusions in the step.
    """

    @tf.custom_gradient
    def activate(inputs: Tensor) -> tuple[Tensor, Gradients]:
        outputs = tf.nn.leaky_relu(inputs, slope)
        return outputs, lambda upstream: (
            tf.raw_ops.LeakyReluGrad(gradients=upstream, features=outputs, alpha=slope),
        )

    return activate(inputs)


def _fits_winograd(weights: Tensor) -> bool:
    shape = tuple(weights.shape)
    return (
        len(shape) == 4
        and shape[0] in winograd.KERNEL_SIZES
        and min(shape[2:]) >= _MIN_WINOGRAD_CHANNELS
    )


def _get_static_size(inputs: Tensor) -> list[float]:
    """Returns the static height and width, with infinity for a dynamic dimension."""
    return [size or math.inf for size in inputs.shape[1:3]]


def _get_leading_padding(kernel_size: int, padding: str, transpose: bool) -> int:
    """Returns the zero padding before the first row and column."""
    leading_padding = (kernel_size - 1) // 2 if padding == "same" else 0
    return kernel_size - 1 - leading_padding if transpose else leading_padding


def _flip_kernel(weights: Tensor) -> Tensor:
    return tf.transpose(tf.reverse(weights, (0, 1)), (0, 1, 3, 2))


def _conv_few_channels(inputs: Tensor, weights: Tensor, leading_padding: int, size: Size) -> Tensor:
    """Convolves. With few output channels, it computes each 2x2 pixel block as channels."""
    kernel_size = weights.shape[0]
    if weights.shape[3] > _MAX_FEW_CHANNELS:
        return tf.nn.conv2d(
            _pad_inputs(inputs, leading_padding, size, kernel_size), weights, 1, "VALID"
        )
    shifted = [
        tf.pad(weights, [(y, 1 - y), (x, 1 - x), (0, 0), (0, 0)]) for y in (0, 1) for x in (0, 1)
    ]
    even_size = size[0] + size[0] % 2, size[1] + size[1] % 2
    pixel_blocks = tf.nn.conv2d(
        _pad_inputs(inputs, leading_padding, even_size, kernel_size),
        tf.concat(shifted, 3),
        2,
        "VALID",
    )
    return tf.nn.depth_to_space(pixel_blocks, 2)[:, : size[0], : size[1]]


def _compute_few_channels_gradient(
    inputs: Tensor, upstream: Tensor, kernel_size: int, leading_padding: int
) -> Tensor:
    """Swaps `inputs` and `upstream` if needed: oneDNN is slow with few output channels."""
    if upstream.shape[3] < inputs.shape[3]:
        return _flip_kernel(
            _compute_few_channels_gradient(
                upstream, inputs, kernel_size, kernel_size - 1 - leading_padding
            )
        )
    shape = kernel_size, kernel_size, inputs.shape[3], upstream.shape[3]
    padded = _pad_inputs(inputs, leading_padding, ops.shape(upstream)[1:3], kernel_size)
    return tf.compat.v1.nn.conv2d_backprop_filter(padded, shape, upstream, [1] * 4, "VALID")


def _pad_inputs(inputs: Tensor, leading_padding: int, size: Size, kernel_size: int) -> Tensor:
    """Zero-pads `inputs` so that a "valid" convolution has the output size `size`."""
    sizes = zip(size, ops.shape(inputs)[1:3], strict=True)
    paddings = [
        (leading_padding, output_size + kernel_size - 1 - leading_padding - input_size)
        for output_size, input_size in sizes
    ]
    return tf.pad(inputs, [(0, 0), *paddings, (0, 0)])
