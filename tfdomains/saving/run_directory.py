"""The run directory: its layout, its config.json and its lock. It imports no Keras."""

import contextlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfdomains import atomic
from tfdomains.errors import InputError
from tfdomains.types import PathLike

FORMAT_VERSION = 2
_ADVICE = "Choose another `run_dir`."


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        self.config = self.path / "config.json"
        self.metrics = self.path / "metrics.jsonl"
        self.checkpoints = self.path / "checkpoints"
        self.tensorboard = self.path / "tensorboard"
        self.samples = self.path / "samples"
        self.model = self.path / "model.keras"
        self.evaluation = self.path / "evaluation.json"
        self.status = self.path / "status.json"
        self.report = self.path / "report.html"

    def read_config(self) -> dict[str, Any]:
        """Returns the contents of config.json, in the format in which it was written."""
        if not self.config.is_file():
            raise InputError(f"{self.path} is not a run directory: it has no config.json.")
        try:
            run_config: dict[str, Any] = json.loads(self.config.read_bytes())
            version, _ = int(run_config["format_version"]), run_config["model"]
        except ValueError, KeyError, TypeError:
            raise InputError(f"{self.config} is not the config.json of a run.") from None
        if version > FORMAT_VERSION:
            raise InputError(f"{self.path} has format {version}: upgrade tfdomains to open it.")
        return run_config

    def write_config(self, run_config: Mapping[str, Any]) -> None:
        contents = {"format_version": FORMAT_VERSION, **run_config}
        atomic.write_text(self.config, json.dumps(contents, indent=2) + "\n")

    def read_resumable_config(self) -> dict[str, Any] | None:
        """Returns `read_config`, or None if a new run may start here.

        Raises:
            InputError: The path is a file, or a directory with files that are not a run.
        """
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. {_ADVICE}")
        if not self.config.exists():
            if any(self.path.glob("[!.]*")):
                raise InputError(f"{self.path} holds files that are not a run. {_ADVICE}")
            return None
        run_config = self.read_config()
        has_metrics = self.metrics.exists() and self.metrics.stat().st_size
        # Without any of these, the start failed, and the corrected command may replace it.
        has_results = has_metrics or self.model.exists() or any(self.checkpoints.glob("*"))
        return run_config if has_results else None

    def make_mismatch_error(self, name: str, stored: Any, requested: Any) -> InputError:
        return InputError(
            f"{self.path} holds a different run: its {name} is {stored}, not {requested}. {_ADVICE}"
        )

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Creates the directory, and excludes other training processes from it."""
        with atomic.lock_directory(self.path, f"Another process is training in {self.path}."):
            atomic.remove_temporary_files(self.path)
            yield

    def read_metrics(self) -> list[dict[str, Any]]:
        """Returns the lines of metrics.jsonl, without any that a crash truncated."""
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}\n")]

    def truncate_metrics(self, step: int) -> None:
        """Deletes the lines after `step`, which a resumed run writes again."""
        lines = [json.dumps(line) + "\n" for line in self.read_metrics() if line["step"] <= step]
        atomic.write_text(self.metrics, "".join(lines))


def is_keras_file(path: PathLike) -> bool:
    return Path(path).suffix == ".keras" and not Path(path).expanduser().is_dir()


def read_model_name(path: PathLike) -> str:
    """Returns the `model` option of a run directory or a `.keras` file, without loading it."""
    if not is_keras_file(path):
        return str(RunDirectory(path).read_config()["model"])
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            return str(json.loads(archive.read("config.json"))["class_name"]).lower()
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except zipfile.BadZipFile, KeyError, ValueError:
        raise InputError(f"{path} is not a Keras model file.") from None
