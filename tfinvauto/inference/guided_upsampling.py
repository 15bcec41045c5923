"""Upsamples a translation from the training scale to the full image, with that image's detail.

Locally the translation is a gain and an offset on the input, as in a guided filter (He, Sun and
Tang, 2010). Those are upsampled and applied to the full image, so edges stay where they are.
"""

import tensorflow as tf

from tfdomains.data.image_spec import ImageSpec
from tfdomains.ops import image_ops
from tfdomains.types import Tensor
from tfinvauto.inference import chunking

_WINDOW_SIZE = 3
_FLAT_VARIANCE = (4 / 127.5) ** 2  # Flatter patches tell nothing about the gain.
_BAND_PIXELS = 2**17  # Floats exist for one band of rows at a time.


def fit_coefficients(inputs: Tensor, outputs: Tensor, detail: bool) -> Tensor:
    """Returns gains, then offsets, on the last axis. They turn the inputs into the outputs."""
    x, y = image_ops.convert_channels(inputs, outputs.shape[-1]), outputs
    if not detail:
        return tf.concat([tf.zeros_like(y), y], axis=-1)

    def compute_local_mean(values: Tensor) -> Tensor:
        return image_ops.box_filter(values, _WINDOW_SIZE)

    def compute_global_mean(values: Tensor) -> Tensor:
        return tf.reduce_mean(values, axis=(1, 2), keepdims=True)

    x_mean = compute_local_mean(x)
    variance = compute_local_mean(x * x) - x_mean**2
    covariance = compute_local_mean(x * y) - x_mean * compute_local_mean(y)
    global_gain = compute_global_mean(covariance) / (compute_global_mean(variance) + 1e-6)
    gain = compute_local_mean(
        (covariance + _FLAT_VARIANCE * global_gain) / (variance + _FLAT_VARIANCE)
    )
    return tf.concat([gain, y - gain * x], axis=-1)


def apply_coefficients(
    coefficients: Tensor, values: Tensor, source_spec: ImageSpec, target_spec: ImageSpec
) -> Tensor:
    """Applies the result of `fit_coefficients` to a batch of stored values of any size."""
    count, height, width, _ = tf.unstack(tf.shape(values))
    size, channels = coefficients.shape[1], target_spec.channels
    # Changing units here, and not at full size, saves most of the passes over the image.
    input_range, output_range = source_spec.value_range, target_spec.value_range
    gain, offset = tf.split(coefficients, 2, axis=-1)
    offset = output_range.denormalize(gain * input_range.normalize(0) + offset)
    if not output_range.is_float:
        offset += 0.5  # The cast to an integer truncates.
    gain *= (output_range.high - output_range.low) / (input_range.high - input_range.low)
    # A server's GPU multiplies float32 matrices in TF32, which resolves only 11 bits.
    dtype = tf.float64 if input_range.is_high_depth or output_range.is_high_depth else tf.float32
    # Columns are upsampled while there are few rows. Rows are then one product for each band.
    upsampled_columns = [
        tf.cast(tf.reshape(resize_bicubic(part, size, width), (count, size, -1)), dtype)
        for part in (gain, offset)
    ]
    rows = tf.cast(resize_bicubic(tf.eye(size)[..., None], height, size)[..., 0], dtype)
    step = tf.maximum(_BAND_PIXELS // width, 1)

    def apply_to_band(top: Tensor) -> Tensor:
        x = image_ops.convert_channels(tf.cast(values[:, top : top + step], dtype), channels)
        if input_range.is_high_depth:
            x = tf.clip_by_value(x, input_range.low, input_range.high)
        gain, offset = (
            tf.reshape(rows[top : top + step] @ part, tf.shape(x)) for part in upsampled_columns
        )
        result = tf.cast(
            tf.clip_by_value(gain * x + offset, output_range.low, output_range.high),
            output_range.dtype,
        )
        return tf.transpose(result, (1, 0, 2, 3))

    bands = chunking.map_chunks(apply_to_band, height, step, target_spec.value_range.dtype)
    return tf.reshape(tf.transpose(bands, (1, 0, 2, 3)), (count, height, width, channels))


def resize_bicubic(images: Tensor, height: Tensor, width: Tensor) -> Tensor:
    return tf.image.resize(images, (height, width), "bicubic", antialias=True)
