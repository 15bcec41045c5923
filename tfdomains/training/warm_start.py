"""Warm start: initializes a new run from the config and weights of `init_from`."""

import dataclasses
from typing import Any

from tfdomains import console
from tfdomains.errors import InputError
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.saving import variables


def get_inherited_config(initial_model: AdversarialModel[Any] | None) -> dict[str, Any]:
    """Returns the config values that are the new run's defaults."""
    if initial_model is None:
        return {}
    values, excluded = dataclasses.asdict(initial_model.config), initial_model.config.NOT_INHERITED
    return {name: value for name, value in values.items() if not name.startswith(excluded)}


def copy_weights(initial_model: AdversarialModel[Any], model: AdversarialModel[Any]) -> None:
    """Copies the networks' weights that match by name and shape, and no training state."""
    sources, targets = (
        {name: weight for name, weight in variables.get_named_weights(owner) if "/" in name}
        for owner in (initial_model, model)
    )
    shapes = {name: tuple(weight.shape) for name, weight in sources.items()}
    matched = [name for name, weight in targets.items() if shapes.get(name) == tuple(weight.shape)]
    if 2 * len(matched) < len(targets):
        name = next(name for name in targets if name not in matched)
        raise InputError(
            f"Only {len(matched)} of {len(targets)} weights in `init_from` match by name "
            "and shape. "
            f"First mismatch: {name}, expected {tuple(targets[name].shape)}, got "
            f"{shapes.get(name)}."
        )
    for name in matched:
        targets[name].assign(sources[name].numpy())
    variables.finalize_layers(model)
    console.log_info(f"Copied {len(matched)} of {len(targets)} weights from `init_from`.")
