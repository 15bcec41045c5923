"""Resolves a run's task and classes from the labels that its sources have."""

from collections.abc import Mapping
from typing import Any

from tfcdaae.config import Config, get_unknown_label, resolve_task
from tfcdaae.data.labels import check_class_names, report_new_classes, restore_spellings
from tfcdaae.options import LabelOptions
from tfdomains.data.sources import image_source
from tfdomains.errors import InputError


def resolve_labels(
    config: Config,
    options: LabelOptions,
    sources: Mapping[str, image_source.ImageSource],
    is_resuming: bool,
) -> tuple[str, dict[str, Any]]:
    """Returns the task, and each image's class name in the domains whose labels it may read."""
    requested = config.task
    labels = {
        d: names
        for d in config.labeled_domains
        if (names := sources[d].get_labels()) and any(names)
    }
    if options.labelled_b:
        if requested not in ("auto", "adapt"):
            raise InputError(f"`labelled_b` needs `task=adapt`, got {requested}.")
        if "b" not in labels:
            raise InputError(
                f"{options.labelled_b} has no labels: use class directories, or a CSV file."
            )
        requested, known = "adapt", image_source.sort_class_names(labels.get("a", []))
        labels["b"] = restore_spellings(labels["b"], [*known, get_unknown_label(known)])
    if not is_resuming:  # A stored run keeps its classes.
        data_specs = {"a": sources["a"].spec, "b": options.labelled_b or sources["b"].spec}
        check_class_names(
            {data_specs[d]: labels[d] for d in labels},
            {data_specs[d]: sources[d].names for d in labels},
        )
    task = resolve_task(requested, "a" in labels, "b" in labels)
    if requested == "auto" and len(labels) == 2:
        # Subdirectories of an unlabeled set, such as one for each day, are not classes.
        if not (set(labels["a"]) & set(labels["b"])) - {None}:
            raise InputError("The two domains have no class in common: set `task`.")
        is_fully_labeled = not options.labels_per_class and all(map(all, labels.values()))
        task = "supervised" if is_fully_labeled else task
    if options.labels_per_class and task in ("unsupervised", "supervised"):
        raise InputError(
            f"`labels_per_class` does not apply to {task}: use `task=semi_supervised`."
        )
    return task, labels


def infer_classes(labels: Mapping[str, Any], labelled_b: str | None) -> dict[str, Any]:
    """Returns the config values of the classes. The label unknown in `labelled_b` is no class."""
    by_domain = {d: image_source.sort_class_names(column) for d, column in labels.items()}
    if labelled_b:
        known = {*by_domain["a"], get_unknown_label(by_domain["a"])}
        by_domain["b"] = [name for name in by_domain["b"] if name not in known]
        report_new_classes(by_domain["a"], by_domain["b"], labelled_b)
    if not (names := image_source.sort_class_names([n for ns in by_domain.values() for n in ns])):
        return {}
    if len(names) < 2:
        raise InputError(f"The labels must have at least two classes, got only {names[0]!r}.")
    return {"class_names": names, "num_classes": len(names)}


def drop_unknown(labels: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """Makes B's images with the label unknown unlabeled, for a model that has no such label."""
    if not config.has_labelled_b or config.detects_unknown:
        return dict(labels)
    classes = [None if name == config.unknown_label else name for name in labels["b"]]
    return {"a": labels["a"]} | ({"b": classes} if any(classes) else {})
