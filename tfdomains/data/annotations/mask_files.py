"""Segmentation masks: an image of class indices or colors for each image."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tfdomains.data.annotations import base, orientation
from tfdomains.data.annotations.file_tree import FileTree
from tfdomains.errors import InputError

_STEM_ENDING = re.compile(r"[-_.][a-z]+$", re.IGNORECASE)  # As in 1_mask.png or 1.jpg.png.
_MAX_DRAWN_VALUES = 24  # The most frequent ones. A mask with soft edges has many more.


class MaskAnnotations(base.Annotations):
    NAME = "masks"

    def __init__(self, tree: FileTree) -> None:
        super().__init__(tree)
        for path in tree.masks:
            stem = path.stem if tree.has_image(path.stem) else _STEM_ENDING.sub("", path.stem)
            self.add_sidecar(path, tree.find_image(stem, path))

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        yield from super().find_errors(images)
        for image in images:
            for path in self.sidecars.get(image, ()):
                try:
                    size = orientation.read_size(path)
                    if mismatch := orientation.describe_size_mismatch(image, size):
                        yield f"The mask {self.tree.get_name(path)} is {mismatch}."
                except InputError as error:
                    yield str(error)

    def read_shapes(self, image: Path) -> Iterator[base.Shape]:
        for path in self.sidecars.get(image, ()):
            with Image.open(path) as file:
                is_color = len(file.getbands()) > 1
                values = np.asarray(file.convert("RGB") if is_color else file).astype(np.int32)
            if is_color:
                values = values @ np.array([2**16, 2**8, 1], np.int32)
            distinct, counts = np.unique(values[values != 0], return_counts=True)
            for value in distinct[np.argsort(-counts)[:_MAX_DRAWN_VALUES]]:
                label = f"mask color #{value:06x}" if is_color else f"mask value {value}"
                yield base.Shape(label, values == value)
