"""One domain's images and labels in a run, split into training groups and validation."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcdaae.config import Config
from tfcdaae.data import labels
from tfcdaae.options import LabelOptions
from tfdomains import console
from tfdomains.data import sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import image_source
from tfdomains.errors import InputError

_VALIDATION_FRACTION = 0.1  # Of each class, rounded down, so that a small class keeps all images.
_MAX_VALIDATION_COUNT = 500
_MIN_VALIDATION_COUNT = 10  # Fewer are too noisy.
_MIN_CLASS_RATIO = 0.5  # Of the mean class size. Rarely sampled classes collapse in adaptation.
_LABELED_TARGET_FRACTION = 1 / 8  # Of a batch, for the images of `labelled_b`.


@dataclasses.dataclass
class DomainDataset:
    """One domain's images, and the labels that the task may read.

    Attributes:
        images: An `ImageDataset`, or the `FeatureDataset` that replaces it.
        index_groups: (training indices, examples per batch) for each sampling group.
        validation_indices: The labeled indices that are excluded from training.
        oversample_rare_classes: Whether to sample a rare class's images more often.
    """

    name: str
    source: image_source.ImageSource
    images: Any
    labels: np.ndarray
    index_groups: list[tuple[np.ndarray, int]]
    validation_indices: np.ndarray
    oversample_rare_classes: bool = False

    def __post_init__(self) -> None:
        self.has_labels = bool((self.labels != image_source.UNLABELED).any())

    def get_batch(self, seed: int, step: int, part: slice) -> Any:
        """Returns images, or (images, labels)."""
        indices = [
            sampling.get_batch_indices(group, seed, f"{self.name}/{i}", step, count)
            for i, (group, count) in enumerate(self._sampling_groups)
        ]
        images, loaded_indices = self.images.load_batch(np.concatenate(indices)[part])
        return (images, self.labels[loaded_indices]) if self.has_labels else images

    @functools.cached_property
    def _sampling_groups(self) -> list[tuple[np.ndarray, int]]:
        if not self.oversample_rare_classes:
            return self.index_groups
        (group, count), *other_groups = self.index_groups
        _, classes, class_sizes = np.unique(
            self.labels[group], return_inverse=True, return_counts=True
        )
        repeats = np.ceil(_MIN_CLASS_RATIO * class_sizes.mean() / class_sizes).astype(int)
        return [(np.repeat(group, repeats[classes]), count), *other_groups]

    def list_groups(self) -> list[np.ndarray]:
        """Returns all of the run's indices, in disjoint groups that are not empty."""
        groups = [self.validation_indices, *(group for group, _ in self.index_groups)]
        return [group for group in groups if group.size]

    def sample_indices(self, count: int) -> np.ndarray:
        """Returns up to `count` evenly spaced indices of the last group: B's unlabeled one."""
        return sampling.sample_evenly(self.index_groups[-1][0], count)

    def iterate_batches(
        self, indices: np.ndarray, batch_size: int
    ) -> Iterator[tuple[Any, np.ndarray]]:
        for start in range(0, len(indices), batch_size):
            yield self.images.load_batch(indices[start : start + batch_size])


def open_domain(
    name: str,
    source: image_source.ImageSource,
    classes: Any,
    config: Config,
    options: LabelOptions,
    batch_size: int,
) -> DomainDataset:
    """Splits a source's images. `classes` is None if the task may not read its labels."""
    images, no_indices = ImageDataset(source, config.get_image_spec(name)), np.array([], int)
    spec = options.labelled_b if name == "b" and options.labelled_b else source.spec
    label_ids = labels.encode_labels(classes or [None] * len(source), config.output_names, spec)
    if classes is None:
        return DomainDataset(
            name, source, images, label_ids, [(images.valid_indices, batch_size)], no_indices
        )
    if options.labels_per_class:
        label_ids = labels.subsample_labels(label_ids, options.labels_per_class, config.seed, name)
    is_labeled = label_ids[images.valid_indices] != image_source.UNLABELED
    labeled_indices, unlabeled_indices = (
        images.valid_indices[is_labeled],
        images.valid_indices[~is_labeled],
    )
    if not labeled_indices.size:
        raise InputError(f"None of the labeled images in {spec} can be read.")

    unlabeled_count = 0
    if config.task == "semi_supervised":
        # Unlabeled images get their fraction of the dataset in each batch, up to one half.
        unlabeled_count = int(batch_size * min(0.5, np.mean(~is_labeled)))
    elif (config.task, name) == ("adapt", "b") and unlabeled_indices.size:
        unlabeled_count = batch_size - max(1, int(batch_size * _LABELED_TARGET_FRACTION))
    if not unlabeled_count and unlabeled_indices.size:
        console.log_warning(
            f"Left out {unlabeled_indices.size} images of {source.spec} that have no label."
        )
    is_default_recipe = config.recipe != "paper"
    validation_indices = (
        _select_validation_indices(labeled_indices, label_ids, config.seed)
        if is_default_recipe and name == "a"
        else no_indices
    )
    index_groups = [
        (np.setdiff1d(labeled_indices, validation_indices), batch_size - unlabeled_count),
        (unlabeled_indices, unlabeled_count),
    ]
    index_groups = [group for group in index_groups if group[1]]
    return DomainDataset(
        name,
        source,
        images,
        label_ids,
        index_groups,
        validation_indices,
        is_default_recipe and config.task == "adapt",
    )


def _select_validation_indices(labeled: np.ndarray, label_ids: np.ndarray, seed: int) -> np.ndarray:
    shuffled = sampling.make_rng(seed, "held_out").permutation(labeled)
    fraction = min(_VALIDATION_FRACTION, _MAX_VALIDATION_COUNT / len(labeled))
    classes = [shuffled[label_ids[shuffled] == label] for label in np.unique(label_ids[labeled])]
    selected = np.concatenate([members[: int(fraction * len(members))] for members in classes])
    return selected if len(selected) >= _MIN_VALIDATION_COUNT else selected[:0]
