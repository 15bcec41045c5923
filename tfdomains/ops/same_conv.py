"""A "same" convolution and its transpose, with gradients that are large matrix products.

Without oneDNN, TensorFlow's gradients multiply one image at a time, and pack the whole kernel again
for each. On small feature maps that takes several times as long as the forward pass.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tfdomains import onednn
from tfdomains.ops import patches
from tfdomains.types import Size, Tensor

# Shapes from which each implementation is no slower than the reference: see benchmarks/routes.py.
_MIN_BATCH_SIZE = 16
_MIN_BATCHED_CHANNELS = 16
_MIN_PHASE_CHANNELS, _MAX_PHASE_PIXELS = 64, 8 * 8
_MIN_STRIDED_CHANNELS, _MIN_STRIDED_SIZE = 64, 64  # For any batch size, and with oneDNN too.


def should_use(inputs: Tensor, weights: Tensor, stride: int, transpose: bool) -> bool:
    kernel_size, _, channels, output_channels = weights.shape
    size = min(size or math.inf for size in inputs.shape[1:3]) * (stride if transpose else 1)
    is_wide = stride > 1 and kernel_size == 3 and channels >= _MIN_STRIDED_CHANNELS
    if is_wide and size >= _MIN_STRIDED_SIZE:
        return True
    has_one_output = output_channels == 1 and not (transpose or onednn.is_enabled())
    return (
        kernel_size > 1
        and channels >= _MIN_BATCHED_CHANNELS
        and (has_one_output or _is_batched(inputs))
    )


def convolve(feature_maps: Tensor, weights: Tensor, stride: int, transpose: bool) -> Tensor:
    @tf.custom_gradient
    def convolve(feature_maps: Tensor, weights: Tensor) -> tuple[Tensor, Any]:
        _, height, width, _ = ops.shape(feature_maps)
        large_size = (stride * height, stride * width) if transpose else (height, width)

        def apply_conv(maps: Tensor, is_transposed: bool) -> Tensor:
            if is_transposed:
                return _transpose_conv(maps, weights, stride, large_size)
            return tf.nn.conv2d(maps, weights, stride, "SAME")

        def compute_gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            upstream = tf.ensure_shape(upstream, outputs.shape)
            large, small = (upstream, feature_maps) if transpose else (feature_maps, upstream)
            kernel_size = weights.shape[0]
            padding = [_get_leading_padding(kernel_size, stride, n) for n in large_size]
            kernel_gradient = patches.compute_kernel_gradient(
                large, small, kernel_size, stride, padding
            )
            return apply_conv(upstream, not transpose), kernel_gradient

        outputs = apply_conv(feature_maps, transpose)
        return outputs, compute_gradients

    return convolve(tf.convert_to_tensor(feature_maps), tf.convert_to_tensor(weights))


def _is_batched(inputs: Tensor) -> bool:
    """An unknown batch size counts as large, if the images have a fixed size."""
    is_large = (inputs.shape[0] or math.inf) >= _MIN_BATCH_SIZE and all(inputs.shape[1:3])
    return is_large and not onednn.is_enabled()


def _get_leading_padding(kernel_size: int, stride: int, length: Any) -> Any:
    return (kernel_size - 1 - (length - 1) % stride) // 2


def _transpose_conv(small: Tensor, weights: Tensor, stride: int, size: Size) -> Tensor:
    """On small maps, runs one plain convolution for each position within a stride."""
    kernel_size, _, channels, _ = weights.shape
    if not (
        _is_batched(small)
        and channels >= _MIN_PHASE_CHANNELS
        and small.shape[1] * small.shape[2] <= _MAX_PHASE_PIXELS
        and all(length % stride == 0 for length in size)
    ):
        return tf.nn.conv2d_transpose(
            small, weights, (ops.shape(small)[0], *size, channels), stride
        )
    leading, taps = _get_leading_padding(kernel_size, stride, size[0]), []
    for phase in range(stride):
        last = kernel_size - 1 - (kernel_size - 1 - phase - leading) % stride
        before = (last - phase - leading) // stride
        taps.append((np.arange(last, -1, -stride), [before, last // stride - before]))
    # Gather and concat copy whole rows. A strided slice and depth_to_space copy single values.
    matrices = tf.transpose(tf.reshape(weights, (kernel_size**2, channels, -1)), (0, 2, 1))
    row_phases = []
    for rows, row_padding in taps:
        phases = [
            tf.nn.conv2d(
                small,
                tf.gather(matrices, kernel_size * rows[:, None] + columns),
                1,
                [[0, 0], row_padding, column_padding, [0, 0]],
            )
            for columns, column_padding in taps
        ]
        row_phases.append(tf.concat(phases, 3))
    return tf.reshape(tf.concat(row_phases, 2), (ops.shape(small)[0], *size, channels))
