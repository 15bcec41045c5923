"""Baselines that need no training. Each takes float images, and real images of the target."""

import numpy as np

from tfdomains.ops import image_ops


def apply_identity(images: np.ndarray, real: np.ndarray) -> np.ndarray:
    return np.asarray(image_ops.convert_channels(images, real.shape[-1]))


def fill_median_color(images: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Returns the target's median color, which is the flat color of least L1."""
    return np.full((*images.shape[:3], real.shape[-1]), np.median(real, axis=(0, 1, 2)))


def match_histograms(images: np.ndarray, real: np.ndarray) -> np.ndarray:
    """Gives each channel of each image the distribution that it has over the whole target."""
    matched = apply_identity(images, real).copy()
    for channel in range(real.shape[-1]):
        sorted_values = np.sort(real[..., channel], axis=None)
        for plane in matched[..., channel]:
            _, ranks, counts = np.unique(plane, return_inverse=True, return_counts=True)
            indices = (counts.cumsum() - counts / 2) * (len(sorted_values) / plane.size)
            plane[:] = sorted_values[indices.astype(int)][ranks].reshape(plane.shape)
    return matched
