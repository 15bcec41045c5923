"""Resolves `backbone=auto` and `classifier=auto` for a new run."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfcdaae import config as configs
from tfcdaae.features import backbone_selection
from tfdomains import console
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources.image_source import ImageSource

_FEATURE_TIME_FRACTION = 0.5  # Of `max_minutes`.
_DEFAULT_MINUTES = 120
_ENCODER_OPTIONS = {"encoder_filters", "encoder_depth", "first_window", "standardize"}
# The options that only gradient descent reads.
_NETWORK_OPTIONS = {
    field.name
    for group in (
        configs.NetworkConfig,
        configs.LossConfig,
        configs.AdaptationConfig,
        configs.AugmentationConfig,
        configs.OptimizerConfig,
    )
    for field in dataclasses.fields(group)
} - {*configs.AUTOMATIC_OPTIONS, "open_set"}


def select_backbone(
    overrides: Mapping[str, Any],
    sources: Mapping[str, ImageSource],
    labels: Sequence[str | None],
    max_minutes: float | None,
) -> dict[str, Any]:
    """Returns the config values of the backbone for an adaptation, and logs the choice."""
    size, limit = overrides.get("image_size"), backbone_selection.MAX_SCRATCH_SIZE
    if names := sorted(_ENCODER_OPTIONS & overrides.keys()):
        selection = backbone_selection.Selection({"backbone": ""}, f"`{names[0]}` is set")
    elif (size or math.inf) <= limit or backbone_selection.has_small_images([*sources.values()]):
        reason = f"the images have at most {limit} px. For small photographs, set `backbone`"
        selection = backbone_selection.Selection({"backbone": ""}, reason)
    else:
        seconds = 60 * (max_minutes or _DEFAULT_MINUTES) * _FEATURE_TIME_FRACTION
        config = configs.Config.create(**overrides)
        spec = config.get_image_spec("a")
        selection = backbone_selection.select_backbone(
            ImageDataset(sources["a"], spec, sources["a"].list_supported_indices()),
            labels,
            sum(map(len, sources.values())),
            seconds * backbone_selection.measure_gflops(),
            size,
            config.allows_int8,
        )
    name = selection.overrides["backbone"] or "none, so the encoder trains from scratch"
    console.log_info(f"Backbone: {name}, because {selection.reason}.")
    return dict(selection.overrides)


def suggest_backbone(
    overrides: Mapping[str, Any], sources: Mapping[str, ImageSource], task: str
) -> None:
    """Warns if a task other than adaptation is about to shrink photographs for the encoder."""
    is_default = not overrides.keys() & {"backbone", "image_size"}
    if is_default and not backbone_selection.has_small_images([*sources.values()]):
        console.log_warning(
            f"The task {task} shrinks these images to {configs.Config.image_size} px and trains "
            "from scratch. To classify photographs, set `task=adapt` or `backbone`."
        )


def select_classifier(overrides: Mapping[str, Any]) -> str:
    """Returns the classifier of an adaptation on a backbone, from the options that were set."""
    if names := sorted(_NETWORK_OPTIONS & overrides.keys()):
        console.log_info(f"`{names[0]}` is set, so this run has `classifier=network`.")
    return "network" if names else "prototypes"
