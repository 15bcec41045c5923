"""Generates new images from the priors."""

from collections.abc import Mapping
from typing import Any

import tfcdaae
from tfcdaae.options import GenerateOptions
from tfdomains.cli import common

FLAGS = common.RunFlags, GenerateOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    arguments = common.get_arguments(values)
    model = tfcdaae.load_model(values["run_dir"])
    return common.describe_job(tfcdaae.generate_files(model, **arguments))
