"""Writes a run's metrics to metrics.jsonl and TensorBoard."""

import json
import math
from typing import Any

import tensorflow as tf

from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training.callbacks.event_scheduler import RunEvent, RunListener


class MetricsLogger(RunListener):
    def __init__(self, directory: RunDirectory, writer: tf.summary.SummaryWriter) -> None:
        super().__init__()
        self._directory, self._writer = directory, writer

    def on_train_begin(self, logs: Any = None) -> None:
        self._directory.truncate_metrics(int(self.model.step.numpy()))

    def on_event(self, event: RunEvent) -> None:
        line: dict[str, float | None] = {"step": event.step, "seconds": round(event.seconds, 1)}
        line |= {
            name: mean if math.isfinite(mean) else None for name, mean in event.metrics.items()
        }
        with self._directory.metrics.open("a") as file:
            file.write(json.dumps(line) + "\n")
        with self._writer.as_default(event.step):
            for name, mean in event.metrics.items():
                tf.summary.scalar(name, mean)
