"""Decides without labels which of the target's images belong to none of the source's classes.

An image's evidence is its best class's. Removing that class shows, in the target domain itself,
how low the evidence of an unknown image is. The fraction of images that are as low already
estimates the fraction of unknown ones (mixture proportion estimation).
"""

import numpy as np

from tfcdaae.adaptation.name_prior import NamePrior
from tfcdaae.networks.prototype_head import BANK_SIZE, PrototypeHead

_SELF_WEIGHT = 0.6  # Of an image's own evidence, relative to that of all its neighbors.
_MAX_UNKNOWN_FRACTION = 0.9
_ITERATIONS = 5
_CLEAR_QUANTILE = 0.8
_MIN_CLASS_SCALE = 0.6  # Relative to all classes, so that a class that B lacks stays low.
# Hard images of known classes give a small estimate too. From the first estimate to the second,
# the quantile of the simulated evidence that is trusted rises from a cautious to a balanced one.
_FRACTION_RANGE = (0.06, 0.14)
_QUANTILE_RANGE = (0.15, 0.7)
_UNNAMED_QUANTILE = 0.05
_MIN_NAMED_FRACTION = 0.5
_MIN_MODE_SIZE = 20
_MIN_SEPARATION = 3.4  # In standard deviations. Splitting one Gaussian gives 2.7.
_MAX_MODE_POSITION = 0.35  # From the simulated evidence, at 0, to the upper mode, at 1.


def fit_evidence(
    head: PrototypeHead, names: NamePrior, prototypes: np.ndarray, expanded: np.ndarray
) -> None:
    """Takes a class's evidence from its name if that is used, or else from its labeled images.

    It is scaled to 1 for the clearer ones of the target's images, which `expanded` holds. Each
    prototype has its own scale, because the domain shift lowers some classes' cosines far more.
    """
    centered = prototypes - prototypes.mean(axis=1, keepdims=True)
    zeros = np.zeros_like(prototypes)
    name_kernel, kernel = (
        np.concatenate([*parts, zeros[:1]]) for parts in [(names.kernel, zeros), (zeros, centered)]
    )
    cosines = expanded @ kernel
    classes, largest = cosines.argmax(axis=1), cosines.max(axis=1)
    floor = max(_MIN_CLASS_SCALE * np.quantile(largest, _CLEAR_QUANTILE), 1e-3)
    for label in range(head.class_count):
        members = np.append(largest[classes == label], floor)
        kernel[:, label] /= max(np.quantile(members, _CLEAR_QUANTILE), floor)
    if (is_named := names.is_used[classes]).any():
        scores = np.max(expanded[is_named] @ name_kernel, axis=1)
        name_kernel /= max(np.quantile(scores, _CLEAR_QUANTILE), 1)
    head.evidence_kernel.assign(np.where(names.is_used, name_kernel, kernel))


def fit_bank(
    head: PrototypeHead, features: np.ndarray, labels: np.ndarray, names: NamePrior
) -> None:
    """Stores up to `BANK_SIZE` target images with their evidence, and sets the threshold."""
    embedding, count = np.asarray(head.whiten(features)), len(features)

    def pad_rows(rows: np.ndarray, value: int = 0) -> np.ndarray:
        padding = [(0, BANK_SIZE - count), *[(0, 0)] * (rows.ndim - 1)]
        return np.pad(rows, padding, constant_values=value)

    head.bank.assign(pad_rows(embedding))
    head.bank_labels.assign(pad_rows(labels, -1))
    neighbors = head.find_neighbors(embedding)
    head.self_weight.assign(_SELF_WEIGHT * np.median(np.sum(neighbors.weights, axis=1)) + 1e-6)

    def smooth_values(values: np.ndarray, bank_values: np.ndarray) -> np.ndarray:
        return np.asarray(head.smooth_values(values, pad_rows(bank_values), neighbors))

    evidence = np.asarray(head.expand(features)) @ head.evidence_kernel.numpy()
    classes = evidence.argmax(axis=1)
    second, first = np.hsplit(np.partition(evidence, -2, axis=1)[:, -2:], 2)
    second = np.maximum(second, np.minimum(first, 0))  # Two classes have opposite prototypes.
    head.bank_evidence.assign(pad_rows(bank_evidence := smooth_values(first, first)))
    without_class = np.where(np.arange(head.class_count) == classes[:, None], second, first)
    simulated = smooth_values(without_class, smooth_values(without_class, without_class))
    threshold = estimate_threshold(
        smooth_values(first, bank_evidence)[:, 0],
        simulated[np.arange(count), classes],
        names.is_used.mean() >= _MIN_NAMED_FRACTION,
    )
    head.novelty_threshold.assign(threshold)


def estimate_threshold(evidence: np.ndarray, simulated: np.ndarray, is_named: bool) -> float:
    """Takes each image's evidence, and what it would be if the image's class were unknown.

    Without names, a strong domain shift makes many images of known classes look as the simulated
    ones do. Only a gap, or evidence below nearly all of those, then marks an image as unknown.
    """
    floor = float(np.quantile(simulated, _UNNAMED_QUANTILE))
    threshold = _match_lower_tail(evidence, simulated) if is_named else floor
    return max(threshold, _find_gap(evidence, simulated))


def _find_gap(evidence: np.ndarray, simulated: np.ndarray) -> float:
    """Returns Otsu's threshold if it separates a mode that is near the simulated one, else -inf.

    With few classes, the simulated ones are too few to predict the evidence of the unknown ones.
    """
    values, counts = np.sort(evidence), np.arange(1, len(evidence))
    if len(values) < 2 * _MIN_MODE_SIZE:
        return -np.inf
    scores = np.cumsum(values - values.mean())[:-1] ** 2 / (counts * counts[::-1])
    low, high = np.split(values, [scores.argmax() + 1])
    is_separate = high.mean() - low.mean() > _MIN_SEPARATION * np.sqrt((high.var() + low.var()) / 2)
    origin = np.median(simulated[evidence >= high[0]])
    is_near = np.median(low) - origin < _MAX_MODE_POSITION * (np.median(high) - origin)
    is_mode = len(high) >= _MIN_MODE_SIZE
    return float(low[-1] + high[0]) / 2 if is_separate and is_near and is_mode else -np.inf


def _match_lower_tail(evidence: np.ndarray, simulated: np.ndarray) -> float:
    quantile = np.interp(
        _estimate_fraction(evidence, simulated, 0.5), _FRACTION_RANGE, _QUANTILE_RANGE
    )
    cautious = np.quantile(simulated, _QUANTILE_RANGE[0])
    fraction = _estimate_fraction(evidence, simulated, quantile)
    trust = np.interp(quantile, _QUANTILE_RANGE, (0, 1))
    return float(cautious + trust * max(np.quantile(evidence, fraction) - cautious, 0))


def _estimate_fraction(evidence: np.ndarray, simulated: np.ndarray, quantile: float) -> float:
    """Simulates from the images that count as known, since the others have no class to remove."""
    fraction = 0.0
    for _ in range(_ITERATIONS):
        limit = np.quantile(simulated[evidence >= np.quantile(evidence, fraction)], quantile)
        fraction = min(_MAX_UNKNOWN_FRACTION, float(np.mean(evidence < limit)) / quantile)
    return fraction
