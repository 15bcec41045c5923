"""Selects the target images that are most worth labeling: uncertain, and unlike each other."""

import warnings

import numpy as np
from sklearn import cluster, exceptions, preprocessing

_CANDIDATE_RATIO = 3  # Uncertain images for each selected one.


def compute_uncertainty(confidence: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    """Returns the probability that an image has another class than the predicted one, or none."""
    return np.asarray(1 - confidence * (1 - novelty))


def select_images(embedding: np.ndarray, uncertainty: np.ndarray, count: int) -> np.ndarray:
    """Returns rows, most uncertain first: one from each k-means cluster of the uncertain images."""
    candidates = np.argsort(-uncertainty, kind="stable")[: _CANDIDATE_RATIO * count]
    clusters = cluster_images(embedding[candidates], count)
    return candidates[np.sort(np.unique(clusters, return_index=True)[1])]


def cluster_images(embedding: np.ndarray, count: int, attempts: int = 1) -> np.ndarray:
    """Returns each row's index among up to `count` k-means clusters of the unit vectors."""
    kmeans = cluster.KMeans(min(count, len(embedding)), n_init=attempts, random_state=0)
    with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
        return np.asarray(kmeans.fit_predict(preprocessing.normalize(embedding)))
