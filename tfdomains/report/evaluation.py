"""Shared parts of `evaluate_model`: the evaluators' training data, and the result dict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfdomains import console
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.report.evaluation_options import EvaluationOptions


def read_evaluator_data[T](
    model: Any, options: EvaluationOptions, read: Callable[[ImageSource, str], T]
) -> dict[str, T]:
    """Returns `read(source, domain)` for each domain whose evaluator has training data."""
    run_specs = model.run_directory.read_config()["last_command"] if model.run_directory else {}
    data = {}
    for domain, spec in ("a", options.judge_data_a), ("b", options.judge_data_b):
        try:
            if not (spec or run_specs):
                raise InputError("The model was not loaded from a run directory.")
            source = specs.open_training_source(spec or run_specs[f"data_{domain}"], domain)
            data[domain] = read(source, domain)
        except InputError as error:
            if spec:
                raise
            console.log_warning(f"No evaluator for {domain} without `judge_data_{domain}`: {error}")
    return data


def make_evaluation(
    model: Any, tables: Mapping[str, Any], diagnostics: Sequence[Diagnostic]
) -> dict[str, Any]:
    """Returns the contents of evaluation.json."""
    return {"step": int(model.step.numpy()), "findings": list(map(list, diagnostics)), **tables}
