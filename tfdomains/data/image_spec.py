"""Converts a domain's images to network inputs, and network outputs to images."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from tfdomains.data.decoded_image import AnyImage, DecodedImage, to_decoded_image
from tfdomains.data.value_ranges import EIGHT_BITS, ValueRange, convert_depth
from tfdomains.errors import InputError

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as in Pillow.


class ImageSpec(NamedTuple):
    size: int  # Height and width of a network input.
    channels: int
    value_range: ValueRange = EIGHT_BITS
    padding: int = 0  # Black padding that is added before resizing.
    is_native: bool = False  # Whether network inputs are cropped from an image, not resized.

    @property
    def min_decode_size(self) -> int | None:
        """The size that a decoder may downscale toward, or None if it must not downscale."""
        return None if self.padding or self.is_native else self.size

    @property
    def dtype(self) -> str:
        return "float32" if self.value_range.is_high_depth else "uint8"

    def to_raw_array(self, image: AnyImage) -> np.ndarray:
        """Returns `[height, width, channels]` in `value_range.dtype`, with alpha composited."""
        if self.channels not in (1, 3):
            raise InputError(
                f"Commands read 1 or 3 channels, not {self.channels}; `fit` takes any number."
            )
        image = to_decoded_image(image)
        if image.pixels.dtype != self.value_range.dtype:
            image = convert_depth(image, self.value_range)
        pixels = image.composite_alpha(self.value_range.low, self.value_range.high)
        return _convert_channels(pixels, self.channels)

    def to_array(self, image: AnyImage) -> np.ndarray:
        """Returns a full-size model input: uint8, or floats in [-1, 1] for a high-depth domain."""
        values = self.to_raw_array(image)
        if not self.value_range.is_high_depth:
            return values
        return np.asarray(self.value_range.normalize(values.astype("float32")).clip(-1, 1))

    def resize_or_crop(self, image: AnyImage) -> np.ndarray:
        """Returns `to_array` resized to `size`, or its center crop if `is_native`."""
        values = self.to_array(image)
        if self.is_native:
            return self.crop_image(values, 0.5, 0.5)
        if self.padding:
            padding = [(self.padding, self.padding)] * 2 + [(0, 0)]
            values = np.pad(
                values, padding, constant_values=-1 if self.value_range.is_high_depth else 0
            )
        if not self.value_range.is_high_depth:
            return self._resize(values)
        # Pillow's floating-point images have one channel.
        planes = [self._resize(plane) for plane in np.split(values, self.channels, axis=-1)]
        return np.dstack(planes).clip(-1, 1)

    def crop_image(self, image: np.ndarray, y_fraction: float, x_fraction: float) -> np.ndarray:
        """Returns a `size` x `size` crop. `y_fraction` and `x_fraction`, in [0, 1), set its offset.

        An image smaller than `size` is padded symmetrically.
        """
        padding = [(0, max(self.size - extent, 0)) for extent in image.shape[:2]]
        if np.any(padding):
            image = np.pad(image, [*padding, (0, 0)], "symmetric")
        offset_counts = np.array(image.shape[:2]) - self.size + 1
        top, left = (offset_counts * (y_fraction, x_fraction)).astype(int)
        return image[top : top + self.size, left : left + self.size]

    def to_image(self, floats: np.ndarray) -> DecodedImage:
        """Returns a model's float output as an image in the domain's dtype and range."""
        return DecodedImage.from_array(self.value_range.quantize(floats))

    def _resize(self, values: np.ndarray) -> np.ndarray:
        image = Image.fromarray(values[..., 0] if values.shape[-1] == 1 else values)
        resized = image.resize((self.size, self.size), Image.Resampling.BICUBIC)
        return np.asarray(resized).reshape(self.size, self.size, -1)


def _convert_channels(pixels: np.ndarray, channel_count: int) -> np.ndarray:
    if pixels.shape[-1] == channel_count:
        return pixels
    if pixels.dtype == np.uint8:
        image = Image.fromarray(pixels if channel_count == 1 else pixels[..., 0])
        return np.atleast_3d(np.asarray(image.convert("L" if channel_count == 1 else "RGB")))
    if channel_count == 3:
        return pixels.repeat(3, axis=-1)
    luma = pixels @ _LUMA_WEIGHTS[:, None]
    return np.asarray(luma if pixels.dtype.kind == "f" else luma.round(), pixels.dtype)
