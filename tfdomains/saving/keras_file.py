"""Writes and reads a model's variables in `.keras` and `.weights.h5` files, keyed by name."""

import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdomains.errors import InputError, get_first_sentence
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.saving import migrations, variables
from tfdomains.saving.run_directory import FORMAT_VERSION

_VERSION_KEY = "format_version"
_SEPARATOR = ":"  # A slash would create an HDF5 group.
# A file can be saved or loaded without `compile`.
_OPTIONAL_PREFIXES = variables.OPTIMIZER_PREFIX, variables.LOSS_SCALE_PREFIX


def save_variables(model: AdversarialModel[Any], store: Any) -> None:
    store[_VERSION_KEY] = np.array(FORMAT_VERSION)
    for name, variable in variables.get_named_variables(model).items():
        store[name.replace("/", _SEPARATOR)] = variable


def load_variables(model: AdversarialModel[Any], store: Any) -> None:
    if _VERSION_KEY not in store:
        migrations.load_format_1_weights(model, store)
        return
    if (version := int(store[_VERSION_KEY])) > FORMAT_VERSION:
        raise InputError(f"The file has format {version}: upgrade tfdomains to open it.")
    keys = set(store.keys()) - {_VERSION_KEY}
    if not model.compiled:
        keys = {key for key in keys if key.startswith(variables.MODEL_PREFIX[:-1])}
    arrays = {key.replace(_SEPARATOR, "/"): store[key] for key in keys}
    variables.assign_variables(model, arrays, _OPTIONAL_PREFIXES)


def load_keras_file(path: Path, advice: str = "") -> Any:
    """Returns the uncompiled model in any `.keras` file, or raises `InputError` with the cause."""
    try:
        return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        root_cause: BaseException = error
        while root_cause.__context__ and not isinstance(root_cause, InputError):
            root_cause = root_cause.__context__  # Keras wraps the error of each enclosing layer.
        if isinstance(root_cause, InputError):
            raise root_cause from None
        cause = get_first_sentence(str(root_cause))
        raise InputError(f"Cannot open {path} as a Keras model ({cause}){advice}.") from error
