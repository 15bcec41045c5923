"""Runs either model's evaluate command: saves the scores and prints them."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfdomains import console, outputs
from tfdomains.cli import common


def run_evaluation(
    model: Any, evaluate_model: Callable[..., dict[str, Any]], values: Mapping[str, Any]
) -> str:
    """Writes into the model's run directory, or to STEM_evaluation.json beside a .keras file."""
    from tfdomains.report import page  # Slow to import.

    if directory := model.run_directory:
        evaluation = evaluate_model(model, **common.get_arguments(values))
        page.record_evaluation(directory, evaluation)
        destination = f"{directory.evaluation} and {directory.report}"
    else:
        model_path = Path(values["run_dir"]).expanduser()
        path = model_path.with_name(f"{model_path.stem}_evaluation.json")
        output_set = outputs.OutputSet({path: "evaluate"}, outputs.hash_settings())
        evaluation = evaluate_model(model, **common.get_arguments(values))
        with output_set.write_file(path) as temporary_path:
            temporary_path.write_text(json.dumps(evaluation, indent=2) + "\n", encoding="utf-8")
        destination = str(path)
    for title, table in common.omit_values(evaluation, "step", "findings").items():
        for label, row in page.to_rows(table).items():
            text = ", ".join(f"{name} {value}" for name, value in row.items())
            console.log_info(f"{title} {label}".strip() + f": {text}")
    for text, _ in evaluation["findings"]:
        console.log_info(text)
    return f"The results are in {destination}"
