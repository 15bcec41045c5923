"""The export command, which is the same for both models."""

import dataclasses
import os
import shlex
from pathlib import Path
from typing import Any

from tfdomains.cli import common
from tfdomains.config import REQUIRED, option
from tfdomains.export.export_options import ExportOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Flags(ExportOptions, common.RunFlags):
    output: str = option(REQUIRED, "The model's directory. Each export adds a version.")


def run_export(model: Any, flags: Flags) -> str:
    from tfdomains.export import exporter  # Imports TensorFlow.

    directory = exporter.get_next_version_path(Path(flags.output).expanduser(), flags)
    exporter.export_directory(model, directory, flags)
    summary = f"Exported, and checked against the run's model. The results are in {directory}"
    if flags.format != "tf_saved_model":
        return summary
    model_name = os.path.basename(os.path.abspath(directory.parent))  # Keeps a symlink's own name.
    server_command = [
        "tensorflow_model_server",
        "--rest_api_port=8501",
        f"--model_name={model_name}",
        f"--model_base_path={directory.parent.resolve()}",
    ]
    return f"{summary}; next: {shlex.join(server_command)}"
