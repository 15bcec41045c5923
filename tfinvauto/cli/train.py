"""Trains a translator between two unpaired sets of images."""

from collections.abc import Mapping
from typing import Any

from tfdomains.cli import common
from tfdomains.training.run_options import RunOptions
from tfinvauto.config import Config
from tfinvauto.options import TrainingOptions

FLAGS = common.ModelFlags, RunOptions, TrainingOptions, Config
NEXT = "translate {run} --input=IMAGES_OR_VIDEO --output=DIRECTORY"


def run_command(values: Mapping[str, Any]) -> str:
    from tfdomains.training import trainer  # Imports TensorFlow.
    from tfinvauto.training import InvAutoTask

    trainer.run_task(InvAutoTask(**common.omit_values(values, "model")))
    return common.describe_report(values["run_dir"])
