"""The classification metrics that `fit` and `evaluate` report."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from tfdomains.types import Tensor

_ACCURACY_NAMES = ("accuracy", "acc")


class ClassificationMetrics:
    """Accuracy over all labeled examples and in each domain, and the metrics of `compile`."""

    def __init__(self, identifiers: Sequence[Any] = ()) -> None:
        accuracy_class = keras.metrics.SparseCategoricalAccuracy
        self.custom = [
            _to_metric(identifier)
            for identifier in identifiers
            if identifier not in _ACCURACY_NAMES
        ]
        self._overall = list(
            {m.name: m for m in (accuracy_class("accuracy"), *self.custom)}.values()
        )
        self._by_domain = {domain: accuracy_class(f"accuracy_{domain}") for domain in "ab"}

    def get_metrics(self) -> list[keras.metrics.Metric]:
        return [*self._overall, *self._by_domain.values()]

    def update(
        self, labels: Mapping[str, Tensor], logits: Mapping[str, Tensor], overall_domains: str
    ) -> dict[str, Tensor]:
        """Returns the running results of the metrics that have labels.

        Args:
            labels: Class indices by domain, with -1 for an unlabeled example.
            logits: By domain.
            overall_domains: The domains that enter the metrics without a domain suffix.
        """
        results = {}
        for domain in sorted(labels.keys() & logits.keys()):
            mask = ops.cast(labels[domain] >= 0, "float32")
            for metric in *self._overall * (domain in overall_domains), self._by_domain[domain]:
                metric.update_state(
                    ops.maximum(labels[domain], 0), ops.softmax(logits[domain]), mask
                )
                results[metric.name] = metric
        return {name: metric.result() for name, metric in results.items()}


def _to_metric(identifier: Any) -> keras.metrics.Metric:
    metric = keras.metrics.get(identifier)
    if isinstance(metric, keras.metrics.Metric):
        return metric
    return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__)
