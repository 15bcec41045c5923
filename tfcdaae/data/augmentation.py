"""The strong augmentation of FixMatch, and feature dropout for a backbone."""

import math

import numpy as np
from keras import ops

from tfcdaae.config import AugmentationConfig
from tfdomains.models import batch_context
from tfdomains.types import Tensor

# Largest changes at `warp` = 1. Lengths are in half image sizes.
_ROTATION = math.radians(15)
_LOG_ZOOM = 0.3
_SHEAR = 0.15
_SHIFT = 0.2
_BEND = 0.12
_BEND_POINTS = 4  # Along each axis.
_STRIP_LENGTH = 0.6  # Maximum, from the center to one end.
_STRIP_WIDTH = 0.09
# Largest changes at `tone` = 1.
_LOG_GAMMA = 0.7
_NOISE = 0.3  # Of the image's standard deviation.
_FEATURE_DROP_RATE = 0.3  # Of a backbone's features.


def augment_images(
    images: Tensor, config: AugmentationConfig, context: batch_context.BatchContext, name: str
) -> Tensor:
    """Applies geometric and photometric augmentation. It never flips images or permutes hues."""

    def sample_signed(stream: str, *shape: int) -> Tensor:
        return 2 * context.sample_uniform(f"{name}/{stream}", images, shape) - 1

    _, size, _, channels = images.shape
    angle = sample_signed("angle") * _ROTATION * config.warp
    cos, sin = ops.cos(angle), ops.sin(angle)
    matrix = ops.reshape(ops.stack([cos, -sin, sin, cos], axis=1), (-1, 2, 2))
    matrix += sample_signed("shear", 2, 2) * _SHEAR * config.warp
    matrix *= ops.exp(sample_signed("zoom", 1, 1) * _LOG_ZOOM * config.warp)
    shift = sample_signed("shift", 2, 1) * _SHIFT * config.warp
    bends = sample_signed("bend", 2, _BEND_POINTS**2) * _BEND * config.warp
    coefficients = ops.concatenate([matrix, shift, bends], axis=2)
    rows, columns = (ops.matmul(coefficients[:, axis], _make_warp_basis(size)) for axis in (0, 1))
    x = _sample_bilinear(images, rows, columns)

    if config.occlude:
        x = _occlude_strip(
            x, size, context.sample_uniform(f"{name}/patch", images, (6, 1)), config.occlude
        )

    gamma = ops.exp(sample_signed("gamma", 1) * _LOG_GAMMA * config.tone)
    x = 2 * ops.exp(gamma * ops.log(ops.maximum((x + 1) / 2, 1e-3))) - 1
    noise_level = (
        ops.abs(sample_signed("level", 1))
        * _NOISE
        * config.tone
        * ops.std(x, axis=1, keepdims=True)
    )
    x += noise_level * sample_signed("noise", size * size * channels)
    x *= ops.where(
        context.sample_uniform(f"{name}/invert", images, (1,)) < config.invert, -1.0, 1.0
    )
    return ops.reshape(x, (-1, size, size, channels))


def drop_features(features: Tensor, context: batch_context.BatchContext, name: str) -> Tensor:
    """Replaces a random fraction of a backbone's features by the batch mean."""
    keep_mask = (
        context.sample_uniform(f"{name}/dropped", features, features.shape[1:])
        >= _FEATURE_DROP_RATE
    )
    return ops.where(keep_mask, features, ops.stop_gradient(context.mean(features)))


def _occlude_strip(flat_images: Tensor, size: int, uniform: Tensor, probability: float) -> Tensor:
    """With `probability`, fills a strip of a flattened image with its minimum or maximum."""
    apply_sample, fill_sample, row, column, length, angle_sample = ops.unstack(uniform, 6, axis=1)
    rows, columns = np.repeat(_make_warp_basis(size)[:2], flat_images.shape[1] // size**2, axis=1)
    y, x = rows - (row - 0.5), columns - (column - 0.5)
    cos, sin = ops.cos(angle_sample * math.pi), ops.sin(angle_sample * math.pi)
    along, normal = ops.abs(x * cos + y * sin), ops.abs(y * cos - x * sin)
    inside = ops.logical_and(along < length * _STRIP_LENGTH, normal < _STRIP_WIDTH)
    darkest, brightest = (
        reduce(flat_images, axis=1, keepdims=True) for reduce in (ops.min, ops.max)
    )
    fill = ops.where(fill_sample < 0.5, darkest, brightest)
    return ops.where(ops.logical_and(inside, apply_sample < probability), fill, flat_images)


def _make_warp_basis(size: int) -> np.ndarray:
    """Returns each pixel's row, its column, 1, and a Gaussian RBF of each control point."""

    def make_grid(count: int) -> np.ndarray:
        return np.stack(np.meshgrid(*[np.linspace(-1, 1, count)] * 2, indexing="ij")).reshape(2, -1)

    grid, centers = make_grid(size), make_grid(_BEND_POINTS)
    distances = np.square(grid[:, None] - centers[..., None]).sum(axis=0)
    radial_basis = np.exp(-distances * (_BEND_POINTS - 1) ** 2 / 2)
    return np.concatenate([grid, np.ones((1, size * size)), radial_basis]).astype("float32")


def _sample_bilinear(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Samples images bilinearly at coordinates in [-1, 1], clamped. Returns flattened images.

    Keras's `affine_transform` has no elastic deformation, and XLA cannot compile it.
    """
    _, size, _, channels = images.shape
    y, x = (
        ops.clip((coordinates + 1) * (size - 1) / 2, 0, size - 1.001)
        for coordinates in (rows, columns)
    )
    top, left = ops.floor(y), ops.floor(x)
    image_offsets = ops.arange(ops.shape(images)[0])[:, None] * size * size
    corner_indices = image_offsets + ops.cast(top * size + left, "int32")
    pixels = ops.reshape(images, (-1, channels))
    top_left, top_right, bottom_left, bottom_right = (
        ops.take(pixels, corner_indices + offset, axis=0) for offset in (0, 1, size, size + 1)
    )
    x_weight, y_weight = (x - left)[..., None], (y - top)[..., None]
    upper, lower = (
        top_left + x_weight * (top_right - top_left),
        bottom_left + x_weight * (bottom_right - bottom_left),
    )
    return ops.reshape(upper + y_weight * (lower - upper), (-1, size * size * channels))
