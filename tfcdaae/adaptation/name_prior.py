"""Turns the embeddings of class names into logits, as far as the labeled images confirm them."""

from typing import NamedTuple

import numpy as np
from sklearn import preprocessing

from tfcdaae.adaptation import calibration

# The logits by which a name's own images must exceed both the average text and other images.
_MIN_CLASS_SCORE = 4.0


class NameEmbeddings(NamedTuple):
    """Rows whose product with a unit image embedding is the vision-language model's logit."""

    classes: np.ndarray
    generic: np.ndarray  # Of texts that fit many images. They anchor the scores of few classes.


class NamePrior(NamedTuple):
    is_used: np.ndarray  # By class.
    kernel: np.ndarray  # Maps unit features to each used name's logit above the average text's.
    weight: float  # Of those logits in the classifier.


def fit_name_prior(
    names: NameEmbeddings | None, features: np.ndarray, labels: np.ndarray, class_count: int
) -> NamePrior:
    """Uses a name only if it describes its class's images, at the weight that fits them best."""
    is_used = np.zeros(class_count, bool)
    if names is None:
        return NamePrior(is_used, np.zeros((features.shape[1], class_count), "float32"), 0)
    kernel = (names.classes - np.concatenate(names).mean(axis=0)).T
    scores = preprocessing.normalize(features) @ kernel
    for label in np.unique(labels):
        in_class, others = (
            np.median(scores[rows, label]) for rows in (labels == label, labels != label)
        )
        is_used[label] = min(in_class, in_class - others) > _MIN_CLASS_SCORE
    rows = is_used[labels]
    weight = 1 / calibration.fit_temperature(scores[rows], labels[rows]) if rows.any() else 0
    return NamePrior(is_used, kernel * is_used, weight)


def compute_prototype_scales(
    prior: NamePrior, name_scores: np.ndarray, cosines: np.ndarray
) -> np.ndarray:
    """Returns the factor by which each class's cosine stands in for its name's score, or 0.

    The two then have the same median on the target's images of their classes.
    """
    classes = cosines.argmax(axis=1)
    rows = np.flatnonzero(prior.is_used[classes])
    class_score = np.median(name_scores[rows, classes[rows]]) if rows.size else 0
    class_cosine = max(np.median(cosines.max(axis=1)), 1e-3)
    return np.asarray(~prior.is_used * max(class_score, _MIN_CLASS_SCORE) / class_cosine, "float32")
