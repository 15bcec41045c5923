"""Publishes a checkpoint as model.keras, sample images and report.html."""

import shutil
import time
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfdomains import atomic, console
from tfdomains.data import image_io
from tfdomains.report import page
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.saving import keras_file
from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training.callbacks.best_model import SCORE_KEY, BestModelTracker
from tfdomains.training.callbacks.event_scheduler import RunEvent, RunListener
from tfdomains.training.task import CheckpointSummary

_MAX_TIME_FRACTION = 0.05


class ReportCallback(RunListener):
    """Skips timed checkpoints until the last report is `_MAX_TIME_FRACTION` of the time since."""

    def __init__(
        self,
        directory: RunDirectory,
        writer: tf.summary.SummaryWriter,
        summarize: Callable[[Any], CheckpointSummary],
        tracker: BestModelTracker | None,
    ) -> None:
        super().__init__()
        self._directory, self._writer = directory, writer
        self._summarize, self._tracker = summarize, tracker
        self._next_report_seconds = 0.0

    def on_event(self, event: RunEvent) -> None:
        is_deferred = event.is_timed and event.seconds < self._next_report_seconds
        if event.is_checkpoint and not is_deferred:
            start_time = time.monotonic()
            self.save_model_and_report(self.model, event.progress, event.metrics.get(SCORE_KEY))
            duration = time.monotonic() - start_time
            self._next_report_seconds = event.seconds + duration / _MAX_TIME_FRACTION

    def save_model_and_report(
        self, model: keras.Model, progress: float, score: float | None = None
    ) -> None:
        """Publishes `model`, or the tracker's fallback if `model` scores clearly worse."""
        step, best, notes = int(model.step.numpy()), None, []
        if self._tracker:
            score = score or self._tracker.compute_score(model)
            best = self._tracker.get_fallback_model(score)
        with atomic.write_file(self._directory.model) as temporary_path:
            if best:
                shutil.copyfile(best.path, temporary_path)
            else:
                model.save(temporary_path)
        summary = self._write_samples(model, step)
        if best:
            text = (
                f"The selected model is that of step {best.step}, whose validation score is "
                f"{best.score}. Training got worse: at step {step} it is {score}."
            )
            console.log_warning(text)
            step, notes = best.step, [Diagnostic(text)]
            summary = self._write_samples(keras_file.load_keras_file(best.path), step)
        diagnostics = [*notes, *summary.diagnostics]
        page.record_status(
            self._directory,
            step,
            progress,
            diagnostics,
            summary.caption,
            summary.tables,
            summary.galleries,
        )

    def _write_samples(self, model: keras.Model, step: int) -> CheckpointSummary:
        summary = self._summarize(model)
        with self._writer.as_default(step):
            for name, image in summary.images.items():
                path = self._directory.samples / f"{name}_{step:09}.png"
                image_io.write_image(path, image_io.from_array(image))
                tf.summary.image(name, image[None])
        for diagnostic in summary.diagnostics:
            if diagnostic.is_failure:
                console.log_warning(f"At step {step}: {diagnostic.text}")
        return summary
