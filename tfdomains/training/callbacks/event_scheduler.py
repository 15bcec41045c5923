"""Decides when a run logs, validates and saves a checkpoint."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras

from tfdomains.saving import checkpoints
from tfdomains.training.callbacks.training_limit import TrainingLimit
from tfdomains.training.task import SelectionPolicy

_LOG_SECONDS = 10
_CHECKPOINT_SECONDS = 120
_MAX_NON_FINITE_LOGS = 3


@dataclasses.dataclass
class RunEvent:
    step: int
    seconds: float
    progress: float
    metrics: dict[str, float]  # Means since the previous event. A listener may add entries.
    is_candidate: bool = False  # Whether model selection scores this step.
    is_checkpoint: bool = False
    is_timed: bool = False  # Whether only the timer requested the checkpoint.


class RunListener(keras.callbacks.Callback):
    """A callback that also receives the scheduler's events. Only the chief worker has any."""

    def on_event(self, event: RunEvent) -> None:
        raise NotImplementedError


class EventScheduler(keras.callbacks.Callback):
    """Aggregates the metrics, and passes them to `listeners` in order.

    It runs on every worker, because reading a metric is a collective operation. Its timing
    therefore follows the synchronized clock of `limit`.
    """

    def __init__(
        self,
        limit: TrainingLimit,
        checkpoint_every: int | None,
        policy: SelectionPolicy | None,
        listeners: Sequence[RunListener],
    ) -> None:
        super().__init__()
        self._limit, self._checkpoint_every = limit, checkpoint_every
        self._policy, self._listeners = policy, listeners
        self._log_time = self._checkpoint_time = limit.seconds
        self._previous_progress = limit.progress
        self._non_finite_count = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now, step, progress = self._limit.seconds, self._limit.step, self._limit.progress
        if self._checkpoint_every:
            is_due = step % self._checkpoint_every == 0
        else:
            is_due = now - self._checkpoint_time >= _CHECKPOINT_SECONDS
        is_checkpoint = is_due or self.model.stop_training
        is_candidate = self._policy is not None and self._policy.is_candidate(
            step, self._previous_progress, progress
        )
        self._previous_progress = progress
        if is_checkpoint or is_candidate:
            self.model.progress.assign(progress)
        elif now - self._log_time < _LOG_SECONDS:
            return
        is_timed = is_due and not (self._checkpoint_every or self.model.stop_training)
        metrics = self._read_metrics()
        event = RunEvent(step, now, progress, metrics, is_candidate, is_checkpoint, is_timed)
        for listener in self._listeners:
            listener.on_event(event)
        self._log_time = now
        if is_checkpoint:
            self._checkpoint_time = now

    def _read_metrics(self) -> dict[str, float]:
        means = {m.name: float(m.result()) for m in self.model.metrics if m.count.numpy()}
        self.model.reset_metrics()
        # A non-finite step leaves the weights unchanged, so only the loss reveals it.
        self._non_finite_count = 0 if math.isfinite(means["loss"]) else self._non_finite_count + 1
        if self._non_finite_count == _MAX_NON_FINITE_LOGS:
            raise checkpoints.make_divergence_error(self._limit.step, "the loss")
        return means
