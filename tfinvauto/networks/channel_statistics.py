"""A domain's running color statistics, which standardize inputs and restore outputs."""

import keras
from keras import ops

from tfdomains.models.batch_context import BatchContext
from tfdomains.ops import image_ops
from tfdomains.types import Tensor

ARCTANH_SCALE = 0.97  # Keeps black and white away from the poles of arctanh.
_MIN_VARIANCE = 0.03**2
_SHIFT_SCALE = 2.0  # Standard deviations of the output for a shift of 1.
_PIXELS, _ARCTANH = 0, 1  # Rows of the statistics.


class ChannelStatistics(keras.layers.Layer):
    """The cumulative mean and variance of each channel, and of its arctanh.

    With them, training starts from a translation with the right overall color, and the networks
    receive a dark or pale domain at the same contrast as any other.
    """

    def __init__(self, channels: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        self.channels = channels
        state, initial = {"trainable": False, "autocast": False}, keras.initializers.Constant(0.25)
        self.mean = self.add_weight((2, channels), "zeros", name="means", **state)
        self.mean_square = self.add_weight((2, channels), initial, name="squares", **state)
        self.batch_count = self.add_weight((), "zeros", name="batches", **state)
        self.built = True

    def standardize_images(self, images: Tensor) -> Tensor:
        mean, stddev = self._get_moments(_PIXELS)
        return (images - mean) / stddev

    def apply_gain_and_shift(
        self, images: Tensor, source: ChannelStatistics, gain_and_shift: Tensor
    ) -> Tensor:
        """Maps images of `source` to the arctanh of these, by a gain and a shift for each pixel."""
        source_mean, source_stddev = source._get_moments(_ARCTANH)
        mean, stddev = self._get_moments(_ARCTANH)
        scores = (_arctanh(images) - source_mean) / source_stddev
        scores = image_ops.convert_channels(scores, self.channels)
        gain, shift = ops.split(gain_and_shift, 2, axis=-1)
        return mean + stddev * (scores * (1 + gain) + _SHIFT_SCALE * shift)

    def get_updates(
        self, images: Tensor, context: BatchContext
    ) -> list[tuple[keras.Variable, Tensor]]:
        values, updates = ops.stack([images, _arctanh(images)], axis=1), []
        for variable, samples in (self.mean, values), (self.mean_square, ops.square(values)):
            means = ops.mean(samples, axis=(2, 3))
            updates.append(update_cumulative_mean(variable, means, self.batch_count, context))
        return [*updates, (self.batch_count, self.batch_count + 1)]

    def _get_moments(self, row: int) -> tuple[Tensor, Tensor]:
        variance = self.mean_square[row] - ops.square(self.mean[row])
        return self.mean[row], ops.sqrt(ops.maximum(variance, _MIN_VARIANCE))


def update_cumulative_mean(
    variable: keras.Variable, samples: Tensor, batch_count: Tensor, context: BatchContext
) -> tuple[keras.Variable, Tensor]:
    """Returns `variable` and its value after one more batch. Non-finite values are ignored."""
    updated = variable + (context.mean(samples) - variable) / (batch_count + 1)
    return variable, ops.where(ops.isfinite(updated), updated, variable.value)


def _arctanh(images: Tensor) -> Tensor:
    """Returns the scaled arctanh, from operations that every runtime has."""
    scaled = ARCTANH_SCALE * ops.clip(images, -1, 1)
    return ops.log((1 + scaled) / (1 - scaled)) / 2
