"""Keeps XLA out of exports: TF Serving disables it by default, and tf2onnx cannot convert it.

Keras compiles every grouped or channels-first convolution with XLA.
"""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
from keras import ops
from tensorflow.core.protobuf import saved_model_pb2

from tfdomains.errors import InputError
from tfdomains.types import Tensor

_MUST_COMPILE = "_XlaMustCompile"
_CONVOLUTION_LAYERS = keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D


def replace_convolutions(model: keras.Model) -> None:
    """Makes the convolution layers of `model` compute the same result without XLA."""
    for layer in model._flatten_layers():
        is_convolution = isinstance(layer, _CONVOLUTION_LAYERS)
        if is_convolution and (layer.groups > 1 or layer.data_format == "channels_first"):
            layer.convolution_op = functools.partial(_convolve_without_xla, layer)


def disable_compilation(directory: Path) -> None:
    """Turns the compiled functions of the SavedModel in `directory` into ordinary functions.

    This covers custom layers that call `keras.ops.conv` themselves. The functions keep their
    `_noinline` attribute: without it, Grappler fuses a grouped convolution with its bias into an
    operation that does not support groups.
    """
    saved_model = _read_proto(directory)
    compiled = [
        definition
        for _, definition in _iterate_definitions(saved_model)
        if _must_compile(definition)
    ]
    for definition in compiled:
        del definition.attr[_MUST_COMPILE]
    if compiled:
        (directory / "saved_model.pb").write_bytes(saved_model.SerializeToString())
        (directory / "fingerprint.pb").unlink(missing_ok=True)  # Optional, and now stale.


def check_absent(directory: Path) -> None:
    """Raises InputError if any function or operation of the SavedModel needs XLA."""
    for name, definition in _iterate_definitions(_read_proto(directory)):
        if _must_compile(definition) or name.startswith(("Xla", "_Xla")):
            raise InputError(f"Cannot export {name}: it needs XLA, which TF Serving disables.")


def _convolve_without_xla(layer: keras.Layer, inputs: Tensor, kernel: Tensor) -> Tensor:
    """Uses a depthwise convolution if each group has one channel, else a convolution per group."""
    is_channels_first = layer.data_format == "channels_first"
    if is_channels_first:
        inputs = ops.moveaxis(inputs, 1, -1)
    arguments = layer.strides, layer.padding, "channels_last", layer.dilation_rate
    if kernel.shape[-2] == 1 and layer.rank <= 2 and len(set(layer.strides)) == 1:
        kernel = ops.reshape(kernel, (*layer.kernel_size, layer.groups, -1))
        outputs = ops.depthwise_conv(inputs, kernel, *arguments)
    else:
        splits = (ops.split(tensor, layer.groups, axis=-1) for tensor in (inputs, kernel))
        groups = zip(*splits, strict=True)
        outputs = ops.concatenate([ops.conv(*group, *arguments) for group in groups], axis=-1)
    return ops.moveaxis(outputs, -1, 1) if is_channels_first else outputs


def _read_proto(directory: Path) -> Any:
    return saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())


def _iterate_definitions(saved_model: Any) -> Iterator[tuple[str, Any]]:
    """Yields each FunctionDef with its name, and each NodeDef with its operation's name."""
    for meta_graph in saved_model.meta_graphs:
        yield from ((node.op, node) for node in meta_graph.graph_def.node)
        for function in meta_graph.graph_def.library.function:
            yield function.signature.name, function
            yield from ((node.op, node) for node in function.node_def)


def _must_compile(definition: Any) -> bool:
    return _MUST_COMPILE in definition.attr and definition.attr[_MUST_COMPILE].b
