"""How often a run writes its report, on a simulated clock."""

import types

import pytest

from tfdomains.training.callbacks import report
from tfdomains.training.callbacks.event_scheduler import EventScheduler

STEP_COUNT = 3600  # Of one second each.


@pytest.fixture
def simulate_run(monkeypatch):
    def simulate(report_seconds, checkpoint_every=None):
        """Returns the steps that have a checkpoint, and those that have a report."""
        limit, events, report_steps = types.SimpleNamespace(seconds=0, step=0, progress=0), [], []
        monkeypatch.setattr(report, "time", types.SimpleNamespace(monotonic=lambda: limit.seconds))

        def save_model_and_report(*_):
            report_steps.append(limit.step)
            limit.seconds += report_seconds

        callback = report.ReportCallback(None, None, None, None)
        callback.save_model_and_report = save_model_and_report
        recorder = types.SimpleNamespace(on_event=events.append)
        scheduler = EventScheduler(limit, checkpoint_every, None, [recorder, callback])
        scheduler._read_metrics = dict
        model = types.SimpleNamespace(progress=types.SimpleNamespace(assign=float))
        scheduler.set_model(model)
        for limit.step in range(1, STEP_COUNT + 1):
            limit.seconds += 1
            model.stop_training = limit.step == STEP_COUNT
            scheduler.on_train_batch_end(limit.step)
        return [event.step for event in events if event.is_checkpoint], report_steps

    return simulate


def test_slow_report_takes_5_percent_of_the_time_and_ends_the_run(simulate_run):
    checkpoint_steps, report_steps = simulate_run(report_seconds=30)

    assert len(checkpoint_steps) >= STEP_COUNT / 120
    assert report_steps[0] == 120 and report_steps[-1] == STEP_COUNT
    assert 0.04 < 30 * len(report_steps[1:-1]) / STEP_COUNT <= 0.05


@pytest.mark.parametrize(("report_seconds", "checkpoint_every"), [(5, None), (30, 100)])
def test_fast_or_requested_report_follows_every_checkpoint(
    simulate_run, report_seconds, checkpoint_every
):
    checkpoint_steps, report_steps = simulate_run(report_seconds, checkpoint_every)

    assert report_steps == checkpoint_steps and len(report_steps) >= 30
