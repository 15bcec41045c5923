"""Translates each image's content to the other domain, in one style or several."""

from collections.abc import Mapping
from typing import Any

import tfcdaae
from tfcdaae.options import TranslateOptions
from tfdomains.cli import common

FLAGS = common.TranslateFlags, TranslateOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    arguments = common.get_arguments(values)
    model = tfcdaae.load_model(values["run_dir"])
    return common.describe_job(tfcdaae.translate_files(model, **arguments))
