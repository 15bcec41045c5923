"""Metrics on batches of float images in [-1, 1]. None of them needs a trained network."""

import numpy as np
import tensorflow as tf
from scipy import ndimage

from tfdomains.data import sampling

_PATCH_SIZE = 5
_PATCH_COUNT = 2**14
_MAX_IMAGES = 256  # Filtering more would hardly change a sample of that many patches.
_PROJECTION_COUNT = 128
_MIN_LEVEL_SIZE = 8


def compute_l1(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).mean())


def compute_ssim(first: np.ndarray, second: np.ndarray) -> float:
    kernel_size = min(11, *first.shape[1:3])
    pairs = zip(first, second, strict=True)
    return float(np.mean([tf.image.ssim(x + 1, y + 1, 2.0, kernel_size) for x, y in pairs]))


def compute_brightness_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the correlation of brightness. A flat image scores 0, and a negative -1."""
    return compute_correlation(first.mean(axis=-1), second.mean(axis=-1))


def compute_edge_correlation(inputs: np.ndarray, outputs: np.ndarray) -> float:
    """Returns the correlation of edge strength, which a change of color or polarity keeps."""
    grays = (_downsample_images(images).mean(axis=-1) for images in (inputs, outputs))
    return compute_correlation(
        *(np.sqrt(np.hypot(*np.gradient(gray, axis=(1, 2)))) for gray in grays)
    )


def compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Returns the mean over images of Pearson's r between their values."""

    def correlate_pair(*pair: np.ndarray) -> float:
        x, y = (array.ravel() - array.mean(dtype="float64") for array in pair)
        return float(x @ y / max(np.sqrt((x @ x) * (y @ y)), 1e-8))

    return float(np.mean([correlate_pair(*pair) for pair in zip(first, second, strict=True)]))


def high_pass_filter(images: np.ndarray) -> np.ndarray:
    """Returns what a slight blur removes."""
    return images - ndimage.gaussian_filter(images, 1.0, axes=(1, 2))


def compute_patch_distance(images: np.ndarray, real: np.ndarray) -> float:
    """Returns 100 times the distance to the real images' patches, in units of their deviation.

    It is the sliced Wasserstein distance between small patches, averaged over the levels of a
    Laplacian pyramid, so blur and noise count as much as wrong colors.
    """
    distances = []
    images, real = (sampling.sample_evenly(array, _MAX_IMAGES) for array in (images, real))
    while images.shape[1] >= 2 * _MIN_LEVEL_SIZE:
        distances.append(
            _compute_sliced_wasserstein(high_pass_filter(images), high_pass_filter(real))
        )
        images, real = _downsample_images(images), _downsample_images(real)
    return 100 * float(np.mean([*distances, _compute_sliced_wasserstein(images, real)]))


def compute_kid(features: np.ndarray, real: np.ndarray) -> float:
    """Returns 1000 times the unbiased kernel distance of Binkowski et al., arXiv 1801.01401."""
    both = np.concatenate([features, real]).astype("float64")
    gram, count = (both @ both.T / both.shape[1] + 1) ** 3, len(features)
    np.fill_diagonal(gram, np.nan)
    within = np.nanmean(gram[:count, :count]) + np.nanmean(gram[count:, count:])
    return 1000 * float(within - 2 * gram[:count, count:].mean())


def compute_fid(features: np.ndarray, real: np.ndarray) -> float:
    """Returns the Frechet distance between Gaussian fits (Heusel et al., arXiv 1706.08500)."""
    means = [rows.mean(axis=0, dtype="float64") for rows in (features, real)]
    # With covariances X^T X and Y^T Y, the trace of their product's root is X Y^T's nuclear norm.
    x, y = ((r - m) / np.sqrt(len(r) - 1) for r, m in zip((features, real), means, strict=True))
    traces = np.sum(x**2) + np.sum(y**2) - 2 * np.linalg.norm(x @ y.T, "nuc")
    return float(np.sum(np.subtract(*means) ** 2) + traces)


def _compute_sliced_wasserstein(images: np.ndarray, real: np.ndarray) -> float:
    directions = np.random.default_rng(0).normal(
        size=(_PROJECTION_COUNT, images.shape[-1] * _PATCH_SIZE**2)
    )
    actual, expected = (np.sort(directions @ _sample_patches(array).T) for array in (images, real))
    return float(np.abs(actual - expected).mean() / max(expected.std(axis=1).mean(), 1e-2))


def _sample_patches(images: np.ndarray) -> np.ndarray:
    windows = np.lib.stride_tricks.sliding_window_view(
        images, (_PATCH_SIZE, _PATCH_SIZE), axis=(1, 2)
    )
    indices = np.random.default_rng(1).integers(windows.shape[:3], size=(_PATCH_COUNT, 3))
    return windows[tuple(indices.T)].reshape(_PATCH_COUNT, -1)


def _downsample_images(images: np.ndarray) -> np.ndarray:
    return np.asarray(tf.nn.avg_pool2d(images, 2, 2, "VALID"))
