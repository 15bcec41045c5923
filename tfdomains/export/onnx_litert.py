"""ONNX and LiteRT files of one network, by Keras's exporters, each checked in its runtime."""

from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdomains import console, extras
from tfdomains.export.signatures import Endpoint
from tfdomains.types import Tensor

SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}


def write_network(name: str, network: Endpoint, path: Path, format: str) -> None:
    """Writes and checks `network`, which must have one input and one output."""
    (images,), (key,) = network.example_inputs.values(), network.expected_outputs
    run_file = _run_onnx if format == "onnx" else _run_litert
    runtime = _import_runtime(format)

    class Network(keras.Model):
        def call(self, images: Tensor) -> Tensor:
            return network.function(images)[key]

    model = Network(dtype="float32")
    model(images)
    with console.suppress_native_stderr():
        model.export(str(path), format, False, network.get_input_signature(dynamic_size=False))
        outputs = np.concatenate([run_file(runtime, path, image[None]) for image in images])
    network.check_outputs(name, {key: outputs})


def _import_runtime(format: str) -> Any:
    if format == "litert":
        return extras.import_extra("ai_edge_litert.interpreter", format)
    runtime = extras.import_onnx_runtime()  # First, since the converter may import it too.
    extras.import_extra("tf2onnx", format)
    return runtime


def _run_onnx(runtime: Any, path: Path, images: np.ndarray) -> Any:
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {session.get_inputs()[0].name: images})[0]


def _run_litert(runtime: Any, path: Path, images: np.ndarray) -> Any:
    runner = runtime.Interpreter(str(path)).get_signature_runner("serving_default")
    (outputs,) = runner(images=images).values()
    return outputs
