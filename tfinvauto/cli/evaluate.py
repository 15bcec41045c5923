"""Scores a model on test data, into evaluation.json and report.html in its run directory."""

from collections.abc import Mapping
from typing import Any

import tfinvauto
from tfdomains.cli import common, evaluating
from tfinvauto.options import EvaluateOptions

FLAGS = common.RunFlags, EvaluateOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    model = tfinvauto.load_model(values["run_dir"])
    return evaluating.run_evaluation(model, tfinvauto.evaluate_model, values)
