"""InvAuto's training task: its config, batches and validation."""

import dataclasses
from typing import Any

import numpy as np

from tfdomains.config import document_options
from tfdomains.data import sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.errors import InputError
from tfdomains.training import resume, trainer
from tfdomains.training.run_options import RunOptions
from tfdomains.training.task import CheckpointSummary, SelectionPolicy, TrainingTask
from tfinvauto.config import Config
from tfinvauto.downstream import task_model
from tfinvauto.evaluation.validation import ValidationSet
from tfinvauto.model import InvAuto
from tfinvauto.options import TrainingOptions

_BATCH_SIZE = 1  # The paper gives none, so this is CycleGAN's.
# The validation score can nearly double while KID improves. A collapse exceeds this ratio by far.
_MAX_SCORE_RATIO = 2.5
_KID_SECONDS = 10


@document_options(RunOptions, TrainingOptions, Config)
def train_model(**options: Any) -> InvAuto:
    """Trains InvAuto in a run directory, or resumes the run that the directory holds.

    Returns:
        The selected model, in float32 and uncompiled.

    Raises:
        InputError: An option or the data is invalid, or `run_dir` holds a different run.

    Example:
        model = tfinvauto.train_model(data_a="day", data_b="night", run_dir="run", max_minutes=15)
    """
    model: InvAuto = trainer.train_and_load_model(InvAutoTask(**options))
    return model


class InvAutoTask(TrainingTask[Config, TrainingOptions]):
    """Infers the channel counts and value ranges that the options omit from the data."""

    NAME = "invauto"
    MODEL_CLASS = InvAuto
    OPTIONS_CLASS = TrainingOptions

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        overrides = self.get_inherited_config() | self.overrides
        requested, crop_size = Config.create(**overrides), self.options.crop_size
        if crop_size and crop_size > requested.image_size:
            raise InputError(
                f"`crop_size` must be <= `image_size` ({requested.image_size}), got {crop_size}."
            )
        if self.options.flip is None:
            self.options = dataclasses.replace(self.options, flip=requested.recipe != "paper")
        self._task_model = self._load_task_model()

        a, b = self.run.open_domains(self.reads_all_splits)
        self.sources = {"data_a": a, "data_b": b}
        inferred = a.infer_image_format("a") | b.infer_image_format("b")
        self.config = Config.create(**inferred | overrides)
        self.batch_size = self.resolve_batch_size(_BATCH_SIZE)
        self._datasets = {
            "a": ImageDataset(a, self.config.get_image_spec("a")),
            "b": ImageDataset(b, self.config.get_image_spec("b")),
        }
        self._validation = ValidationSet(self._datasets, self.config.image_size)
        self.final_summary_seconds = _KID_SECONDS * self._validation.can_compute_kid(self.config)
        self.selection_policy = SelectionPolicy(
            self._validation.compute_score, lambda best: _MAX_SCORE_RATIO * best
        )

    def has_small_operations(self) -> bool:
        return self.overrides.get("recipe") != "paper"

    def get_inherited_config(self) -> dict[str, Any]:
        """The values of one recipe do not suit another."""
        values = super().get_inherited_config()
        recipe = values.get("recipe")
        return values if self.overrides.get("recipe", recipe) == recipe else {}

    def build_model(self, dtype: str) -> InvAuto:
        """Loads the backbone only if no checkpoint or initial model is about to replace it."""
        has_weights = resume.has_checkpoint(self.directory) or self.initial_model is not None
        return InvAuto(not has_weights, dtype=dtype, **dataclasses.asdict(self.config))

    def get_batch(self, step: int, part: slice = slice(None)) -> tuple[np.ndarray, ...]:
        return tuple(self._load_domain_batch(domain, step, part) for domain in "ab")

    def summarize_checkpoint(self, model: InvAuto) -> CheckpointSummary:
        return self._validation.summarize_checkpoint(model)

    def prepare_model(self, model: InvAuto) -> None:
        if self.initial_model and self.initial_model.config.backbone != self.config.backbone:
            model.conditioning.load_pretrained()
        model.keep_outputs_of(self._task_model, self.options.task_weight)

    def _load_domain_batch(self, domain: str, step: int, part: slice) -> np.ndarray:
        """Returns randomly cropped and flipped images."""
        dataset, seed, size = self._datasets[domain], self.config.seed, self.batch_size
        indices = sampling.get_batch_indices(dataset.valid_indices, seed, domain, step, size)[part]
        random_values = sampling.make_rng(seed, f"augment_{domain}", step).random((size, 3))[part]
        images = (
            map(dataset.load_full_size, indices)
            if dataset.image_spec.is_native
            else dataset.load_batch(indices)[0]
        )
        spec, crops = (
            dataset.image_spec._replace(size=self.options.crop_size or dataset.image_spec.size),
            [],
        )
        for image, (y_fraction, x_fraction, flip_sample) in zip(images, random_values, strict=True):
            crop = spec.crop_image(image, y_fraction, x_fraction)
            crops.append(crop[:, ::-1] if self.options.flip and flip_sample < 0.5 else crop)
        return np.stack(crops)

    def _load_task_model(self) -> task_model.TaskModel | None:
        if not self.options.task_model:
            return None
        model = task_model.load_task_model(self.options.task_model, self.options.task_pixels)
        if not (model.input_spec.dtype.is_floating and model.batch_size is None):
            raise InputError("For training, `task_model` must take floats in batches of any size.")
        return model
