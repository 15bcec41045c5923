"""The "tfdomains" logger and progress bars, which corrupt neither each other nor data on stdout."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import tqdm


class _ConsoleHandler(logging.Handler):
    """Writes above any progress bar: warnings to stderr, other messages to stdout."""

    def __init__(self) -> None:
        super().__init__()
        self.data_streams: list[TextIO] = []
        self.format_text: Callable[[str], str] = str

    def emit(self, record: logging.LogRecord) -> None:
        uses_stderr = record.levelno >= logging.WARNING or sys.stdout in self.data_streams
        text = self.format_text(record.getMessage())
        tqdm.tqdm.write(text, file=sys.stderr if uses_stderr else sys.stdout)
        sys.stdout.flush()


_handler = _ConsoleHandler()
_logger = logging.getLogger("tfdomains")
_logger.addHandler(_handler)
_logger.setLevel(_logger.level or logging.INFO)
_logger.propagate = False

log_info, log_warning = _logger.info, _logger.warning


def reserve_stdout() -> None:
    """Sends all later messages to stderr, because the current stdout carries an output file."""
    _handler.data_streams.append(sys.stdout)


@contextlib.contextmanager
def format_messages(format_text: Callable[[str], str]) -> Iterator[None]:
    """Applies `format_text` to each message that is logged inside the scope."""
    previous, _handler.format_text = _handler.format_text, format_text
    try:
        yield
    finally:
        _handler.format_text = previous


def show_progress(items: Iterable[Any] | None = None, **settings: Any) -> tqdm.tqdm:
    """Returns a progress bar that appears after a delay. In a log file it updates every 30 s."""
    intervals = {"delay": 2} if sys.stderr.isatty() else {"delay": 30, "mininterval": 30}
    return tqdm.tqdm(items, leave=False, maxinterval=30, **intervals, **settings)


@contextlib.contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discards stderr: TensorFlow's native libraries log before they read any log setting."""
    stderr_copy = os.dup(2)
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr_copy, 2)
        os.close(stderr_copy)
