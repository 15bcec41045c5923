"""Bilinear upsampling for images whose size is known only when a graph runs."""

import keras
from keras import ops

from tfdomains.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="tfinvauto")
class BilinearUpsampling2D(keras.layers.Layer):
    """Doubles height and width as a bilinear `UpSampling2D` does, which needs a fixed size."""

    def call(self, inputs: Tensor) -> Tensor:
        count, height, width, channels = ops.shape(inputs)
        if isinstance(height, int) and isinstance(width, int):  # Over twice as fast.
            return ops.cast(ops.image.resize(inputs, (2 * height, 2 * width)), inputs.dtype)
        left = ops.concatenate([inputs[:, :, :1], inputs[:, :, :-1]], axis=2)
        right = ops.concatenate([inputs[:, :, 1:], inputs[:, :, -1:]], axis=2)
        rows = ops.reshape(_interpolate(left, inputs, right), (count, height, 2 * width * channels))
        above = ops.concatenate([rows[:, :1], rows[:, :-1]], axis=1)
        below = ops.concatenate([rows[:, 1:], rows[:, -1:]], axis=1)
        return ops.reshape(
            _interpolate(above, rows, below), (count, 2 * height, 2 * width, channels)
        )

    def compute_output_shape(self, shape: Shape) -> Shape:
        count, height, width, channels = shape
        return count, height and 2 * height, width and 2 * width, channels


def _interpolate(before: Tensor, values: Tensor, after: Tensor) -> Tensor:
    """Returns the values a quarter of the way to each neighbor, concatenated on the last axis."""
    center = 0.75 * values
    return ops.concatenate([center + 0.25 * before, center + 0.25 * after], axis=-1)
