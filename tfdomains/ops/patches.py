"""Extracts patches with one gather (im2col), so that a convolution is a matrix product."""

from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from tfdomains.types import Size, Tensor


def extract_patches(
    inputs: Tensor, patch_size: int, stride: int, leading_padding: Size, grid_size: Size
) -> Tensor:
    """Returns [patch_size**2, patches, channels], with zeros outside the bounds of `inputs`.

    Args:
        inputs: A batch, channels last.
        patch_size: The height and width of a patch.
        stride: The distance between patches.
        leading_padding: The zero padding at the top and at the left.
        grid_size: The number of rows and columns of patches.
    """
    batch_size, _, _, channels = ops.shape(inputs)
    axes = make_index_axes(patch_size, patch_size, batch_size, *grid_size)
    gathered = _gather_pixels(inputs, axes, stride, leading_padding)
    return tf.reshape(gathered, (patch_size * patch_size, -1, channels))


def compute_kernel_gradient(
    inputs: Tensor, upstream: Tensor, kernel_size: int, stride: int, leading_padding: Any
) -> Tensor:
    """Returns the gradient of a convolution's kernel, as one product over the whole batch."""
    batch_size, _, _, channels = ops.shape(inputs)
    axes = make_index_axes(batch_size, *ops.shape(upstream)[1:3], kernel_size, kernel_size)
    gathered = _gather_pixels(inputs, [*axes[3:], *axes[:3]], stride, leading_padding)
    rows = tf.reshape(gathered, (-1, kernel_size**2 * channels))
    # This order of the operands is a quarter faster than its transpose.
    product = tf.matmul(tf.reshape(upstream, (-1, upstream.shape[3])), rows, transpose_a=True)
    return tf.reshape(tf.transpose(product), (kernel_size, kernel_size, channels, -1))


def _gather_pixels(inputs: Tensor, axes: list[Tensor], stride: int, leading_padding: Any) -> Tensor:
    batch_size, height, width, channels = ops.shape(inputs)
    row_offset, column_offset, image, row, column = axes
    y, x = (
        row * stride + row_offset - leading_padding[0],
        column * stride + column_offset - leading_padding[1],
    )
    in_bounds = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    indices, pixels = (image * height + y) * width + x, tf.reshape(inputs, (-1, channels))
    is_static = isinstance(in_bounds, np.ndarray)
    if not (is_static and in_bounds.all()):
        indices = (np if is_static else tf).where(in_bounds, indices, batch_size * height * width)
        pixels = tf.concat([pixels, tf.zeros((1, channels))], axis=0)
    return tf.gather(pixels, indices)


def make_index_axes(*lengths: Any) -> list[Tensor]:
    """Returns broadcastable index ranges, one axis per length, like a sparse `np.indices`.

    Static lengths give NumPy arrays, which keeps the arithmetic on them out of the graph.
    """
    if all(isinstance(length, int) for length in lengths):
        return list(np.indices(lengths, "int32", sparse=True))
    shapes = 1 - 2 * np.eye(len(lengths), dtype="int32")
    return [tf.reshape(tf.range(n), shape) for n, shape in zip(lengths, shapes, strict=True)]
