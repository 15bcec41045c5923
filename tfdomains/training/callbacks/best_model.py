"""Model selection: saves the model with the best validation score, as a fallback."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import keras

from tfdomains import atomic
from tfdomains.training.callbacks.event_scheduler import RunEvent, RunListener
from tfdomains.training.task import SelectionPolicy

SCORE_KEY = "held_out_score"


class BestModel(NamedTuple):
    step: int
    score: float
    path: Path


class BestModelTracker(RunListener):
    """The best model's file name holds its step and score, so one rename updates all three."""

    def __init__(self, directory: Path, policy: SelectionPolicy) -> None:
        super().__init__()
        self._directory, self._policy = directory, policy

    def on_event(self, event: RunEvent) -> None:
        if not event.is_candidate:
            return
        event.metrics[SCORE_KEY] = score = self.compute_score(self.model)
        previous = self._list_models()
        if math.isfinite(score) and all(score < best.score for best in previous):
            path = self._directory / f"best_{event.step:09}_score_{score}.keras"
            with atomic.write_file(path) as temporary_path:
                self.model.save(temporary_path)
            for best in previous:
                best.path.unlink()

    def compute_score(self, model: keras.Model) -> float:
        return float(f"{self._policy.compute_score(model):.3g}")

    def get_fallback_model(self, score: float) -> BestModel | None:
        """Returns the best model if `score`, the latest model's, exceeds the policy's tolerance."""
        best = min(self._list_models(), key=lambda best: best.score, default=None)
        return best if best and score > self._policy.get_max_score(best.score) else None

    def _list_models(self) -> list[BestModel]:
        return [
            BestModel(int(match[1]), float(match[2]), path)
            for path in self._directory.glob("best_*.keras")
            if (match := re.fullmatch(r"best_(\d+)_score_(.+)", path.stem))
        ]
