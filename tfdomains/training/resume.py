"""Decides whether a command continues the stored run, and with which options."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from tfdomains.data.sources.image_source import ImageSource
from tfdomains.models.model_config import ModelConfig
from tfdomains.saving import checkpoints, migrations
from tfdomains.saving.run_directory import RunDirectory

# The sections of config.json that identify a run. "last_command" may change between resumes.
_IDENTITY_SECTIONS = ("config", "training", "data")
_LIMITS = ("steps", "max_minutes")


def get_stored_options(
    stored: Mapping[str, Any], config_class: type[ModelConfig], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the stored run's options, which apply wherever the caller's `values` lack one.

    The two limits count as one option. Precision and devices belong to the machine.
    """
    excluded = {"precision"}
    if values.keys() & _LIMITS:
        excluded.update(_LIMITS)
    if "dataroot" in values:
        excluded.update(("data_a", "data_b"))
    options = (
        config_class.migrate_values(stored["config"]) | stored["training"] | stored["last_command"]
    )
    return {name: value for name, value in options.items() if name not in excluded}


def has_checkpoint(directory: RunDirectory) -> bool:
    return bool(checkpoints.list_checkpoints(directory.checkpoints))


def validate_same_run(
    directory: RunDirectory,
    requested: Mapping[str, Any],
    config_class: type[ModelConfig],
    sources: Mapping[str, ImageSource],
) -> None:
    """Raises `InputError` if `directory` holds anything but the run that `requested` describes."""
    if not (original := directory.read_resumable_config()):
        return
    if original["model"] != requested["model"]:
        raise directory.make_mismatch_error("model", original["model"], requested["model"])
    stored = dict(migrations.migrate_run_config(original, requested, sources))
    # A config field that is newer than the run has its recipe's default there.
    values = config_class.migrate_values(stored["config"])
    stored["config"] = dataclasses.asdict(config_class.create(**values))
    for section in _IDENTITY_SECTIONS:
        old, new = json.loads(json.dumps([stored[section], requested[section]]))
        for name, value in new.items():
            if old.get(name, value) != value:
                raise directory.make_mismatch_error(name, old[name], value)
