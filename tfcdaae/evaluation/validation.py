"""Calibrates, scores and visualizes a model during training, without labels of domain B."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfcdaae import inference
from tfcdaae.adaptation import adaptation_metrics, calibration, embedding_plot
from tfcdaae.adaptation.output_labels import Labels
from tfcdaae.data.domain_dataset import DomainDataset
from tfcdaae.evaluation import figures
from tfcdaae.evaluation.diagnostics import diagnose_predictions
from tfcdaae.evaluation.target_review import TargetResults, TargetReview
from tfcdaae.model import CDAAE
from tfcdaae.networks.prototype_head import Prediction
from tfdomains import atomic
from tfdomains.report import page
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.training.task import CheckpointSummary

_PREVIEW_COUNT = 10
_MAX_IMAGES = 2000  # Of B's images, at 32 px or as cached features.
_MIN_IMAGES = 128
_CAPTION = (
    "prior_to: a row for each class, a column for each style. a_to_b and the like: an input, then "
    "its content in many styles. in_styles_of: the left column's content in the top row's styles. "
    + embedding_plot.CAPTION
)


class Predictions(NamedTuple):
    """A model's outputs on some images."""

    indices: np.ndarray
    features: np.ndarray
    logits: np.ndarray
    novelty: np.ndarray

    @property
    def predicted(self) -> np.ndarray:
        return np.asarray(self.logits.argmax(axis=1))

    def get_labels(self, model: CDAAE) -> Labels:
        return model.convert_prediction(Prediction(*self[1:]))


class ValidationMonitor:
    def __init__(
        self, a: DomainDataset, b: DomainDataset, review: TargetReview, baseline_path: Path
    ) -> None:
        """Keeps the source-only model's `AdaptationMetrics` in the file `baseline_path`."""
        self._a, self._b, self._baseline_path = a, b, baseline_path
        self._review = review

    def calibrate_model(self, model: CDAAE) -> None:
        if self._a.validation_indices.size:
            predictions = _predict(model, self._a, self._a.validation_indices)
            model.temperature.assign(
                calibration.fit_temperature(predictions.logits, self._a.labels[predictions.indices])
            )

    def compute_score(self, model: CDAAE) -> float:
        """Returns 1 minus the cluster AMI. A model that has not adapted becomes the baseline."""
        metrics = self._compute_metrics(model, self._predict_target(model))
        if not model.adapted_steps.numpy():
            atomic.write_text(self._baseline_path, json.dumps(metrics._asdict()))
        return max(1 - metrics.agreement, 1e-3)

    def summarize_checkpoint(self, model: CDAAE) -> CheckpointSummary:
        a, b, names = self._a, self._b, model.config.label_names
        target = self._predict_target(model)
        images = figures.plot_figures(
            model,
            {d.name: d.images.load_batch(d.sample_indices(_PREVIEW_COUNT))[0] for d in (a, b)},
        )
        diagnostics, tables = diagnose_predictions(names, target.predicted), {}
        galleries: page.Galleries = {}
        if model.config.task == "adapt":
            current, baseline = self._compute_metrics(model, target), self._read_baseline()
            diagnostics = [
                *adaptation_metrics.diagnose_adaptation(current, baseline, names),
                *diagnostics,
            ]
            metrics_by_model = ({"source only": baseline} if baseline else {}) | {
                "this model": current
            }
            source = _predict(model, a, a.sample_indices(_MIN_IMAGES))
            images["embedding"] = embedding_plot.plot_embedding(
                {
                    domain: (predictions.features, predictions.predicted)
                    for domain, predictions in (("a", source), ("b", target))
                },
                names,
            )
            results = TargetResults(target.indices, target.features, target.get_labels(model))
            galleries = self._review.review_results(model.config, results)
            tables = {
                "Metrics without B's labels": {
                    name: metrics.to_row() for name, metrics in metrics_by_model.items()
                },
                "Class frequencies, %": self._make_frequency_table(names, metrics_by_model),
            }
        if not a.validation_indices.size:
            diagnostics.append(
                Diagnostic("No labeled images were held out: confidence is uncalibrated.")
            )
        return CheckpointSummary(images, _CAPTION, diagnostics, tables, galleries)

    def _predict_target(self, model: CDAAE) -> Predictions:
        image_size = 32 if model.config.has_frozen_backbone else max(32, model.config.image_size)
        return _predict(
            model,
            self._b,
            self._b.sample_indices(max(_MIN_IMAGES, _MAX_IMAGES * 32**2 // image_size**2)),
        )

    def _compute_metrics(
        self, model: CDAAE, target: Predictions
    ) -> adaptation_metrics.AdaptationMetrics:
        class_count, accuracy = model.config.num_classes, None
        if self._a.validation_indices.size:
            source = _predict(model, self._a, self._a.validation_indices)
            accuracy = float(np.mean(source.predicted == self._a.labels[source.indices]))
        return adaptation_metrics.AdaptationMetrics(
            int(model.step.numpy()),
            adaptation_metrics.compute_cluster_ami(target.features, target.predicted, class_count),
            _compute_class_frequencies(target.predicted, class_count),
            float(target.get_labels(model).confidence.mean()),
            accuracy,
        )

    def _read_baseline(self) -> adaptation_metrics.AdaptationMetrics | None:
        if not self._baseline_path.exists():
            return None
        return adaptation_metrics.AdaptationMetrics(**json.loads(self._baseline_path.read_bytes()))

    def _make_frequency_table(
        self, names: Any, metrics_by_model: dict[str, adaptation_metrics.AdaptationMetrics]
    ) -> dict[str, Any]:
        columns = {
            "A's labels": _compute_class_frequencies(
                self._a.labels[self._a.labels >= 0], len(names)
            )
        }
        columns |= {
            f"B, {name}": list(metrics.shares) for name, metrics in metrics_by_model.items()
        }
        return {
            name: {
                column: round(100 * frequencies[i], 1) for column, frequencies in columns.items()
            }
            for i, name in enumerate(names)
        }


def _predict(model: CDAAE, domain: DomainDataset, indices: np.ndarray) -> Predictions:
    batch_size = (
        len(indices) if model.config.has_frozen_backbone else inference.get_batch_size(model)
    )
    parts = [
        (loaded_indices, *model.get_prediction(x, domain.name))
        for x, loaded_indices in domain.iterate_batches(indices, batch_size)
    ]
    return Predictions(*map(np.concatenate, zip(*parts, strict=True)))


def _compute_class_frequencies(classes: np.ndarray, class_count: int) -> list[float]:
    return list(map(float, np.bincount(classes, minlength=class_count) / len(classes)))
