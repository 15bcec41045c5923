"""The CSV files of labels: the output of `classify_files`, and a run's request for labels."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TextIO

from tfdomains.data import tables

RESULT_COLUMNS = ("file", "label", "confidence", "novelty")
REQUEST_COLUMNS = ("file", "label", "suggestion", "confidence", "novelty")


def write_rows(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with _open_csv(path, "w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows([_format_cell(row.get(column)) for column in columns] for row in rows)


def read_results(
    path: Path, file_names: Sequence[str], label_names: Sequence[str]
) -> list[dict[str, Any]]:
    """Returns the rows of an unchanged file in which every image of `file_names` has a label."""
    labels = {tables.escape_formula(name): name for name in label_names}
    with _open_csv(path, "r") as file:
        return [
            {"file": name, "label": labels[row["label"]]}
            | {column: float(row[column]) for column in RESULT_COLUMNS[2:]}
            for name, row in zip(file_names, csv.DictReader(file), strict=True)
        ]


def _open_csv(path: Path, mode: Literal["r", "w"]) -> TextIO:
    return path.open(mode, encoding="utf-8", errors="surrogateescape", newline="")


def _format_cell(value: str | float | None) -> str:
    return f"{value:.4f}" if isinstance(value, float) else tables.escape_formula(value or "")
