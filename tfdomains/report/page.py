"""Stores a run's status and scores in its run directory, and renders report.html from them."""

import base64
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np

from tfdomains import atomic
from tfdomains.report import templates
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.saving.run_directory import RunDirectory

_MAX_POINTS = 300

type Rows = Mapping[str, Mapping[str, Any]]  # A table: each row's label, and its values by column.
type Galleries = Mapping[str, Sequence[GalleryItem]]  # By title.


class GalleryItem(NamedTuple):
    jpeg: str  # In base64.
    caption: str
    file_name: str


def make_gallery_item(image: np.ndarray, caption: str, file_name: str) -> GalleryItem:
    """Takes uint8 pixels."""
    jpeg = imagecodecs.jpeg8_encode(np.ascontiguousarray(image), level=85)
    return GalleryItem(base64.b64encode(jpeg).decode(), caption, file_name)


def record_status(
    directory: RunDirectory,
    step: int,
    progress: float,
    diagnostics: Sequence[Diagnostic],
    caption: str,
    tables: Mapping[str, Rows],
    galleries: Galleries,
) -> None:
    """Writes status.json and the report. `progress` is in [0, 1]; `caption` is the samples'."""
    status = {
        "step": step,
        "share": progress,
        "findings": diagnostics,
        "caption": caption,
        "tables": tables,
        "galleries": galleries,
    }
    atomic.write_text(directory.status, json.dumps(status, indent=2) + "\n")
    _write_page(directory)


def record_evaluation(directory: RunDirectory, evaluation: Mapping[str, Any]) -> None:
    """Saves the result of `evaluate_model`, and adds it to the report."""
    atomic.write_text(directory.evaluation, json.dumps(evaluation, indent=2) + "\n")
    _write_page(directory)


def _write_page(directory: RunDirectory) -> None:
    status, scores = _read_json(directory.status), _read_json(directory.evaluation)
    scored_step, scored_diagnostics = scores.pop("step", None), scores.pop("findings", [])
    step = status.get("step", scored_step)
    # The report shows the scores of an earlier step, but omits their diagnostics.
    diagnostics = [
        *(scored_diagnostics if scored_step == step else []),
        *status.get("findings", []),
    ]
    templates.write_template(
        directory.report,
        "page.html",
        name=directory.path.resolve().name,
        step=step,
        status=status,
        diagnostics=list(dict.fromkeys(Diagnostic(*diagnostic) for diagnostic in diagnostics)),
        samples={
            path.stem.rpartition("_")[0]: path.read_bytes()
            for path in sorted(directory.samples.glob(f"*_{step:09}.png"))
        },
        curves=_compute_curves(directory.read_metrics()),
        scored_step=scored_step,
        tables={title: to_rows(table) for title, table in scores.items()},
        description=directory.read_config(),
    )


def to_rows(table: Mapping[str, Any]) -> Rows:
    return table if any(isinstance(row, dict) for row in table.values()) else {"": table}


def _compute_curves(records: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    """Returns each metric's range, and its curve as SVG points in a 100x100 view box."""
    curves = {}
    for name in dict.fromkeys(key for record in records for key in record):
        observations = [
            (record["step"], record[name]) for record in records if record.get(name) is not None
        ]
        if name in ("step", "seconds") or not observations:
            continue
        bins = np.array_split(np.array(observations, float), min(len(observations), _MAX_POINTS))
        points = np.array([rows.mean(axis=0) for rows in bins])
        low, high = points.min(axis=0), points.max(axis=0)
        scaled = 100 * (points - low) / np.maximum(high - low, 1e-12)
        curves[name] = {
            "points": " ".join(f"{x:.1f},{100 - y:.1f}" for x, y in [scaled[0], *scaled]),
            "steps": (observations[0][0], observations[-1][0]),
            "values": (low[1], high[1], observations[-1][1]),
        }
    return curves


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
