"""Adapts a user's .keras model, SavedModel or ONNX file to one calling convention."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfdomains import console
from tfdomains.errors import InputError
from tfdomains.models import pretrained, torch_weights
from tfdomains.models.adversarial_model import AdversarialModel
from tfdomains.ops import image_ops
from tfdomains.saving import keras_file
from tfdomains.types import Tensor
from tfinvauto.downstream import pixel_ranges
from tfinvauto.downstream.onnx_model import OnnxModel
from tfinvauto.options import IMAGENET_PIXELS, PIXEL_RANGES, is_onnx_file


class TaskModel(NamedTuple):
    """Takes floats in [-1, 1] of any size and channels, and converts them to the input spec."""

    function: Callable[[Tensor], Any]
    input_spec: tf.TensorSpec
    pixel_range: str
    class_names: Sequence[str] = ()  # If the model stores them.
    column: str = ""  # The label column. The output with this name is returned first.

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Returns the outputs in float32: the model's floats, or else its integers."""
        outputs = self.function(self._convert_images(images))
        if self.column and isinstance(outputs, dict):
            outputs = self._move_column_first(outputs)
        return [tf.cast(output, tf.float32) for output in _select_numeric_outputs(outputs)]

    @property
    def batch_size(self) -> int | None:
        return self.input_spec.shape[0]

    @property
    def is_traceable(self) -> bool:
        return not isinstance(self.function, OnnxModel)

    @property
    def is_channels_first(self) -> bool:
        """The model's own layout. `input_spec` is always channels last."""
        return isinstance(self.function, OnnxModel) and self.function.is_channels_first

    def get_input_size(self, image_size: tuple[int, int]) -> tuple[int, int]:
        """Returns the height and width at which the model gets an image of `image_size`."""
        height, width = self.input_spec.shape[1:3].as_list() or (None, None)
        return height or image_size[0], width or image_size[1]

    def _move_column_first(self, outputs: dict[str, Tensor]) -> Any:
        if self.column in outputs:
            return outputs[self.column], {k: v for k, v in outputs.items() if k != self.column}
        if len(_select_numeric_outputs(outputs)) > 1:
            raise InputError(
                f"The task model has the outputs {', '.join(outputs)}. Give the labels' column "
                f"the name of the one to score, not {self.column}."
            )
        return outputs

    def _convert_images(self, images: Tensor) -> Tensor:
        shape, dtype = self.input_spec.shape, self.input_spec.dtype
        if dtype == tf.string:
            return tf.map_fn(
                tf.io.encode_png, image_ops.to_uint8(images), fn_output_signature=dtype
            )
        images = image_ops.convert_channels(images, 1 if shape.rank == 3 else shape[3] or 3)
        for axis, equation in (1, "nhwc,yh->nywc"), (2, "nhwc,xw->nhxc"):
            if shape[axis] not in (None, images.shape[axis]):
                weights = _build_resize_matrix(tf.shape(images)[axis], shape[axis])
                images = tf.einsum(equation, tf.cast(images, tf.float32), weights)
        if self.pixel_range == IMAGENET_PIXELS:
            pixels = torch_weights.standardize_images(images)
        else:
            low, high = PIXEL_RANGES[self.pixel_range]
            pixels = low + (images + 1) * ((high - low) / 2)
        pixels = tf.cast(pixels if dtype.is_floating else tf.round(pixels), dtype)
        return pixels[..., 0] if shape.rank == 3 else pixels


def load_task_model(name: str, pixel_range: str | None) -> TaskModel:
    """Opens a .keras file, a SavedModel, a directory of numbered SavedModels, or an ONNX file."""
    path = Path(name).expanduser()
    if not path.exists():
        raise InputError(f"The task model {path} does not exist.")
    if path.is_dir():
        return from_function(*_load_saved_model(path), pixel_range)
    if is_onnx_file(name):
        model = OnnxModel(path)
        if not pixel_range and model.input_spec.dtype.is_floating:
            raise InputError(
                f"{path} takes floats, whose range an ONNX file does not declare: give "
                "`task_pixels`. PyTorch models usually take imagenet or 0..1."
            )
        return from_function(model, [model.input_spec], pixel_range)
    return from_keras_model(keras_file.load_keras_file(path), pixel_range)


