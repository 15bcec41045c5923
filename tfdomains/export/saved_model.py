"""Writes a SavedModel for TF Serving, and runs it as the server does."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tfdomains import console
from tfdomains.export import xla
from tfdomains.export.signatures import Endpoint


def write_saved_model(signatures: Mapping[str, Endpoint], directory: Path) -> None:
    """Writes and checks `signatures`. The first is also `serving_default`."""
    _write_archive(signatures, directory)
    xla.disable_compilation(directory)
    xla.check_absent(directory)
    default = {"serving_default": next(iter(signatures.values()))}
    # A warm-up request that fails would stop the server from loading the model.
    runnable = {name: e for name, e in {**default, **signatures}.items() if e.expected_outputs}
    _write_warmup_requests(runnable, directory / "assets.extra" / "tf_serving_warmup_requests")
    with open_session(directory) as predict:
        for name, endpoint in runnable.items():
            if name in signatures:
                endpoint.check_outputs(name, predict(name, endpoint.example_inputs))


@contextlib.contextmanager
def open_session(directory: Path) -> Iterator[Callable[[str, Mapping[str, Any]], Any]]:
    """Yields predict(signature_name, inputs), on a CPU session that has loaded the `serve` tag."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0})
    with contextlib.closing(tf.compat.v1.Session(graph=tf.Graph(), config=config)) as session:
        with console.suppress_native_stderr():  # Also hides the deprecation warning for sessions.
            meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], str(directory))

        def predict(name: str, inputs: Mapping[str, Any]) -> Any:
            signature = meta_graph.signature_def[name]
            feeds = {info.name: inputs[key] for key, info in signature.inputs.items()}
            return session.run({key: info.name for key, info in signature.outputs.items()}, feeds)

        yield predict


def _write_archive(signatures: Mapping[str, Endpoint], directory: Path) -> None:
    """Saves the functions, their assets, and only the variables that they read."""
    archive = keras.export.ExportArchive()
    for name, endpoint in signatures.items():
        input_signature = endpoint.get_input_signature(dynamic_size=True)
        archive.add_endpoint(name, endpoint.function, input_signature)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    archive.write_out(str(directory), options, verbose=False)
    (asset_directory := directory / "assets").mkdir(exist_ok=True)
    for endpoint in signatures.values():
        for file_name, text in endpoint.assets.items():
            (asset_directory / file_name).write_text(text, "utf-8", errors="backslashreplace")


def _write_warmup_requests(signatures: Mapping[str, Endpoint], path: Path) -> None:
    path.parent.mkdir()
    with tf.io.TFRecordWriter(str(path)) as records:
        for name, endpoint in signatures.items():
            log = prediction_log_pb2.PredictionLog()
            log.predict_log.request.model_spec.signature_name = name
            for key, array in endpoint.example_inputs.items():
                log.predict_log.request.inputs[key].CopyFrom(tf.make_tensor_proto(array))
            records.write(log.SerializeToString())
