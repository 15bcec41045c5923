"""Decodes JPEG and PNG files by the rules of the commands, and encodes PNG, in graph operations."""

import functools
from collections.abc import Callable

import tensorflow as tf

from tfdomains.data import image_io
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.value_ranges import SIXTEEN_BITS, ValueRange
from tfdomains.export import assertions, metadata, orientation, preprocessing, value_checks
from tfdomains.types import Tensor

_PNG_PREFIX = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PNG_SIZE_OFFSETS, _PNG_BIT_DEPTH_OFFSET = [16, 20], 24  # The color type follows the bit depth.
_PNG_PALETTE_TYPE, _PNG_ALPHA_TYPE_FLAG = 3, 4
_MAX_DEFLATE_RATIO = 1032


def decode_image(data: Tensor, image_spec: ImageSpec) -> tuple[Tensor, Tensor]:
    """Returns a file's values and its alpha, both as `image_spec.value_range.dtype`.

    The shapes are [height, width, image_spec.channels] and [height, width, 1]. The alpha has no
    channel if the file has neither an alpha channel nor a tRNS chunk.
    """
    color, alpha = _build_decoder(image_spec.value_range)(data)
    color = preprocessing.convert_channels(
        tf.ensure_shape(color, (None, None, 3)), image_spec.channels
    )
    return color, alpha


def encode_png(values: Tensor, alpha: Tensor) -> Tensor:
    """Returns a PNG with the bit depth of `values`, to which `alpha` is converted."""
    image = tf.concat([values, _convert_bit_depth(alpha, values.dtype)], axis=-1)
    return tf.io.encode_png(image, compression=1)


@functools.cache  # Tracing takes seconds, and most models have the same range in both domains.
def _build_decoder(value_range: ValueRange) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    def decode_file(data: Tensor) -> Tensor:
        is_jpeg = tf.io.is_jpeg(data)
        is_png = tf.strings.substr(data, 0, len(_PNG_PREFIX)) == _PNG_PREFIX
        message = "image_bytes must hold a JPEG or a PNG file."
        data = assertions.require_condition(data, is_jpeg | is_png, message)
        return tf.cond(
            is_jpeg, lambda: _decode_jpeg(data, value_range), lambda: _decode_png(data, value_range)
        )

    return tf.function(decode_file, [tf.TensorSpec((), tf.string)], autograph=False)


def _decode_jpeg(data: Tensor, value_range: ValueRange) -> tuple[Tensor, Tensor]:
    data = _check_pixel_count(data, tf.image.extract_jpeg_shape(data, tf.int64)[:2])
    data = _check_bit_depth(data, tf.constant(False), value_range)
    image = tf.io.decode_jpeg(data, 3, dct_method="INTEGER_ACCURATE")
    image = orientation.apply_orientation(image, orientation.read_jpeg_orientation(data))
    image = _convert_bit_depth(image, value_range.dtype)
    return image, image[..., :0]


