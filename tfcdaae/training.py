"""CDAAE's training task: its labels, config, batches and validation."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tfcdaae import automatic_options, recipes
from tfcdaae.adaptation import adaptation_metrics, augmentation_check, prototype_fitting
from tfcdaae.adaptation.name_prior import NameEmbeddings
from tfcdaae.config import AUTO, AUTOMATIC_OPTIONS, Config
from tfcdaae.data import domain_dataset, task_labels
from tfcdaae.data.labels import format_class_names
from tfcdaae.evaluation import prototype_summary
from tfcdaae.evaluation.target_review import TargetReview
from tfcdaae.evaluation.validation import ValidationMonitor
from tfcdaae.features import name_embeddings, run_features
from tfcdaae.features.extraction import FeatureExtractor
from tfcdaae.model import CDAAE
from tfcdaae.networks import backbone
from tfcdaae.options import LabelOptions
from tfdomains import console
from tfdomains.config import document_options
from tfdomains.data import sampling
from tfdomains.data.sources import specs
from tfdomains.models import siglip
from tfdomains.saving import loading
from tfdomains.training import trainer
from tfdomains.training.run_options import RunOptions
from tfdomains.training.task import CheckpointSummary, SelectionPolicy, TrainingTask

_AUGMENTATION_CHECK_COUNT = 1000  # Images.
# The fraction of `max_minutes` after which a frozen backbone stops, by classifier.
_FEATURE_DEADLINES = {"network": 0.5, "prototypes": 0.9}


@document_options(RunOptions, LabelOptions, Config)
def train_model(**options: Any) -> CDAAE:
    """Trains CDAAE in a run directory, or resumes the run that the directory holds.

    Returns:
        The selected model, in float32 and uncompiled.

    Raises:
        InputError: An option or the data is invalid, or `run_dir` holds a different run.

    Example:
        model = tfcdaae.train_model(data_a="catalog", data_b="webcam", run_dir="run", task="adapt")
    """
    model: CDAAE = trainer.train_and_load_model(CDAAETask(**options))
    return model


class CDAAETask(TrainingTask[Config, LabelOptions]):
    """Infers the task, classes, image format and safe augmentations that the options omit."""

    NAME = "cdaae"
    MODEL_CLASS = CDAAE
    OPTIONS_CLASS = LabelOptions

    def __init__(self, **values: Any) -> None:
        # Unset, these take the value of a run that resumes.
        values = {k: v for k, v in values.items() if k not in AUTOMATIC_OPTIONS or v != AUTO}
        super().__init__(**values)
        overrides = self.get_inherited_config() | self.overrides
        overrides["has_labelled_b"] = bool(self.options.labelled_b)
        if not self.is_resuming:
            overrides["backbone_precision"] = self.overrides.get("backbone_precision", "int8")
        requested = Config.create(**overrides | {"classifier": AUTO})
        sources = dict(zip("ab", self.run.open_domains(self.reads_all_splits), strict=True))
        if self.options.labelled_b:
            sources["b"] = specs.open_with_labels(sources["b"], self.options.labelled_b)
        self.sources = {f"data_{domain}": source for domain, source in sources.items()}
        task, labels = task_labels.resolve_labels(
            requested, self.options, sources, self.is_resuming
        )

        inferred = sources["a"].infer_image_format("a") | sources["b"].infer_image_format("b")
        is_paper = requested.recipe == "paper"
        is_automatic = task == "adapt" and not (is_paper or self.is_resuming)
        if is_automatic and "backbone" not in overrides:
            overrides |= automatic_options.select_backbone(
                inferred | overrides | {"classifier": AUTO},
                sources,
                labels["a"],
                self.run.max_minutes,
            )
        elif not (is_paper or self.is_resuming):
            automatic_options.suggest_backbone(overrides, sources, task)
        self._network = None
        if overrides.get("backbone"):
            if is_automatic and "classifier" not in overrides:
                overrides["classifier"] = automatic_options.select_classifier(overrides)
            self._network, overrides = self._load_backbone(
                os.fspath(overrides["backbone"]), overrides
            )
        requested = Config.create(**overrides | {"task": task})
        self.batch_size = self.resolve_batch_size(requested.default_batch_size)
        inferred |= task_labels.infer_classes(labels, self.options.labelled_b)
        if is_paper:
            inferred["relabel_every"] = math.ceil(len(sources["b"]) / self.batch_size)
        self.config = config = Config.create(**{**inferred, **overrides, "task": task})
        labels = task_labels.drop_unknown(labels, config)
        self._datasets = [
            domain_dataset.open_domain(
                d, source, labels.get(d), config, self.options, self.batch_size
            )
            for d, source in sources.items()
        ]
        names = f": {format_class_names(config.class_names)}" if config.class_names else ""
        console.log_info(f"Task: {task}, with {config.num_classes} classes{names}.")
        if not is_paper and not config.has_frozen_backbone and self._datasets[0].has_labels:
            self.config = dataclasses.replace(config, **self._select_augmentations())

        self.stops_at_default_steps = config.has_frozen_backbone
        baseline_path = self.directory.checkpoints / "source_only.json"
        self.has_steps = not config.has_prototypes
        if config.has_prototypes and (self.run.steps or self.initial_model):
            console.log_info("Prototypes are solved anew, without `steps` or initial weights.")
        a, b = self._datasets
        self._review = TargetReview(b, self.directory.path)
        self._monitor = ValidationMonitor(a, b, self._review, baseline_path)
        if task == "adapt":
            # The paper takes its last model.
            tolerance = math.inf if is_paper else adaptation_metrics.MIN_AMI_CHANGE
            self.selection_policy = SelectionPolicy(
                self._monitor.compute_score, lambda best: best + tolerance, config.pretrain_share
            )

    def has_small_operations(self) -> bool:
        """Two domains, several losses, and a frozen backbone's batches all run side by side."""
        return not self.overrides.get("backbone_learning_rate")

    def get_inherited_config(self) -> dict[str, Any]:
        """Omits the values that held only for the initial model's data or backbone mode."""
        values = super().get_inherited_config()
        if values.get("recipe") == "paper":
            del values["relabel_every"]
        if values.get("classifier") == "prototypes":  # Its other values are unused defaults.
            console.log_info("`init_from` has prototypes, so only its backbone carries over.")
            return {name: values[name] for name in ("backbone", "image_size", "open_set")}
        backbone_rate = values.get("backbone_learning_rate")
        if bool(backbone_rate) != bool(self.overrides.get("backbone_learning_rate", backbone_rate)):
            return {name: v for name, v in values.items() if name not in recipes.FINE_TUNING}
        return values

    def build_model(self, dtype: str) -> CDAAE:
        return CDAAE(network=self._network, dtype=dtype, **dataclasses.asdict(self.config))

    def get_settings(self) -> dict[str, Any]:
        digest = hashlib.sha256(b"".join(dataset.labels.tobytes() for dataset in self._datasets))
        return {
            "labels_per_class": self.options.labels_per_class,
            "labels": digest.hexdigest()[:16],
        }

    def get_specs(self) -> dict[str, str | Sequence[str]]:
        labelled_b = self.options.labelled_b
        return super().get_specs() | ({"labelled_b": labelled_b} if labelled_b else {})

    def get_batch(self, step: int, part: slice = slice(None)) -> tuple[Any, ...]:
        return tuple(dataset.get_batch(self.config.seed, step, part) for dataset in self._datasets)

    def summarize_checkpoint(self, model: CDAAE) -> CheckpointSummary:
        if self.has_steps:
            return self._monitor.summarize_checkpoint(model)
        a, b = self._datasets
        summary = prototype_summary.summarize_fit(model, a, b, self._fit_result, self._review)
        console.log_info(summary.diagnostics[0].text)
        return summary

    def prepare_model(self, model: CDAAE) -> None:
        if self.config.has_frozen_backbone:
            minutes = (self.run.max_minutes or math.inf) * _FEATURE_DEADLINES[
                self.config.classifier
            ]
            path = self.directory.checkpoints / "features.npz"
            extractor = FeatureExtractor(model.backbone, self.config.allows_int8)
            names = self._embed_names(extractor) if model.prototypes else None
            run_features.use_cached_features(
                model, extractor, self._datasets, path, self.start_time + 60 * minutes
            )
            if model.prototypes:
                self._fit_prototypes(model, names)

    def before_save(self, model: CDAAE) -> None:
        self._monitor.calibrate_model(model)

    def _embed_names(self, extractor: FeatureExtractor) -> NameEmbeddings | None:
        preset, names = self.config.backbone, self.config.label_names
        if not siglip.is_image_encoder(self._network):
            return None
        return name_embeddings.embed_names(preset, extractor.backbone_hash, names)

    def _fit_prototypes(self, model: CDAAE, names: NameEmbeddings | None) -> None:
        source, target = (
            prototype_fitting.Examples(d.images.get_features(), d.labels[d.images.valid_indices])
            for d in self._datasets
        )
        self._fit_result = prototype_fitting.fit_head(
            model.prototypes, source, target, names, self.config.open_set, self.config.seed
        )
        model.temperature.assign(self._fit_result.temperature)

    def _load_backbone(
        self, name: str, overrides: Mapping[str, Any]
    ) -> tuple[keras.Model, dict[str, Any]]:
        """Prefers a saved model's copy, since the original file or preset may have changed."""
        saved_model = None if "backbone" in self.overrides else self.initial_model
        if self.is_resuming and self.directory.model.exists():
            saved_model = loading.load_model(self.directory.path, CDAAE)
        with self.strategy.scope():
            network = (
                backbone.copy_network(saved_model.backbone.network)
                if saved_model and saved_model.backbone
                else None
            )
            return backbone.resolve_backbone(name, network, overrides)

    def _select_augmentations(self) -> dict[str, Any]:
        """Disables the augmentations that would change the class, unless the caller set them."""
        dataset = self._datasets[0]
        indices = sampling.sample_evenly(dataset.index_groups[0][0], _AUGMENTATION_CHECK_COUNT)
        images, indices = dataset.images.load_batch(indices)
        selected: dict[str, Any] = {}
        for cause, values in augmentation_check.select_augmentations(
            images, dataset.labels[indices]
        ).items():
            if unset := {name: v for name, v in values.items() if name not in self.overrides}:
                text = " ".join(f"`{name}={str(value).lower()}`" for name, value in unset.items())
                console.log_info(f"The classes depend on {cause}, so this run has {text}.")
                selected |= unset
        return selected
