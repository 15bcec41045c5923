"""The task model's labels for a set of images, from a column of a CSV file."""

import re
from collections.abc import Sequence
from pathlib import Path

from tfdomains import console
from tfdomains.data import tables
from tfdomains.data.sources import row_matching
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError

type Labels = Sequence[str | None]  # One for each image.
_MAX_LISTED_NAMES = 5


def parse_label_spec(spec: str) -> tuple[Path, str]:
    """Parses FILE.csv:COLUMN."""
    if not (match := re.fullmatch(r"(.*\.(?:csv|tsv|txt)):(.+)", spec, re.IGNORECASE)):
        raise InputError(
            "Labels must be FILE.csv:COLUMN, as in log.csv:steering, or an existing directory of "
            f"masks, got {spec}."
        )
    return Path(match[1]).expanduser(), match[2]


def read_labels(spec: str, source: ImageSource) -> Labels:
    """Reads FILE.csv:COLUMN. Without a column of image names, rows are in the images' order.

    Every image must have a row. An empty label excludes its image from the scores, with a warning.
    """
    path, column = parse_label_spec(spec)
    table = tables.read_table(path, column)
    column_index = table.find_column(column)
    column_values = table.get_values(column_index)
    indices = source.list_supported_indices().tolist()
    names = [source.names[index] for index in indices]
    matches = row_matching.match_rows(table, source, names, column_index)
    if matches is None:
        matches = _match_by_position(table, source, indices)
    if missing := [name for name, rows in zip(names, matches, strict=True) if not rows]:
        hint = tables.get_encoding_hint("".join(cell for row in table.rows for cell in row.cells))
        raise InputError(
            f"{path} has no row for {describe_images(missing, source)}."
            + (hint or f" To exclude an image, give it a row with an empty {column}.")
        )
    for name, (first_row, *other_rows) in zip(names, matches, strict=True):
        if (
            conflict := next(
                (i for i in other_rows if column_values[i] != column_values[first_row]), None
            )
        ) is not None:
            raise InputError(
                f"{path} has different labels for {name}, on lines "
                f"{table.rows[first_row].line_number} and {table.rows[conflict].line_number}."
            )
    labels = [column_values[rows[0]] for rows in matches]
    if not any(labels):
        raise InputError(f"{path} has no {column} for any image in {source.spec}.")
    if unlabeled := [name for name, label in zip(names, labels, strict=True) if not label]:
        console.log_warning(
            f"Not scored: {path} has no {column} for {describe_images(unlabeled, source)}."
        )
    labels_by_index = dict(zip(indices, labels, strict=True))
    return [labels_by_index.get(index) for index in range(len(source))]


def get_natural_order(source: ImageSource) -> list[int]:
    """Returns the images' indices in natural order of name, with frame_2 before frame_10."""

    def get_sort_key(index: int) -> list[str | int]:
        parts = re.split(r"(\d+)", source.names[index])
        return [int(part) if part.isdecimal() else part for part in parts]

    return sorted(range(len(source)), key=get_sort_key)


def _match_by_position(
    table: tables.Table, source: ImageSource, image_indices: Sequence[int]
) -> row_matching.RowIndices:
    row_indices = [index for index, row in enumerate(table.rows) if any(row.cells)]
    if len(table.rows) == len(image_indices):  # Then a row of empty cells is a missing label.
        row_indices = list(range(len(table.rows)))
    if len(row_indices) != len(image_indices):
        raise InputError(
            f"{table.path} has {len(row_indices)} rows for {len(image_indices)} images in "
            f"{source.spec}, and no column with their names."
        )
    console.log_info(f"{table.path} names no images, so its rows are matched by position.")
    ordered = filter(set(image_indices).__contains__, get_natural_order(source))
    row_by_image = dict(zip(ordered, row_indices, strict=True))
    return [[row_by_image[index]] for index in image_indices]


def describe_images(names: Sequence[str], source: ImageSource) -> str:
    listed = ", ".join(names[:_MAX_LISTED_NAMES]) + ", ..." * (len(names) > _MAX_LISTED_NAMES)
    return f"{len(names)} of {len(source)} images in {source.spec}: {listed}"
