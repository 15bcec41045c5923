"""Winograd convolution (Lavin and Gray, arXiv 1509.09308) as a few large matrix products.

Outputs are computed in 4x4 tiles. Each tile's input patch and the kernel are transformed to a basis
in which convolution is elementwise, which takes a quarter of the multiplications. That basis is the
first axis of a transformed tensor, so each transform is also one matrix product.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from keras import ops

from tfdomains import onednn
from tfdomains.ops import patches
from tfdomains.types import Size, Tensor

TILE_SIZE = 4
KERNEL_SIZES = (3, 4)
_POINTS = (0, 1, -1, 1 / 2, -2, 2)  # With infinity. Points near 1 minimize rounding error.
_BLOCK_SIZE = 64  # Output channels that oneDNN computes at once, and reads fastest if contiguous.


class WinogradKernel(NamedTuple):
    """A kernel, with its transforms for the convolution and for the transposed convolution."""

    weights: Tensor
    forward: Tensor
    transposed: Tensor


def transform_kernel(weights: Tensor, transpose: bool) -> Tensor:
    """Returns [points, blocks, input channels, block size], for a convolution or its transpose."""
    kernel_size, _, input_channels, output_channels = weights.shape
    to_basis = _make_evaluation_matrix(kernel_size, kernel_size)
    if transpose:
        blocks = tf.reshape(
            weights, (kernel_size**2, -1, _get_block_size(input_channels), output_channels)
        )
        return _change_basis(to_basis[:, ::-1], tf.transpose(blocks, (0, 1, 3, 2)))
    blocks = tf.reshape(
        weights, (kernel_size**2, input_channels, -1, _get_block_size(output_channels))
    )
    return _change_basis(to_basis, tf.transpose(blocks, (0, 2, 1, 3)))


def transform_input(inputs: Tensor, kernel_size: int, leading_padding: Any, size: Size) -> Tensor:
    """Returns the transformed patches, [points, tiles, channels], for an output of `size`."""
    patch_size = TILE_SIZE + kernel_size - 1
    to_basis = np.linalg.inv(_make_evaluation_matrix(kernel_size, patch_size)).T
    return _change_basis(to_basis, _extract_tile_patches(inputs, patch_size, leading_padding, size))


def multiply_transforms(inputs: Tensor, kernel: Tensor, kernel_size: int, size: Size) -> Tensor:
    """Returns the output feature maps of `size`, from transformed `inputs` and `kernel`."""
    _, block_count, _, block_size = kernel.shape
    tiles = _change_basis(
        _make_evaluation_matrix(kernel_size, TILE_SIZE).T, inputs[:, None] @ kernel
    )
    tile_count, (rows, columns) = ops.shape(inputs)[1], map(_count_tiles, size)
    image, y, x, block_index = patches.make_index_axes(
        tile_count // (rows * columns), *size, block_count
    )
    tile = (image * rows + y // TILE_SIZE) * columns + x // TILE_SIZE
    indices = (
        (y % TILE_SIZE * TILE_SIZE + x % TILE_SIZE) * block_count + block_index
    ) * tile_count + tile
    feature_maps = tf.gather(tf.reshape(tiles, (-1, block_size)), indices)
    return tf.reshape(feature_maps, (-1, *size, block_count * block_size))


def compute_kernel_gradient(
    inputs: Tensor, upstream: Tensor, kernel_size: int, transpose: bool
) -> Tensor:
    """Returns the kernel gradient, from transformed `inputs` and the output gradient."""
    tiles = _extract_tile_patches(upstream, TILE_SIZE, 0, ops.shape(upstream)[1:3])
    pair = inputs, _change_basis(_make_evaluation_matrix(kernel_size, TILE_SIZE), tiles)
    order = -1 if transpose else 1
    transformed_gradient = tf.matmul(*pair[::order], transpose_a=True)
    weights = _change_basis(
        _make_evaluation_matrix(kernel_size, kernel_size).T[::order], transformed_gradient
    )
    return tf.reshape(weights, (kernel_size, kernel_size, *weights.shape[1:]))


def _extract_tile_patches(
    inputs: Tensor, patch_size: int, leading_padding: int, size: Size
) -> Tensor:
    return patches.extract_patches(
        inputs,
        patch_size,
        TILE_SIZE,
        (leading_padding, leading_padding),
        tuple(map(_count_tiles, size)),
    )


@functools.cache
def _make_evaluation_matrix(kernel_size: int, term_count: int) -> np.ndarray:
    """Returns the matrix that evaluates `term_count` coefficients at each point."""
    finite = np.vander(_POINTS[: TILE_SIZE + kernel_size - 2], term_count, increasing=True)
    return np.vstack([finite, np.eye(term_count)[-1]])


def _change_basis(matrix: np.ndarray, values: Tensor) -> Tensor:
    """Applies `matrix` along both sides of the square that the first axis of `values` holds."""
    shape = [len(matrix) ** 2, *(size or -1 for size in values.shape[1:])]
    if tf.__internal__.get_enclosing_xla_context() is None:
        product = np.kron(matrix, matrix).astype("float32")
        return tf.reshape(tf.matmul(product, tf.reshape(values, (product.shape[1], -1))), shape)
    # XLA fuses these sums into one pass, with an eighth of the product's multiplications.
    square = tf.reshape(values, (matrix.shape[1], matrix.shape[1], -1))
    for axis in 0, 1:
        terms = tf.unstack(square, axis=axis)
        sums = [
            sum(np.float32(c) * term for c, term in zip(row, terms, strict=True) if abs(c) > 1e-9)
            for row in matrix
        ]
        square = tf.stack(sums, axis)
    return tf.reshape(square, shape)


def _get_block_size(channels: int) -> int:
    return _BLOCK_SIZE if onednn.is_enabled() and not channels % _BLOCK_SIZE else channels


def _count_tiles(size: Any) -> Any:
    return (size + TILE_SIZE - 1) // TILE_SIZE
