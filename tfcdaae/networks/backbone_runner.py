"""Runs a frozen backbone on batches outside a graph, by the fastest route."""

import functools
import os
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfdomains import keras_internals
from tfdomains.models import pretrained
from tfdomains.ops import nn, precision
from tfdomains.types import Tensor

_CHUNK_SIZE = 4
BATCH_SIZE = _CHUNK_SIZE * max(4, os.process_cpu_count() or 1)
_MIN_COMPILED_COUNT = 16  # Fewer images take less time than compiling saves.


class BackboneRunner:
    """Compiles a transformer with XLA, whose float32 matrix product is faster on a CPU.

    XLA's convolutions are slower than TensorFlow's, and a user's layers may not compile at all.
    """

    def __init__(self, network: keras.Layer, run_network: Callable[[Tensor], Tensor]) -> None:
        layers = keras_internals.get_sublayers(network, recursive=True)
        self._suits_xla = (
            nn.is_tensorflow_cpu()
            and network.compute_dtype == "float32"
            and any(
                pretrained.is_from_hub(layer) and "Attention" in type(layer).__name__
                for layer in layers
            )
        )
        self._get_graph = functools.cache(
            lambda spec: tf.function(run_network, [spec], autograph=False).get_concrete_function()
        )
        self._compiled = tf.function(run_network, jit_compile=True, autograph=False)
        self._input_count = 0

    def run_batch(self, inputs: Any) -> np.ndarray:
        """Returns `run_network(inputs)`, computed in chunks on several threads."""
        inputs = np.asarray(inputs)
        self._input_count += len(inputs)
        spec = tf.TensorSpec((None, *inputs.shape[1:]), inputs.dtype)
        if not nn.is_tensorflow_cpu():
            with precision.disable_tf32():
                return np.asarray(self._get_graph(spec)(inputs))
        is_compiled = self._suits_xla and self._input_count >= _MIN_COMPILED_COUNT
        function = self._compiled if is_compiled else self._get_graph(spec)
        padding = [(0, -len(inputs) % _CHUNK_SIZE if is_compiled else 0)]  # XLA has one shape.
        padded = np.pad(inputs, padding + [(0, 0)] * (inputs.ndim - 1))
        chunks = np.split(padded, range(_CHUNK_SIZE, len(padded), _CHUNK_SIZE))
        return map_in_threads(function, chunks)[: len(inputs)]


def map_in_threads(function: Callable[[Any], Tensor], chunks: Iterable[np.ndarray]) -> np.ndarray:
    with futures.ThreadPoolExecutor(os.process_cpu_count()) as pool:
        return np.concatenate(list(pool.map(function, chunks)))
