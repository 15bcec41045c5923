"""The progress bar's estimate of the remaining time."""

import re
import sys
import types

import pytest
import tqdm

from tfdomains.training.callbacks.progress_bar import ProgressBar


@pytest.mark.parametrize("is_terminal", [False, True])
def test_remaining_time_follows_a_slower_phase(is_terminal, monkeypatch, capsys):
    limit = types.SimpleNamespace(progress=0.0, seconds=0.0)
    monkeypatch.setattr(tqdm.std, "time", lambda: limit.seconds)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    progress_bar = ProgressBar(limit)
    for step, seconds in enumerate([0.05] * 2000 + [0.5] * 600):
        limit.seconds += seconds
        limit.progress = (step + 1) / 5000
        progress_bar.on_train_batch_end(step)
    minutes, seconds = re.findall(r"(\d+):(\d+) left", capsys.readouterr().err)[-1]
    progress_bar.close()
    assert 60 * int(minutes) + int(seconds) == pytest.approx(2400 * 0.5, rel=0.05)
