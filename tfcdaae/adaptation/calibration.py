"""Temperature scaling (Guo et al., arXiv 1706.04599), which leaves the argmax unchanged."""

from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from tfdomains.errors import InputError

_LOG_TEMPERATURE_BOUNDS = (-3.0, 3.0)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the temperature that minimizes the negative log-likelihood of `labels`."""
    image_count, class_count = logits.shape
    if len(labels) != image_count or not np.isin(labels, range(class_count)).all():
        raise InputError(f"Calibration needs a class index below {class_count} for each image.")
    # Laplace's rule of succession: a few images that are all correct do not prove certainty.
    label_smoothing = 1 / (image_count + 2)
    targets = np.where(
        np.eye(class_count, dtype=bool)[labels.astype(int)],
        1 - label_smoothing,
        label_smoothing / (class_count - 1),
    )

    def compute_negative_log_likelihood(log_temperature: float) -> float:
        scaled = logits.astype("float64") / np.exp(log_temperature)
        return float(-np.sum(targets * special.log_softmax(scaled, axis=1)))

    return _minimize_over_temperature(compute_negative_log_likelihood) if image_count else 1.0


def compute_confidence(logits: np.ndarray, temperature: float) -> np.ndarray:
    return np.asarray(special.softmax(logits / temperature, axis=1).max(axis=1))


def match_confidence(logits: np.ndarray, expected_accuracy: float) -> float:
    """Returns the temperature at which the mean confidence equals `expected_accuracy`."""

    def compute_error(log_temperature: float) -> float:
        confidence = compute_confidence(logits.astype("float64"), np.exp(log_temperature)).mean()
        return float(abs(confidence - min(expected_accuracy, 1 - 1 / (len(logits) + 2))))

    return _minimize_over_temperature(compute_error)


def _minimize_over_temperature(function: Callable[[float], float]) -> float:
    return float(np.exp(optimize.minimize_scalar(function, bounds=_LOG_TEMPERATURE_BOUNDS).x))
