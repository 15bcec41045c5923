"""Plane waves that a decoder modulates to draw periodic texture (PSGAN, Bergmann et al., 2017).

A convolution cannot create an oscillation where its input is flat. Each wave has a sine and a
cosine channel, so two amplitudes also set its local phase, which bends the pattern.
"""

import numpy as np
from keras import ops

from tfdomains.types import Tensor

_PERIOD = (
    8  # Of all waves, in cells of 2 px. Tiles start at multiples of it, so they have no seams.
)
# Cycles per period along (y, x). The set has every orientation that the lattice offers.
_FREQUENCIES = np.array(
    [(y, x) for y in range(4) for x in range(-3, 4) if (y, x) > (0, 0) and 2 <= y * y + x * x <= 9]
)


def make_carriers(maps: Tensor) -> Tensor:
    """Returns waves with the height, width, channel count and dtype of `maps`."""
    _, height, width, channels = ops.shape(maps)
    wave_indices, is_cosine = np.divmod(np.arange(channels), 2)
    positions = np.indices((_PERIOD, _PERIOD)).transpose(1, 2, 0)
    cycles = positions @ _FREQUENCIES[wave_indices % len(_FREQUENCIES)].T / _PERIOD + is_cosine / 4
    tile = ops.cast(np.sin(2 * np.pi * cycles).astype("float32"), maps.dtype)
    rows = ops.take(tile, ops.arange(height) % _PERIOD, axis=0)
    return ops.take(rows, ops.arange(width) % _PERIOD, axis=1)