def _decode_png(data: Tensor, value_range: ValueRange) -> tuple[Tensor, Tensor]:
    size = metadata.read_uint32(data, _PNG_SIZE_OFFSETS)
    bit_depth, color_type = tf.unstack(metadata.read_bytes(data, _PNG_BIT_DEPTH_OFFSET, 2))
    data = _check_pixel_count(data, size)
    max_bit_count = 8 * _MAX_DEFLATE_RATIO * tf.cast(tf.strings.length(data), tf.int64)
    is_complete = tf.reduce_prod(size) * bit_depth <= max_bit_count
    data = assertions.require_condition(data, is_complete, "The PNG file is truncated.")
    data = _check_bit_depth(data, bit_depth == 16, value_range)

    chunks = metadata.read_png_chunks(data)
    frame_count = metadata.read_uint32(chunks.read_last(chunks.types == b"acTL")[1], 0)
    message = "image_bytes holds an animated PNG: send each frame as a file."
    data = assertions.require_condition(data, frame_count <= 1, message)
    has_alpha = (color_type >= _PNG_ALPHA_TYPE_FLAG) | chunks.contains(b"tRNS")

    def decode_channels(dtype: tf.DType) -> Tensor:
        return tf.cond(
            has_alpha,
            lambda: tf.io.decode_png(data, 4, dtype),
            lambda: tf.io.decode_png(data, 3, dtype),
        )

    def decode_16_bits() -> Tensor:
        image = decode_channels(tf.uint16)
        return image if value_range.is_high_depth else value_checks.check_16_bit_span(image)

    def decode_low_bit_gray() -> Tensor:
        image = decode_channels(tf.uint8)
        alpha = 255 * tf.cast(image[..., 3:] > 0, tf.uint8)
        return tf.concat([image[..., :3], alpha], axis=-1)

    def decode_8_bits() -> Tensor:
        # If libpng finds no valid tRNS chunk, `channels=4` fills the alpha with 2**bit_depth - 1.
        # `channels=0` avoids that for a palette, but ignores the tRNS chunk of other color types.
        return tf.cond(
            color_type == _PNG_PALETTE_TYPE,
            lambda: tf.io.decode_png(data, 0),
            lambda: tf.cond(bit_depth < 8, decode_low_bit_gray, lambda: decode_channels(tf.uint8)),
        )

    image = tf.cond(
        bit_depth == 16,
        lambda: _convert_bit_depth(decode_16_bits(), value_range.dtype),
        lambda: _convert_bit_depth(decode_8_bits(), value_range.dtype),
    )
    image = orientation.apply_orientation(image, orientation.read_png_orientation(chunks))
    color, alpha = image[..., :3], image[..., 3:]
    if value_range.is_high_depth:
        is_visible = value_checks.get_visibility_mask(image)[None, ..., None]
        color = value_checks.check_range(color[None], value_range, is_visible)[0]
    is_opaque = tf.reduce_all(alpha == alpha.dtype.max)
    return tf.cond(
        is_opaque, lambda: color, lambda: _composite_alpha(color, alpha, value_range)
    ), alpha


def _check_pixel_count(data: Tensor, size: Tensor) -> Tensor:
    is_valid = tf.reduce_prod(tf.cast(size, tf.float64)) <= image_io.MAX_PIXELS
    return assertions.require_condition(
        data, is_valid, f"The image has over {image_io.MAX_PIXELS} pixels."
    )


def _check_bit_depth(data: Tensor, is_16_bit: Tensor, value_range: ValueRange) -> Tensor:
    """Rejects an 8-bit file if `value_range` is fitted, since its values are not in that range."""
    if not value_range.is_high_depth or value_range == SIXTEEN_BITS:
        return data
    message = (
        f"The image must have 16 bits: the domain has the range {value_range.low}.."
        f"{value_range.high}."
    )
    return assertions.require_condition(data, is_16_bit, message)


def _convert_bit_depth(values: Tensor, dtype: str | tf.DType) -> Tensor:
    """Converts between uint8 and uint16: `value * 257`, or `value >> 8`."""
    if values.dtype == dtype:
        return values
    if values.dtype == tf.uint8:
        return tf.cast(values, tf.uint16) * 257
    return tf.cast(tf.bitwise.right_shift(values, 8), tf.uint8)


def _composite_alpha(color: Tensor, alpha: Tensor, value_range: ValueRange) -> Tensor:
    """Composites on `value_range.high`, or on `.low` if all visible pixels are one light color."""
    dtype = tf.float64 if value_range.is_high_depth else tf.float32  # Enough bits to round exactly.
    floats, opacity = tf.cast(color, dtype), tf.cast(alpha, dtype) / alpha.dtype.max
    minimum = tf.reduce_min(tf.where(opacity > 0, floats, dtype.max), axis=(0, 1))
    maximum = tf.reduce_max(tf.where(opacity > 0, floats, -1), axis=(0, 1))
    is_light = tf.reduce_mean(maximum) >= (value_range.low + value_range.high) / 2
    is_light_drawing = tf.reduce_all(minimum == maximum) & is_light
    background = tf.cast(tf.where(is_light_drawing, value_range.low, value_range.high), dtype)
    return tf.cast(background + opacity * (floats - background) + 0.5, color.dtype)
