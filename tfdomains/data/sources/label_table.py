"""A CSV file that lists images with their labels, in the columns `file` and `label`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tfdomains import outputs
from tfdomains.data import tables
from tfdomains.data.sources.concatenated_source import ConcatenatedSource
from tfdomains.data.sources.file_list_source import FileListSource
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.data.text_matching import normalize_typography
from tfdomains.errors import InputError

SUFFIXES = (".csv", ".tsv")


class Entry(NamedTuple):
    file: str
    label: str | None
    location: str  # For error messages.


def is_table(spec: str) -> bool:
    path = Path(spec).expanduser()
    return path.suffix.lower() in SUFFIXES and path.is_file()


def open_table(path: Path) -> FileListSource:
    """Returns the listed images. A relative path starts at the table's directory."""
    if not (entries := _read_entries(path)):
        raise InputError(f"{path} lists no images.")
    return _open_files(path, entries, "")


def apply_labels(path: Path, source: ImageSource) -> ConcatenatedSource:
    """Returns `source` with only the table's labels, followed by the table's other images."""
    if not (entries := [entry for entry in _read_entries(path) if entry.label]):
        raise InputError(f"{path} has no labels: fill in its column 'label'.")
    indices = {_get_name_key(name): index for index, name in enumerate(source.names)}
    indices |= {name: index for index, name in enumerate(source.names)}
    labels: list[str | None] = [None] * len(source)
    others = []
    for entry in entries:
        if (index := indices.get(entry.file, indices.get(_get_name_key(entry.file)))) is None:
            others.append(entry)
            continue
        beside = _resolve_path(path, entry)
        if beside.is_file() and outputs.hash_input(beside) != source.hash_image(index):
            raise InputError(
                f"{entry.location}: {entry.file} names an image of {source.spec}, and another one "
                "relative to the table. Write its absolute path."
            )
        labels[index] = entry.label
    parts = [source, _open_files(path, others, f" or in {source.spec}")] if others else [source]
    return ConcatenatedSource(parts, source.spec, labels + [entry.label for entry in others])


def _read_entries(path: Path) -> list[Entry]:
    table = tables.read_table(path, "label")
    if (file_index := table.find_file_column()) is None:
        raise InputError(f"{path} has no column 'file' with the images' paths.")
    label_index, entries = table.find_column("label"), dict[str, Entry]()
    for row in table.rows:
        file, label = (tables.unescape_formula(row.cells[i]) for i in (file_index, label_index))
        entry = Entry(file, label or None, f"{path}, line {row.line_number}")
        if label and not file:
            raise InputError(f"{entry.location}: the label {label!r} has no file.")
        if (previous := entries.get(file)) and previous.label:
            if label and label != previous.label:
                raise InputError(
                    f"{entry.location}: {file} has the label {label!r}, and {previous.label!r} "
                    "above."
                )
        elif file:
            entries[file] = entry
    return list(entries.values())


def _open_files(table_path: Path, entries: Sequence[Entry], other_location: str) -> FileListSource:
    paths = [_resolve_path(table_path, entry) for entry in entries]
    if missing := [e for e, path in zip(entries, paths, strict=True) if not path.is_file()]:
        count = f" In all, {len(missing)} of {len(entries)} files are missing." * (len(missing) > 1)
        raise InputError(
            f"{missing[0].location}: there is no file {missing[0].file} relative to the table"
            f"{other_location}.{count}{tables.get_encoding_hint(missing[0].file)}"
        )
    names, labels = [entry.file for entry in entries], [entry.label for entry in entries]
    return FileListSource(str(table_path), names, paths, labels)


def _resolve_path(table_path: Path, entry: Entry) -> Path:
    return table_path.parent / os.path.expanduser(entry.file.replace("\\", "/"))


def _get_name_key(name: str) -> str:
    """Ignores what spreadsheets and other systems change: leading zeros, slashes and typography."""
    name = normalize_typography(name).replace("\\", "/")
    return name.lstrip("0") if name.isdecimal() else name
