"""Saves and restores checkpoints: every variable of a model and its optimizers in one npz file."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from tfdomains import atomic, console
from tfdomains.errors import InputError
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.saving import migrations, variables
from tfdomains.saving.run_directory import FORMAT_VERSION

_MAX_TO_KEEP = 2
_STATE_KEY = "notes"


def save_checkpoint(model: AdversarialModel[Any], directory: Path, state: dict[str, Any]) -> None:
    """Writes a checkpoint with the trainer's JSON `state`, and deletes all but the last two."""
    arrays = {name: v.numpy() for name, v in variables.get_named_variables(model).items()}
    step = int(model.step.numpy())
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise make_divergence_error(step, name)
    arrays[_STATE_KEY] = json.dumps(state | {"format_version": FORMAT_VERSION})
    path = directory / f"step_{step:09}.npz"
    with atomic.write_file(path) as temporary_path:
        np.savez(temporary_path, **arrays)
    # A checkpoint with a later step is damaged, or the run would have resumed from it.
    retained = [other for other in list_checkpoints(directory) if other <= path][-_MAX_TO_KEEP:]
    for other in set(list_checkpoints(directory)) - set(retained):
        other.unlink()


def restore_checkpoint(model: AdversarialModel[Any], directory: Path) -> dict[str, Any]:
    """Loads the newest readable checkpoint and returns its `state`, or {} if there is none."""
    paths = list_checkpoints(directory)
    for path in reversed(paths):
        try:
            with np.load(path) as file:
                arrays = dict(file)
        except zipfile.BadZipFile, EOFError, ValueError:
            if path == paths[0]:
                raise InputError(f"{path} is damaged, and no earlier checkpoint exists.") from None
            console.log_warning(f"{path} is damaged: restoring the previous checkpoint.")
            continue
        state: dict[str, Any] = json.loads(str(arrays.pop(_STATE_KEY)))
        missing = migrations.get_missing_prefixes(state)
        variables.assign_variables(model, arrays, (variables.LOSS_SCALE_PREFIX, *missing))
        return state
    return {}


def list_checkpoints(directory: Path) -> list[Path]:
    return sorted(directory.glob("step_*.npz"))


def make_divergence_error(step: int, name: str) -> InputError:
    return InputError(
        f"Training diverged by step {step}: {name} is not finite. The last checkpoint is intact. "
        "Try `precision=float32`, or a lower `learning_rate` in a new `run_dir`."
    )
