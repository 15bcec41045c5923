"""Disables TF32, whose 10-bit mantissa is too short for the core's inverse and for 16-bit data."""

import contextlib
import threading
from collections.abc import Iterator

import tensorflow as tf

_lock = threading.Lock()
_saved_settings: list[bool] = []  # One for each open scope. The first is the caller's.


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """Runs float32 products at full precision. Scopes may nest, and overlap between threads."""
    settings = tf.config.experimental
    with _lock:
        _saved_settings.append(settings.tensor_float_32_execution_enabled())
        settings.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            settings.enable_tensor_float_32_execution(_saved_settings.pop())
