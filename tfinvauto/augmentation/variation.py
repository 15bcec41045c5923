"""What makes the translations of one image differ: style, strength and sensor noise."""

import dataclasses
import unicodedata
from typing import NamedTuple

import numpy as np

from tfdomains.config import Options, option
from tfdomains.data import sampling
from tfdomains.data.value_ranges import ValueRange
from tfdomains.domains import DIRECTIONS

STYLE_POOL_SIZE = 1024  # The most style codes that one job draws from.
_READ_NOISE = 0.1  # The variance at black, relative to the shot noise's variance at white.
_BAND_ROWS = 256  # Floats exist for one band of rows at a time.


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentOptions(Options):
    count: int = option(1, "Translations of each training image.", minimum=1, maximum=1000)
    direction: str = option("a_to_b", "The direction of translation.", choices=DIRECTIONS)
    seed: int = option(
        0, "Random seed of the styles, strengths and noise.", minimum=0, maximum=2**31 - 1
    )
    style: str | None = option(
        None, "Take the styles from these target images; from the model's style bank if unset."
    )
    min_strength: float = option(
        0.6, "Strengths are uniform from this to 1, the full translation.", minimum=0, maximum=1
    )
    noise: float = option(
        0.0,
        "Sensor noise levels are uniform from 0 to this: the standard deviation at mid-gray, "
        "as a fraction of the value range.",
        minimum=0,
        maximum=1,
    )


class Variation(NamedTuple):
    style: np.ndarray
    strength: float
    noise_level: float
    noise_seed: int


def sample_variation(
    options: AugmentOptions, styles: np.ndarray, name: str, copy_index: int
) -> Variation:
    """Returns a function of the seed, the image's `name` and `copy_index`, and not of `count`.

    The copies of an image take consecutive rows of `styles`, so they differ while rows last.
    """
    key = ascii(unicodedata.normalize("NFC", name))
    offset = sampling.make_rng(options.seed, f"style/{key}").integers(len(styles))
    rng = sampling.make_rng(options.seed, f"variation/{key}", copy_index)
    return Variation(
        style=styles[(offset + copy_index) % len(styles)],
        strength=rng.uniform(options.min_strength, 1),
        noise_level=rng.uniform(0, options.noise),
        noise_seed=int(rng.integers(2**63)),
    )


def add_sensor_noise(
    pixels: np.ndarray, variation: Variation, value_range: ValueRange
) -> np.ndarray:
    """Adds Gaussian noise whose variance is affine in the signal: shot noise plus read noise."""
    if not variation.noise_level:
        return pixels
    rng, result = np.random.default_rng(variation.noise_seed), np.empty_like(pixels)
    for top in range(0, len(pixels), _BAND_ROWS):
        floats = value_range.normalize(pixels[top : top + _BAND_ROWS].astype(np.float32))
        variance = ((floats + 1) / 2 + _READ_NOISE) / (0.5 + _READ_NOISE)
        stddev = 2 * variation.noise_level * np.sqrt(variance)  # [-1, 1] has a span of 2.
        noise = stddev * rng.standard_normal(floats.shape, np.float32)
        result[top : top + _BAND_ROWS] = value_range.quantize(floats + noise)
    return result
