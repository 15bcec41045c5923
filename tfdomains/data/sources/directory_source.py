"""A directory of images, a directory of class directories, or one image file."""

import contextlib
import hashlib
import os
import threading
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfdomains import console, outputs
from tfdomains.data import image_io
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources import directory_listing, image_source
from tfdomains.data.sources.directory_listing import ImageFile
from tfdomains.data.sources.disk_buffer import DiskBuffer
from tfdomains.errors import InputError

_HASH_CHUNK_SIZE = 2**20
# Decoding a frame of an animation decodes all frames before it, so longer ones are buffered.
_MAX_UNBUFFERED_FRAMES = 8


class DirectorySource(image_source.ImageSource):
    """Each frame of each file is an image. A frame of `a.tif` is named like `a_frame1.tif`."""

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            root, listing = path, directory_listing.list_directory(path)
            self._files, exclusions = listing.files, listing.describe_exclusions()
            if not self._files:
                raise InputError(" ".join([f"There are no images in {path}.", *exclusions]))
            for line in exclusions:
                console.log_info(line)
        else:
            root, self._files = (
                path.parent,
                [directory_listing.identify_file(path) or ImageFile(path)],
            )
        self._entries = [(file, frame) for file in self._files for frame in file.frames]
        self.paths = [file.path for file, _ in self._entries]
        self._spool: DiskBuffer | None = None
        self._spool_indices: dict[Path, dict[int, int]] = {}
        self._lock = threading.Lock()
        super().__init__(str(path), list(_iterate_names(root, self._files)))

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        file, frame = self._entries[index]
        if file.is_animation and len(file.frames) > _MAX_UNBUFFERED_FRAMES:
            buffer, indices = self._buffer_frames(file)
            if frame in indices:
                return buffer.read_image(indices[frame], min_decode_size)
        with self._add_frame_name(index):
            return image_io.read_image(file.path, min_decode_size, frame)

    def check_header(self, index: int) -> None:
        file, frame = self._entries[index]
        with self._add_frame_name(index):
            # The frames of an animation share one header.
            image_io.check_header(file.path, 0 if file.is_animation else frame)

    def hash_image(self, index: int) -> str:
        file, _ = self._entries[index]
        return outputs.hash_input(file.path) if len(file.frames) == 1 else super().hash_image(index)

    def get_output_suffix(self, index: int) -> str:
        return ".tif" if self._entries[index][0].is_georeferenced else ".png"

    def list_supported_indices(self) -> np.ndarray:
        return np.flatnonzero([file.is_supported for file, _ in self._entries])

    def get_labels(self) -> Sequence[str | None] | None:
        """The first directory names the class. Images beside class directories are unlabeled."""
        classes = [
            name.split("/")[0] if "/" in name and file.is_supported else None
            for name, (file, _) in zip(self.names, self._entries, strict=True)
        ]
        return classes if any(classes) else None

    def compute_fingerprint(self) -> str:
        checksums = [_compute_checksum(file.path) for file in self._files if file.is_supported]
        return hashlib.sha256(repr([self.names, checksums]).encode()).hexdigest()[:16]

    def _buffer_frames(self, file: ImageFile) -> tuple[DiskBuffer, dict[int, int]]:
        """Decodes `file` once. Returns the buffer, and the index in it of each undamaged frame."""
        with self._lock:
            if self._spool is None:
                self._spool = DiskBuffer()
            if file.path not in self._spool_indices:
                indices = self._spool_indices[file.path] = {}
                images = image_io.read_frames(file.path, file.frames)
                with contextlib.suppress(image_io.UnreadableImageError):
                    for frame, image in zip(file.frames, images, strict=True):
                        indices[frame] = len(self._spool)
                        self._spool.append_image(image)
            return self._spool, self._spool_indices[file.path]

    @contextlib.contextmanager
    def _add_frame_name(self, index: int) -> Iterator[None]:
        try:
            yield
        except image_io.UnreadableImageError as error:
            if len(self._entries[index][0].frames) == 1:
                raise
            raise image_io.UnreadableImageError(f"{self.names[index]}: {error}") from error


def _iterate_names(root: Path, files: Sequence[ImageFile]) -> Iterator[str]:
    prefix_length = len(root.parts)
    file_names = ["/".join(file.path.parts[prefix_length:]) for file in files]
    used_names = set(file_names)
    for file, file_name in zip(files, file_names, strict=True):
        if len(file.frames) == 1:
            yield file_name
            continue
        stem, suffix = os.path.splitext(file_name)
        for number in image_source.make_index_names(len(file.frames)):
            name_stem = f"{stem}_frame{number}"
            while name_stem + suffix in used_names:
                name_stem += "_"
            used_names.add(name_stem + suffix)
            yield name_stem + suffix


def _compute_checksum(path: Path) -> tuple[int, int]:
    """Returns the size and CRC-32 of a file, or zeros if it cannot be read."""
    size = checksum = 0
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        while chunk := file.read(_HASH_CHUNK_SIZE):
            size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
    return size, checksum
