"""Encodes a `DecodedImage` in the format that a file suffix names."""

import dataclasses
import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from tfdomains.data.decoded_image import DecodedImage, get_full_scale
from tfdomains.errors import InputError

_SOFTWARE = "tfdomains"
TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
_HEIF_SUFFIXES = frozenset({".heic", ".heif"})
_OPAQUE_SUFFIXES = frozenset({".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".ppm"})
SUFFIXES = (
    TIFF_SUFFIXES | _HEIF_SUFFIXES | _OPAQUE_SUFFIXES | {".avif", ".gif", ".jp2", ".png", ".webp"}
)
_PNG_HEADER_SIZE = 33  # The signature and the IHDR chunk.
_GDAL_NODATA_TAG = 42113


def check_format(path: Path, dtype: str, channel_count: int) -> None:
    """Raises `InputError` if the format of `path` cannot store such pixels."""
    suffix = path.suffix.lower()
    if suffix in TIFF_SUFFIXES or dtype == "uint8":
        return
    if dtype == "float32":
        raise InputError(f"{path} cannot hold floating-point values: end `output` in .tif.")
    if suffix != ".png" and (suffix, channel_count) != (".pgm", 1):
        raise InputError(f"{path} cannot hold 16 bits: end `output` in .png or .tif.")


def save_image(path: Path, image: DecodedImage) -> None:
    """Writes `image`, which has passed `check_format`. Formats without alpha get it composited."""
    suffix = path.suffix.lower()
    if suffix in _OPAQUE_SUFFIXES:
        image = DecodedImage(image.composite_alpha(0, get_full_scale(image.pixels.dtype)))
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SOFTWARE
    if suffix in TIFF_SUFFIXES:
        _save_tiff(path, image)
    elif suffix == ".png" and image.pixels.dtype == np.uint16:
        _save_16_bit_png(path, image, exif)
    else:
        if suffix in _HEIF_SUFFIXES:
            import pillow_heif  # Slow to import.

            pillow_heif.register_heif_opener()
        pillow_image = Image.fromarray(np.asarray(image))
        if pillow_image.mode == "LA" and suffix != ".png":
            pillow_image = pillow_image.convert("RGBA")
        # Each format ignores the other formats' parameters.
        pillow_image.save(path, exif=exif.tobytes(), quality=95, compress_level=1, lossless=True)


def _save_16_bit_png(path: Path, image: DecodedImage, exif: Image.Exif) -> None:
    import imagecodecs  # Slow to import. Pillow cannot write 16-bit color or alpha.

    encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(image), level=1))
    body = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    chunk = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))
    path.write_bytes(encoded[:_PNG_HEADER_SIZE] + chunk + encoded[_PNG_HEADER_SIZE:])


def _save_tiff(path: Path, image: DecodedImage) -> None:
    import tifffile  # Slow to import.

    tags = list(image.geo_tags)
    alpha = image.alpha
    if alpha is not None and alpha.dtype.kind == "f" and np.isin(alpha, (0, 1)).all():
        # Readers of floating-point rasters expect NaN for missing data, not an alpha band.
        pixels = np.where(alpha[..., None] > 0, image.pixels, np.nan)
        image = dataclasses.replace(image, pixels=pixels, alpha=None)
        tags.append((_GDAL_NODATA_TAG, tifffile.DATATYPE.ASCII, 0, "nan"))
    tifffile.imwrite(
        path,
        np.asarray(image),
        photometric="rgb" if image.pixels.shape[-1] == 3 else "minisblack",
        extrasamples=None if image.alpha is None else ["unassalpha"],
        software=_SOFTWARE,
        metadata=None,
        extratags=[(*tag, True) for tag in tags],
    )
