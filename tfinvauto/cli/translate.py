"""Translates an image, a directory or a video. Each output has the size of its input."""

from collections.abc import Mapping
from typing import Any

import tfinvauto
from tfdomains.cli import common
from tfinvauto.options import TranslateOptions

FLAGS = common.TranslateFlags, TranslateOptions
NEXT = common.EXPORT


def run_command(values: Mapping[str, Any]) -> str:
    arguments = common.get_arguments(values)
    model = tfinvauto.load_model(values["run_dir"])
    return common.describe_job(tfinvauto.translate_files(model, **arguments))
