"""The interface that each annotation format implements."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfdomains import console
from tfdomains.data.annotations import splits
from tfdomains.data.annotations.file_tree import FileTree

# The paths that each training image's copies would have in the input tree.
type Copies = Mapping[Path, Sequence[Path]]


class Shape(NamedTuple):
    """One annotation, for drawing.

    Attributes:
        label: The class name.
        region: A polygon as `[count, 2]` floats, x then y, or a `[height, width]` boolean mask.
        frame: The width and height that the coordinates refer to, if the annotation states them.
    """

    label: str
    region: np.ndarray
    frame: tuple[int, int] | None = None


class Annotations:
    """The annotations of one format in a tree. Construction finds them, and validates little.

    Attributes:
        annotated_images: The images that have an annotation, even an empty one.
        sidecars: The files that annotate one image each, by image.
        index_files: The files that refer to many images, and must be rewritten for copies.
        listed_images: The images that an index file assigns to training, or None without one.
        held_out_images: The images that an index file assigns to validation or testing.
        orphans: The sidecars that match no image.
    """

    NAME: str

    def __init__(self, tree: FileTree) -> None:
        self.tree = tree
        self.annotated_images: set[Path] = set()
        self.sidecars: dict[Path, list[Path]] = {}
        self.index_files: list[Path] = []
        self.listed_images: set[Path] | None = None
        self.held_out_images: set[Path] = set()
        self.orphans: list[Path] = []

    def is_present(self) -> bool:
        return bool(self.sidecars or self.index_files or self.orphans)

    def add_sidecar(self, path: Path, image: Path | None) -> None:
        if image is None:
            self.orphans.append(path)
        else:
            self.sidecars.setdefault(image, []).append(path)
            self.annotated_images.add(image)

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        """Yields a sentence for each defect in the annotations of the training `images`."""
        for name in map(self.tree.get_name, self.orphans):
            message = f"{name} matches no image, or several."
            if splits.get_split_kind(*name.split("/")[:-1]) == "held_out":
                console.log_warning(message)
            else:
                yield message

    def write_sidecar(self, source: Path, destination: Path, copy: Path) -> None:
        """Writes the annotation `source` as it applies to the image `copy`."""
        shutil.copyfile(source, destination)

    def write_index(self, source: Path, destination: Path, copies: Copies) -> None:
        """Writes one of `index_files`, with `copies` added."""
        raise NotImplementedError

    def read_shapes(self, image: Path) -> Iterator[Shape]:
        return iter(())


def make_rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)
