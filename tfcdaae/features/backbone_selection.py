"""Chooses the backbone of `backbone=auto` from the images, their labels and the time budget."""

import contextlib
import timeit
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import preprocessing

from tfcdaae.adaptation import nearest_neighbor
from tfcdaae.features.extraction import FeatureExtractor
from tfcdaae.networks import backbone
from tfdomains.data import image_io, sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.ops import nn

MAX_SCRATCH_SIZE = 64  # Of the images' shorter side. Digits and symbols are smaller.
_SIZE_SAMPLE_COUNT = 16
_SAMPLE_COUNT = 256
_MIN_CLASS_COUNT = 4  # Images of each class in the sample.
_GPU_GFLOPS = 2000  # A low estimate.
_PIXEL_SIZE = 16


class Candidate(NamedTuple):
    preset: str
    image_size: int
    cost: float  # The GFLOP of a matrix product that takes as long as one image, by default.


# From the most accurate under a domain shift to the cheapest.
CANDIDATES = (
    Candidate("hf://google/siglip-base-patch16-224", 224, 25),
    Candidate("hf://facebook/dinov2-small", 224, 10),
    Candidate("hf://timm/resnet18.a1_in1k", 224, 7),
    Candidate("hf://timm/resnet18.a1_in1k", 112, 2),
)


class Selection(NamedTuple):
    overrides: Mapping[str, Any]  # Config values.
    reason: str


def has_small_images(sources: Sequence[ImageSource]) -> bool:
    """Returns whether every source's median shorter side is at most `MAX_SCRATCH_SIZE`."""
    for source in sources:
        sizes = []
        for index in sampling.sample_evenly(source.list_supported_indices(), _SIZE_SAMPLE_COUNT):
            with contextlib.suppress(image_io.UnreadableImageError):
                image = source.read_image(index, 2 * MAX_SCRATCH_SIZE)
                sizes.append(min(image.height, image.width))
        if sizes and np.median(sizes) > MAX_SCRATCH_SIZE:
            return False
    return True


def measure_gflops() -> float:
    if not nn.is_tensorflow_cpu():
        return _GPU_GFLOPS
    matrix = np.ones((1000, 1000), "float32")
    return 2 / float(np.median(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=9)))


def select_backbone(
    images: ImageDataset,
    labels: Sequence[str | None],
    image_count: int,
    gflop_budget: float,
    image_size: int | None,
    allows_int8: bool,
) -> Selection:
    """Returns the first candidate that fits the budget, unless a later one is clearly better.

    Args:
        images: The labeled domain, at any size.
        labels: Its images' classes.
        image_count: The number of images in both domains.
        gflop_budget: The computation that the features may take.
        image_size: The size that the caller set, if any.
        allows_int8: As for `FeatureExtractor`.
    """
    candidates = [c for c in CANDIDATES if image_size in (None, c.image_size)]
    if not candidates:  # Only a convolutional network takes any size.
        candidates = [CANDIDATES[-1]._replace(image_size=image_size or 0)]
    affordable = [c for c in candidates if c.cost * image_count <= gflop_budget] or candidates[-1:]
    best, reason = affordable[0], "it is the most accurate on photographs"
    if best != candidates[0]:
        reason = f"{candidates[0].preset} needs a higher `max_minutes` for {image_count} images"
    indices = _sample_labeled(images.valid_indices, labels)
    remaining = gflop_budget - best.cost * image_count
    others = {c.preset: c for c in reversed(affordable) if c.preset != best.preset}
    compared = [c for c in others.values() if 2 * c.cost * len(indices) <= remaining]
    if len(indices) < 2 * _MIN_CLASS_COUNT:
        return Selection(_get_overrides(best), reason)

    def classify_sample(candidate: Candidate | None) -> np.ndarray:
        done, vectors = _compute_vectors(candidate, images, indices, allows_int8)
        is_correct = nearest_neighbor.is_correct(vectors, np.array(labels)[done])
        return np.isin(indices, done[is_correct])

    selected: Candidate | None = best
    is_correct = classify_sample(best)
    for candidate in *reversed(compared), None:
        if nearest_neighbor.is_significant_drop(other := classify_sample(candidate), is_correct):
            reason = f"it is clearly more accurate than {best.preset}"
            selected, is_correct = candidate, other
    reason += (
        f". A nearest-neighbor classifier on it gets {100 * is_correct.mean():.0f}% of "
        f"{len(indices)} labeled images right"
    )
    return Selection(_get_overrides(selected), reason)


def _get_overrides(candidate: Candidate | None) -> dict[str, Any]:
    if candidate is None:
        return {"backbone": ""}
    return {"backbone": candidate.preset, "image_size": candidate.image_size}


def _sample_labeled(indices: np.ndarray, labels: Sequence[str | None]) -> np.ndarray:
    """Returns the same images for every seed, so that their features are in the cache."""
    by_class: dict[str | None, list[int]] = {}
    for index in sampling.make_rng(0, "selection").permutation(indices):
        by_class.setdefault(labels[index], []).append(index)
    groups = [group for label, group in by_class.items() if label and len(group) > 1]
    count = max(_MIN_CLASS_COUNT, _SAMPLE_COUNT // max(1, len(groups)))
    return np.array([index for group in groups for index in group[:count]][:_SAMPLE_COUNT], int)


def _compute_vectors(
    candidate: Candidate | None, images: ImageDataset, indices: np.ndarray, allows_int8: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the readable indices and their vectors. Pixels stand in for no backbone."""
    if candidate is None:
        spec: ImageSpec = images.image_spec._replace(size=_PIXEL_SIZE)
        pixels, done = ImageDataset(images.source, spec).load_batch(indices)
        return done, pixels.reshape(len(done), -1).astype("float32")
    try:
        network, _ = backbone.resolve_backbone(candidate.preset, None, _get_overrides(candidate))
    except InputError as error:
        raise InputError(
            f"{error} `backbone=auto` chose it. `backbone=` trains without pretrained weights."
        ) from error
    extractor = FeatureExtractor(
        backbone.Backbone(network, candidate.image_size, False), allows_int8
    )
    spec = images.image_spec._replace(size=candidate.image_size)
    done, vectors, _ = extractor.extract_features(images.source, indices, spec)
    return done, preprocessing.normalize(vectors - vectors.mean(axis=0))
