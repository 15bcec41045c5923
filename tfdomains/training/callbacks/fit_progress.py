"""Drives a model's `progress` through one call to `fit`."""

import math
from collections.abc import Sequence
from typing import Any

import keras

from tfdomains.errors import InputError

# With early stopping, `epochs` is only an upper bound. The warm-up is then that of this many steps.
_EARLY_STOPPING_HORIZON = 1000


class ProgressCallback(keras.callbacks.Callback):
    """A callback that calls `set_progress`. `fit` adds `FitProgress` unless it receives one."""


class FitProgress(ProgressCallback):
    """Moves `progress` linearly to 1 at the end of the last epoch.

    An interrupted schedule continues from its position. A completed one restarts after the
    model's warm-up, so that every call in a loop of `fit` calls starts at the full learning rate.
    The warm-up is never longer than in a run of the recipe's default length, and early stopping
    starts after it, because the loss gains terms during the warm-up.
    """

    def __init__(
        self, steps_per_epoch: int | None, early_stopping: Sequence[keras.callbacks.EarlyStopping]
    ) -> None:
        super().__init__()
        self._steps_per_epoch = steps_per_epoch
        self._start_epochs = {callback: callback.start_from_epoch for callback in early_stopping}
        self._first_step: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if not (steps := self.params["steps"] or self._steps_per_epoch):
            raise InputError("The schedule needs the length of training: pass `steps_per_epoch`.")
        self._epoch_step = int(self.model.step.numpy())
        remaining_steps = steps * (self.params["epochs"] - epoch)
        if self._first_step is None:
            self._first_step = self._epoch_step
            self._start_schedule(epoch, steps, remaining_steps)
        self._total_steps = self._epoch_step - self._first_step + remaining_steps

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        step = self._epoch_step + batch
        elapsed = step - (self._first_step or 0)
        linear = self._start + (1 - self._start) * elapsed / self._total_steps
        warmup = min(self._start + elapsed / self._horizon, self._warmup_end)
        self.model.set_progress(max(linear, warmup), step)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 == self.params["epochs"]:
            self.model.progress.assign(1.0)

    def on_train_end(self, logs: Any = None) -> None:
        for callback, epoch in self._start_epochs.items():
            callback.start_from_epoch = epoch
        self.model.check_fit_result()

    def _start_schedule(self, epoch: int, steps_per_epoch: int, total_steps: int) -> None:
        progress, self._warmup_end = float(self.model.progress.numpy()), self.model.get_warmup_end()
        self._start = progress if progress < 1 else self._warmup_end
        self._horizon = self.model.config.default_steps
        if self._start_epochs:
            self._horizon = min(self._horizon, _EARLY_STOPPING_HORIZON)
        steps_per_unit = min(total_steps / (1 - self._start), self._horizon)
        warmup_steps = max(self._warmup_end - self._start, 0) * steps_per_unit
        first_epoch = epoch + math.ceil(warmup_steps / steps_per_epoch)
        for callback, start_epoch in self._start_epochs.items():
            callback.start_from_epoch = max(start_epoch, first_epoch)
