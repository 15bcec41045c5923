"""Reads a column of a delimited text file, as spreadsheets and people save such files."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tfdomains.data import text_matching
from tfdomains.data.text_matching import get_match_key, normalize_typography
from tfdomains.errors import InputError

# The first wins a tie, so that a table of one column can have decimal commas.
_DELIMITERS = ";,\t|"
_MISSING_NUMBERS = frozenset({"-", "#n/a", "n/a", "na", "nan", "none", "null"})
FILE_HEADER = re.compile(r"(?:file|image|img)?[ _]?(?:name|path)?")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = r"[-+]?(?=.*\d)(?:\d*|[1-9]\d{{0,2}}(?:[{} ']\d{{3}})+)(?:[{}]\d*)?(?:[eE][-+]?\d+)?"
_NUMBER_PATTERNS = {
    ".": re.compile(_NUMBER.format(",", ".")),
    ",": re.compile(_NUMBER.format(".", ",")),
}


class Row(NamedTuple):
    line_number: int
    cells: list[str]


@dataclasses.dataclass(frozen=True)
class Table:
    """The rows below a header. Each has one stripped cell for each column, and may be blank."""

    path: Path
    delimiter: str
    columns: Sequence[str]
    rows: Sequence[Row]

    def find_column(self, name: str) -> int:
        """Returns the index of the one column with that name, preferring the exact spelling."""
        indices = [i for i, column in enumerate(self.columns) if column == name] or [
            i for i, column in enumerate(self.columns) if _is_same_name(column, name)
        ]
        if len(indices) != 1:
            raise InputError(f"{self.path} has {len(indices)} columns named {name!r}.")
        return indices[0]

    def find_file_column(self) -> int | None:
        """Returns the index of the first column with a header such as file, path or image_name."""
        keys = enumerate(map(get_match_key, self.columns))
        return next((index for index, key in keys if key and FILE_HEADER.fullmatch(key)), None)

    def get_values(self, column_index: int) -> list[str | None]:
        """Returns a column, with None for missing values. Numbers are in `float`'s syntax."""
        cells = [normalize_typography(row.cells[column_index]) for row in self.rows]
        numbers = {
            index: cell
            for index, cell in enumerate(cells)
            if cell and cell.casefold() not in _MISSING_NUMBERS
        }
        text_indices = [index for index, cell in numbers.items() if not _find_decimal_marks(cell)]
        if text_indices or not numbers:
            # Integers beside text can be class names, as in 0 to 9 and A to F. Fractions cannot.
            has_fractions = any(re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in cells)
            if has_fractions and 2 * len(text_indices) <= len(numbers):
                raise InputError(
                    f"{self._describe_cell(text_indices[0], numbers)} is not a number, unlike "
                    "the rest of its column. Write a plain number, as in -0.25, or nothing."
                )
            return [row.cells[column_index] or None for row in self.rows]
        mark = self._infer_decimal_mark(numbers)
        to_float_syntax = str.maketrans(dict.fromkeys(".,' ", "") | {mark: "."})
        return [
            cell.translate(to_float_syntax) if index in numbers else None
            for index, cell in enumerate(cells)
        ]

    def _describe_cell(self, index: int, cells: dict[int, str]) -> str:
        return f"{self.path}, line {self.rows[index].line_number}: {cells[index]!r}"

    def _infer_decimal_mark(self, numbers: dict[int, str]) -> str:
        marks = set(_NUMBER_PATTERNS)
        for index, cell in numbers.items():
            if not (marks := marks & _find_decimal_marks(cell)):
                raise InputError(
                    f"{self._describe_cell(index, numbers)} has a different decimal mark than "
                    "the lines above."
                )
        if len(marks) == 1:
            return marks.pop()
        index_with_comma = next((index for index, cell in numbers.items() if "," in cell), None)
        if index_with_comma is None:
            return "."
        if self.delimiter == ";" and len(self.columns) > 1:  # The format of decimal-comma locales.
            return ","
        raise InputError(
            f"{self._describe_cell(index_with_comma, numbers)} is ambiguous: the comma can be a "
            "decimal mark or a thousands separator. Write decimal points, and no separators."
        )


def read_table(path: Path, column: str) -> Table:
    """Reads a UTF-8 table whose header has `column`.

    The header is the widest row with that name in it, under any of the delimiters comma,
    semicolon, tab and bar. Rows above it, empty lines and repeats of the header are dropped.
    """
    # Undecodable bytes become surrogates, as they do in file names.
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text: save it as CSV in UTF-8.")
    headers = [
        (delimiter, row)
        for delimiter in _DELIMITERS
        for row in _parse_rows(path, text, delimiter)
        if any(_is_same_name(cell, column) for cell in row.cells)
    ]
    if not headers:
        first_line = text.strip().partition("\n")[0][:200]
        raise InputError(
            f"{path} has no column {column!r}, with commas, semicolons, tabs or bars between "
            f"columns. Its first line is {first_line!r}.{get_encoding_hint(text)}"
        )
    delimiter, header = max(
        headers, key=lambda candidate: (sum(map(bool, candidate[1].cells)), len(candidate[1].cells))
    )
    table, rows = Table(path, delimiter, header.cells, ()), []
    column_index, width = table.find_column(column), len(header.cells)
    for line_number, cells in _parse_rows(path, text, delimiter):
        if line_number <= header.line_number or cells == header.cells:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line_number}: {len(cells)} values for {width} columns. Put quotes "
                f"around a value that contains {delimiter!r}, such as a decimal comma."
            )
        cells = (cells + [""] * width)[:width]
        if "\n" in cells[column_index]:
            raise InputError(f"{path}, line {line_number}: a quote is not closed.")
        rows.append(Row(line_number, cells))
    return dataclasses.replace(table, rows=rows)


def escape_formula(text: str) -> str:
    """Prevents a spreadsheet from evaluating `text` as a formula."""
    return "'" + text if text.startswith(_FORMULA_PREFIXES) else text


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES) else text


def get_encoding_hint(text: str) -> str:
    """Returns a sentence for an error message if `text` had undecodable bytes, else ""."""
    return " The file is not UTF-8: save it as UTF-8." * bool(re.search("[\udc80-\udcff]", text))


def _parse_rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    boundary, quotes = re.escape(delimiter), text_matching.DOUBLE_QUOTES
    quoted_cell = rf'(?m)(^|{boundary}) *[{quotes}]([^{quotes}"\n]*)[{quotes}](?= *({boundary}|$))'
    lines = io.StringIO(re.sub(quoted_cell, r'\1"\2"', text))
    reader, line_number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if cells:
                yield Row(line_number, [cell.strip() for cell in cells])
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line_number}: {error}. Is a quote not closed?") from error


def _is_same_name(cell: str, name: str) -> bool:
    return get_match_key(cell) == get_match_key(name)


def _find_decimal_marks(cell: str) -> set[str]:
    """Returns the decimal marks under which `cell` is a number."""
    return {mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell)}
