"""Classifies images, and writes file,label,confidence,novelty in the input's order."""

from collections.abc import Mapping
from typing import Any

import tfcdaae
from tfcdaae.options import ClassifyOptions
from tfdomains.cli import common

FLAGS = common.InputFlags, ClassifyOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    arguments = common.get_arguments(values)
    model = tfcdaae.load_model(values["run_dir"])
    return common.describe_job(tfcdaae.classify_files(model, **arguments).result)
