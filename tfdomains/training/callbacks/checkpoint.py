"""Saves a run's checkpoints."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfdomains.saving import checkpoints
from tfdomains.training.callbacks.event_scheduler import RunEvent, RunListener
from tfdomains.training.callbacks.training_limit import TrainingLimit


class BeforeSaveCallback(RunListener):
    """Calls `function(model)` before the model is scored or saved."""

    def __init__(self, function: Callable[[Any], None]) -> None:
        super().__init__()
        self._function = function

    def on_event(self, event: RunEvent) -> None:
        if event.is_candidate or event.is_checkpoint:
            self._function(self.model)


class CheckpointCallback(RunListener):
    def __init__(self, directory: Path, limit: TrainingLimit) -> None:
        super().__init__()
        self._directory, self._limit = directory, limit

    def on_event(self, event: RunEvent) -> None:
        if event.is_checkpoint:
            checkpoints.save_checkpoint(self.model, self._directory, self._limit.get_state())
