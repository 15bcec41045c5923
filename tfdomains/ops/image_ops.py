"""Validates and converts image batches, which are uint8 or floats in [-1, 1]."""

import keras
import numpy as np
from keras import ops
from PIL import Image

from tfdomains.errors import InputError
from tfdomains.types import Tensor

# Resampling and noise exceed [-1, 1] slightly; values in 0..255 exceed this bound.
MAX_FLOAT_MAGNITUDE = 2.0
RANGE_RULE = "Float images must lie in [-1, 1]: pass uint8, or images / 127.5 - 1"
_LUMA = (0.299, 0.587, 0.114)


def is_uint8(images: Tensor) -> bool:
    return keras.backend.standardize_dtype(images.dtype) == "uint8"


def validate_format(images: Tensor) -> None:
    """Raises `InputError` unless `images` has rank 4 and is uint8 or floating point."""
    if len(images.shape) != 4:
        raise InputError(
            f"Images must be [batch, height, width, channels], got shape {tuple(images.shape)}."
        )
    if not (is_uint8(images) or keras.backend.is_float_dtype(images.dtype)):
        dtype = keras.backend.standardize_dtype(images.dtype)
        raise InputError(f"Images must be uint8 or floats in [-1, 1], got {dtype}.")


def validate_images(images: Tensor) -> None:
    """Raises `InputError` for a concrete batch with an invalid shape, dtype or range."""
    validate_format(images)
    if is_uint8(images):
        return
    magnitude = np.abs(ops.convert_to_numpy(images)).max(initial=0)
    if not magnitude <= MAX_FLOAT_MAGNITUDE:
        raise InputError(f"{RANGE_RULE}; got a value of magnitude {magnitude:g}.")


def to_float(images: Tensor) -> Tensor:
    """Returns float32 in [-1, 1]."""
    floats = ops.cast(images, "float32")
    return floats / 127.5 - 1 if is_uint8(images) else floats


def to_uint8(images: Tensor) -> Tensor:
    values = (ops.cast(images, "float32") + 1) * 127.5
    return ops.cast(ops.clip(ops.round(values), 0, 255), "uint8")


def to_float_array(images: Tensor) -> np.ndarray:
    """Returns a batch of either dtype as a NumPy array of floats."""
    return ops.convert_to_numpy(to_float(images))


def to_uint8_array(images: Tensor) -> np.ndarray:
    """Returns a batch of either dtype as a NumPy array of uint8."""
    return ops.convert_to_numpy(images if is_uint8(images) else to_uint8(images))


def match_dtype(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Returns the float `outputs` as uint8 if `inputs` is uint8, else as float32."""
    return to_uint8(outputs) if is_uint8(inputs) else ops.cast(outputs, "float32")


def convert_channels(images: Tensor, channels: int) -> Tensor:
    """Returns float images with `channels` channels. A different count goes through grayscale."""
    input_channels = images.shape[-1]
    if input_channels == channels:
        return images
    weights = _LUMA if input_channels == 3 else (1 / input_channels,) * input_channels
    matrix = np.repeat(np.array(weights, "float32")[:, None], channels, axis=1)
    return ops.matmul(images, ops.cast(matrix, images.dtype))


def resize_images(images: Tensor, size: int) -> Tensor:
    """Returns float images as `size` x `size` squares, by the bicubic filter used for files.

    A static size uses two matrix products, because XLA cannot compile an antialiased resize.
    """
    _, height, width, _ = images.shape
    if (height, width) == (size, size):
        return images
    if height is None or width is None:
        return ops.clip(ops.image.resize(images, (size, size), "bicubic", antialias=True), -1, 1)
    rows, columns = (
        np.asarray(
            Image.fromarray(np.eye(n, dtype="float32")).resize((size, n), Image.Resampling.BICUBIC)
        )
        for n in (height, width)
    )
    images = ops.einsum("nhwc,hy->nywc", images, rows)
    return ops.clip(ops.einsum("nywc,wx->nyxc", images, columns), -1, 1)


def box_filter(images: Tensor, size: int) -> Tensor:
    """Returns `ops.average_pool(images, size, 1, "same")`, which is slow with few channels."""
    for _ in range(2):  # Each pass treats a whole row as the channels, and swaps the two axes.
        count, height, width, channels = ops.shape(images)
        rows = ops.reshape(images, (count, height, 1, width * channels))
        pooled = ops.average_pool(rows, (size, 1), 1, "same")
        images = ops.transpose(ops.reshape(pooled, (count, height, width, channels)), (0, 2, 1, 3))
    return images
