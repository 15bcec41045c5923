"""Text files that list the images of a split, such as VOC's ImageSets/Main/train.txt."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tfdomains.data.annotations import base, file_tree, splits
from tfdomains.data.annotations.file_tree import FileTree


class SplitLists(base.Annotations):
    """A line is an image's stem or path, which a label or the path of a mask may follow."""

    NAME = "split lists"

    def __init__(self, tree: FileTree, excluded: set[Path]) -> None:
        super().__init__(tree)
        self._errors: list[str] = []
        for path in tree.select_files(".txt"):
            kind, name = splits.get_split_kind(path.stem), tree.get_name(path)
            if path in excluded or not (kind or "imagesets" in name.lower().split("/")):
                continue
            if not kind:  # A list for one class, such as cat_train.txt.
                self.index_files.append(path)
                continue
            images = {line: self._parse_line(line, path)[1] for line in file_tree.read_lines(path)}
            if not (found := set(filter(None, images.values()))):
                continue
            self.index_files.append(path)
            if kind == "held_out":
                self.held_out_images |= found
                continue
            self.listed_images = found | (self.listed_images or set())
            self._errors += [
                f"{name} lists {line}, which matches no image, or several."
                for line, image in images.items()
                if image is None
            ]

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        return iter(self._errors)

    def write_index(self, source: Path, destination: Path, copies: base.Copies) -> None:
        lines = []
        for line in file_tree.read_lines(source):
            reference, image = self._parse_line(line, source)
            if image is None:
                lines.append(line)
                continue
            path, rest = file_tree.parse_path(reference), line.removeprefix(reference)
            if path.is_absolute() or ":" in reference:  # It would lead back to the input.
                path = file_tree.parse_path(self.tree.get_name(image))
            lines.append(f"{path}{rest}")
            has_suffix = file_tree.make_key(path.name) == file_tree.make_key(image.name)
            for copy in copies.get(image, ()):
                # A mask's name starts with the stem. A label must stay, even if it equals the stem.
                head, separator, tail = rest.rpartition(image.stem)
                is_path = separator and Path(f"_{tail}").suffix[1:].isalpha()
                copy_rest = f"{head}{copy.stem}{tail}" if is_path else rest
                lines.append(f"{path.with_name(copy.name if has_suffix else copy.stem)}{copy_rest}")
        file_tree.write_lines(destination, lines)

    def _parse_line(self, line: str, path: Path) -> tuple[str, Path | None]:
        """Returns the start of `line` that names an image, which may contain spaces."""
        for reference in line.split()[0], line.rsplit(maxsplit=1)[0], line:
            if image := self.tree.find_image(reference, path):
                return reference, image
        return line, None
