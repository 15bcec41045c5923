"""EXIF and XMP orientation in graph operations, since TensorFlow's decoders ignore both."""

import tensorflow as tf

from tfdomains.export import assertions, metadata
from tfdomains.types import Tensor

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12
# Pillow also accepts the magic number in the opposite byte order.
_TIFF_HEADERS = [b"II*\0", b"MM\0*", b"II\0*", b"MM*\0"]
_SHORT_TYPES, _LONG_TYPES = (3, 8), (4, 9)  # Unsigned and signed.
_NON_INTEGER_TYPES = 1, 2, 5, 7, 10, 11, 12  # Bytes, text, fractions and floats mean no rotation.
_XMP_PATTERN = r'^(?:\C*?tiff:Orientation(?:="|>)([0-9]))?\C*'

# Parsing takes as long as decoding a thumbnail, so these searches first rule out most files.
_UPRIGHT_ENTRY_PATTERN = (
    r"\x01\x12\x00\x03\x00\x00\x00\x01\x00\x01|\x12\x01\x03\x00\x01\x00\x00\x00\x01\x00"
)
# The tag in either byte order, XMP's property, or EXIF data that is split over segments.
_JPEG_CANDIDATE_PATTERN = r"\C*(?:\x01\x12|\x12\x01|tiff:Orientation|Exif\x00\C*Exif\x00)\C*"
_PNG_CANDIDATE_PATTERN = r"\C*(?:eXIf|exif\x00|XML:com\.adobe\.xmp\x00)\C*"
_MAX_JPEG_SEGMENT_BYTES = 2**16


def read_jpeg_orientation(data: Tensor) -> Tensor:
    """Returns the orientation of a JPEG file as int64. 0 and 1 both mean upright."""
    limit = metadata.find_jpeg_metadata_limit(data)
    prefix = tf.strings.substr(data, 0, tf.where(limit > 0, limit + _MAX_JPEG_SEGMENT_BYTES, 0))
    # The replacement keeps a last byte of 1, which could also be the first byte of the tag.
    prefix = tf.strings.regex_replace(prefix, _UPRIGHT_ENTRY_PATTERN, "\x01")
    return tf.cond(
        tf.strings.regex_full_match(prefix, _JPEG_CANDIDATE_PATTERN),
        lambda: _parse_orientation(metadata.read_jpeg_metadata(data, limit)),
        lambda: tf.constant(0, tf.int64),
    )


def read_png_orientation(chunks: metadata.PngChunks) -> Tensor:
    """Returns the orientation of a PNG file as int64. 0 and 1 both mean upright."""
    return tf.cond(
        tf.strings.regex_full_match(chunks.data, _PNG_CANDIDATE_PATTERN),
        lambda: _parse_orientation(metadata.read_png_metadata(chunks)),
        lambda: tf.constant(0, tf.int64),
    )


def _parse_orientation(file_metadata: metadata.Metadata) -> Tensor:
    """Returns the EXIF orientation, else the XMP orientation, else 0, as int64."""
    exif = tf.strings.regex_replace(
        file_metadata.exif, r"^(?:Exif\x00\x00){1,2}", "", replace_global=False
    )
    is_little_endian = tf.strings.substr(exif, 0, 1) == b"I"

    def to_integer(byte_values: Tensor) -> Tensor:
        weights = tf.constant([256**power for power in range(byte_values.shape[-1])], tf.int64)
        return tf.reduce_sum(byte_values * tf.where(is_little_endian, weights, weights[::-1]), -1)

    directory_offset = to_integer(metadata.read_bytes(exif, 4, 4))
    entry_count = to_integer(metadata.read_bytes(exif, directory_offset, 2))
    directory_end = directory_offset + 2 + _ENTRY_BYTES * entry_count
    size = tf.cast(tf.strings.length(exif), tf.int64)
    has_header = tf.reduce_any(tf.strings.substr(exif, 0, 4) == _TIFF_HEADERS) & (size >= 8)
    is_valid = has_header & (directory_end <= size)
    offsets = directory_offset + 2 + _ENTRY_BYTES * tf.range(tf.where(is_valid, entry_count, 0))
    # The offset past the end gives an entry of zeros, so that the table is never empty.
    entries = metadata.read_bytes(exif, tf.concat([offsets, [2**32]], 0), _ENTRY_BYTES)
    is_orientation = to_integer(entries[:, :2]) == _ORIENTATION_TAG

    def read_exif_value() -> Tensor:
        entry = tf.gather(entries, tf.where(is_orientation)[0, 0])
        value_type, value_count = to_integer(entry[2:4]), to_integer(entry[4:8])
        is_short = _is_in(value_type, *_SHORT_TYPES) & _is_in(value_count, 1, 2)
        is_long = _is_in(value_type, *_LONG_TYPES) & (value_count == 1)
        return assertions.require_condition(
            tf.where(
                is_short, to_integer(entry[8:10]), tf.where(is_long, to_integer(entry[8:]), 0)
            ),
            is_short | is_long | _is_in(value_type, *_NON_INTEGER_TYPES),
            "The EXIF orientation must be one 16-bit or 32-bit integer.",
        )

    def read_xmp_value() -> Tensor:
        digit = tf.strings.regex_replace(
            file_metadata.xmp, _XMP_PATTERN, r"0\1", replace_global=False
        )
        # Pillow does not read XMP data after an invalid EXIF header.
        return tf.where(has_header | (size == 0), tf.strings.to_number(digit, tf.int64), 0)

    return tf.cond(tf.reduce_any(is_orientation), read_exif_value, read_xmp_value)


def apply_orientation(image: Tensor, orientation: Tensor) -> Tensor:
    """Transposes and flips [height, width, channels]. Values outside 2..8 change nothing."""

    def transform_image() -> Tensor:
        transposed = tf.cond(
            orientation >= 5, lambda: tf.transpose(image, (1, 0, 2)), lambda: image
        )
        axes = tf.where([_is_in(orientation, 3, 4, 7, 8), _is_in(orientation, 2, 3, 6, 7)])[:, 0]
        return tf.reverse(transposed, axes)

    return tf.cond((orientation >= 2) & (orientation <= 8), transform_image, lambda: image)


def _is_in(value: Tensor, *candidates: int) -> Tensor:
    return tf.reduce_any(tf.equal(value, candidates))
