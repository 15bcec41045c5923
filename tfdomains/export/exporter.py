"""Exports a model in any format, atomically and only if the self-check passes."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfdomains import atomic
from tfdomains.errors import InputError
from tfdomains.export import onnx_litert, saved_model, xla
from tfdomains.export.export_options import ExportOptions
from tfdomains.export.signatures import Endpoint
from tfdomains.ops import nn
from tfdomains.saving import variables

_SAVED_MODEL_FILE = "saved_model.pb"
_WRITE_ERRNOS = (
    *(errno.EFBIG, errno.ENOSPC, errno.EDQUOT, errno.EIO),
    *(errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR),
)


def get_next_version_path(base_directory: Path, options: ExportOptions) -> Path:
    """Returns the directory for the version after the highest one in `base_directory`."""
    if base_directory.is_file() or (base_directory / _SAVED_MODEL_FILE).exists():
        raise InputError(f"{base_directory} must be the directory of the numbered versions.")
    versions = [path for path in base_directory.glob("*") if path.name.isdecimal()]
    has_saved_model = any((version / _SAVED_MODEL_FILE).exists() for version in versions)
    if options.format in onnx_litert.SUFFIXES and has_saved_model:
        raise InputError(
            f"A server would fail on {options.format} in {base_directory}: change `output`."
        )
    return base_directory / str(1 + max((int(path.name) for path in versions), default=0))


def export_directory(model: Any, directory: Path, options: ExportOptions) -> None:
    """Writes a SavedModel, or a file for each network in the other formats."""
    if directory.is_file() or any(directory.glob("*")):
        raise InputError(f"{directory} exists: export under a new version number.")

    def write_endpoints(endpoints: Mapping[str, Endpoint]) -> None:
        if suffix := onnx_litert.SUFFIXES.get(options.format):
            for name, network in endpoints.items():
                path = temporary_directory / f"{name}{suffix}"
                onnx_litert.write_network(name, network, path, options.format)
        else:
            saved_model.write_saved_model(endpoints, temporary_directory)

    with (
        _translate_write_errors(directory),
        atomic.create_directory(directory) as temporary_directory,
    ):
        _export_float32_copy(model, options, write_endpoints)


def export_file(model: Any, path: Path, options: ExportOptions, network: str | None) -> None:
    """Writes `network`, by default the first, as ONNX or LiteRT."""
    if path.suffix != onnx_litert.SUFFIXES[options.format]:
        raise InputError(f"{path} must end in {onnx_litert.SUFFIXES[options.format]}.")

    def write_endpoints(networks: Mapping[str, Endpoint]) -> None:
        if (name := network or next(iter(networks))) not in networks:
            raise InputError(f"network must be one of {', '.join(networks)}, got {name!r}.")
        onnx_litert.write_network(name, networks[name], temporary_path, options.format)

    with _translate_write_errors(path), atomic.write_file(path) as temporary_path:
        _export_float32_copy(model, options, write_endpoints)


def _export_float32_copy(
    model: Any, options: ExportOptions, write_endpoints: Callable[[Mapping[str, Endpoint]], None]
) -> None:
    weights = model.get_weights()
    if not all(np.isfinite(weight).all() for weight in weights):
        raise InputError("The model has weights that are not finite.")
    is_portable = options.format in onnx_litert.SUFFIXES
    use_cpu_kernels = options.device == "cpu" and not is_portable

    def export_copy() -> None:
        # On a GPU, TF32 would put errors above the self-check's tolerance into the expected outputs
        # and the derived kernels. The device scope is not recorded in the exported graph.
        with tf.device("/CPU:0"):
            copy = model.from_config(model.get_config() | {"dtype": "float32"})
            copy.set_weights(weights)
            variables.finalize_layers(copy)
            with nn.target_device(cpu=use_cpu_kernels):
                endpoints = (
                    copy.get_export_networks() if is_portable else copy.get_serving_signatures()
                )
                xla.replace_convolutions(copy)  # Only now, so that the self-check covers it.
                write_endpoints(endpoints)

    # A new thread is outside any strategy's scope, in which each weight would be saved per device.
    with futures.ThreadPoolExecutor(1) as executor:
        executor.submit(export_copy).result()


@contextlib.contextmanager
def _translate_write_errors(destination: Path) -> Iterator[None]:
    """Raises a failed write as an OSError that names `destination`, not a temporary file.

    TensorFlow reports `errno` only in the message of an OpError. If the failed write was in the
    system's temporary directory, which the LiteRT converter uses, the error names that directory.
    """
    try:
        yield
    except (OSError, tf.errors.OpError) as error:
        message = str(error)
        code = next((code for code in _WRITE_ERRNOS if os.strerror(code) in message), None)
        if code is None:
            raise
        is_elsewhere = str(destination.parent) not in message and (
            os.path.join(tempfile.gettempdir(), tempfile.gettempprefix()) in message
        )
        path = tempfile.gettempdir() if is_elsewhere else str(destination)
        raise OSError(code, os.strerror(code), path) from error
