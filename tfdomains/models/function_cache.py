"""Runs a model's inference methods as cached `tf.function` graphs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfdomains.models.kernel_cache import KernelCache
from tfdomains.ops import nn, precision


class FunctionCache:
    def __init__(self) -> None:
        self._functions: dict[Any, Callable[..., Any]] = {}
        self._kernel_cache = KernelCache()

    def run(self, method: Callable[..., Any], *inputs: Any, **settings: Any) -> Any:
        """Returns `method(*inputs, **settings)` as NumPy arrays, or as tensors during tracing."""
        inputs = tuple(map(_convert_input, inputs))
        if is_tracing():
            return method(*inputs, **settings)
        with precision.disable_tf32():
            outputs = self._get_function(method, **settings)(*inputs)
        return to_output(outputs)

    def get_kernels(self, method: Callable[[], Any], weights: Sequence[keras.Variable]) -> Any:
        """Returns the cached `method()`, which reads only `weights`, or None if not cacheable."""
        if is_tracing() or any(w.dtype != "float32" for w in weights) or not nn.is_tensorflow_cpu():
            return None
        return self._kernel_cache.get_kernels(weights, self._get_function(method))

    def clear_kernel_cache(self) -> None:
        self._kernel_cache = KernelCache()

    def _get_function(self, method: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
        function = functools.partial(method, **settings)
        if keras.backend.backend() != "tensorflow":
            return function
        key = (method.__name__, *settings.items())
        if key not in self._functions:
            self._functions.setdefault(key, trace_function(function))  # Threads may race.
        return self._functions[key]


def trace_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` as a graph that mixed image sizes do not retrace for every call."""
    return tf.function(function, reduce_retracing=True, autograph=False)


def is_tracing() -> bool:
    """Returns whether the caller runs inside `tf.function` or `Dataset.map`."""
    return keras.backend.backend() == "tensorflow" and not tf.executing_eagerly()


def to_output(tensors: Any) -> Any:
    """Returns nested tensors as NumPy arrays, or unchanged during tracing."""
    return tensors if is_tracing() else keras.tree.map_structure(ops.convert_to_numpy, tensors)


def _convert_input(values: Any) -> Any:
    if isinstance(values, dict):
        return {key: _convert_input(value) for key, value in values.items()}
    if not hasattr(values, "dtype"):  # Nested kernels, or None.
        return values
    is_float = keras.backend.is_float_dtype(values.dtype)
    return ops.convert_to_tensor(values, "float32" if is_float else None)
