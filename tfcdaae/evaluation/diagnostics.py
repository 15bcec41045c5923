"""Diagnoses a CDAAE from its predictions and its test scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfdomains.data.sources.image_source import UNLABELED
from tfdomains.report.diagnostic import Diagnostic


def diagnose_predictions(names: Sequence[str], predicted: np.ndarray) -> list[Diagnostic]:
    """Takes the predicted classes of some of domain B's images, without their labels."""
    classes = np.unique(predicted)
    if len(classes) == 1 and len(predicted) > 1:
        name = names[classes[0]]
        return [Diagnostic(f"All {len(predicted)} sampled images of B get the class {name}.", True)]
    return [
        Diagnostic(
            f"{len(predicted)} sampled images of B fall into {len(classes)} of "
            f"{len(names)} classes. Only labeled test data can tell the accuracy."
        )
    ]


def count_classes(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Returns a table of each class's percentage among each column's class indices."""
    counts = {
        title: np.bincount(classes, minlength=len(names)) for title, classes in columns.items()
    }
    return {
        name: {title: round(float(100 * c[index] / c.sum()), 1) for title, c in counts.items()}
        for index, name in enumerate(names)
    }


def diagnose_scores(
    scores: Mapping[str, Any], test_labels: Mapping[str, np.ndarray]
) -> list[Diagnostic]:
    diagnostics = []
    for domain, accuracy in scores["accuracy"].items():
        labels = test_labels[domain]
        counts = np.bincount(labels[labels != UNLABELED])
        majority_accuracy = round(100 * float(counts.max() / counts.sum()), 2)
        text = (
            f"{accuracy}% of {domain.upper()}'s test images get the correct class. "
            f"Always predicting the majority class gets {majority_accuracy}%."
        )
        diagnostics.append(Diagnostic(text, accuracy <= majority_accuracy < 100))
    return diagnostics
