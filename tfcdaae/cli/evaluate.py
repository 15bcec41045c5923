"""Scores a model on test data, into evaluation.json and report.html in its run directory."""

from collections.abc import Mapping
from typing import Any

import tfcdaae
from tfcdaae.options import EvaluateOptions
from tfdomains.cli import common, evaluating

FLAGS = common.RunFlags, EvaluateOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    model = tfcdaae.load_model(values["run_dir"])
    return evaluating.run_evaluation(model, tfcdaae.evaluate_model, values)
