"""The value, channel and size conversions of `ImageSpec`, in graph operations."""

import tensorflow as tf

from tfdomains.data.image_spec import ImageSpec
from tfdomains.ops import image_ops
from tfdomains.types import Tensor


def resize_images(values: Tensor, image_spec: ImageSpec) -> Tensor:
    """Returns `ImageSpec.resize_or_crop` of a batch of stored values, as floats in [-1, 1]."""
    floats = normalize_values(values, image_spec)
    if image_spec.padding:
        floats = tf.pad(
            floats, [(0, 0), *[(image_spec.padding,) * 2] * 2, (0, 0)], constant_values=-1
        )
    for size in (tf.shape(floats)[1], image_spec.size), (image_spec.size, image_spec.size):
        floats = tf.image.resize(floats, size, "bicubic", antialias=True)
        if not image_spec.value_range.is_high_depth:  # Pillow rounds to 8 bits after each axis.
            floats = normalize_values(denormalize_values(floats, image_spec), image_spec)
    return tf.clip_by_value(floats, -1, 1)


def normalize_values(values: Tensor, image_spec: ImageSpec) -> Tensor:
    """Maps stored values to float32, clipped to [-1, 1]."""
    return tf.clip_by_value(image_spec.value_range.normalize(tf.cast(values, tf.float32)), -1, 1)


def denormalize_values(floats: Tensor, image_spec: ImageSpec) -> Tensor:
    """Maps floats, clipped to [-1, 1], to stored values of `image_spec.value_range.dtype`."""
    return _round_to_dtype(
        image_spec.value_range.denormalize(tf.clip_by_value(floats, -1, 1)),
        image_spec.value_range.dtype,
    )


def convert_channels(color: Tensor, channels: int) -> Tensor:
    """Converts stored RGB values to `channels` channels of the same dtype."""
    if channels == 3:
        return color
    dtype = tf.float32 if color.dtype == tf.uint8 else tf.float64  # TF32 resolves only 11 bits.
    return _round_to_dtype(image_ops.convert_channels(tf.cast(color, dtype), channels), color.dtype)


def _round_to_dtype(values: Tensor, dtype: str | tf.DType) -> Tensor:
    """Casts to a float or an unsigned `dtype`, rounding to the nearest value."""
    return tf.cast(values if tf.as_dtype(dtype).is_floating else values + 0.5, dtype)
