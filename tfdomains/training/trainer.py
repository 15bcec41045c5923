"""Runs or resumes a `TrainingTask` in its run directory."""

import contextlib
import dataclasses
import signal
import threading
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfdomains import console
from tfdomains.data import pipeline
from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfdomains.models import train_step
from tfdomains.saving import checkpoints, loading
from tfdomains.training import distribute, resume, warm_start, workers
from tfdomains.training.callbacks.best_model import BestModelTracker
from tfdomains.training.callbacks.checkpoint import BeforeSaveCallback, CheckpointCallback
from tfdomains.training.callbacks.event_scheduler import EventScheduler, RunListener
from tfdomains.training.callbacks.metrics_logger import MetricsLogger
from tfdomains.training.callbacks.progress_bar import ProgressBar
from tfdomains.training.callbacks.report import ReportCallback
from tfdomains.training.callbacks.training_limit import TrainingLimit
from tfdomains.training.task import TrainingTask

_UNLIMITED_STEPS = 2**31 - 1


def train_and_load_model(task: TrainingTask[Any, Any]) -> Any:
    """Runs `task`, and returns the selected model, as `load_model` does."""
    last_model = run_task(task)
    if not workers.is_chief(task.strategy):
        return last_model
    return loading.load_model(task.directory.path, task.MODEL_CLASS)


def run_task(task: TrainingTask[Any, Any]) -> Any:
    """Trains to the run's limit, saves the selected model, and returns the last step's model.

    Raises:
        KeyboardInterrupt: SIGINT or SIGTERM stopped the run, after a checkpoint was saved.
    """
    run, is_chief = task.run, workers.is_chief(task.strategy)
    precision, steps = distribute.resolve_precision(run.precision), run.steps
    if not steps and task.has_steps and (task.stops_at_default_steps or not run.max_minutes):
        steps = task.config.default_steps
    with contextlib.ExitStack() as resources:
        if is_chief:
            resources.enter_context(_open_directory(task, steps, precision))
        if not task.has_steps:
            return _solve_task(task, precision, is_chief)
        model, state = _restore_model(task, precision)
        limit = TrainingLimit(
            steps,
            run.max_minutes,
            int(model.step.numpy()),
            state,
            task.start_time,
            _estimate_shutdown_seconds(model) + task.final_summary_seconds,
            workers.make_all_reduce_max(task.strategy),
        )
        listeners = _build_listeners(task, limit, resources) if is_chief else []
        if not limit.is_finished:
            console.log_info(
                f"{f'Resuming at step {limit.step}' if limit.step else 'Training'} on "
                f"{distribute.describe_devices(task.strategy)} in {precision}, "
                f"with batches of {task.batch_size} per domain."
            )
            if is_chief:
                listeners.insert(0, resources.enter_context(contextlib.closing(ProgressBar(limit))))
            _fit_model(task, model, limit, listeners)
            message = f"Finished at step {limit.step}."
        else:
            for listener in listeners:  # A crash may have followed the last checkpoint.
                if isinstance(listener, ReportCallback):
                    listener.save_model_and_report(model, limit.progress)
            name = "steps" if steps and limit.step >= steps else "max_minutes"
            message = f"This run finished at step {limit.step}. A larger `{name}` extends it."
    if not limit.is_finished:
        raise KeyboardInterrupt(f"Saved at step {limit.step}. The same command resumes.")
    console.log_info(message)
    return model


@contextlib.contextmanager
def _open_directory(
    task: TrainingTask[Any, Any], steps: int | None, precision: str
) -> Iterator[None]:
    """Locks the run directory and writes config.json, unless it holds a different run."""
    run_config = {
        "model": task.NAME,
        "config": dataclasses.asdict(task.config),
        "training": {"batch_size": task.batch_size, "init_from": task.run.init_from}
        | task.get_settings(),
        "data": {
            name: f"{len(source)} images ({source.compute_fingerprint()})"
            for name, source in task.sources.items()
        },
        "reads_all_splits": task.reads_all_splits,
        "last_command": {name: specs.make_absolute(spec) for name, spec in task.get_specs().items()}
        | {"steps": steps, "max_minutes": task.run.max_minutes, "precision": precision},
    }
    with task.directory.acquire_lock():
        resume.validate_same_run(task.directory, run_config, type(task.config), task.sources)
        task.directory.write_config(run_config)
        yield


def _solve_task(task: TrainingTask[Any, Any], precision: str, is_chief: bool) -> Any:
    """Needs no checkpoint: the same command gives the same model again."""
    with task.strategy.scope():
        model = task.build_model(precision)
        model.saved_dtype = "float32"
    task.prepare_model(model)
    if is_chief:
        report = ReportCallback(
            task.directory, tf.summary.create_noop_writer(), task.summarize_checkpoint, None
        )
        report.save_model_and_report(model, 1.0)
    return model


def _restore_model(task: TrainingTask[Any, Any], precision: str) -> tuple[Any, dict[str, Any]]:
    """Returns the model at its last checkpoint or its initialization, and the trainer's state."""
    with task.strategy.scope():
        model = task.build_model(precision)
        model.saved_dtype = "float32"
        model.compile()
    state = checkpoints.restore_checkpoint(model, task.directory.checkpoints)
    if not state and task.directory.model.exists():
        raise InputError(
            f"{task.directory.path} has a trained model but no checkpoint to resume from. "
            "Choose another `run_dir`."
        )
    if not state and task.initial_model:
        warm_start.copy_weights(task.initial_model, model)
    task.prepare_model(model)
    return model, state


def _build_listeners(
    task: TrainingTask[Any, Any], limit: TrainingLimit, resources: contextlib.ExitStack
) -> list[RunListener]:
    """Returns the listeners in order. The report can be rebuilt, so it follows the checkpoint."""
    directory, policy = task.directory, task.selection_policy
    writer = tf.summary.create_file_writer(str(directory.tensorboard))
    resources.callback(writer.close)
    tracker = BestModelTracker(directory.checkpoints, policy) if policy else None
    return [
        BeforeSaveCallback(task.before_save),
        *([tracker] if tracker else []),
        MetricsLogger(directory, writer),
        CheckpointCallback(directory.checkpoints, limit),
        ReportCallback(directory, writer, task.summarize_checkpoint, tracker),
    ]


def _fit_model(
    task: TrainingTask[Any, Any],
    model: keras.Model,
    limit: TrainingLimit,
    listeners: list[RunListener],
) -> None:
    scheduler = EventScheduler(limit, task.run.checkpoint_every, task.selection_policy, listeners)
    dataset = pipeline.distribute_dataset(
        task.get_batch, task.batch_size, limit.step, task.strategy
    )
    model.train_function = train_step.RunStepFunction(model, model.train_step)
    with _stop_on_signals(limit):
        model.fit(
            dataset,
            steps_per_epoch=_UNLIMITED_STEPS,
            shuffle=False,
            callbacks=[limit, scheduler, *listeners],
            verbose=0,
        )


def _estimate_shutdown_seconds(model: keras.Model) -> float:
    """Covers tracing the samples, the exit, and two files of weights and Adam slots at 100 MB/s."""
    return float(8 + model.count_params() * 4 * 3 * 2 / 100e6)


@contextlib.contextmanager
def _stop_on_signals(limit: TrainingLimit) -> Iterator[None]:
    """Makes SIGINT and SIGTERM stop the run after the current step, which saves a checkpoint."""

    def handle_signal(number: int, frame: Any) -> None:
        limit.interrupted = True

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, handle_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
