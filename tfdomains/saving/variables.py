"""Names every variable of a model and its optimizers, for checkpoints and `.keras` files.

A name is the path of the explicit `name=` arguments, so Python identifiers can change.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import keras

from tfdomains import keras_internals
from tfdomains.errors import InputError
from tfdomains.models.adversarial_model import AdversarialModel, OptimizerGroup
from tfdomains.models.optimizers import ScheduledAdam, unwrap_optimizer

MODEL_PREFIX = "model/"
OPTIMIZER_PREFIX = "optimizer/"
LOSS_SCALE_PREFIX = "loss_scale/"  # Only under float16, and a run may resume in another dtype.
# Keras numbers a backbone's unnamed weights by a process-wide counter.
_AUTOMATIC_SUFFIX = re.compile(r"(?<=\d_variable)_\d+$")


def get_named_variables(model: AdversarialModel[Any]) -> dict[str, keras.Variable]:
    """Returns the whole training state, with the optimizers if `model` is compiled."""
    weights = dict(get_named_weights(model))
    if len(weights) != len(model.weights):
        raise RuntimeError(f"{len(model.weights)} weights have only {len(weights)} distinct names.")
    variables = {MODEL_PREFIX + name: weight for name, weight in weights.items()}
    weight_names = {id(weight): name for name, weight in weights.items()}
    for group in model.get_optimizer_groups():
        for name, variable in _get_optimizer_variables(group, weight_names):
            variables[f"{OPTIMIZER_PREFIX}{group.name}/{name}"] = variable
        if isinstance(group.optimizer, keras.optimizers.LossScaleOptimizer):
            for name in "dynamic_scale", "step_counter":
                variables[f"{LOSS_SCALE_PREFIX}{group.name}/{name}"] = getattr(
                    group.optimizer, name
                )
    return variables


def get_named_weights(layer: keras.Layer) -> Iterator[tuple[str, keras.Variable]]:
    """Traverses the layers, because `Variable.path` depends on when Keras built the variable."""
    if not has_stable_names(layer):
        yield from ((f"{i}_{weight.name}", weight) for i, weight in enumerate(layer.weights))
        return
    yield from ((weight.name, weight) for weight in get_direct_weights(layer))
    for sublayer in keras_internals.get_sublayers(layer):
        for name, weight in get_named_weights(sublayer):
            yield f"{sublayer.name}/{name}", weight


def has_stable_names(layer: keras.Layer) -> bool:
    """Returns False for the wrapper of a user's network, whose layers Keras may have numbered."""
    return getattr(layer, "has_stable_names", True)


def get_direct_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Returns the weights of `layer` that belong to none of its sublayers."""
    nested = {id(w) for sublayer in keras_internals.get_sublayers(layer) for w in sublayer.weights}
    return [weight for weight in layer.weights if id(weight) not in nested]


def assign_variables(
    model: AdversarialModel[Any], arrays: Mapping[str, Any], optional_prefixes: tuple[str, ...]
) -> None:
    """Assigns every array that matches a variable by name and shape.

    Raises:
        InputError: Afterwards, if a shape differs, or only one side has a name that does not
            start with one of `optional_prefixes`.
    """
    variables, arrays = (
        {_AUTOMATIC_SUFFIX.sub("", name): value for name, value in named.items()}
        for named in (get_named_variables(model), arrays)
    )
    mismatches = [
        f"only the {'model' if name in variables else 'file'} has {name}"
        for name in sorted(variables.keys() ^ arrays.keys())
        if not name.startswith(optional_prefixes)
    ]
    for name in sorted(variables.keys() & arrays.keys()):
        array, expected_shape = arrays[name], tuple(variables[name].shape)
        if array.shape == expected_shape:
            variables[name].assign(array)
        else:
            mismatches.append(f"{name} has shape {array.shape}, expected {expected_shape}")
    finalize_layers(model)
    if mismatches:
        raise InputError(f"The stored variables do not match the model: {mismatches[0]}.")


def finalize_layers(model: keras.Layer) -> None:
    """Updates the layers that copy their variables into constants, such as `Normalization`."""
    for layer in keras_internals.get_sublayers(model, recursive=True):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()


def _get_optimizer_variables(
    group: OptimizerGroup, weight_names: Mapping[int, str]
) -> Iterator[tuple[str, keras.Variable]]:
    """Names Adam's slots after their weights. Any other variable is named by its index."""
    optimizer = unwrap_optimizer(group.optimizer)
    names = {id(v): v.name for v in optimizer.variables if v.name == "learning_rate"}
    names[id(optimizer.variables[0])] = "iterations"
    if isinstance(optimizer, keras.optimizers.Adam):
        for slot_name, slots in keras_internals.get_adam_slots(optimizer).items():
            for weight, slot in zip(group.weights, slots, strict=True):
                names[id(slot)] = f"{slot_name}/{weight_names[id(weight)]}"
    for index, variable in enumerate(optimizer.variables):
        is_scheduled = isinstance(optimizer, ScheduledAdam)
        if not (is_scheduled and variable is optimizer.learning_rate_multiplier):
            yield names.get(id(variable), str(index)), variable
