"""Finds each image's row in a table, by any column that holds the images' names."""

import collections
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfdomains.data import tables
from tfdomains.data.sources import directory_source
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.data.text_matching import get_match_key
from tfdomains.errors import InputError

type RowIndices = list[list[int]]  # The matching rows of each image.
type _Key = tuple[int, tuple[str, ...]]  # A tier of `_get_keys`, and path components.

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,4}$")
_NUMBER_HEADER = re.compile(r"(?:file|image|img|frame)?[ _]?(?:id|index|no|number)?")
_INTEGER = re.compile(r"(\d+)(?:\.0*)?")


def match_rows(
    table: tables.Table, source: ImageSource, names: Sequence[str], label_index: int
) -> RowIndices | None:
    """Returns the rows of each of `names`, or None if no column but `label_index` has names.

    Columns that name every image take precedence. Otherwise the matches of all columns are merged,
    as for a log with one column for each camera. Numbers are used only if no column has names.
    """
    image_paths = _split_image_paths(source, names)
    by_name, by_number = {}, {}
    for index, header in enumerate(map(get_match_key, table.columns)):
        cells = [row.cells[index] for row in table.rows]
        if index == label_index:
            continue
        integers = [_INTEGER.fullmatch(cell) for cell in cells]
        if any(cells) and all(match for match, cell in zip(integers, cells, strict=True) if cell):
            numbers = [int(match[1]) if match else None for match in integers]
            if matches := _match_numbers(table, header, numbers, source, names):
                by_number[header] = matches
        elif isinstance(source, directory_source.DirectorySource):
            matches = _match_names(cells, names, image_paths)
            if any(matches) or _holds_file_names(header, cells):
                by_name[header] = matches
    columns = by_name or by_number
    if not by_name:  # A named key takes precedence over a row counter.
        columns = {header: rows for header, rows in columns.items() if _is_key(header)} or columns
    if not columns:
        return None
    if any(columns.get("file", ())):
        return columns["file"]
    selected = [matches for matches in columns.values() if all(matches)] or columns.values()
    return [sorted(set().union(*rows)) for rows in zip(*selected, strict=True)]


def _match_names(
    cells: Sequence[str], names: Sequence[str], image_paths: Sequence[tuple[str, ...]]
) -> RowIndices:
    """Matches the longest common end of the paths, and then the closest spelling."""
    by_ending: dict[_Key, list[int]] = collections.defaultdict(list)
    by_full_path: dict[_Key, list[int]] = collections.defaultdict(list)
    for row_index, cell in enumerate(cells):
        for tier, parts in _get_keys(tuple(p for p in re.split(r"[\\/]", cell) if p.strip("."))):
            by_full_path[tier, parts].append(row_index)
            for start in range(len(parts)):
                by_ending[tier, parts[start:]].append(row_index)

    def find_rows(name: str, path: tuple[str, ...]) -> tuple[tuple[int, int], list[int]]:
        keys = list(_get_keys(path))
        for length in range(len(path), 0, -1):
            # A row with fewer components than the name must match in full: cat/1 is not dog/1.
            rows_by_key = by_ending if length > name.count("/") else by_full_path
            for tier, parts in keys:
                if rows := rows_by_key.get((tier, parts[-length:])):
                    return (-length, tier), rows
        return (0, 0), []

    matches = list(map(find_rows, names, image_paths, strict=True))
    claims = collections.defaultdict(list)
    for image_index, (rank, rows) in enumerate(matches):
        if rows:
            claims[rows[0]].append((rank, image_index))
    result: RowIndices = [[] for _ in names]
    for row_index, candidates in claims.items():
        (rank, first), *others = sorted(candidates)
        if others and others[0][0] == rank:
            raise InputError(
                f"The name {cells[row_index]!r} in the labels matches both {names[first]} and "
                f"{names[others[0][1]]}: write each image's relative path and suffix."
            )
        result[first] = matches[first][1]
    return result


def _match_numbers(
    table: tables.Table,
    header: str,
    numbers: Sequence[int | None],
    source: ImageSource,
    names: Sequence[str],
) -> RowIndices | None:
    """Matches integers to the last number in each image's stem, if they are keys and not data."""
    rows_by_number = collections.defaultdict(list)
    for row_index, number in enumerate(numbers):
        if number is not None:
            rows_by_number[number].append(row_index)
    digits = [re.findall(r"\d+", _SUFFIX.sub("", name.casefold())) for name in names]
    image_numbers = [int(groups[-1]) if groups else -1 for groups in digits]
    matches = [rows_by_number.get(number, []) for number in image_numbers]
    is_unique = len(set(image_numbers)) == len(names)
    if is_unique and all(matches) and (_is_key(header) or len(rows_by_number) == len(names)):
        return matches
    # Frames numbered from 1 for images numbered from 0 can still be matched by position.
    present = [number for number in numbers if number is not None]
    is_in_order = len(present) == len(names) and present == sorted(present)
    if not _is_key(header) or is_in_order:
        return None
    if isinstance(source, directory_source.DirectorySource) and any(matches):
        if is_unique:
            return matches
        raise InputError(
            f"The numbers in the column {header!r} of {table.path} do not identify the images of "
            f"{source.spec}: add a column with their file names."
        )
    return None


def _get_keys(parts: tuple[str, ...]) -> Iterator[_Key]:
    """Yields three tiers: as written, normalized, and normalized without the suffix."""
    if parts:
        normalized = tuple(map(get_match_key, parts))
        yield from enumerate([parts, normalized, (*normalized[:-1], _strip_suffix(normalized[-1]))])


def _strip_suffix(name: str) -> str:
    stem = _SUFFIX.sub("", name)
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem  # Spreadsheets drop the zeros.


def _split_image_paths(source: ImageSource, names: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns absolute paths, so that day/1.png and night/1.png can be told apart."""
    root = Path(source.spec).absolute()
    prefix = (root.parent if root.is_file() else root).parts
    return [(*prefix, *name.split("/")) for name in names]


def _is_key(header: str) -> bool:
    return bool(
        header and (tables.FILE_HEADER.fullmatch(header) or _NUMBER_HEADER.fullmatch(header))
    )


def _holds_file_names(header: str, cells: Sequence[str]) -> bool:
    has_suffixes = any(cells) and all(_SUFFIX.search(get_match_key(cell)) for cell in cells if cell)
    return has_suffixes or bool(header and tables.FILE_HEADER.fullmatch(header))
