"""Infers the pixel range that a task model expects, from the first operations of its graph.

A Keras model and its SavedModel have the same graph, so they get the same range.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import convert_to_constants

from tfdomains import console
from tfdomains.errors import InputError
from tfdomains.types import Tensor

# 1/255, 1/127.5 and ImageNet's 1/58 are below it; the smallest luma weight, 0.07, is above.
_MAX_BYTE_GAIN = 0.05
_MIN_BYTE_OFFSET = 10  # Such as ImageNet's mean, in 0..255.
_END_OF_PREPROCESSING = re.compile(r"Conv|MatMul|Einsum|^Shape|^Size$|^Rank$")
_OPAQUE_OPS = re.compile(r"PartitionedCall|XlaCallModule|If$|While$|Case$")
_ARITHMETIC_OPS = frozenset({"Mul", "RealDiv", "Add", "AddV2", "BiasAdd", "Sub"})


def infer_pixel_range(function: Callable[[Tensor], Any], spec: tf.TensorSpec) -> str:
    """Returns "0..255" if `function` scales or centers bytes before its first weights.

    Otherwise returns "-1..1". Raises `InputError` if its preprocessing cannot be inspected.
    """
    try:
        with console.suppress_native_stderr():
            graph = tf.function(function, autograph=False).get_concrete_function(spec)
            frozen_function = convert_to_constants.convert_variables_to_constants_v2(
                graph, lower_control_flow=False, aggressive_inlining=True
            )
            pixel_range = _trace_preprocessing(frozen_function, spec)
    except ValueError, TypeError, KeyError, tf.errors.OpError:
        pixel_range = None
    if pixel_range is None:
        raise InputError("Cannot infer the pixel range of the task model: give `task_pixels`.")
    return pixel_range


def _trace_preprocessing(frozen_function: Any, spec: tf.TensorSpec) -> str | None:
    """Traces the input through a frozen graph. Returns None if control flow hides the range."""
    # Inlining gives constants a control dependency on the input, so it must be fed.
    zeros = tf.zeros([size or 1 for size in spec.shape], spec.dtype)
    gains = {
        frozen_function.inputs[0].name: 1.0
    }  # Preprocessing tensors' gain relative to the input.
    input_dependent, is_opaque = set(gains), False
    for operation in frozen_function.graph.get_operations():  # In topological order.
        constants = [tensor for tensor in operation.inputs if tensor.name not in input_dependent]
        if len(constants) < len(operation.inputs):
            input_dependent.update(tensor.name for tensor in operation.outputs)
        gain = next((gains[t.name] for t in operation.inputs if t.name in gains), None)
        if gain is None or _END_OF_PREPROCESSING.search(operation.type):
            continue
        if _OPAQUE_OPS.search(operation.type):
            is_opaque = True
            continue
        if operation.type in _ARITHMETIC_OPS and constants:
            magnitude = float(
                np.abs(frozen_function.prune(frozen_function.inputs[0], constants[0])(zeros)).max()
            )
            if operation.type == "Mul":
                gain *= magnitude
            elif operation.type == "RealDiv":
                gain /= magnitude or 1
            elif gain == 1 and magnitude > _MIN_BYTE_OFFSET:
                return "0..255"
            if 0 < gain < _MAX_BYTE_GAIN:
                return "0..255"
        elif operation.type in ("Mul", "RealDiv") or any(
            t.dtype.is_floating and t.name in input_dependent and t.name not in gains
            for t in operation.inputs
        ):
            continue  # A data-dependent scale, or a skip connection past the first weights.
        gains.update(dict.fromkeys((tensor.name for tensor in operation.outputs), gain))
    return None if is_opaque else "-1..1"
