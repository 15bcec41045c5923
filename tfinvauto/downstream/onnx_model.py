"""Runs a user's ONNX file in ONNX Runtime, as a function of channels-last images."""

import collections
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfdomains import extras
from tfdomains.errors import InputError
from tfdomains.types import Tensor

_DTYPES = {
    "tensor(float)": tf.float32,
    "tensor(float16)": tf.float16,
    "tensor(double)": tf.float64,
    "tensor(uint8)": tf.uint8,
    "tensor(int32)": tf.int32,
    "tensor(int64)": tf.int64,
}
_FATAL_LOG_LEVEL = 4  # Errors are also raised, and would be printed twice.


class OnnxModel:
    """An inference session. It runs only eagerly, and has no gradient.

    Attributes:
        is_channels_first: Whether the file's input is NCHW, as it is unless its shape shows NHWC.
        input_spec: The file's input, as NHWC.
    """

    def __init__(self, path: Path) -> None:
        self._session = _open_session(path)
        if len(inputs := self._session.get_inputs()) != 1:
            names = ", ".join(node.name for node in inputs)
            raise InputError(f"The task model must have one input, got {len(inputs)}: {names}.")
        (node,) = inputs
        shape = [size if isinstance(size, int) and size > 0 else None for size in node.shape]
        is_valid = len(shape) == 4 and node.type in _DTYPES
        self.is_channels_first = is_valid and (shape[1] in (1, 3) or shape[3] not in (1, 3))
        if self.is_channels_first:
            shape.append(shape.pop(1))
        if not is_valid or shape[3] not in (None, 1, 3):
            raise InputError(
                "An ONNX task model must take NCHW or NHWC images with 1 or 3 channels, got "
                f"{node.type} {node.shape}."
            )
        self.input_spec = tf.TensorSpec(shape, _DTYPES[node.type])
        self._input_name = node.name

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        """Returns the tensor outputs by name, in the file's order."""
        batch = np.moveaxis(images, 3, 1) if self.is_channels_first else np.asarray(images)
        try:
            outputs = self._session.run(None, {self._input_name: np.ascontiguousarray(batch)})
        except Exception as error:  # ONNX Runtime's exceptions have no common class.
            raise InputError(
                f"The task model fails on an input of shape {list(batch.shape)}: "
                f"{_get_cause(error)}. If it needs a certain size, export it with that size."
            ) from error
        return collections.OrderedDict(  # `keras.tree.flatten` sorts the keys of a plain dict.
            (node.name, tf.constant(output))
            for node, output in zip(self._session.get_outputs(), outputs, strict=True)
            if isinstance(output, np.ndarray)
        )


def _open_session(path: Path) -> Any:
    runtime = extras.import_onnx_runtime()
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_LOG_LEVEL
    # Idle threads would spin while TensorFlow translates the next batch.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(f"Cannot open {path} as an ONNX model: {_get_cause(error)}.") from error


def _get_cause(error: Exception) -> str:
    """Returns ONNX Runtime's message on one line, without its status code."""
    return " ".join(str(error).split(" : ", 3)[-1].split()).rstrip(".")
