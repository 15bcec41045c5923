"""Trains tied and untied autoencoders, and measures how orthonormal they become."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tfinvauto
from tfinvauto.study.config import StudyConfig

FLAGS = (StudyConfig,)


def run_command(values: Mapping[str, Any]) -> str:
    tfinvauto.run_study(**values)
    directory = Path(values["output"])
    return f"The results are in {directory / 'study.json'}: open {directory / 'report.html'}"
