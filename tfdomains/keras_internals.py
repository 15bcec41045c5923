"""Every use of a private Keras name. tests/domains/test_keras_internals.py pins each one."""

from typing import Any

import keras
from keras.src.saving import saving_lib


class PrebuiltModel(keras.Model):
    """A model that creates all of its variables in `__init__` and `compile`."""

    def _maybe_symbolic_build(self, *args: Any, **kwargs: Any) -> None:
        """Disables the probe batch of `fit`, which averages images across replicas."""


def get_sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    return list(layer._flatten_layers(include_self=False, recursive=recursive))


def get_adam_slots(optimizer: keras.optimizers.Adam) -> dict[str, list[keras.Variable]]:
    """Returns Adam's moment estimates, in the order of the weights that it was built on."""
    return {"momentum": optimizer._momentums, "velocity": optimizer._velocities}


def get_slot_index(optimizer: keras.Optimizer, variable: Any) -> int:
    return int(optimizer._get_variable_index(variable))


def get_h5_group(store: Any) -> Any:
    """Returns the `h5py.Group` of the layer whose `load_own_variables` received `store`."""
    return store._h5_entry_group.parent


def load_layer_state(layer: keras.Layer, store: Any, path: str) -> None:
    """Loads `layer` and its sublayers from `path` of a weights file, in Keras's own layout."""
    saving_lib._load_state(layer, store, None, path, visited_saveables=set())
