"""The paper's metrics: accuracy (Table 2), generation accuracy (Table 1) and compression ratio."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
from scipy import optimize

from tfcdaae import inference
from tfcdaae.config import Config
from tfcdaae.data import labels
from tfcdaae.evaluation import diagnostics, reference_models
from tfcdaae.model import CDAAE
from tfcdaae.options import EvaluateOptions
from tfdomains.config import create_options, document_options
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import UNLABELED, ImageSource, sort_class_names
from tfdomains.errors import InputError
from tfdomains.ops import image_ops
from tfdomains.report import evaluation

_SAMPLE_COUNT = 10_000  # From the priors: the paper's 1000 for each of 10 classes.
_STYLE_COUNT = 32  # Per class, for the diversity ratio.


@dataclasses.dataclass(frozen=True)
class LabeledDataset:
    """One domain's labeled images, prepared as for training."""

    images: ImageDataset
    labels: np.ndarray

    @classmethod
    def from_source(cls, source: ImageSource, config: Config, domain: str) -> LabeledDataset:
        classes = source.get_labels()
        if not classes or not any(classes):
            raise InputError(f"{source.spec} has no labels to score against.")
        images = ImageDataset(source, config.get_image_spec(domain))
        if config.detects_unknown:
            classes = labels.replace_unknown(classes, config.output_names, source.spec)
        return cls(images, labels.encode_labels(classes, config.output_names, source.spec))

    def iterate_batches(self, batch_size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        labeled = self.images.valid_indices[self.labels[self.images.valid_indices] != UNLABELED]
        for start in range(0, len(labeled), batch_size):
            requested_indices = labeled[start : start + batch_size]
            images, loaded_indices = self.images.load_batch(requested_indices)
            if (is_readable := loaded_indices == requested_indices).any():
                yield images[is_readable], self.labels[requested_indices[is_readable]]


@document_options(EvaluateOptions)
def evaluate_model(model: CDAAE, **options: Any) -> dict[str, Any]:
    """Scores the classifier and the generators on labeled test data.

    Returns:
        The contents of evaluation.json: `step`, `findings`, and a table for each metric.

    Raises:
        InputError: An option is invalid, or the data has no labels or unknown classes.

    Example:
        accuracy = tfcdaae.evaluate_model(model, data_b="webcam_test")["accuracy"]["b"]
    """
    settings = create_options(EvaluateOptions, options)
    data_specs = {"a": settings.data_a, "b": settings.data_b}
    if not (sources := {d: specs.open_source(spec) for d, spec in data_specs.items() if spec}):
        raise InputError("Set `data_a`, `data_b` or both to labeled test data.")
    config = model.config
    if config.task == "unsupervised":
        config = match_clusters_to_classes(model, sources[min(sources)], min(sources))

    def open_labeled(source: ImageSource, domain: str) -> LabeledDataset:
        return LabeledDataset.from_source(source, config, domain)

    test_sets = {domain: open_labeled(source, domain) for domain, source in sources.items()}
    evaluator_data = {}
    if settings.judge_steps and not config.backbone:
        evaluator_data = evaluation.read_evaluator_data(model, settings, open_labeled)
    tables = compute_scores(model, test_sets, evaluator_data, settings.judge_steps)
    test_labels = {domain: test_set.labels for domain, test_set in test_sets.items()}
    return evaluation.make_evaluation(
        model, tables, diagnostics.diagnose_scores(tables, test_labels)
    )


def compute_scores(
    model: CDAAE,
    test_sets: Mapping[str, LabeledDataset],
    evaluator_data: Mapping[str, LabeledDataset],
    evaluator_steps: int,
) -> dict[str, Any]:
    """Returns the scores, with accuracies in percent. Each mapping is by domain."""
    batch_size = inference.get_batch_size(model)
    scores: dict[str, Any] = {}
    for domain, test_set in test_sets.items():
        for name, value in compute_accuracies(model, test_set, domain).items():
            scores.setdefault(name, {})[domain] = round(100 * float(value), 2)
    if model.config.backbone:  # Its generators produce at most previews.
        return scores
    scores["compression_ratio"] = {d: compute_compression_ratio(model.config, d) for d in "ab"}
    for domain, data in evaluator_data.items():
        evaluator = reference_models.train_classifier(
            data.images, data.labels, model.config, evaluator_steps
        )
        streams = {
            f"{s}_to_{domain}": _translate_test_set(model, t, s, domain)
            for s, t in test_sets.items()
        }
        if model.config.content_prior == "categorical":
            streams[f"prior_to_{domain}"] = _generate_from_priors(model, domain)
        if domain in test_sets:
            streams[f"real_{domain}"] = test_sets[domain].iterate_batches(batch_size)
        for name, stream in streams.items():
            scores.setdefault("judged_accuracy", {})[name] = _compute_evaluator_accuracy(
                evaluator, stream
            )
    if model.config.content_prior == "categorical":
        scores["variety"] = {
            domain: compute_diversity_ratio(model, test_set, domain)
            for domain, test_set in test_sets.items()
        }
    return scores


def match_clusters_to_classes(model: CDAAE, source: ImageSource, domain: str) -> Config:
    """Returns an unsupervised model's config, with each cluster named after a class of `source`.

    The one-to-one assignment maximizes accuracy (Hungarian algorithm).
    """
    config, names = model.config, sort_class_names(source.get_labels() or [])
    if len(names) != config.num_classes:
        raise InputError(
            f"The run has {config.num_classes} clusters; {source.spec} has {len(names)} classes."
        )
    test_set = LabeledDataset.from_source(
        source, dataclasses.replace(config, class_names=tuple(names)), domain
    )
    confusion_matrix = np.zeros((len(names), len(names)))
    for images, classes in test_set.iterate_batches(inference.get_batch_size(model)):
        np.add.at(confusion_matrix, (model.classify(images, domain).argmax(axis=1), classes), 1)
    _, matched = optimize.linear_sum_assignment(confusion_matrix, maximize=True)
    return dataclasses.replace(config, class_names=tuple(names[label] for label in matched))


def compute_accuracies(model: CDAAE, test_set: LabeledDataset, domain: str) -> dict[str, Any]:
    """Returns the accuracy, and the open-set scores if there are known and unknown images."""
    names, parts = np.array(model.config.output_names, object), []
    for images, classes in test_set.iterate_batches(inference.get_batch_size(model)):
        parts.append((model.predict_labels(images, domain).label == names[classes], classes))
    is_correct, classes = map(np.concatenate, zip(*parts, strict=True))
    is_known, scores = classes < model.config.num_classes, {"accuracy": is_correct.mean()}
    if is_known.all() or not is_known.any():
        return scores
    known, unknown = is_correct[is_known].mean(), is_correct[~is_known].mean()
    h_score = 2 * known * unknown / max(known + unknown, 1e-12)
    return scores | {"known_accuracy": known, "unknown_accuracy": unknown, "h_score": h_score}


def compute_compression_ratio(config: Config, domain: str) -> float:
    """Returns an image's bits over its codes' bits. A one-hot entry counts one, a float 32."""
    content_bits = config.content_length * (1 if config.content_prior == "categorical" else 32)
    image_bits = config.image_size**2 * config.get_domain_value("channels", domain) * 8
    return float(
        round(image_bits / (content_bits + 32 * config.get_domain_value("style_size", domain)), 2)
    )


def compute_diversity_ratio(model: CDAAE, test_set: LabeledDataset, domain: str) -> float | None:
    """Returns the within-class pixel standard deviation of generated images over real ones'.

    A generator that ignores style scores 0; one as varied as the data scores 1.
    """
    images, classes = next(test_set.iterate_batches(_SAMPLE_COUNT))
    generated_variance = real_variance = 0.0
    for label in np.unique(classes):
        real_variance += float(
            np.var(image_ops.to_uint8_array(images[classes == label]) / 127.5, axis=0).mean()
        )
        styles = model.sample(f"style_{domain}", _STYLE_COUNT, seed=int(label))
        generated_variance += float(np.var(model.generate([label], styles, domain), axis=0).mean())
    return round(math.sqrt(generated_variance / real_variance), 3) if real_variance else None


def _generate_from_priors(model: CDAAE, domain: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    batch_size = inference.get_batch_size(model)
    for start in range(0, _SAMPLE_COUNT, batch_size):
        classes = (
            np.arange(start, min(start + batch_size, _SAMPLE_COUNT)) % model.config.num_classes
        )
        yield model.generate(classes, domain=domain, seed=start), classes


def _translate_test_set(
    model: CDAAE, test_set: LabeledDataset, source: str, target: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each test image's content in an independently sampled style."""
    for batch_index, (images, classes) in enumerate(
        test_set.iterate_batches(inference.get_batch_size(model))
    ):
        yield (
            model.generate(model.encode(images, source).content, domain=target, seed=batch_index),
            classes,
        )


def _compute_evaluator_accuracy(
    evaluator: keras.Model, stream: Iterator[tuple[np.ndarray, np.ndarray]]
) -> float:
    return _compute_percent_correct(
        (evaluator.predict_on_batch(image_ops.to_uint8_array(x)), y) for x, y in stream
    )


def _compute_percent_correct(stream: Iterator[tuple[np.ndarray, np.ndarray]]) -> float:
    is_correct = np.concatenate([scores.argmax(axis=1) == classes for scores, classes in stream])
    return round(100 * float(is_correct.mean()), 2)
