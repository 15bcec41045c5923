"""YOLO: a text file of boxes or polygons for each image, and the splits in data.yaml."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from tfdomains import console
from tfdomains.data.annotations import base, file_tree, splits
from tfdomains.data.annotations.file_tree import FileTree, make_key
from tfdomains.errors import InputError

CONFIG_SUFFIXES = (".yaml", ".yml")
_CONFIG_STEMS = ("data", "dataset")
_CLASS_FILE_NAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "minival")
_MAX_COORDINATE = 2  # Tools let a shape overhang the image. Larger values are in pixels.


class YoloAnnotations(base.Annotations):
    """An image without a label file is a background image, as in Ultralytics."""

    NAME = "YOLO"

    def __init__(self, tree: FileTree, config_path: Path | None) -> None:
        super().__init__(tree)
        self._config_path = config_path
        self._config = _read_config(config_path) if config_path else {}
        self._entries: dict[str, list[Path]] = {}  # The directories and list files of each split.
        self._lists: dict[Path, list[Path]] = {}
        self._errors: list[str] = []
        class_files = [p for p in tree.other_files if p.name.lower() in _CLASS_FILE_NAMES]
        self._class_names = _get_class_names(self._config) or dict(
            enumerate(file_tree.read_lines(class_files[0]) if class_files else ())
        )
        if config_path:
            self._read_splits(config_path)
            self.index_files = [config_path, *self._lists]
        self._match_labels(may_be_adjacent=bool(config_path or class_files))
        if self.is_present():
            directories = {image.parent for image in self.sidecars}
            self.annotated_images = self.listed_images or {
                image
                for image in tree.images
                if image.parent in directories or "images" in self._get_key(image).split("/")
            }

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        yield from self._errors
        yield from super().find_errors(images)
        if unlabeled := [self.tree.get_name(p) for p in images if p not in self.sidecars]:
            if len(unlabeled) == len(images):
                yield f"No training image has a label file, for example {unlabeled[0]}."
                return
            console.log_warning(
                f"{len(unlabeled)} training image(s) have no label file, and count as "
                f"background: {', '.join(unlabeled[:5])}{', ...' * (len(unlabeled) > 5)}"
            )
        for image in images:
            try:
                list(self.read_shapes(image))
            except InputError as error:
                yield str(error)

    def write_index(self, source: Path, destination: Path, copies: base.Copies) -> None:
        """Makes all paths relative, since an absolute one would lead back to the input."""
        directory = (self.tree.root / self.tree.get_name(source)).parent
        if source in self._lists:
            images = [path for i in self._lists[source] for path in (i, *copies.get(i, ()))]
            lines = [f"./{file_tree.make_relative(image, directory)}" for image in images]
            file_tree.write_lines(destination, lines)
            return
        config = {key: v for key, v in self._config.items() if key not in ("path", "download")}
        for key, paths in self._entries.items():
            names = [file_tree.make_relative(path, directory) for path in paths]
            config[key] = names if isinstance(config[key], list) else names[0]
        destination.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), "utf-8")

    def read_shapes(self, image: Path) -> Iterator[base.Shape]:
        for path in self.sidecars.get(image, ()):
            for number, line in enumerate(file_tree.read_text(path).splitlines(), 1):
                try:
                    if line.strip():
                        yield self._parse_line(line)
                except ValueError as error:
                    raise InputError(
                        f"{self.tree.get_name(path)}, line {number}: {error}."
                    ) from None

    def _parse_line(self, line: str) -> base.Shape:
        values = np.array([])
        with contextlib.suppress(ValueError):
            values = np.array(line.split(), float)
        if len(values) < 5 or not np.isfinite(values).all() or values[0] % 1 or values[0] < 0:
            raise ValueError(f"expected a class index and 4 or more numbers, got {line[:60]!r}")
        index = int(values[0])
        if self._class_names and index not in self._class_names:
            raise ValueError(f"class {index} is not among the {len(self._class_names)} names")
        if len(values) < 7 or "kpt_shape" in self._config:
            center, size = values[1:3], values[3:5]
            points = base.make_rectangle(*center - size / 2, *center + size / 2)
        else:  # An unpaired last value is a confidence.
            points = values[1 : len(values) - 1 + len(values) % 2].reshape(-1, 2)
        if np.abs(points).max() > _MAX_COORDINATE:
            raise ValueError(f"coordinates must be fractions of the image size, got {line[:60]!r}")
        return base.Shape(self._class_names.get(index, str(index)), points, (1, 1))

    def _read_splits(self, config_path: Path) -> None:
        for key in _SPLIT_KEYS:
            images: set[Path] = set()
            for entry in _get_entries(self._config, key):
                path = _find_entry(entry, self.tree.root)
                if path is None:
                    message = (
                        f"{config_path.name} has {key}: {entry}, which is not in {self.tree.root}."
                    )
                    if key == "train":
                        raise InputError(message)
                    console.log_warning(message)
                    continue
                self._entries.setdefault(key, []).append(path)
                if path.is_dir():
                    images.update(image for image in self.tree.images if path in image.parents)
                else:
                    images.update(self._read_list(path, key))
            if key != "train":
                self.held_out_images |= images
            elif key in self._entries:
                self.listed_images = images

    def _read_list(self, path: Path, key: str) -> list[Path]:
        images = self._lists[path] = []
        for line in file_tree.read_lines(path):
            if image := self.tree.find_image(line, path):
                images.append(image)
            else:
                report = self._errors.append if key == "train" else console.log_warning
                report(f"{self.tree.get_name(path)} lists {line}, which matches no image.")
        return images

    def _match_labels(self, may_be_adjacent: bool) -> None:
        """Labels are where the path's last `images` is `labels`, or else beside their images."""
        files = {self._get_key(path): path for path in self.tree.select_files(".txt")}
        for image in self.tree.images:
            key = self._get_key(image)
            head, separator, tail = key.rpartition("/images/")
            label = files.get(f"{head}/labels/{tail}") if separator else None
            if label := label or (files.get(key) if may_be_adjacent else None):
                self.add_sidecar(label, image)
        matched = {path for paths in self.sidecars.values() for path in paths}
        directories = {path.parent for path in matched}
        for key, path in files.items():
            is_label = path.parent in directories or bool(matched and "/labels/" in key)
            is_other = (
                path.name.lower() in _CLASS_FILE_NAMES
                or path.stem.lower().startswith(("readme", "license"))
                or splits.get_split_kind(path.stem)
            )
            if is_label and not (is_other or path in matched or path in self._lists):
                self.add_sidecar(path, None)

    def _get_key(self, path: Path) -> str:
        return make_key("/" + self.tree.get_name(path).removesuffix(path.suffix))