def from_keras_model(model: keras.Model, pixel_range: str | None) -> TaskModel:
    inputs = [tf.TensorSpec(x.shape, x.dtype) for x in getattr(model, "inputs", None) or ()]
    config = getattr(model, "config", None)  # This package's models have it instead of `inputs`.
    image_size = getattr(config, "image_size", None)
    if isinstance(model, AdversarialModel):
        pixel_range = pixel_range or "-1..1"
    task = from_function(
        lambda images: model(pretrained.pack_inputs(model, images), training=False),
        inputs or [tf.TensorSpec((None, image_size, image_size, 3))],
        pixel_range,
    )
    return task._replace(class_names=getattr(config, "class_names", ()))


def from_function(
    function: Callable[[Tensor], Any], inputs: Sequence[tf.TensorSpec], pixel_range: str | None
) -> TaskModel:
    """Validates the input spec. Without `pixel_range`, infers it from the dtype or the graph."""
    if len(inputs) != 1:
        raise InputError(f"The task model must have one input, got {len(inputs)}.")
    (spec,) = inputs
    if spec.dtype == tf.string:
        is_valid = spec.shape.rank == 1
    else:
        is_valid = spec.shape.rank in (3, 4) and spec.shape[3:].as_list() in ([], [None], [1], [3])
    if not is_valid:
        raise InputError(
            "The task model must take [batch, height, width] with 1 or 3 channels last, or a batch "
            f"of encoded images, got {spec.dtype.name} {spec.shape}."
        )
    is_float_rgb = spec.dtype.is_floating and spec.shape[3:].as_list() in ([None], [3])
    if pixel_range == IMAGENET_PIXELS and not is_float_rgb:
        raise InputError(
            f"`task_pixels={IMAGENET_PIXELS}` needs a task model that takes floats with 3 "
            f"channels, got {spec.dtype.name} {spec.shape}."
        )
    if not pixel_range and spec.dtype.is_floating:
        pixel_range = pixel_ranges.infer_pixel_range(function, spec)
    return TaskModel(function, spec, pixel_range or "0..255")


def _build_resize_matrix(input_size: Tensor, output_size: int) -> Tensor:
    """Returns the `[output_size, input_size]` weights of an antialiased bilinear resize.

    XLA cannot compile `tf.image.resize` with `antialias=True`, whose result this reproduces.
    """
    scale = tf.cast(input_size, tf.float32) / output_size
    output_centers = (tf.range(output_size, dtype=tf.float32)[:, None] + 0.5) * scale
    input_centers = tf.cast(tf.range(input_size), tf.float32) + 0.5
    weights = tf.nn.relu(1 - tf.abs(input_centers - output_centers) / tf.maximum(scale, 1))
    return weights / tf.reduce_sum(weights, axis=1, keepdims=True)


def _select_numeric_outputs(outputs: Any) -> list[Tensor]:
    numeric = [output for output in keras.tree.flatten(outputs) if output.dtype != tf.string]
    return [output for output in numeric if output.dtype.is_floating] or numeric


def _load_saved_model(path: Path) -> tuple[Callable[[Tensor], Any], list[tf.TensorSpec]]:
    versions = [directory for directory in path.iterdir() if directory.name.isdecimal()]
    path = max(versions, key=lambda directory: int(directory.name), default=path)
    try:
        with console.suppress_native_stderr():
            loaded = tf.saved_model.load(str(path))
        inputs = loaded.signatures["serving_default"].structured_input_signature[1]
    except (OSError, KeyError, RuntimeError, tf.errors.OpError) as error:
        raise InputError(f"Cannot open {path} as a SavedModel with serving_default.") from error

    # The closure keeps `loaded`, and therefore its weights, alive.
    def call_signature(images: Tensor) -> Any:
        return loaded.signatures["serving_default"](**dict.fromkeys(inputs, images))

    return call_signature, list(inputs.values())
