"""Reads and writes image files."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import numpy as np

from tfdomains import atomic, console
from tfdomains.data import file_formats, image_encoding, pillow_decoding
from tfdomains.data.decoded_image import AnyImage, DecodedImage, to_decoded_image
from tfdomains.errors import InputError

MAX_PIXELS = 80_000_000


class UnreadableImageError(InputError):
    """One image cannot be read. Jobs report it and continue with the others."""


class Header(NamedTuple):
    """What a file declares without being decoded."""

    frames: Sequence[int]  # The values of `frame` that `read_image` takes.
    is_georeferenced: bool
    is_animation: bool  # Whether a frame is decoded from the frames before it.


class _Decoder(Protocol):
    @property
    def is_georeferenced(self) -> bool: ...
    @property
    def is_animation(self) -> bool: ...
    def list_frames(self) -> list[int]: ...
    def select_frame(self, index: int) -> tuple[int, int]: ...
    def decode(self, min_size: int | None) -> DecodedImage: ...


def read_header(path: Path) -> Header:
    with _open_decoder(path) as decoder:
        return Header(decoder.list_frames(), decoder.is_georeferenced, decoder.is_animation)


def check_header(path: Path, frame: int = 0) -> None:
    """Raises `UnreadableImageError` if the header shows that `read_image` would."""
    with _open_decoder(path) as decoder:
        check_size(path, *decoder.select_frame(frame))


def check_size(path: Path | BinaryIO, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableImageError(
            f"Cannot read {path}: {width}x{height} is over {MAX_PIXELS} pixels."
        )


def read_image(
    path: Path | BinaryIO, min_decode_size: int | None = None, frame: int | None = None
) -> DecodedImage:
    """Returns one frame, by default the first, upright and in sRGB, at the file's bit depth.

    With `min_decode_size`, a JPEG may be decoded at a fraction of its size that keeps twice as many
    pixels per side, which is much faster.
    """
    with _open_decoder(path) as decoder:
        frame = decoder.list_frames()[0] if frame is None else frame
        check_size(path, *decoder.select_frame(frame))
        return decoder.decode(min_decode_size)


def read_frames(path: Path, frames: Sequence[int]) -> Iterator[DecodedImage]:
    """Yields `read_image` of each of `frames`, in one pass through the file."""
    with _open_decoder(path) as decoder:
        for frame in frames:
            check_size(path, *decoder.select_frame(frame))
            yield decoder.decode(None)


def from_array(pixels: np.ndarray) -> DecodedImage:
    return DecodedImage.from_array(pixels)


def write_image(path: Path, image: AnyImage) -> None:
    """Saves `image` atomically, in the format that the suffix of `path` names."""
    image = to_decoded_image(image)
    image_encoding.check_format(path, image.pixels.dtype.name, image.pixels.shape[-1])
    if image.geo_tags and path.suffix.lower() not in image_encoding.TIFF_SUFFIXES:
        console.log_warning(
            f"A {path.suffix} file cannot hold georeferencing: use .tif to keep it."
        )
    with atomic.write_file(path, durable=False) as temporary_path:
        image_encoding.save_image(temporary_path, image)


@contextlib.contextmanager
def _open_decoder(path: Path | BinaryIO) -> Iterator[_Decoder]:
    path = Path(path) if isinstance(path, str) else path
    try:
        with path.open("rb") if isinstance(path, Path) else contextlib.nullcontext(path) as file:
            signature = file.read(file_formats.SIGNATURE_SIZE)
            file.seek(0)
            named_path = path if isinstance(path, Path) else None
            if reason := file_formats.get_unsupported_reason(named_path, signature):
                raise ValueError(reason)
            if file_formats.is_tiff(signature):
                from tfdomains.data import tiff_decoding  # Slow to import.

                yield tiff_decoding.TiffDecoder(file)
            else:
                yield pillow_decoding.PillowDecoder(file, signature)
    except UnreadableImageError:
        raise
    except Exception as error:  # The decoders raise many unrelated types for damaged files.
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise UnreadableImageError(f"Cannot read {path}: {cause.strip().rstrip('.')}.") from error
