"""Pascal VOC: an XML file of boxes for each image."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

from tfdomains.data.annotations import base, file_tree, orientation
from tfdomains.data.annotations.file_tree import FileTree
from tfdomains.errors import InputError


class VocAnnotations(base.Annotations):
    """Files pair by stem, as loaders pair them: `<filename>` is often stale."""

    NAME = "Pascal VOC"

    def __init__(self, tree: FileTree) -> None:
        super().__init__(tree)
        for path in tree.select_files(".xml"):
            if re.search(r"<annotation[\s>/]", file_tree.read_text(path)):
                self.add_sidecar(path, tree.find_image(path.stem, path))

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        yield from super().find_errors(images)
        for image in images:
            for path in self.sidecars.get(image, ()):
                try:
                    size, _ = self._read_file(path)
                    if size and (mismatch := orientation.describe_size_mismatch(image, size)):
                        yield f"{self.tree.get_name(path)} has the size {mismatch}."
                except InputError as error:
                    yield str(error)

    def write_sidecar(self, source: Path, destination: Path, copy: Path) -> None:
        root = ElementTree.fromstring(file_tree.read_text(source).lstrip())
        for element in *root.findall("filename"), *root.findall("path"):
            element.text = copy.name
        ElementTree.ElementTree(root).write(destination, "utf-8")

    def read_shapes(self, image: Path) -> Iterator[base.Shape]:
        for path in self.sidecars.get(image, ()):
            yield from self._read_file(path)[1]

    def _read_file(self, path: Path) -> tuple[tuple[int, int] | None, list[base.Shape]]:
        """Returns the declared size and the boxes. Some tools write a size of 0."""
        try:
            root = ElementTree.fromstring(file_tree.read_text(path).lstrip())
            width, height = (
                int(float(root.findtext(f"size/{k}") or 0)) for k in ("width", "height")
            )
            size, shapes = (width, height) if width and height else None, []
            for element in root.iterfind("object[bndbox]"):
                keys = "xmin", "ymin", "xmax", "ymax"
                edges = [float(element.findtext(f"bndbox/{key}", "")) for key in keys]
                label = element.findtext("name", "").strip()
                shapes.append(base.Shape(label, base.make_rectangle(*edges), size))
        except (ElementTree.ParseError, ValueError, OverflowError) as error:
            raise InputError(f"{self.tree.get_name(path)} is not valid VOC XML: {error}.") from None
        return size, shapes
