"""Lists the images in a directory tree, and accounts for every other file in it."""

import collections
import contextlib
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfdomains.data import file_formats, image_io
from tfdomains.data.sources import masks

_MAX_NAMED_COUNT = 5  # Of the suffixes or directories in one message.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class ImageFile(NamedTuple):
    """A file that counts as an image, or as several if it has several `frames`."""

    path: Path
    frames: Sequence[int] = (0,)
    is_georeferenced: bool = False
    is_animation: bool = False
    is_supported: bool = True  # False for formats such as camera RAW, which `read_image` rejects.


@dataclasses.dataclass
class Listing:
    """The sorted image files of a tree, and what was excluded from them."""

    root: Path
    files: list[ImageFile] = dataclasses.field(default_factory=list)
    masks: dict[Path, list[Path]] = dataclasses.field(default_factory=dict)
    run_directories: list[Path] = dataclasses.field(default_factory=list)
    sidecars: list[Path] = dataclasses.field(default_factory=list)

    def describe_exclusions(self) -> list[str]:
        """Returns one line for each kind of excluded file."""
        lines = []
        if self.masks:
            count = sum(map(len, self.masks.values()))
            names = _join_names([str(path) for path in self.masks])
            lines.append(f"Skipped {count} segmentation mask(s) in {names}.")
        if self.run_directories:
            names = _join_names([str(path) for path in sorted(self.run_directories)])
            lines.append(f"Skipped the output of training in {names}.")
        if self.sidecars:
            counts = collections.Counter(
                path.suffix.lower() or "no suffix" for path in self.sidecars
            )
            names = _join_names([f"{count} {suffix}" for suffix, count in counts.most_common()])
            lines.append(f"Skipped {len(self.sidecars)} other file(s) in {self.root}: {names}.")
        return lines


def list_directory(root: Path) -> Listing:
    """Lists `root` at any depth, without hidden files and directories."""
    listing, paths = Listing(root), []
    for name, directory_names, file_names in os.walk(root, onerror=_raise_error, followlinks=True):
        directory = Path(name)
        if directory != root and "config.json" in file_names and _is_run_directory(directory):
            listing.run_directories.append(directory)
            directory_names.clear()
            continue
        ancestors = {path.resolve() for path in (directory, *directory.parents)}
        directory_names[:] = [
            child
            for child in filter(_is_visible, directory_names)
            if (directory / child).resolve() not in ancestors  # A link that would form a cycle.
        ]
        paths += [directory / file_name for file_name in filter(_is_visible, file_names)]
    for path in sorted(paths):
        if file := identify_file(path):
            listing.files.append(file)
        else:
            listing.sidecars.append(path)
    listing.masks = masks.find_masks(root, [file.path for file in listing.files])
    if mask_paths := {path for group in listing.masks.values() for path in group}:
        listing.files = [file for file in listing.files if file.path not in mask_paths]
    return listing


def identify_file(path: Path) -> ImageFile | None:
    """Returns None if a user would not count `path` as an image or a video."""
    suffix = path.suffix.lower()
    if suffix in file_formats.SIDECAR_SUFFIXES:
        return None
    signature = _read_signature(path)
    if file_formats.get_unsupported_reason(path, signature):
        return ImageFile(path, is_supported=False)
    if file_formats.is_jpeg(signature) and suffix != ".mpo":
        return ImageFile(path)
    has_image_suffix = suffix in file_formats.IMAGE_SUFFIXES
    if not signature:
        return ImageFile(path) if has_image_suffix else None
    try:
        return ImageFile(path, *image_io.read_header(path))
    except image_io.UnreadableImageError:  # Reading the image reports the cause.
        is_image = has_image_suffix or file_formats.has_image_signature(signature)
        return ImageFile(path) if is_image else None


def _read_signature(path: Path) -> bytes:
    """Returns the start of a file, or nothing if it cannot be read without blocking."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            return os.read(descriptor, file_formats.SIGNATURE_SIZE)
        finally:
            os.close(descriptor)
    return b""


def _is_run_directory(directory: Path) -> bool:
    with contextlib.suppress(OSError, ValueError):
        config = json.loads((directory / "config.json").read_bytes())
        return isinstance(config, dict) and "format_version" in config
    return False


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_NAMED_COUNT
    return ", ".join(names[:_MAX_NAMED_COUNT]) + f" and {omitted_count} more" * (omitted_count > 0)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def _raise_error(error: OSError) -> None:
    raise error
