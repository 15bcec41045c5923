"""Lists every file of the augmented data set, with its input and the function that writes it."""

import functools
import itertools
import shutil
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfdomains.data import image_encoding, jobs
from tfdomains.data.annotations.dataset import AnnotatedDataset
from tfdomains.data.annotations.file_tree import make_key
from tfdomains.data.image_spec import ImageSpec
from tfdomains.errors import InputError


class PlannedFile(NamedTuple):
    source: Path
    write: Callable[[Path, Path], object]  # Takes the source and the destination.


class Plan:
    """The output mirrors the input tree. Its files are named by their paths relative to it.

    Attributes:
        copies: The paths that each training image's translations would have in the input tree.
        translations: The source image of each translation.
        files: The originals, and the annotation files of single translations.
        index_files: The files that list many images.
    """

    def __init__(
        self, dataset: AnnotatedDataset, images: Sequence[Path], count: int, image_spec: ImageSpec
    ) -> None:
        tree = dataset.tree
        originals = [*tree.images, *tree.masks, *tree.other_files]
        separator = _select_separator(images, originals, count)
        self.copies = {}
        for image in images:
            suffix = _select_suffix(image, image_spec)
            names = (f"{image.stem}{separator}{index}{suffix}" for index in range(count))
            self.copies[image] = [image.with_name(name) for name in names]
        self.translations = {tree.get_name(c): i for i in images for c in self.copies[i]}
        if len(self.translations) < count * len(images):
            raise InputError(
                f"Images in {tree.root} differ only in their suffix, and their translations need "
                f"the suffix {jobs.get_default_suffix(image_spec)}: rename them."
            )
        self.index_files = {
            tree.get_name(path): PlannedFile(
                path, functools.partial(f.write_index, copies=self.copies)
            )
            for f in dataset.formats
            for path in f.index_files
        }
        self.files = {
            name: PlannedFile(path, shutil.copyfile)
            for path in originals
            if (name := tree.get_name(path)) not in self.index_files and not is_cache_file(name)
        }
        for annotations, image in itertools.product(dataset.formats, images):
            sidecars = annotations.sidecars.get(image, ())
            for sidecar, copy in itertools.product(sidecars, self.copies[image]):
                write = functools.partial(annotations.write_sidecar, copy=copy)
                name = tree.get_name(_rename_sidecar(sidecar, image, copy))
                self.files[name] = PlannedFile(sidecar, write)


def is_cache_file(name: str) -> bool:
    """Returns whether the file is a YOLO trainer's cache of labels, which it rebuilds."""
    return name.endswith(".cache")


def _select_separator(images: Sequence[Path], originals: Sequence[Path], count: int) -> str:
    """Returns the fewest underscores with which no STEM_INDEX is the stem of an original."""
    used_stems, separator = {make_key(path.stem) for path in originals}, "_"
    stems = {make_key(image.stem) for image in images}
    while any(f"{stem}{separator}{i}" in used_stems for stem in stems for i in range(count)):
        separator += "_"
    return separator


def _select_suffix(image: Path, image_spec: ImageSpec) -> str:
    """Returns the image's suffix, if that format can be written and holds the domain."""
    try:
        image_encoding.check_format(image, image_spec.value_range.dtype, image_spec.channels)
    except InputError:
        return jobs.get_default_suffix(image_spec)
    is_writable = image.suffix.lower() in image_encoding.SUFFIXES
    return image.suffix if is_writable else jobs.get_default_suffix(image_spec)


def _rename_sidecar(sidecar: Path, image: Path, copy: Path) -> Path:
    """Keeps what follows the image's stem: 1_mask.png becomes 1_0_mask.png."""
    name, stem = (unicodedata.normalize("NFC", text) for text in (sidecar.name, image.stem))
    return sidecar.with_name(copy.stem + name[len(stem) :])
