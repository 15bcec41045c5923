"""Scores a task model's predictions: against labels, against other predictions, and over time."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np

from tfdomains.data.text_matching import get_match_key
from tfdomains.errors import InputError
from tfinvauto import metrics
from tfinvauto.downstream.labels import Labels
from tfinvauto.downstream.task_outputs import Prediction

type Row = dict[str, float]
type Table = dict[str, Row]


class LabelScorer:
    """Compares a model's first output with labels, as classification or scalar regression."""

    def __init__(self, labels: Labels, output_width: int, class_names: Sequence[str]) -> None:
        """Takes both domains' labels, the size of the first output, and the model's classes."""
        names = sorted({label for label in labels if label is not None})
        targets = _parse_numbers(names)
        label_ids = {get_match_key(name): index for index, name in enumerate(class_names)}
        label_ids |= {name: index for index, name in enumerate(class_names)}
        keys = [name if name in label_ids else get_match_key(name) for name in names]
        if class_names and set(keys) <= label_ids.keys():
            targets = np.array([label_ids[key] for key in keys])
        elif targets is None and len(names) == max(output_width, 2):
            targets = np.arange(len(names))  # Sorted order, as in Keras.
        are_classes = targets is not None and np.isin(targets, range(max(output_width, 2))).all()
        if targets is None or not (are_classes or output_width == 1):
            raise InputError(
                f"The task model's first output has {output_width} values, which does not fit "
                f"{len(names)} distinct labels: {_list_examples(names)}. Labels must be class "
                "indices, a name for every class, or regression targets."
            )
        self._targets = dict(zip(names, targets, strict=True))
        self.primary_metric = "accuracy" if are_classes else "rms_error"

    def compute_row(self, predictions: Sequence[Prediction], labels: Labels) -> Row:
        outputs = np.stack(
            [
                prediction.primary
                for prediction, label in zip(predictions, labels, strict=True)
                if label
            ]
        )
        return self._compute_row(outputs, self._get_targets(labels))

    def compute_constant_row(self, labels: Labels) -> Row:
        """Returns the scores of always predicting the most frequent class, or the best constant."""
        targets = self._get_targets(labels)
        if self.primary_metric == "accuracy":
            return {"accuracy": 100 * np.bincount(targets.astype(int)).max() / len(targets)}
        row = self._compute_row(np.full((len(targets), 1), targets.mean()), targets)
        return row | {"error": np.abs(targets - np.median(targets)).mean(), "correlation": 0.0}

    def _get_targets(self, labels: Labels) -> np.ndarray:
        return np.array([self._targets[label] for label in labels if label])

    def _compute_row(self, outputs: np.ndarray, targets: np.ndarray) -> Row:
        if self.primary_metric == "accuracy":
            is_probability = outputs.min() >= 0 and outputs.max() <= 1
            predicted = (
                outputs.argmax(1) if outputs.shape[1] > 1 else outputs[:, 0] > 0.5 * is_probability
            )
            return {"accuracy": 100 * np.mean(predicted == targets)}
        errors = np.abs(outputs[:, 0] - targets)
        return {
            "error": errors.mean(),
            "rms_error": np.sqrt(np.square(errors).mean()),
            "close": 100 * np.mean(errors <= targets.std()),
            "correlation": metrics.compute_correlation(outputs.T, targets[None]),
        }


def compute_output_change(
    original_predictions: Sequence[Prediction], translated_predictions: Sequence[Prediction]
) -> Row:
    """Compares the predictions for translations with those for their originals."""
    pairs = list(zip(original_predictions, translated_predictions, strict=True))
    row = {"change": _compute_mean_distance(pairs)}
    shuffled_indices = np.random.default_rng(0).permutation(len(original_predictions))
    if baseline := _compute_mean_distance(
        [
            (original_predictions[i], original_predictions[j])
            for i, j in itertools.pairwise(shuffled_indices)
        ]
    ):
        row["relative_change"] = row["change"] / baseline
    if len(original_predictions[0].primary) > 1 and not original_predictions[0].is_map:
        row["agreement"] = 100 * np.mean(
            [a.primary.argmax() == b.primary.argmax() for a, b in pairs]
        )
    return row


def compute_jitter(frames: Sequence[Prediction]) -> Row:
    return {"jitter": _compute_mean_distance(list(itertools.pairwise(frames)))}


def _compute_mean_distance(pairs: Sequence[tuple[Prediction, Prediction]]) -> float:
    """Returns the mean absolute difference, over the pairs whose outputs have the same shape."""
    distances = [
        metrics.compute_l1(a.flattened, b.flattened)
        for a, b in pairs
        if a.flattened.shape == b.flattened.shape
    ]
    return float(np.mean(distances)) if distances else 0.0


def _parse_numbers(names: Sequence[str]) -> np.ndarray | None:
    try:
        numbers = np.array(names, float)
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _list_examples(names: Sequence[str]) -> str:
    """Lists up to five names, starting with non-numeric ones and variants of one spelling."""
    counts = collections.Counter(map(get_match_key, names))
    ranked = sorted(
        names, key=lambda n: (-counts[get_match_key(n)], _parse_numbers([n]) is not None)
    )
    return ", ".join(map(repr, ranked[:5])) + ", ..." * (len(names) > 5)
