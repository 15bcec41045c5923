"""The flags and summary lines that both models' commands share."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfdomains import console, outputs
from tfdomains.config import REQUIRED, Options, option
from tfdomains.data.jobs import JobResult
from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfdomains.saving.run_directory import RunDirectory

EXPORT = "export {run} --output=MODEL_DIRECTORY"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFlags(Options):
    model: str | None = option(None, "The model to train: invauto or cdaae.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunFlags(Options):
    run_dir: str = option(REQUIRED, "A run directory, or a .keras file.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputFlags(RunFlags):
    input: str = option(REQUIRED, f"An image, {specs.SPEC_FORMATS}.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TranslateFlags(InputFlags):
    output: str = option(REQUIRED, "A directory, or a file for a single input.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DemoFlags(ModelFlags):
    run_dir: str = option(REQUIRED, "The run directory. The demo's data is written beside it.")
    max_minutes: float = option(2.0, "Time limit of training.", minimum=0.01)

    @property
    def data_directory(self) -> Path:
        directory = Path(self.run_dir).expanduser().resolve()
        return directory.with_name(f"{directory.name}_data")


def omit_values(values: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def get_arguments(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the flags that become the keyword arguments after a function's `model`."""
    if "output" in values:
        outputs.redirect_messages(Path(values["output"]).expanduser())
    return omit_values(values, "run_dir")


def describe_report(run_dir: str) -> str:
    return f"The results are in {run_dir}: open {RunDirectory(run_dir).report}"


def describe_job(result: JobResult) -> str:
    """Returns the summary. If an input was unreadable, prints it and raises `InputError`."""
    failed_count = len(result.errors)
    total = result.done_count + result.skipped_count + failed_count
    skipped = f", and skipped {result.skipped_count} already up to date" * bool(
        result.skipped_count
    )
    summary = (
        f"Did {result.done_count} of {total} {result.unit}s{skipped}. "
        f"The results are in {result.output}"
    )
    if failed_count:
        console.log_info(summary)
        raise InputError(f"{failed_count} of {total} {result.unit}s could not be read.")
    return summary
