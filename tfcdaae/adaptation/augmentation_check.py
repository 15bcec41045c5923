"""Tests on the labeled images whether their classes depend on polarity or brightness."""

from typing import Any

import numpy as np

from tfcdaae.adaptation import nearest_neighbor
from tfdomains.ops import image_ops

_IMAGE_SIZE = 16


def select_augmentations(images: np.ndarray, labels: np.ndarray) -> dict[str, dict[str, Any]]:
    """Maps each image property that the classes depend on to config values that preserve it."""
    floats = image_ops.to_float_array(
        image_ops.resize_images(image_ops.to_float(images), min(_IMAGE_SIZE, images.shape[1]))
    )
    raw = floats.reshape(len(floats), -1)
    standardized = (raw - raw.mean(1, keepdims=True)) / np.sqrt(raw.var(1, keepdims=True) + 1e-6)
    overrides: dict[str, Any] = {}
    if nearest_neighbor.is_significant_drop(
        nearest_neighbor.is_correct(raw, labels),
        nearest_neighbor.is_correct(standardized, labels),
    ):
        overrides["brightness"], standardized = {"standardize": False, "tone": 0.0}, raw
    if nearest_neighbor.is_significant_drop(
        nearest_neighbor.is_correct(standardized, labels),
        nearest_neighbor.is_correct(standardized, labels, include_inverted=True),
    ):
        overrides["color or polarity"] = {"invert": 0.0}
    return overrides
