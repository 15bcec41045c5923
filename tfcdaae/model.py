"""CDAAE as a Keras model: its phases, optimizers, metrics and serialization."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
from keras import ops

from tfcdaae import export, losses
from tfcdaae.base_model import CDAAEBase
from tfcdaae.config import Config
from tfcdaae.data import batch_parsing
from tfcdaae.metrics import ClassificationMetrics
from tfcdaae.objectives import base
from tfcdaae.objectives.backbone import BackboneObjective
from tfcdaae.objectives.default import DefaultObjective
from tfcdaae.objectives.paper import PaperObjective
from tfcdaae.priors import Prior
from tfdomains.config import document_options
from tfdomains.errors import InputError
from tfdomains.export.signatures import Endpoint
from tfdomains.models import inputs, pretrained
from tfdomains.models.adversarial_model import LossOutput
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.optimizers import ScheduledAdam
from tfdomains.saving import loading
from tfdomains.types import PathLike, Tensor

_OBJECTIVE_CLASSES: Mapping[str, type[base.Objective]] = {
    "backbone": BackboneObjective,
    "default": DefaultObjective,
    "paper": PaperObjective,
}


@keras.saving.register_keras_serializable(package="tfcdaae")
@document_options(Config)
class CDAAE(CDAAEBase):
    """A cross-domain adversarial autoencoder.

    `fit` takes batches of (a, b), each either images or (images, labels), with -1 for no label.
    `evaluate` also takes the (images, labels) of domain B alone. Calling the model returns class
    probabilities for domain B. The keyword arguments below are listed with the defaults of the
    `default` recipe.

    Args:
        priors: Custom priors for any of "content", "style_a" and "style_b".
        backbone: A pretrained trunk: a KerasHub preset, a .keras file, or a Keras model, which
            becomes part of this one.
        network: The model that `backbone` names, if it is already loaded.

    Raises:
        InputError: An argument is unknown or out of range, or `backbone` cannot be loaded.

    Example:
        model = tfcdaae.CDAAE(num_classes=10)
        model.compile()
        model.fit((source_images, source_labels), target_images, batch_size=64, epochs=5)
        loss, accuracy = model.evaluate(test_images, test_labels)
    """

    LOG_NAMES = base.LOG_NAMES

    def __init__(
        self,
        priors: Mapping[str, Prior] | None = None,
        backbone: str | keras.Model = "",
        network: keras.Model | None = None,
        **overrides: Any,
    ):
        super().__init__(priors, backbone, network, **overrides)
        self.objective_class = _OBJECTIVE_CLASSES[
            "backbone" if self.backbone else self.config.recipe
        ]
        self.set_metrics(())

    def compute_losses(self, data: Any, context: BatchContext, training: bool) -> LossOutput:
        if batch_parsing.is_single_domain(data):
            return self._compute_classification_loss(data, context, training)
        self.check_networks("compute training losses")
        parts, all_labels = batch_parsing.parse_domains(data)
        task, labels = batch_parsing.select_labels(all_labels, self.config)
        batches = [
            batch_parsing.make_batch(
                domain,
                *self.get_images_and_inputs(part, domain),
                labels.get(domain),
                task,
                self.config,
            )
            for domain, part in parts.items()
        ]
        has_all_terms = not training or (self.phase == "pretrain" and task != "adapt")
        objective = self.objective_class(self, task, context, training)
        output = objective.compute_output(batches, "all" if has_all_terms else self.phase)
        # Evaluation also scores the labels that the task may not read, under their domain's name.
        scored_labels = labels if training else all_labels
        return output._replace(predictions=(scored_labels, output.predictions, "".join(labels)))

    def _compute_classification_loss(
        self, data: Any, context: BatchContext, training: bool
    ) -> LossOutput:
        if training:
            raise InputError("`fit` needs both domains: fit((images_a, labels_a), images_b).")
        parts, labels = batch_parsing.parse_domains(data)
        logits = self.predict_batch(parts["b"], "b").logits / self.temperature
        one_hot = ops.one_hot(labels["b"], self.config.num_classes)
        loss = context.mean(losses.compute_cross_entropy(one_hot, logits), ops.sum(one_hot, -1))
        return LossOutput({}, {"loss": loss}, predictions=(labels, {"b": logits}, "b"))

    def get_image_batches(self, data: Any) -> Sequence[Tensor]:
        return list(map(batch_parsing.get_images, batch_parsing.parse_domains(data)[0].values()))

    def get_input_checks(self, data: Any) -> list[inputs.InputCheck]:
        _, labels = batch_parsing.parse_domains(data)
        if not batch_parsing.is_single_domain(data):
            _, labels = batch_parsing.select_labels(labels, self.config)
        class_count = self.config.num_classes
        message = f"Labels must be below num_classes ({class_count}), or -1 for unlabeled."
        return super().get_input_checks(data) + [
            (ops.any(ops.logical_or(label_ids < -1, label_ids >= class_count)), message)
            for label_ids in labels.values()
        ]

    def set_metrics(self, metrics: Sequence[Any]) -> None:
        self.classification_metrics = ClassificationMetrics(metrics)

    def update_metrics(self, output: LossOutput) -> dict[str, Tensor]:
        results = super().update_metrics(output) | self.classification_metrics.update(
            *output.predictions
        )
        if output.losses:
            return results
        omitted = {*self.LOG_NAMES, "accuracy_b"} - {"loss"}  # For one domain, as any classifier.
        return {name: value for name, value in results.items() if name not in omitted}

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *self.classification_metrics.get_metrics()]

    # The schedule.

    def get_phase(self, progress: float, step: int) -> str:
        if progress < self.config.pretrain_share:
            return "pretrain"
        return "classify" if step % self.config.autoencoder_every else "all"

    def get_warmup_end(self) -> float:
        source_fraction = self.config.pretrain_share
        if source_fraction == 1:
            return 0.0
        return min(source_fraction + self.objective_class.RAMP_FRACTION, (1 + source_fraction) / 2)

    def check_fit_result(self) -> None:
        if self.config.pretrain_share < 1 and not self.adapted_steps.numpy():
            warnings.warn(
                f"fit ended at step {self.step.numpy()}, in the source-only phase: the model has "
                "not adapted to domain B. Call fit again, or lower pretrain_share.",
                stacklevel=2,
            )

    def compute_learning_rate_multiplier(self) -> Tensor:
        return self.objective_class.compute_learning_rate_multiplier(self.progress)

    # The optimizers.

    def get_trainable_groups(self) -> tuple[Sequence[keras.Variable], Sequence[keras.Variable]]:
        autoencoder: list[keras.Layer] = [
            self.encoder,
            *self.style_heads.values(),
            *self.generators.values(),
        ]
        return (
            [weight for network in autoencoder for weight in network.trainable_weights],
            [w for network in self.discriminators.values() for w in network.trainable_weights],
        )

    def get_extra_groups(self) -> Mapping[str, Sequence[keras.Variable] | None]:
        groups = dict.fromkeys(base.SEPARABLE_LOSSES if self.config.adam_per_loss else ())
        if self.config.backbone_learning_rate:
            groups["backbone"] = self.backbone.trainable_weights
        return groups

    def build_optimizer(self, group: str) -> keras.Optimizer:
        config, beta_2 = self.config, self.objective_class.ADAM_BETA_2
        learning_rate = (
            config.backbone_learning_rate if group == "backbone" else config.learning_rate
        )
        return ScheduledAdam(
            config.weight_decay, learning_rate=learning_rate, beta_2=beta_2, name=group
        )

    def after_update(self) -> None:
        is_due = ops.equal(self.adapted_steps % self.config.relabel_every, 0)
        for teacher, student in zip(
            self.teacher_encoder.weights, self.encoder.weights, strict=True
        ):
            teacher.assign(ops.where(is_due, student.value, teacher.value))

    # Saving.

    def get_serving_signatures(self) -> Mapping[str, Endpoint]:
        return export.build_signatures(self)

    def get_export_networks(self) -> Mapping[str, Endpoint]:
        return export.build_networks(self)

    def get_config(self) -> dict[str, Any]:
        objects = {
            "priors": dict(self.custom_priors),
            "network": self.backbone and self.backbone.network,
        }
        return super().get_config() | keras.saving.serialize_keras_object(objects)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        pretrained.import_hub_if_needed(config["network"])
        objects = {name: config[name] for name in ("priors", "network")}
        return cls(**config | keras.saving.deserialize_keras_object(objects))

    def get_compile_config(self) -> dict[str, Any] | None:
        config = super().get_compile_config()
        metrics = keras.saving.serialize_keras_object(self.classification_metrics.custom)
        return config and config | {"metrics": metrics}


def load_model(path: PathLike) -> CDAAE:
    """Loads a trained model.

    Args:
        path: A run directory, or a `.keras` file.

    Returns:
        The model, uncompiled.

    Raises:
        InputError: `path` does not hold a readable CDAAE model.

    Example:
        model = tfcdaae.load_model("runs/example")
    """
    return loading.load_model(path, CDAAE)
