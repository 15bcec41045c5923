"""Compares representations of labeled images by leave-one-out nearest-neighbor classification."""

import numpy as np
from sklearn import metrics

_MAX_ACCURACY_DROP = 0.1  # Relative.
_MIN_Z_SCORE = 3  # Of McNemar's test on the predictions that change.


def is_correct(
    vectors: np.ndarray, labels: np.ndarray, include_inverted: bool = False
) -> np.ndarray:
    """Returns whether each image's leave-one-out nearest neighbor has the same label."""
    distances = metrics.pairwise_distances(vectors)
    if include_inverted:
        distances = np.minimum(distances, metrics.pairwise_distances(vectors, -vectors))
    np.fill_diagonal(distances, np.inf)
    return np.asarray(labels[distances.argmin(axis=1)] == labels)


def is_significant_drop(correct_before: np.ndarray, correct_after: np.ndarray) -> bool:
    lost_count, gained_count = (
        np.sum(correct_before & ~correct_after),
        np.sum(correct_after & ~correct_before),
    )
    return bool(
        lost_count - gained_count
        > max(
            _MAX_ACCURACY_DROP * correct_before.sum(),
            _MIN_Z_SCORE * np.sqrt(lost_count + gained_count),
        )
    )
