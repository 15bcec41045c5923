"""The `max_minutes` deadline, on a simulated clock."""

import types

import pytest

from tfdomains.training.callbacks.training_limit import TrainingLimit


def simulate_run(minutes, step_seconds, step=0, state=None, interrupt_at=None):
    """Returns the limit and each step's progress. Start-up takes 5 s and shutdown 8 s."""
    clock, progress = types.SimpleNamespace(now=5.0), []
    limit = TrainingLimit(None, minutes, step, state or {}, 0.0, 8.0, clock=lambda: clock.now)
    model = types.SimpleNamespace(
        stop_training=False, set_progress=lambda value, _: progress.append(value)
    )
    limit.set_model(model)
    while not (model.stop_training or limit.is_finished):
        batch = len(progress)
        limit.on_train_batch_begin(batch)
        clock.now += step_seconds
        limit.interrupted = batch == interrupt_at
        limit.on_train_batch_end(batch)
    return limit, progress


@pytest.mark.parametrize("step_seconds", [0.05, 0.5, 3.0])
def test_run_uses_its_time_and_leaves_enough_for_shutdown(step_seconds):
    limit, progress = simulate_run(10, step_seconds)

    assert 600 - 8 - 11 * step_seconds <= limit.seconds <= 600 - 8
    assert progress == sorted(progress) and progress[0] == 0 and progress[-1] > 0.9


def test_resumed_run_has_only_the_remaining_time():
    first, first_progress = simulate_run(10, 1.0, interrupt_at=299)
    second, second_progress = simulate_run(10, 1.0, first.step, first.get_state())

    assert not first.is_finished and second.is_finished
    assert 581 <= 5 + len(first_progress) + 5 + len(second_progress) <= 592
    assert second_progress[0] == pytest.approx(first_progress[-1], abs=0.01)


def test_finished_run_continues_only_with_a_larger_limit():
    first, _ = simulate_run(1, 0.1)

    assert simulate_run(1, 0.1, first.step, first.get_state())[1] == []
    assert len(simulate_run(2, 0.1, first.step, first.get_state())[1]) > 500
