"""Learns content and style from two domains, or adapts a classifier from A to B."""

from collections.abc import Mapping
from typing import Any

from tfcdaae.config import Config
from tfcdaae.options import LabelOptions
from tfdomains.cli import common
from tfdomains.training.run_options import RunOptions

FLAGS = common.ModelFlags, RunOptions, LabelOptions, Config
NEXT = "classify {run} --input=IMAGES --output=labels.csv"


def run_command(values: Mapping[str, Any]) -> str:
    from tfcdaae.training import CDAAETask  # Imports TensorFlow.
    from tfdomains.training import trainer

    trainer.run_task(CDAAETask(**common.omit_values(values, "model")))
    return common.describe_report(values["run_dir"])
