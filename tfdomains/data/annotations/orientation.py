"""The stored size and EXIF orientation of annotated images.

Some annotation tools and data loaders apply the orientation, and others ignore it. A copy that is
stored like its original, with the same tag, fits the annotations under both conventions.
"""

import contextlib
import struct
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tfdomains.data import image_io
from tfdomains.data.decoded_image import TRANSPOSE_METHODS, DecodedImage

_INVERSE_ORIENTATIONS = {6: 8, 8: 6}  # The others are their own inverse.
_FIRST_TRANSPOSING_ORIENTATION = 5
_JPEG_QUALITY = 95


def read_size(path: Path) -> tuple[int, int]:
    """Returns the width and height before `read_orientation` is applied."""
    with (
        contextlib.suppress(OSError, ValueError, Image.DecompressionBombError),
        Image.open(path) as file,
    ):
        return file.size
    image = image_io.read_image(path)  # It has more decoders, and explains a failure.
    return image.width, image.height


def read_orientation(path: Path) -> int:
    """Returns the EXIF orientation, or 1 for TIFF, whose decoders apply it themselves."""
    with (
        contextlib.suppress(OSError, SyntaxError, ValueError, struct.error),
        Image.open(path) as file,
    ):
        # Pillow would decode a whole PNG to look for a tag after the pixels.
        if file.format != "TIFF" and (file.format != "PNG" or "exif" in file.info):
            orientation = file.getexif().get(ExifTags.Base.Orientation)
            return int(orientation) if orientation in TRANSPOSE_METHODS else 1
    return 1


def get_upright_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    return size[::-1] if orientation >= _FIRST_TRANSPOSING_ORIENTATION else size


def describe_size_mismatch(image: Path, size: tuple[int, int]) -> str | None:
    """Returns None if `size` is that of `image` as stored or upright, else a clause on both."""
    stored = read_size(image)
    if size == stored or size == get_upright_size(stored, read_orientation(image)):
        return None
    return f"{size[0]}x{size[1]}, but the image is {stored[0]}x{stored[1]}"


def write_oriented_image(path: Path, upright: DecodedImage, orientation: int) -> None:
    """Writes an image that is `upright` once the tag `orientation` is applied."""
    is_high_depth_color = upright.pixels.dtype != np.uint8 and np.asarray(upright).ndim == 3
    if orientation == 1 or is_high_depth_color:  # Pillow cannot encode the latter.
        image_io.write_image(path, upright)
        return
    stored = upright.apply_orientation(_INVERSE_ORIENTATIONS.get(orientation, orientation))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.asarray(stored)).save(path, exif=exif, quality=_JPEG_QUALITY, lossless=True)
