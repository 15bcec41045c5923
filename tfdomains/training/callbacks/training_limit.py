"""Stops a run at its step limit or its deadline, whichever comes first."""

import math
import time
from collections.abc import Callable
from typing import Any

from tfdomains.errors import InputError
from tfdomains.training import workers
from tfdomains.training.callbacks.fit_progress import ProgressCallback

_SHUTDOWN_STEPS = 10  # The last scores and samples take about as long as this many steps.


class TrainingLimit(ProgressCallback):
    """Drives `progress` from a run's limits, and counts steps without reading the device.

    Args:
        steps: The step limit, if any.
        minutes: The wall time limit, if any.
        step: The number of steps already taken.
        state: The result of `get_state` at the last checkpoint, or {}.
        start_time: The value of `clock` when this command started.
        shutdown_seconds: The time to reserve for the last checkpoint.
        all_reduce_max: Synchronizes the clocks and interrupts of several workers.
        clock: Returns the time in seconds.

    Attributes:
        step: The number of steps taken, over all resumes.
        progress: The fraction of the limit that is used.
        seconds: The wall time at the end of the last step, over all resumes.
        interrupted: Set it to stop after the current step.
    """

    def __init__(
        self,
        steps: int | None,
        minutes: float | None,
        step: int,
        state: dict[str, Any],
        start_time: float,
        shutdown_seconds: float,
        all_reduce_max: workers.AllReduceMax = list,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__()
        self.step, self.interrupted = step, False
        self._limits = [steps, minutes]
        self._max_steps = steps or math.inf
        self._clock, self._origin = clock, start_time - state.get("seconds", 0.0)
        self._deadline = 60 * (minutes or math.inf) - shutdown_seconds
        self._trained_seconds = state.get("trained_seconds", 0.0)
        self._all_reduce_max = all_reduce_max
        self.seconds, max_step, negated_min = all_reduce_max([clock() - self._origin, step, -step])
        if max_step != -negated_min:
            raise InputError("The workers found different checkpoints: they must share `run_dir`.")
        was_finished = state.get("finished") and state["limits"] == self._limits
        self.progress = 1.0 if was_finished else self._compute_progress()

    def get_state(self) -> dict[str, Any]:
        return {
            "seconds": self.seconds,
            "trained_seconds": self._trained_seconds,
            "limits": self._limits,
            "finished": self.is_finished,
        }

    @property
    def is_finished(self) -> bool:
        return self.progress >= 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.progress.assign(self.progress)

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self.model.set_progress(self.progress, self.step)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now, interrupted = self._all_reduce_max([self._clock() - self._origin, self.interrupted])
        # The first step's time is mostly tracing, which counts as start-up.
        self._trained_seconds += now - self.seconds if batch else 0.0
        self.seconds = now
        self.step += 1
        margin = _SHUTDOWN_STEPS * self._trained_seconds / self.step
        self.progress = 1.0 if now + margin >= self._deadline else self._compute_progress()
        if self.is_finished or interrupted:
            self.model.stop_training = True

    def _compute_progress(self) -> float:
        if self.step == 0:
            return 0.0
        remaining, trained = self._deadline - self.seconds, self._trained_seconds
        time_fraction = trained / (trained + remaining) if remaining > 0 else 1.0
        return float(min(1.0, max(self.step / self._max_steps, time_fraction)))
