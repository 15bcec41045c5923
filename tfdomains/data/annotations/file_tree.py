"""The files of a data set, and the lookup of the images that annotations refer to."""

import codecs
import collections
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from tfdomains.data.annotations import splits


class FileTree:
    """Lookups ignore case and Unicode form, as the file systems of Windows and macOS do.

    Attributes:
        root: The data set's directory, which contains all of the files.
        images: The image files, without the masks.
        masks: The segmentation masks.
        other_files: All remaining files.
    """

    def __init__(
        self, root: Path, images: Sequence[Path], masks: Sequence[Path], other_files: Sequence[Path]
    ) -> None:
        self.root, self.images, self.masks, self.other_files = root, images, masks, other_files
        self._images_by_key: dict[str, list[Path]] = collections.defaultdict(list)
        for image in images:
            for key in {make_key(image.name), make_key(image.stem)}:
                self._images_by_key[key].append(image)
        self._compare_directories = functools.lru_cache(2**16)(self._compare_uncached)

    def get_name(self, path: Path) -> str:
        """Returns `path` relative to the root, or the file name of a path outside of it."""
        prefix, text = os.path.join(self.root, ""), str(path)
        return (
            text.removeprefix(prefix).replace(os.sep, "/") if text.startswith(prefix) else path.name
        )

    def select_files(self, *suffixes: str) -> list[Path]:
        return [path for path in self.other_files if path.suffix.lower() in suffixes]

    def has_image(self, name: str) -> bool:
        """Returns whether any image has this file name or stem."""
        return make_key(name) in self._images_by_key

    def find_image(self, reference: str, origin: Path) -> Path | None:
        """Returns the one image that `reference`, which the file `origin` holds, matches best.

        `reference` is a stem, a file name or a path, which may be from another machine. Among
        images of that name, the longest common path suffix decides, and then the similarity
        of the image's directory to `origin`.
        """
        path = parse_path(reference)
        matches = []
        for image in self._images_by_key.get(make_key(path.name), ()):
            if similarity := self._compare_directories(origin.parent, image.parent, origin.stem):
                matches.append(
                    ((count_common_suffix(path.parent, image.parent), similarity), image)
                )
        matches.sort(reverse=True)
        is_unique = len(matches) == 1 or (matches and matches[0][0] != matches[1][0])
        return matches[0][1] if is_unique else None

    def _compare_uncached(self, origin: Path, directory: Path, stem: str) -> tuple[int, ...]:
        """Returns a sort key, or () if the directories belong to different splits."""
        a, b = (PurePosixPath(self.get_name(path / "_")).parent for path in (origin, directory))
        kinds = {splits.get_split_kind(*path.parts) for path in (a, b)}
        if kinds >= {"train", "held_out"}:
            return ()
        words_a, words_b = (set(re.findall(r"[^\W_]+", make_key(str(x)))) for x in (a / stem, b))
        common_count = _count_common_prefix(a.parts, b.parts) + count_common_suffix(a, b)
        has_same_kind = splits.get_file_split_kind(stem) == splits.get_split_kind(*b.parts)
        return common_count, len(words_a & words_b), has_same_kind, -len(b.parts)


def make_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.casefold())


def parse_path(text: str) -> PurePosixPath:
    """Parses a path with either kind of separator."""
    return PurePosixPath(text.strip().replace("\\", "/"))


def count_common_suffix(a: Path | PurePosixPath, b: Path | PurePosixPath) -> int:
    """Returns the number of trailing components that two paths share."""
    return _count_common_prefix(a.parts[::-1], b.parts[::-1])


def _count_common_prefix(a: Sequence[str], b: Sequence[str]) -> int:
    matches = (make_key(x) == make_key(y) for x, y in zip(a, b, strict=False))
    return sum(itertools.takewhile(bool, matches))


def make_relative(path: Path, directory: Path) -> str:
    return Path(os.path.relpath(path, directory)).as_posix()


def read_text(path: Path) -> str:
    """Decodes UTF-16 with a byte order mark, UTF-8, XML's declared encoding, or Windows-1252."""
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        declaration = re.match(rb"<\?xml[^>]*encoding=.([\w-]+)", data)
        try:
            return data.decode(declaration[1].decode() if declaration else "cp1252")
        except UnicodeDecodeError, LookupError:
            return data.decode("cp1252", "replace")


def read_lines(path: Path) -> list[str]:
    """Returns the stripped lines that are not blank."""
    return [stripped for line in read_text(path).splitlines() if (stripped := line.strip())]


def write_lines(path: Path, lines: Sequence[str]) -> None:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))
