"""Trains small networks that need no run directory, such as evaluators."""

from collections.abc import Callable
from typing import Any

import keras

from tfdomains import console
from tfdomains.data import pipeline


def fit_with_progress_bar(
    model: keras.Model, get_batch: Callable[[int], Any], steps: int, title: str
) -> None:
    """Trains a compiled model on get_batch(0) to get_batch(steps - 1), with a progress bar."""
    with console.show_progress(total=steps, desc=title, unit="step") as bar:
        callback = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: bar.update()
        )
        batches = pipeline.build_step_dataset(get_batch, 0)
        model.fit(batches, steps_per_epoch=steps, shuffle=False, callbacks=[callback], verbose=0)
