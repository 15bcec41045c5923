"""Decodes every format but TIFF, with imagecodecs where Pillow would lose bits or alpha."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from tfdomains.data import color_profiles, file_formats
from tfdomains.data.decoded_image import TRANSPOSE_METHODS, DecodedImage, to_decoded_image

_ANIMATION_FORMATS = frozenset({"AVIF", "FLI", "GIF", "PNG", "WEBP"})
# Pillow also reports the layers of a PSD file as frames.
_MULTI_FRAME_FORMATS = _ANIMATION_FORMATS | {"DCX", "HEIF", "IM"}
# Pillow identifies these, but has no decoder for them or would start another program.
_UNDECODED_FORMATS = frozenset({"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"})
_MPO_ENTRIES_TAG = 0xB002
_PNG_DEPTH_OFFSET = 24  # Of the bit depth, which the color type follows.
_JPEG_2000_SIZ_MARKER = b"\xff\x4f\xff\x51"
_JPEG_2000_DEPTH_OFFSET = 42  # From that marker.
_HDR_TRANSFER_NAMES = {16: "PQ", 18: "HLG"}  # By their codes in ITU-T H.273.


class PillowDecoder:
    """An open image file."""

    is_georeferenced = False

    def __init__(self, file: BinaryIO, signature: bytes) -> None:
        self._file, self._signature = file, signature
        if file_formats.is_iso_media(signature):
            import pillow_heif  # Slow to import.

            pillow_heif.register_heif_opener()
        try:
            self._image: Any = Image.open(file)
        except Image.UnidentifiedImageError:
            raise _explain_open_failure(file, signature) from None
        if self._image.format in _UNDECODED_FORMATS:
            raise ValueError(f"the {self._image.format} format is not supported")

    @property
    def is_animation(self) -> bool:
        return self._image.format in _ANIMATION_FORMATS

    def list_frames(self) -> list[int]:
        """Returns the indices of the frames, without previews and auxiliary images."""
        if self._image.format == "MPO":
            return [0, *self._iterate_mpo_views()]
        if self._image.format not in _MULTI_FRAME_FORMATS:
            return [0]
        # An APNG's default image is a placeholder for viewers that cannot play the animation.
        first_index = int(self._image.info.get("default_image", False))
        return list(range(first_index, getattr(self._image, "n_frames", 1)))

    def select_frame(self, index: int) -> tuple[int, int]:
        """Makes `index` the frame that `decode` returns, and returns its width and height."""
        if self._image.format in _MULTI_FRAME_FORMATS or self._image.format == "MPO":
            self._image.seek(index)
        return self._image.width, self._image.height

    def decode(self, min_size: int | None) -> DecodedImage:
        image = self._image
        transfer = (image.info.get("nclx_profile") or {}).get("transfer_characteristics")
        if name := _HDR_TRANSFER_NAMES.get(transfer or 0):
            raise ValueError(f"HDR images with the {name} curve are not supported; export as SDR")
        if min_size and image.format in ("JPEG", "MPO"):
            image.draft(None, (2 * min_size, 2 * min_size))
        if decoded := self._decode_exactly():
            decoded = decoded.apply_orientation(self._read_orientation())
        else:
            image.load()  # Reading the orientation would hide a decoding error.
            # Transposing before the conversion to NumPy saves two copies of a photograph.
            if (method := TRANSPOSE_METHODS.get(self._read_orientation())) is not None:
                image = image.transpose(method)
            is_cmyk = image.mode == "CMYK"
            decoded = DecodedImage(np.asarray(image)) if is_cmyk else to_decoded_image(image)
        pixels = color_profiles.convert_to_srgb(decoded.pixels, image.info.get("icc_profile"))
        return DecodedImage(pixels, decoded.alpha)

    def _decode_exactly(self) -> DecodedImage | None:
        """Decodes 16-bit color and alpha, and gray PNG color keys. Returns None for all else."""
        image = self._image
        if image.format == "PNG" and not image.is_animated:
            bit_depth, color_type = self._signature[_PNG_DEPTH_OFFSET : _PNG_DEPTH_OFFSET + 2]
            if bit_depth == 16 or (color_type == 0 and "transparency" in image.info):
                import imagecodecs  # Slow to import.

                return DecodedImage.from_array(imagecodecs.png_decode(self._read_file()))
        elif image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA"):
            data = self._read_file()
            bit_depth = data[data.index(_JPEG_2000_SIZ_MARKER) + _JPEG_2000_DEPTH_OFFSET] + 1
            if 8 < bit_depth <= 16:
                import imagecodecs

                # Pillow shifts gray JPEG 2000 in the same way.
                return DecodedImage.from_array(imagecodecs.jpeg2k_decode(data) << (16 - bit_depth))
        elif image.format == "PPM" and self._signature.startswith(b"P6"):
            decoder_name, _, offset, arguments = image.tile[0]
            if decoder_name == "ppm" and (max_value := arguments[-1]) > 255:
                count = image.height * image.width * 3
                samples = np.frombuffer(self._read_file(), ">u2", count, offset)
                scaled = (samples.clip(0, max_value) * (65535 / max_value)).round()
                return DecodedImage(scaled.astype(np.uint16).reshape(image.height, -1, 3))
        return None

    def _iterate_mpo_views(self) -> Iterator[int]:
        """Yields the further views of a stereo, panorama or multi-angle MPO file."""
        primary_format = self._image.size, self._image.mode
        for index, entry in enumerate(self._image.mpinfo[_MPO_ENTRIES_TAG][1:], 1):
            image_type = entry["Attribute"]["MPType"]
            if image_type == "Undefined":  # Also the type of depth and gain maps.
                self._image.seek(index)
                if (self._image.size, self._image.mode) == primary_format:
                    yield index
            elif image_type.startswith("Multi-Frame"):
                yield index

    def _read_orientation(self) -> int:
        with contextlib.suppress(SyntaxError, ValueError, struct.error):  # Damaged EXIF data.
            orientation = self._image.getexif().get(ExifTags.Base.Orientation)
            return orientation if isinstance(orientation, int) else 1
        return 1

    def _read_file(self) -> bytes:
        self._file.seek(0)
        return self._file.read()


def _explain_open_failure(file: BinaryIO, signature: bytes) -> ValueError:
    """Recovers the plugin's own error, which `Image.open` discards."""
    if not signature:
        return ValueError("the file is empty")
    for name, (open_image, accept) in Image.OPEN.items():
        if file_formats.has_image_signature(signature) and accept and accept(signature):
            file.seek(0)
            try:
                open_image(file, "")
            except (SyntaxError, LookupError, TypeError, struct.error) as error:
                return ValueError(f"its {name} header is damaged or not supported ({error})")
    return ValueError("it is not an image in a supported format")
