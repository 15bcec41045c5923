"""Shows a run's progress, remaining time and loss on the console."""

import math
import sys
from typing import Any

import tqdm

from tfdomains.training.callbacks.event_scheduler import RunEvent, RunListener
from tfdomains.training.callbacks.training_limit import TrainingLimit

# The time constant of the rate's moving average. One phase's steps can take ten times another's.
_SMOOTHING_SECONDS = 30


class ProgressBar(RunListener):
    def __init__(self, limit: TrainingLimit) -> None:
        super().__init__()
        self._limit = limit
        refresh_seconds = 0.5 if sys.stderr.isatty() else 30
        self._bar = tqdm.tqdm(
            total=1.0,
            initial=limit.progress,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            mininterval=refresh_seconds,
            miniters=0,
            maxinterval=math.inf,
            smoothing=1 - math.exp(-refresh_seconds / _SMOOTHING_SECONDS),
        )

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch == 0:
            self._bar.unpause()  # Excludes the first step's tracing from the estimate.
        self._bar.update(self._limit.progress - self._bar.n)

    def on_event(self, event: RunEvent) -> None:
        self._bar.set_postfix_str(f"step {event.step}, loss {event.metrics['loss']:.3f}", False)

    def close(self) -> None:
        self._bar.close()
