"""The range of stored pixel values that a domain maps to the networks' [-1, 1]."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfdomains.data.decoded_image import DecodedImage, rescale_samples
from tfdomains.errors import InputError

# 16-bit values that span less would keep fewer than 16 levels in an 8-bit domain.
MIN_16_BIT_SPAN = 4096
# Of an image's visible values, which may lie outside the range of a high-depth domain.
MAX_CLIPPED_FRACTION = 0.5

_MAX_UINT16 = 2**16 - 1
_MAX_FLOAT32 = float(np.finfo(np.float32).max)
_OUTLIER_FRACTION = 1e-4  # Of an image's pixels at each end, which may be dead or stuck.
_MARGIN = 0.05
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class ValueRange(NamedTuple):
    """A domain's value range. `dtype` is "uint8", "uint16" or "float32"."""

    low: float
    high: float
    dtype: str

    @property
    def is_high_depth(self) -> bool:
        """Whether the domain has more than 8 bits per sample."""
        return self.dtype != "uint8"

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    def normalize(self, floats: Any) -> Any:
        """Maps arrays or tensors of stored values to [-1, 1], without clipping."""
        return (floats - self.low) / ((self.high - self.low) / 2) - 1

    def denormalize(self, floats: Any) -> Any:
        return (floats + 1) * ((self.high - self.low) / 2) + self.low

    def quantize(self, floats: np.ndarray) -> np.ndarray:
        """Returns a network's output as values of `dtype` in [low, high]."""
        values = self.denormalize(floats.clip(-1, 1))
        return (values if self.is_float else values.round()).astype(self.dtype)


EIGHT_BITS = ValueRange(0, 255, "uint8")
SIXTEEN_BITS = ValueRange(0, _MAX_UINT16, "uint16")


class DepthError(InputError):
    """An image's values cannot be represented in a domain. The message is a clause on the image."""


def parse_range(text: str) -> ValueRange:
    """Parses "" for 8 bits, "LOW,HIGH" for 16 bits, or "LOW,HIGH,float32"."""
    if not text:
        return EIGHT_BITS
    match = re.fullmatch(r"(\d+), ?(\d+)", text)
    if match and int(match[1]) < int(match[2]) <= _MAX_UINT16:
        return ValueRange(int(match[1]), int(match[2]), "uint16")
    match = re.fullmatch(rf"({_NUMBER}), ?({_NUMBER}), ?float32", text)
    if match and -_MAX_FLOAT32 < float(match[1]) < float(match[2]) < _MAX_FLOAT32:
        return ValueRange(float(match[1]), float(match[2]), "float32")
    raise InputError(
        f"levels must be LOW,HIGH with LOW < HIGH <= {_MAX_UINT16}, or LOW,HIGH,float32 with "
        f"finite LOW < HIGH, got {text!r}."
    )


def compute_quantiles(values: np.ndarray) -> np.ndarray:
    """Returns the minimum and maximum of `values` without outliers, in their dtype."""
    return np.quantile(values, [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION], method="nearest")


def infer_range(quantiles: Sequence[np.ndarray]) -> str:
    """Returns the text of a range that covers several images' `compute_quantiles`, plus a margin.

    16-bit images that span more than half of 16 bits get the full range.
    """
    low, high = float(np.min(quantiles)), float(np.max(quantiles))
    if any(pair.dtype.kind == "f" for pair in quantiles):
        margin = _MARGIN * (high - low or abs(high) or 1)
        return f"{np.float32(low - margin)!s},{np.float32(high + margin)!s},float32"
    margin = _MAX_UINT16 if high - low > _MAX_UINT16 / 2 else int(_MARGIN * (high - low)) + 1
    return f"{max(low - margin, 0):.0f},{min(high + margin, _MAX_UINT16):.0f}"


def convert_depth(image: DecodedImage, value_range: ValueRange) -> DecodedImage:
    """Converts `image` to `value_range.dtype`, or raises `DepthError` if it does not fit."""
    if not value_range.is_high_depth:
        return image if image.pixels.dtype == np.uint8 else _reduce_to_8_bits(image)
    domain_range = f"{value_range.low:g} to {value_range.high:g}"
    if image.pixels.dtype == np.uint8:
        if value_range != SIXTEEN_BITS:
            sample_type = "floating-point" if value_range.is_float else "16-bit"
            raise DepthError(
                f"it has 8 bits, and its domain {sample_type} values from {domain_range}"
            )
        return image.with_pixels(rescale_samples(image.pixels, np.dtype(np.uint16)))
    values = image.get_visible_pixels()
    clipped_count = np.count_nonzero((values < value_range.low) | (values > value_range.high))
    if clipped_count > MAX_CLIPPED_FRACTION * values.size:
        raise DepthError(
            f"its values range from {_format_range(values)}, and {clipped_count / values.size:.0%} "
            f"of them are outside its domain's range of {domain_range}"
        )
    if image.pixels.dtype == value_range.dtype:
        return image
    if value_range.is_float:
        return image.with_pixels(image.pixels.astype(np.float32))
    if (values % 1).any():
        raise DepthError(
            f"it has floating-point values from {_format_range(values)}, and its domain 16-bit "
            f"values from {domain_range}"
        )
    return image.with_pixels(image.pixels.clip(0, _MAX_UINT16).astype(np.uint16))


def _reduce_to_8_bits(image: DecodedImage) -> DecodedImage:
    values = image.get_visible_pixels()
    if values.size and values.dtype.kind == "f":
        raise DepthError(
            f"its floating-point or signed values from {_format_range(values)} have no defined "
            "scale in a domain of 8 bits"
        )
    if image.bit_depth:
        return image.with_pixels((image.pixels >> (image.bit_depth - 8)).astype(np.uint8))
    if values.size and 0 < np.ptp(values) < MIN_16_BIT_SPAN and (values % 257).any():
        raise DepthError(
            f"its 16-bit values from {_format_range(values)} would be lost in a domain of 8 bits"
        )
    return image.with_pixels(rescale_samples(image.pixels, np.dtype(np.uint8)))


def _format_range(values: np.ndarray) -> str:
    return f"{values.min():g} to {values.max():g}"
