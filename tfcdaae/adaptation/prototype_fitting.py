"""Adapts a `PrototypeHead` to the target by expectation-maximization on cached features.

Each class's prototype is the mean of its labeled images and of the target's, which count by their
probability. An image is scored against prototypes that leave it out, so it cannot confirm its own
label.
"""

from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn import preprocessing

from tfcdaae.adaptation import calibration, name_prior, novelty
from tfcdaae.networks.prototype_head import BANK_SIZE, Prediction, PrototypeHead
from tfdomains.data import sampling
from tfdomains.data.sources.image_source import UNLABELED

_RIDGE = 0.2  # Of the covariance, as a fraction of the total variance per class.
_ITERATIONS = 5
_LABELED_TARGET_WEIGHT = 3.0
_TYPICAL_COSINE_SCALE = 30.0
_NAMED_PROTOTYPE_WEIGHT = 0.4  # Prototypes lose more to a domain shift than names do.
_CHUNK_SIZE = 1024


class Examples(NamedTuple):
    features: np.ndarray
    labels: np.ndarray  # A class index, `class_count` for the label unknown, or UNLABELED.


class FitResult(NamedTuple):
    temperature: float
    is_name_used: np.ndarray  # By class.
    source_accuracy: float | None  # Leave-one-out. None if no class has two images.
    initial_classes: np.ndarray  # Of the target's images, before adaptation.


def fit_head(
    head: PrototypeHead,
    source: Examples,
    target: Examples,
    names: name_prior.NameEmbeddings | None,
    is_open_set: bool,
    seed: int,
) -> FitResult:
    """Sets all weights of `head`. With `is_open_set`, unknown images join no prototype."""
    features, labels = map(np.concatenate, zip(source, target, strict=True))
    is_target = np.arange(len(labels)) >= len(source.labels)
    one_hot = (labels[:, None] == np.arange(head.class_count)).astype("float32")
    _fit_whitening(head, source.features, target.features)
    expanded, is_labeled = np.asarray(head.expand(features)), one_hot.any(axis=1)
    prior = name_prior.fit_name_prior(
        names, features[is_labeled], labels[is_labeled], head.class_count
    )
    memberships = (
        one_hot * np.where(is_target, _LABELED_TARGET_WEIGHT, 1).astype("float32")[:, None]
    )
    scorer = _Scorer(expanded, prior, is_target, memberships)

    novelty.fit_evidence(head, prior, scorer.prototypes, expanded[is_target])
    order = sampling.make_rng(seed, "bank").permutation(len(target.labels))
    rows = order[np.argsort(target.labels[order] == UNLABELED, kind="stable")][:BANK_SIZE]
    novelty.fit_bank(head, target.features[rows], target.labels[rows], prior)
    is_free = labels == UNLABELED
    if is_open_set:
        is_free[is_target] &= ~predict_in_chunks(head, target.features).is_novel

    is_scored = one_hot @ one_hot.sum(axis=0) > 1  # Its class has a prototype without it.
    scorer.fit_cosine_scale(labels, is_scored)
    logits = initial_logits = scorer.compute_logits()
    temperature = calibration.fit_temperature(logits[is_scored], labels[is_scored])
    for _ in range(_ITERATIONS * is_free.any()):
        memberships[is_free] = special.softmax(logits[is_free], axis=1)
        scorer.update_prototypes(memberships)
        logits = scorer.compute_logits()
    kernel = scorer.get_kernel()
    head.logit_kernel.assign(kernel)
    if is_free.any():
        # Adaptation sharpens wrong clusters too, and changes more labels where it is less reliable.
        expected = min(
            calibration.compute_confidence(logits[is_free], temperature).mean(),
            np.mean((logits.argmax(axis=1) == initial_logits.argmax(axis=1))[is_free]),
        )
        temperature = calibration.match_confidence(expanded[is_free] @ kernel, expected)
    initial_classes, is_held_out = initial_logits.argmax(axis=1), is_scored & ~is_target
    accuracy = (
        float(np.mean((initial_classes == labels)[is_held_out])) if is_held_out.any() else None
    )
    return FitResult(temperature, prior.is_used, accuracy, initial_classes[is_target])


def predict_in_chunks(head: PrototypeHead, features: np.ndarray) -> Prediction:
    chunks = np.split(features, range(_CHUNK_SIZE, len(features), _CHUNK_SIZE))
    return Prediction(*map(np.concatenate, zip(*map(head.call, chunks), strict=True)))


class _Scorer:
    """The leave-one-out logits of all images, from the class names and the current prototypes."""

    def __init__(
        self,
        expanded: np.ndarray,
        prior: name_prior.NamePrior,
        is_target: np.ndarray,
        memberships: np.ndarray,
    ) -> None:
        unit_features, self._embedding, _ = np.hsplit(expanded, [len(prior.kernel), -1])
        self._prior, self._is_target = prior, is_target
        self._name_scores = unit_features @ prior.kernel
        self._name_weight = float(prior.weight * prior.is_used.mean())
        self._cosine_scale = _TYPICAL_COSINE_SCALE
        self.update_prototypes(memberships)

    def update_prototypes(self, memberships: np.ndarray) -> None:
        sums = self._embedding.T @ memberships
        products = self._embedding @ sums
        squared_norms = np.sum(sums**2, axis=0) - 2 * memberships * products + memberships**2
        self._cosines = (products - memberships) / np.sqrt(np.maximum(squared_norms, 1e-3))
        self.prototypes: np.ndarray = preprocessing.normalize(sums, axis=0)

    def fit_cosine_scale(self, labels: np.ndarray, rows: np.ndarray) -> None:
        logits = self._cosine_scale * self._cosines[rows]
        self._cosine_scale /= calibration.fit_temperature(logits, labels[rows])
        self._cosine_scale *= 1 - (1 - _NAMED_PROTOTYPE_WEIGHT) * float(self._prior.is_used.mean())

    def compute_logits(self) -> np.ndarray:
        return np.asarray(
            self._name_weight * self._name_scores + self._get_scales() * self._cosines
        )

    def get_kernel(self) -> np.ndarray:
        parts = self._name_weight * self._prior.kernel, self._get_scales() * self.prototypes
        return np.concatenate([*parts, np.zeros_like(self.prototypes[:1])])

    def _get_scales(self) -> np.ndarray:
        scores = self._name_scores[self._is_target], self._cosines[self._is_target]
        stand_ins = name_prior.compute_prototype_scales(self._prior, *scores)
        return self._cosine_scale + self._name_weight * stand_ins


def _fit_whitening(head: PrototypeHead, source: np.ndarray, target: np.ndarray) -> None:
    """Whitens both domains together, which shrinks the direction that separates them.

    With few classes, their own directions have much of the variance. The ridge preserves those.
    """
    head.mean.assign((source.mean(axis=0) + target.mean(axis=0)) / 2)
    centered = np.asarray(head.center(np.concatenate([source, target])))
    variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
    ridge = max(_RIDGE * variances.sum() / head.class_count, variances.mean(), 1e-6)
    head.whitening.assign(axes / np.sqrt(variances + ridge))
