"""Writes the next numbered version for TF Serving, or ONNX or LiteRT files."""

from collections.abc import Mapping
from typing import Any

import tfinvauto
from tfdomains.cli import exporting

FLAGS = (exporting.Flags,)


def run_command(values: Mapping[str, Any]) -> str:
    return exporting.run_export(tfinvauto.load_model(values["run_dir"]), exporting.Flags(**values))
