"""Arranges images in a grid."""

from collections.abc import Sequence

import numpy as np

_GAP = 2


def make_grid(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Tiles equal-sized uint8 images on a white RGB canvas. Rows may differ in length."""
    height, width = (size + _GAP for size in rows[0][0].shape[:2])
    shape = len(rows) * height + _GAP, max(map(len, rows)) * width + _GAP, 3
    canvas = np.full(shape, 255, np.uint8)
    for y, row in enumerate(rows):
        for x, image in enumerate(row):
            canvas[y * height + _GAP : (y + 1) * height, x * width + _GAP : (x + 1) * width] = image
    return canvas
