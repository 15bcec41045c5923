"""Caches the tensors that inference derives from weights, until a weight's value changes."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class KernelCache:
    """Compares float32 weights on the CPU with their values at the last computation."""

    def __init__(self) -> None:
        self._entry: tuple[list[np.ndarray], Any] | None = None
        self._lock = threading.Lock()

    def get_kernels(self, weights: Sequence[keras.Variable], compute: Callable[[], Any]) -> Any:
        # Tensors are immutable, so a view of one is a snapshot that needs no copy.
        values = [np.asarray(memoryview(tf.convert_to_tensor(weight))) for weight in weights]
        with self._lock:
            if self._entry is None or not all(
                map(np.array_equal, self._entry[0], values, strict=True)
            ):
                self._entry = None  # Frees the old kernels before the new ones are allocated.
                self._entry = values, compute()
            return self._entry[1]
