"""The report of a run whose classifier is a `PrototypeHead`."""

import numpy as np
from sklearn import preprocessing

from tfcdaae.adaptation import embedding_plot, prototype_fitting
from tfcdaae.adaptation.prototype_fitting import FitResult
from tfcdaae.config import Config
from tfcdaae.data.domain_dataset import DomainDataset
from tfcdaae.data.labels import format_class_names
from tfcdaae.evaluation import diagnostics, target_review
from tfcdaae.model import CDAAE
from tfcdaae.networks.prototype_head import Prediction
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.training.task import CheckpointSummary

_MIN_SOURCE_ACCURACY = 0.6


def summarize_fit(
    model: CDAAE,
    a: DomainDataset,
    b: DomainDataset,
    result: FitResult,
    review: target_review.TargetReview,
) -> CheckpointSummary:
    config, indices = model.config, b.images.valid_indices
    source, target = (
        prototype_fitting.predict_in_chunks(model.prototypes, domain.images.get_features())
        for domain in (a, b)
    )
    labels = model.convert_prediction(target)
    rows = np.flatnonzero(b.labels[indices] < 0)
    rows = rows if rows.size else np.arange(len(indices))
    is_unknown = labels.label == config.unknown_label
    classes = np.where(is_unknown, config.num_classes, target.logits.argmax(axis=1))
    results = target_review.TargetResults(
        indices[rows], target.embedding[rows], type(labels)(*(column[rows] for column in labels))
    )
    source_labels = a.labels[a.images.valid_indices]
    points = {"a": (_get_vectors(source), source_labels), "b": (_get_vectors(target), classes)}
    columns = {"A's labels": source_labels, "B, before adaptation": result.initial_classes}
    table = diagnostics.count_classes(config.output_names, columns | {"B, this model": classes})
    return CheckpointSummary(
        {
            "embedding": embedding_plot.plot_embedding(
                points, config.output_names, config.num_classes
            )
        },
        embedding_plot.CAPTION,
        [
            _describe_result(config, labels.confidence[~is_unknown], len(indices)),
            *_describe_backbone(config, result),
        ],
        {"Class frequencies, %": table},
        review.review_results(config, results),
    )


def _get_vectors(prediction: Prediction) -> np.ndarray:
    """Joins the embedding and the logits, which also reflect the class names."""
    logits = prediction.logits - prediction.logits.mean(axis=1, keepdims=True)
    return np.hstack([prediction.embedding / 2, preprocessing.normalize(logits)])


def _describe_result(config: Config, confidence: np.ndarray, image_count: int) -> Diagnostic:
    if not confidence.size:
        return Diagnostic(f"None of the {image_count} images of B looks like a class of A.", True)
    text = (
        f"{len(confidence)} of {image_count} images of B get a class. By their confidence, about "
        f"{confidence.mean():.0%} of those labels are right."
    )
    if unknown_count := image_count - len(confidence):
        text += f" The other {unknown_count} are {config.unknown_label}: they fit no class."
    return Diagnostic(text)


def _describe_backbone(config: Config, result: FitResult) -> list[Diagnostic]:
    names = np.array(config.label_names)
    text = f"The backbone is {config.backbone}. "
    if not result.is_name_used.any():
        text += "The class names are not used."
    elif result.is_name_used.all():
        text += "All class names describe their images, and are used."
    else:
        unused = format_class_names(list(names[~result.is_name_used]))
        text += f"The class names are used, except for these: {unused}."
    if (accuracy := result.source_accuracy) is None:
        return [
            Diagnostic(text),
            Diagnostic("No class has two images: confidence is uncalibrated."),
        ]
    is_poor = accuracy < _MIN_SOURCE_ACCURACY
    advice = " Try another `backbone`, or `backbone_learning_rate`." * is_poor
    score = f"Of A's images, each left out in turn, {accuracy:.1%} get the right class.{advice}"
    return [Diagnostic(text), Diagnostic(score, is_poor)]