def find_config(directory: Path) -> Path | None:
    """Returns the data set's YAML file at the top of `directory`, if there is one."""
    configs = []
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() in CONFIG_SUFFIXES and not path.name.startswith("."):
            try:
                if _read_config(path).keys() & {"names", "nc"}:
                    configs.append(path)
            except InputError:
                if path.stem.lower() in _CONFIG_STEMS:
                    raise
    configs = [path for path in configs if path.stem.lower() in _CONFIG_STEMS] or configs
    if len(configs) > 1:
        raise InputError(
            f"{directory} has {configs[0].name} and {configs[1].name}: pass the path of one."
        )
    return configs[0] if configs else None


def find_root(config_path: Path) -> Path:
    """Returns the data set's directory. `path:` comes second, since it is stale in a copy."""
    config, directory = _read_config(config_path), config_path.parent
    declared = directory / file_tree.parse_path(str(config.get("path") or ""))
    for entry in _get_entries(config, "train")[:1]:
        roots = [directory, declared] + [directory.parent] * entry.startswith("..")
        return next((root.resolve() for root in roots if _find_entry(entry, root)), directory)
    return directory


def _read_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(file_tree.read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} must be a YAML mapping, with the keys train and names.")
    return config


def _get_entries(config: dict[str, Any], key: str) -> list[str]:
    value = config.get(key) or []
    return [str(entry) for entry in (value if isinstance(value, list) else [value])]


def _get_class_names(config: dict[str, Any]) -> dict[int, str]:
    names = config.get("names")
    names = dict(enumerate(names)) if isinstance(names, list) else names
    items = names.items() if isinstance(names, dict) else ()
    return {int(index): str(name) for index, name in items if str(index).isdecimal()}


def _find_entry(entry: str, root: Path) -> Path | None:
    """Returns the longest suffix of the path `entry` that exists in `root`.

    That resolves the absolute paths of other machines, and Roboflow's `../train/images`.
    """
    parts = [part for part in file_tree.parse_path(entry).parts if part not in ("/", "..")]
    for start in range(max(len(parts), 1)):
        if start and splits.get_split_kind(parts[start - 1]):
            break  # Without `val`, the rest of `val/images` could name another split.
        path: Path | None = root
        for part in parts[start:]:
            children = sorted(path.iterdir()) if path and path.is_dir() else []
            matches = [child for child in children if make_key(child.name) == make_key(part)]
            path = min(matches, key=lambda child: child.name != part, default=None)
        if path and path.exists():
            return path
    return None
