"""COCO: JSON files that each list many images and their annotations."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from tfdomains.data.annotations import base, file_tree, orientation, splits
from tfdomains.data.annotations.file_tree import FileTree
from tfdomains.errors import InputError

type _Record = dict[str, Any]

_LOCATION_KEYS = ("coco_url", "flickr_url", "path")  # They would lead a reader to the original.
_USUAL_NAME = re.compile(r"coco|instances|annotations", re.IGNORECASE)


class CocoFile:
    """One JSON file.

    Attributes:
        images: The file of each image record, or None if it is missing.
        annotations: The annotation records, by image ID.
    """

    def __init__(self, tree: FileTree, path: Path, document: _Record) -> None:
        self.name, self.document = tree.get_name(path), document
        self.is_held_out = splits.get_file_split_kind(self.name) == "held_out"
        self.annotations: dict[Any, list[_Record]] = collections.defaultdict(list)
        try:
            self.images = [tree.find_image(r["file_name"], path) for r in document["images"]]
            self.id_counts = collections.Counter(record["id"] for record in document["images"])
            for record in document.get("annotations", ()):
                self.annotations[record["image_id"]].append(record)
            self.class_names = {c["id"]: str(c.get("name")) for c in document.get("categories", ())}
        except KeyError as error:
            raise InputError(f"{path} is not valid COCO: a record has no {error}.") from None
        except TypeError, AttributeError:
            raise InputError(f"{path} is not valid COCO: a field has the wrong type.") from None

    def iterate_records(self) -> Iterator[tuple[_Record, Path | None]]:
        return zip(self.document["images"], self.images, strict=True)


class CocoAnnotations(base.Annotations):
    """A copy has one ID in all files, such as those of instances and of keypoints."""

    NAME = "COCO"

    def __init__(self, tree: FileTree) -> None:
        super().__init__(tree)
        self._files: dict[Path, CocoFile] = {}
        for path in tree.select_files(".json"):
            if document := _read_document(path, is_sidecar=tree.has_image(path.stem)):
                file = self._files[path] = CocoFile(tree, path, document)
                images = self.held_out_images if file.is_held_out else self.annotated_images
                images.update(filter(None, file.images))
        self.index_files = list(self._files)

    def find_errors(self, images: Sequence[Path]) -> Iterator[str]:
        training_images = set(images)
        for file in (file for file in self._files.values() if not file.is_held_out):
            for record, image in file.iterate_records():
                name, size = record["file_name"], _get_size(record)
                if image is None:
                    yield f"{file.name} lists {name}, which matches no image, or several."
                elif (
                    image in training_images
                    and size
                    and (mismatch := orientation.describe_size_mismatch(image, size))
                ):
                    yield f"{file.name} gives {name} the size {mismatch}."
            for image_id, count in file.id_counts.items():
                if count > 1:
                    yield f"{file.name} has {count} images with the ID {image_id!r}."
            for image_id in file.annotations:
                if image_id not in file.id_counts:
                    yield f"{file.name} annotates the unlisted image ID {image_id!r}."
            if any("segments_info" in records[0] for records in file.annotations.values()):
                yield f"{file.name} has panoptic annotations, which are not supported."

    def write_index(self, source: Path, destination: Path, copies: base.Copies) -> None:
        """Streams the records, so that those of the copies are never all in memory."""
        file = self._files[source]
        next_ids = itertools.count(self._get_unused_id("images"))
        copy_ids = {image: [next(next_ids) for _ in paths] for image, paths in copies.items()}

        def iterate_images() -> Iterator[_Record]:
            for record, image in file.iterate_records():
                if image is None:
                    yield record
                    continue
                name = file_tree.parse_path(_get_portable_name(record["file_name"], image, source))
                yield record | {"file_name": str(name)}
                shared = {key: value for key, value in record.items() if key not in _LOCATION_KEYS}
                for copy, image_id in zip(
                    copies.get(image, ()), copy_ids.get(image, ()), strict=True
                ):
                    file_name = str(name.with_name(copy.name))
                    yield shared | {"id": _cast_id(image_id, record), "file_name": file_name}

        def iterate_annotations() -> Iterator[_Record]:
            yield from file.document["annotations"]
            ids = itertools.count(self._get_unused_id("annotations"))
            for record, image in file.iterate_records():
                for image_id in copy_ids.get(image, ()) if image else ():
                    for annotation in file.annotations.get(record["id"], ()):
                        yield annotation | {
                            "id": _cast_id(next(ids), annotation),
                            "image_id": _cast_id(image_id, record),
                        }

        streams = {"images": iterate_images(), "annotations": iterate_annotations()}
        with destination.open("w", encoding="ascii") as output:
            for index, (key, value) in enumerate(file.document.items()):
                output.write(f"{',' if index else '{'}\n{json.dumps(key)}: ")
                if key in streams:
                    _write_array(output, streams[key])
                else:
                    json.dump(value, output)
            output.write("\n}\n")

    def read_shapes(self, image: Path) -> Iterator[base.Shape]:
        for file in self._files.values():
            for record in (record for record, path in file.iterate_records() if path == image):
                for annotation in file.annotations.get(record["id"], ()):
                    category = annotation.get("category_id")
                    label = file.class_names.get(category, str(category))
                    for region in _iterate_regions(annotation):
                        yield base.Shape(label, region, _get_size(record))

    def _get_unused_id(self, key: str) -> int:
        """Returns a number above every ID of the records under `key`, in all splits."""
        ids = (str(r.get("id")) for f in self._files.values() for r in f.document.get(key, ()))
        return max((int(text) for text in ids if text.isdecimal()), default=0) + 1


def decode_rle(rle: _Record) -> np.ndarray:
    """Returns the boolean mask of a run-length encoding, compressed or not."""
    counts = rle["counts"]
    if isinstance(counts, str):
        # Each count is signed, in groups of 5 bits, and relative to the count two before it.
        text, counts, value, shift = counts, [], 0, 0
        for code in (ord(character) - 48 for character in text):
            value, shift = value | (code & 0x1F) << shift, shift + 5
            if not code & 0x20:
                value -= bool(code & 0x10) << shift
                counts.append(value + (counts[-2] if len(counts) > 2 else 0))
                value = shift = 0
    if sum(counts) != np.prod(rle["size"]):
        raise ValueError(f"the run lengths do not add up to the size {rle['size']}")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(rle["size"], order="F")


def _read_document(path: Path, is_sidecar: bool) -> _Record | None:
    """Returns None for JSON of another kind."""
    text = file_tree.read_text(path)
    if '"images"' not in text and (is_sidecar or not _USUAL_NAME.search(path.name)):
        return None
    try:
        document = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    keys = document.keys() if isinstance(document, dict) else set()
    return document if "images" in keys and keys & {"annotations", "categories"} else None


def _get_portable_name(file_name: str, image: Path, json_path: Path) -> str:
    """Returns `file_name` as it is spelled on disk, or if it is absolute, relative to the JSON."""
    path = file_tree.parse_path(file_name)
    common_count = file_tree.count_common_suffix(path.parent, image.parent)
    if common_count == len(path.parent.parts) and not path.is_absolute():
        return "/".join(image.parts[-len(path.parts) :])
    return file_tree.make_relative(image, json_path.parent)


def _get_size(record: _Record) -> tuple[int, int] | None:
    """Some tools write a size of 0, or none."""
    with contextlib.suppress(KeyError, TypeError, ValueError):
        size = int(record["width"]), int(record["height"])
        return size if all(size) else None
    return None


def _cast_id(number: int, record: _Record) -> int | str:
    return str(number) if isinstance(record.get("id"), str) else number


def _iterate_regions(annotation: _Record) -> Iterator[np.ndarray]:
    if box := annotation.get("bbox"):
        left, top, width, height = map(float, box[:4])
        yield base.make_rectangle(left, top, left + width, top + height)
    segmentation = annotation.get("segmentation") or []
    if isinstance(segmentation, dict):
        yield decode_rle(segmentation)
    else:
        yield from (np.array(polygon, float).reshape(-1, 2) for polygon in segmentation)


def _write_array(output: TextIO, records: Iterable[_Record]) -> None:
    output.write("[")
    for index, record in enumerate(records):
        output.write(f"{',' * bool(index)}\n{json.dumps(record)}")
    output.write("\n]")
