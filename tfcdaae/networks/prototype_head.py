"""The classifier on a frozen backbone: class prototypes, class names and a bank of B's images."""

from typing import Any, NamedTuple

import keras
from keras import ops

from tfdomains.types import Tensor

BANK_SIZE = 4096
MAX_KNOWN_NOVELTY = 0.5
_NOVELTY_SLOPE = 10.0
_NEIGHBOR_COUNT = 7
_DUPLICATE_SIMILARITY = 0.995
_VOTE_POWER = 4  # Of the similarity to a labeled image, so that only near ones count.
_LOGIT_VOTE = 40.0  # For a labeled image itself, each exceeds every other term.
_EVIDENCE_VOTE = 10.0


class Neighbors(NamedTuple):
    """Each image's nearest images in the bank, as [count, neighbors]."""

    indices: Tensor
    similarities: Tensor

    @property
    def weights(self) -> Tensor:
        """Is zero for the image itself, so that B's training images are treated as new ones."""
        is_other = self.similarities < _DUPLICATE_SIMILARITY
        return ops.where(is_other, ops.square(ops.relu(self.similarities)), 0)


class Prediction(NamedTuple):
    embedding: Tensor
    logits: Tensor
    novelty: Tensor  # In [0, 1].

    @property
    def is_novel(self) -> Tensor:
        return self.novelty > MAX_KNOWN_NOVELTY


class PrototypeHead(keras.layers.Layer):
    """Has no trainable weights: `prototype_fitting` solves for them.

    The logits, and each class's evidence against novelty, are affine in the result of `expand`.
    `bank_labels` has a class index, `class_count` for the label unknown, or -1 for no label.
    """

    def __init__(self, feature_dim: int, class_count: int) -> None:
        super().__init__(name="prototypes", dtype="float32")
        self.feature_dim, self.class_count = feature_dim, class_count
        self.mean = self._add_state("mean", feature_dim)
        self.whitening = self._add_state("whitening", feature_dim, feature_dim)
        self.logit_kernel = self._add_state("logit_kernel", 2 * feature_dim + 1, class_count)
        self.evidence_kernel = self._add_state("evidence_kernel", 2 * feature_dim + 1, class_count)
        self.bank = self._add_state("bank", BANK_SIZE, feature_dim)
        self.bank_evidence = self._add_state("bank_evidence", BANK_SIZE, 1)
        self.bank_labels = self._add_state("bank_labels", BANK_SIZE, dtype="int32")
        self.self_weight = self._add_state("own_weight")  # The stored name.
        self.novelty_threshold = self._add_state("novelty_threshold")
        self.built = True

    def call(self, features: Tensor) -> Prediction:
        expanded, embedding = self.expand(features), self.whiten(features)
        neighbors = self.find_neighbors(embedding)
        votes = self.count_votes(neighbors)
        evidence = ops.max(ops.matmul(expanded, self.evidence_kernel), axis=1, keepdims=True)
        evidence = self.smooth_values(evidence, self.bank_evidence, neighbors)[:, 0]
        evidence += _EVIDENCE_VOTE * (ops.max(votes[:, :-1], axis=1) - votes[:, -1])
        logits = ops.matmul(expanded, self.logit_kernel) + _LOGIT_VOTE * votes[:, :-1]
        novelty = ops.sigmoid(_NOVELTY_SLOPE * (self.novelty_threshold - evidence))
        return Prediction(embedding, logits, novelty)

    def center(self, features: Tensor) -> Tensor:
        return ops.normalize(features - self.mean)

    def whiten(self, features: Tensor) -> Tensor:
        return ops.normalize(ops.matmul(self.center(features), self.whitening))

    def expand(self, features: Tensor) -> Tensor:
        """Returns the unit features for names, the whitened ones for prototypes, and a 1."""
        parts = ops.normalize(features), self.whiten(features), ops.ones_like(features[:, :1])
        return ops.concatenate(parts, axis=1)

    def find_neighbors(self, embedding: Tensor) -> Neighbors:
        similarities = ops.matmul(embedding, ops.transpose(self.bank))
        similarities, indices = ops.top_k(similarities, _NEIGHBOR_COUNT + 1)
        return Neighbors(indices, similarities)

    def smooth_values(self, values: Tensor, bank_values: Tensor, neighbors: Neighbors) -> Tensor:
        """Averages each row with its neighbors' rows. An image unlike all of them keeps its own."""
        weights = neighbors.weights[:, :, None]
        total = ops.sum(weights * ops.take(bank_values, neighbors.indices, axis=0), axis=1)
        return (self.self_weight * values + total) / (self.self_weight + ops.sum(weights, axis=1))

    def count_votes(self, neighbors: Neighbors) -> Tensor:
        """Returns, for each class and then for unknown, the closeness of its labeled images."""
        labels = ops.one_hot(ops.take(self.bank_labels, neighbors.indices), self.class_count + 1)
        closeness = ops.relu(neighbors.similarities) ** _VOTE_POWER
        return ops.max(closeness[:, :, None] * labels, axis=1)

    def _add_state(self, name: str, *shape: int, dtype: Any = None) -> keras.Variable:
        return self.add_weight(shape, "zeros", dtype, trainable=False, name=name)
