"""A frozen backbone's features of a run's images, cached in the run directory."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfcdaae.base_model import CDAAEBase
from tfcdaae.data.domain_dataset import DomainDataset
from tfcdaae.features.extraction import FeatureExtractor
from tfdomains import atomic, console
from tfdomains.data import sampling
from tfdomains.errors import InputError
from tfdomains.ops import image_ops
from tfdomains.training import workers

_BATCH_SIZE = 8
_KEYS = ("indices", "images", "features")


class FeatureDataset:
    """Replaces an `ImageDataset`, and returns the results of `CDAAE.embed`."""

    def __init__(self, indices: np.ndarray, images: np.ndarray, features: np.ndarray) -> None:
        self.valid_indices, self._rows = np.unique(indices, return_index=True)
        self._arrays = {"images": images, "features": features}

    def load_batch(self, indices: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        rows = self._rows[np.searchsorted(self.valid_indices, indices)]
        return {key: array[rows] for key, array in self._arrays.items()}, indices

    def get_features(self) -> np.ndarray:
        """Returns the features of `valid_indices`."""
        return self._arrays["features"][self._rows]


def use_cached_features(
    model: CDAAEBase,
    extractor: FeatureExtractor,
    domains: Sequence[DomainDataset],
    path: Path,
    deadline: float,
) -> None:
    """Makes the domains return features, of the images that are processed by `deadline`."""
    fingerprint = np.array([domain.source.compute_fingerprint() for domain in domains])
    arrays: dict[str, Any] = {}
    if path.exists():
        with np.load(path) as file:
            arrays = dict(file)
    if not np.array_equal(arrays.get("fingerprint", []), fingerprint):
        arrays = extract_features(model, extractor, domains, deadline) | {
            "fingerprint": fingerprint
        }
        if workers.is_chief(model.distribute_strategy):
            with atomic.write_file(path) as temporary_path:
                np.savez(temporary_path, **arrays)
    for domain in domains:
        total_count = sum(map(len, domain.list_groups()))
        if not len(arrays[f"indices_{domain.name}"]):
            raise InputError(f"None of the images in {domain.source.spec} can be read.")
        extracted_count = len(arrays[f"indices_{domain.name}"])
        if extracted_count < total_count and math.isfinite(deadline):
            console.log_warning(
                f"Within `max_minutes` the backbone processed {extracted_count} of the "
                f"{total_count} images of {domain.source.spec}. This run trains on only those; "
                "a new run with a higher `max_minutes` uses more."
            )
        domain.images = FeatureDataset(*(arrays[f"{key}_{domain.name}"] for key in _KEYS))
        domain.validation_indices = np.intersect1d(
            domain.validation_indices, domain.images.valid_indices
        )
        domain.index_groups = [
            (np.intersect1d(group, domain.images.valid_indices), count)
            for group, count in domain.index_groups
        ]


def extract_features(
    model: CDAAEBase, extractor: FeatureExtractor, domains: Sequence[DomainDataset], deadline: float
) -> dict[str, np.ndarray]:
    """Gives each group of images its fraction of the time, and takes its images in random order."""
    all_reduce_max = workers.make_all_reduce_max(model.distribute_strategy)
    groups = [(domain, indices) for domain in domains for indices in domain.list_groups()]
    remaining_count, parts = sum(len(indices) for _, indices in groups), defaultdict(list)
    for domain, indices in groups:
        shuffled = sampling.make_rng(model.config.seed, "features").permutation(indices)
        seconds = (deadline - time.monotonic()) * len(indices) / remaining_count
        remaining_count -= len(indices)
        done, vectors, _ = extractor.extract_features(
            domain.source, shuffled, domain.images.image_spec, time.monotonic() + seconds
        )
        is_missing = all_reduce_max(np.isin(shuffled, done, invert=True).tolist())
        is_shared = np.isin(done, shuffled[np.logical_not(is_missing)])  # By all workers.
        thumbnails = _make_thumbnails(model, domain, done[is_shared])
        for key, values in zip(
            _KEYS, (done[is_shared], thumbnails, vectors[is_shared]), strict=True
        ):
            parts[f"{key}_{domain.name}"].append(values)
    return {key: np.concatenate(values) for key, values in parts.items()}


def _make_thumbnails(model: CDAAEBase, domain: DomainDataset, indices: np.ndarray) -> np.ndarray:
    """Returns the generators' training images, or single pixels if they do not train."""
    size = 1 if model.prototypes else model.config.output_size
    thumbnails = np.zeros((len(indices), size, size, domain.images.image_spec.channels), "uint8")
    for start in range(0, 0 if model.prototypes else len(indices), _BATCH_SIZE):
        images = image_ops.to_float(
            domain.images.load_batch(indices[start : start + _BATCH_SIZE])[0]
        )
        thumbnails[start : start + _BATCH_SIZE] = image_ops.to_uint8_array(
            image_ops.resize_images(images, size)
        )
    return thumbnails
