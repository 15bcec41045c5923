"""Measures a classifier on the target domain without the target's labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from tfcdaae.adaptation import label_selection
from tfdomains.report.diagnostic import Diagnostic

MIN_AMI_CHANGE = 0.03  # Exceeds the noise of k-means.
_COLLAPSE_RATIO = 0.2  # A common class's frequency after adaptation, relative to before.


class AdaptationMetrics(NamedTuple):
    """One model's metrics. The field names are the keys of source_only.json."""

    step: int
    agreement: float  # The result of `compute_cluster_ami`.
    shares: Sequence[float]  # The frequencies of the predicted classes in the target.
    confidence: float
    source_accuracy: float | None  # On the validation images.

    def to_row(self) -> dict[str, Any]:
        accuracy = self.source_accuracy
        return {
            "step": self.step,
            "agreement with B's clusters": round(self.agreement, 3),
            "mean confidence on B": round(self.confidence, 3),
            "held-out accuracy on A, %": accuracy and round(100 * accuracy, 1),
        }


def compute_cluster_ami(features: np.ndarray, predicted: np.ndarray, class_count: int) -> float:
    """Returns the adjusted mutual information of the predictions and the features' clusters.

    Confidence is unsuitable: self-training raises it whether or not the classes are correct.
    """
    clusters = label_selection.cluster_images(features, class_count, attempts=5)
    return float(metrics.adjusted_mutual_info_score(clusters, predicted))


def diagnose_adaptation(
    current: AdaptationMetrics, baseline: AdaptationMetrics | None, class_names: Sequence[str]
) -> list[Diagnostic]:
    """Reports the change in cluster AMI since `baseline`, the source-only model's metrics."""
    if baseline is None:
        return [Diagnostic("There is no source-only model to compare with: see `pretrain_share`.")]
    if current.step <= baseline.step:
        return [Diagnostic("This is the source-only model: it has not adapted to B.")]
    change = current.agreement - baseline.agreement
    effect = (
        "to have helped"
        if change > MIN_AMI_CHANGE
        else "to have hurt"
        if change < -MIN_AMI_CHANGE
        else "to have changed little"
    )
    text = (
        f"Adaptation seems {effect}: the classes' agreement with the clusters of B's images went "
        f"from {baseline.agreement:.2f} to {current.agreement:.2f}, where 0 is chance and 1 is "
        f"perfect. Mean confidence went from {baseline.confidence:.2f} to {current.confidence:.2f}."
    )
    diagnostics = [Diagnostic(text, change < -MIN_AMI_CHANGE)]
    frequencies = zip(class_names, baseline.shares, current.shares, strict=True)
    if collapsed_classes := [
        name
        for name, old, new in frequencies
        if old > 0.5 / len(class_names) and new < _COLLAPSE_RATIO * old
    ]:
        diagnostics.append(
            Diagnostic(
                f"Adaptation has nearly emptied these classes: {', '.join(collapsed_classes)}. "
                "If B does have them, give a few examples with `labelled_b`."
            )
        )
    return diagnostics
