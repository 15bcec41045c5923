"""The interface between the trainer and a model package."""

import abc
import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfdomains import config
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.models.model_config import ModelConfig
from tfdomains.report import page
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.saving import loading, migrations
from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training import distribute, resume, warm_start
from tfdomains.training.run_options import RunOptions

_CANDIDATE_COUNT = 10  # At even fractions of the limit, so that interruptions do not move them.


class CheckpointSummary(NamedTuple):
    """What the report shows of a checkpoint."""

    images: Mapping[str, np.ndarray]
    caption: str
    diagnostics: Sequence[Diagnostic]
    tables: Mapping[str, page.Rows] = {}
    galleries: Mapping[str, Sequence[page.GalleryItem]] = {}


class SelectionPolicy(NamedTuple):
    """How a model package ranks the models of a run."""

    compute_score: Callable[[Any], float]  # Positive. Lower is better.
    get_max_score: Callable[[float], float]  # The latest model's tolerance, from the best score.
    baseline_progress: float = 0.0  # If positive, the position of the first candidate.
    min_step: int = 200  # Of the other candidates.

    def is_candidate(self, step: int, previous_progress: float, progress: float) -> bool:
        """Returns whether this step is the first past the baseline, or past a later tenth."""
        if previous_progress < self.baseline_progress:
            return progress >= self.baseline_progress
        has_passed = int(progress * _CANDIDATE_COUNT) > int(previous_progress * _CANDIDATE_COUNT)
        return has_passed and (step >= self.min_step or progress >= 1)


class TrainingTask[C: ModelConfig, O: config.Options](abc.ABC):
    """A run's config, batches and validation. Constructing it writes nothing.

    A subclass's constructor calls this one, then sets `config`, `sources` and `batch_size`.

    Args:
        start_time: When `max_minutes` started, on `time.monotonic`; now if None.
        **values: Fields of `RunOptions`, `OPTIONS_CLASS` and the model's config.

    Attributes:
        run: The `RunOptions`.
        options: The `OPTIONS_CLASS`.
        overrides: The config values that the caller set, over those of the run being resumed.
        initial_model: The model of `init_from`, unless the run resumes.
        reads_all_splits: Whether the run trains on every image of a directory that has splits.
    """

    NAME: ClassVar[str]
    MODEL_CLASS: ClassVar[Any]
    OPTIONS_CLASS: ClassVar[type[config.Options]]

    config: C
    sources: Mapping[str, ImageSource]
    batch_size: int
    selection_policy: SelectionPolicy | None = None
    has_steps = True  # If false, `prepare_model` solves for the weights, and no step follows.
    final_summary_seconds = 0.0  # What the last checkpoint's summary takes beyond the others.
    stops_at_default_steps = False  # Even if `max_minutes` has time left.

    def __init__(self, start_time: float | None = None, **values: Any) -> None:
        self.start_time = start_time or time.monotonic()
        values = {name: value for name, value in values.items() if value is not None}
        config_class = self.MODEL_CLASS.CONFIG_CLASS
        config.validate_names([RunOptions, self.OPTIONS_CLASS, config_class], values)
        self.directory = RunDirectory(values["run_dir"])
        stored = self.directory.read_resumable_config()
        if stored:
            if stored["model"] != self.NAME:
                raise self.directory.make_mismatch_error("model", stored["model"], self.NAME)
            options = resume.get_stored_options(stored, config_class, values)
            # The stored values may be invalid in another recipe, which would hide the cause.
            if (recipe := options.get("recipe")) and values.get("recipe", recipe) != recipe:
                raise self.directory.make_mismatch_error("recipe", recipe, values["recipe"])
            values = options | values
        self.is_resuming = bool(stored)
        self.reads_all_splits = migrations.reads_all_splits(stored)
        self.run = RunOptions(**config.select_fields(RunOptions, values))
        self.options: O = self.OPTIONS_CLASS(  # type: ignore[assignment]
            **config.select_fields(self.OPTIONS_CLASS, values)
        )
        self.overrides = config.select_fields(config_class, values)

        is_small = not self.run.init_from and self.has_small_operations()
        self.strategy = distribute.configure_devices(self.run.strategy, is_small)
        self.initial_model = None
        if self.run.init_from and not resume.has_checkpoint(self.directory):
            self.initial_model = loading.load_model(self.run.init_from, self.MODEL_CLASS)

    def get_inherited_config(self) -> dict[str, Any]:
        """Returns the config values that the run takes from `init_from`."""
        return warm_start.get_inherited_config(self.initial_model)

    def resolve_batch_size(self, per_replica: int) -> int:
        """Returns the global batch size: the option, or `per_replica` for each replica."""
        replica_count = self.strategy.num_replicas_in_sync
        size = self.run.batch_size or per_replica * replica_count
        if size % replica_count:
            raise InputError(
                f"`batch_size` must be a multiple of the {replica_count} devices, got {size}."
            )
        return int(size)

    def build_model(self, dtype: str) -> Any:
        return self.MODEL_CLASS(dtype=dtype, **dataclasses.asdict(self.config))

    def get_settings(self) -> dict[str, Any]:
        """Returns what determines the batches besides the config. It cannot change on resume."""
        return dataclasses.asdict(self.options)

    def get_specs(self) -> dict[str, str | Sequence[str]]:
        """Returns the options that name data, which may be moved between resumes."""
        specs = {name: source.spec for name, source in self.sources.items()}
        return {**specs, "data_a": self.run.data_a or specs["data_a"]}

    @abc.abstractmethod
    def has_small_operations(self) -> bool:
        """Returns whether `overrides` select a network whose operations are too small to split."""

    @abc.abstractmethod
    def get_batch(self, step: int, part: slice = slice(None)) -> Any:
        """Returns `part` of the global batch of `step`, as a function of the seed."""

    @abc.abstractmethod
    def summarize_checkpoint(self, model: Any) -> CheckpointSummary: ...

    def prepare_model(self, model: Any) -> None:  # noqa: B027
        """Runs once, after the model's weights have been restored or initialized."""

    def before_save(self, model: Any) -> None:  # noqa: B027
        """Runs before the model is scored or saved."""
