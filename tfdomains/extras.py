"""Imports the dependencies that are optional or need configuration first."""

import importlib
import os
from types import ModuleType

from tfdomains.errors import InputError


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs an extra: pip install 'tfdomains[{extra}]'.") from error


def import_onnx_runtime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It uploads events by default.
    return importlib.import_module("onnxruntime")
