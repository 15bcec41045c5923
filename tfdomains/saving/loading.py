"""Loads a trained model from a run directory or a `.keras` file."""

from pathlib import Path
from typing import Any

from tfdomains.errors import InputError
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.saving import keras_file, run_directory
from tfdomains.types import PathLike


def load_model[M: AdversarialModel[Any]](path: PathLike, model_class: type[M]) -> M:
    """Returns the uncompiled model at `path`. Raises `InputError` unless it is a `model_class`."""
    path, directory = Path(path).expanduser(), None
    if run_directory.is_keras_file(path):
        run_directory.read_model_name(path)
        model = keras_file.load_keras_file(path)
    else:
        directory = run_directory.RunDirectory(path.absolute())
        directory.read_config()
        if not directory.model.is_file():
            raise InputError(f"{path} has no model.keras yet: training has not saved one.")
        model = keras_file.load_keras_file(directory.model, "; resuming the run writes it again")
    if not isinstance(model, model_class):
        raise InputError(
            f"{path} holds a model of class {type(model).__name__}, "
            f"expected {model_class.__name__}."
        )
    model.run_directory = directory
    return model
