"""Copies an annotated data set, and adds translations of its training images."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tfinvauto
from tfdomains.cli import common
from tfdomains.config import REQUIRED, option
from tfdomains.data.annotations import dataset
from tfinvauto.augmentation import report
from tfinvauto.augmentation.variation import AugmentOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class AugmentFlags(common.RunFlags):
    input: str = option(REQUIRED, f"A data set's directory or data.yaml: {dataset.FORMATS}.")
    output: str = option(REQUIRED, "The directory of the new data set.")


FLAGS = AugmentFlags, AugmentOptions


def run_command(values: Mapping[str, Any]) -> str:
    model = tfinvauto.load_model(values["run_dir"])
    result = tfinvauto.augment_dataset(model, **common.get_arguments(values))
    return f"{common.describe_job(result)}: open {result.output}/{report.FILE_NAME}"
