"""The interface that every kind of input data implements."""

import abc
import contextlib
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfdomains.data import image_io, sampling, value_ranges
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.image_spec import ImageSpec

UNLABELED = -1
_SAMPLE_COUNT = 64
_THUMBNAIL_SIZE = 32


class ImageSource(abc.ABC):
    """Images with random access, and their labels if the data has any.

    Attributes:
        spec: The text that names the data on the command line.
        names: A unique name for each image: its relative path, or its index.
        paths: The files that hold the images, which no command may overwrite. A directory source
            has one entry for each image, so the frames of a file repeat its path.
        class_names: In the order of their label ids, if the data defines that order.
    """

    paths: Sequence[Path] = ()
    class_names: Sequence[str] = ()

    def __init__(self, spec: str, names: Sequence[str]) -> None:
        self.spec = spec
        self.names = names

    def __len__(self) -> int:
        return len(self.names)

    @abc.abstractmethod
    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        """Returns one image as `image_io.read_image` does, or raises `UnreadableImageError`."""

    @abc.abstractmethod
    def get_labels(self) -> Sequence[str | None] | None:
        """Returns each image's class name (None for unlabeled), or None without any labels."""

    @abc.abstractmethod
    def compute_fingerprint(self) -> str:
        """Returns a short hash of the images' content, which does not depend on their location."""

    def get_targets(self) -> Sequence[str | None] | None:
        """Returns `get_labels()`, or real numbers as text if the labels are regression targets."""
        return self.get_labels()

    def check_header(self, index: int) -> None:
        """Raises `UnreadableImageError` if the image's header shows that it cannot be read."""
        return

    def hash_image(self, index: int) -> str:
        """Returns a hash of one image's content. It may raise `UnreadableImageError`."""
        image = self.read_image(index)
        arrays = [array for array in (image.pixels, image.alpha) if array is not None]
        parts = [repr((a.shape, a.dtype.str)).encode() + a.tobytes() for a in arrays]
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def get_reference(self, index: int) -> str | None:
        """Returns the text that identifies an image in a table of labels, if any does."""
        return self.names[index]

    def list_labels(self) -> Sequence[str | None]:
        """Returns `get_labels`, with None for each image if there are no labels."""
        return self.get_labels() or [None] * len(self)

    def get_output_suffix(self, index: int) -> str:
        """Returns ".tif" if the image is georeferenced, else ".png", without decoding it."""
        return ".png"

    def list_supported_indices(self) -> np.ndarray:
        """Returns the indices of all images but those whose format has no decoder."""
        return np.arange(len(self))

    def make_unreadable_error(self, index: int, cause: str) -> image_io.UnreadableImageError:
        return image_io.UnreadableImageError(
            f"Cannot read {self.names[index]} of {self.spec}: {cause}."
        )

    def read_for_domain(
        self, index: int, value_range: value_ranges.ValueRange, min_decode_size: int | None
    ) -> DecodedImage:
        """Returns `read_image` in the dtype of a domain, or raises `UnreadableImageError`."""
        image = self.read_image(index, min_decode_size)
        try:
            return value_ranges.convert_depth(image, value_range)
        except value_ranges.DepthError as error:
            raise self.make_unreadable_error(index, str(error)) from None

    def infer_image_format(self, domain: str) -> dict[str, Any]:
        """Infers `channels_DOMAIN` and `levels_DOMAIN` from an evenly spaced sample of images."""
        indices = sampling.sample_evenly(self.list_supported_indices(), _SAMPLE_COUNT)
        quantiles, count_8_bit = [], 0
        has_8_bit_color = has_high_depth_color = False
        for index in indices:
            with contextlib.suppress(image_io.UnreadableImageError):
                image = self.read_image(index, _THUMBNAIL_SIZE)
                if image.pixels.dtype == np.uint8:
                    count_8_bit += 1
                    has_8_bit_color = has_8_bit_color or _has_color(
                        ImageSpec(_THUMBNAIL_SIZE, 3).resize_or_crop(image)
                    )
                elif (visible := image.get_visible_pixels()).size:
                    quantiles.append(value_ranges.compute_quantiles(visible))
                    has_high_depth_color = has_high_depth_color or _has_color(visible)
            if has_8_bit_color and 2 * count_8_bit >= len(indices):
                break  # The remaining images cannot change the result.
        value_range = value_ranges.infer_range(quantiles) if len(quantiles) > count_8_bit else ""
        reads_8_bits = value_ranges.parse_range(value_range) in (
            value_ranges.EIGHT_BITS,
            value_ranges.SIXTEEN_BITS,
        )
        has_color = has_high_depth_color or (has_8_bit_color and reads_8_bits)
        return {f"channels_{domain}": 3 if has_color else 1, f"levels_{domain}": value_range}


def make_index_names(count: int) -> list[str]:
    """Returns `count` zero-padded indices, as names that sort in order."""
    return [f"{index:0{len(str(count))}}" for index in range(count)]


def sort_class_names(classes: Sequence[str | None]) -> list[str]:
    """Returns the distinct class names: numbers by value, then words."""
    names = {name for name in classes if name is not None}
    return sorted(
        names, key=lambda name: (0, int(name), name) if name.isdecimal() else (1, 0, name)
    )


def _has_color(pixels: np.ndarray) -> bool:
    return bool((pixels != pixels[..., :1]).any())
