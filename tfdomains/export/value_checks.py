"""Rejects images whose values do not fit the domain, in graph operations."""

import tensorflow as tf

from tfdomains.data.value_ranges import MAX_CLIPPED_FRACTION, MIN_16_BIT_SPAN, ValueRange
from tfdomains.export import assertions
from tfdomains.types import Tensor


def get_visibility_mask(image: Tensor) -> Tensor:
    """Returns [height, width]: the pixels of an RGB or RGBA image that are not transparent."""
    return tf.reduce_all(image[..., 3:] > 0, axis=-1)


def check_16_bit_span(image: Tensor) -> Tensor:
    """Returns a uint16 RGB or RGBA image, unless `value >> 8` would discard its contrast."""
    color = tf.cond(
        tf.shape(image)[-1] == 4,
        lambda: tf.reshape(image, (-1, 4))[tf.reshape(get_visibility_mask(image), [-1])][:, :3],
        lambda: tf.reshape(image, (-1, 3)),
    )
    color = tf.cast(color, tf.int32)
    minimum, maximum = tf.reduce_min(color), tf.reduce_max(color)
    is_narrow = (minimum < maximum) & (maximum - minimum < MIN_16_BIT_SPAN)
    return assertions.require_condition(
        image,
        tf.cond(is_narrow, lambda: tf.reduce_all(color % 257 == 0), lambda: tf.constant(True)),
        lambda: tf.strings.format(
            "The image has 16 bits but uses only the values {}..{}, which would be nearly constant "
            "in this 8-bit domain. Scale it to 8 bits, or train on 16-bit images.",
            (minimum, maximum),
        ),
    )


def check_range(images: Tensor, value_range: ValueRange, is_visible: Tensor = True) -> Tensor:
    """Returns a batch of stored values, unless `value_range` would clip too much of one image.

    Args:
        images: [batch, height, width, channels], in any real dtype.
        levels: The domain's value range. An 8-bit domain accepts every image.
        is_visible: The mask of the values to count. It is broadcast to `images`.
    """
    if not value_range.is_high_depth:
        return images
    values = tf.cast(images, tf.float32)
    if images.dtype.is_floating:
        # The square also overflows for the fill values of raster formats, such as -3.4e38.
        is_finite = tf.reduce_all(tf.math.is_finite(tf.square(values)))
        images = assertions.require_condition(
            images, is_finite, "images holds NaN, infinite or fill values."
        )
    is_visible = tf.broadcast_to(is_visible, tf.shape(values))
    is_clipped = is_visible & ((values < value_range.low) | (values > value_range.high))
    clipped_count, visible_count = (
        tf.math.count_nonzero(mask, axis=(1, 2, 3), dtype=tf.float64)
        for mask in (is_clipped, is_visible)
    )
    is_rejected = clipped_count > MAX_CLIPPED_FRACTION * visible_count

    def format_message() -> Tensor:
        index = tf.where(is_rejected)[0, 0]
        visible_values = tf.boolean_mask(tf.gather(values, index), tf.gather(is_visible, index))
        return tf.strings.format(
            f"Over {MAX_CLIPPED_FRACTION:.0%} of the values of an image are outside the trained "
            f"range {value_range.low:g}..{value_range.high:g}: the image has the range {{}}..{{}}.",
            (tf.reduce_min(visible_values), tf.reduce_max(visible_values)),
        )

    return assertions.require_condition(images, ~tf.reduce_any(is_rejected), format_message)
