"""Extracts EXIF and XMP data from JPEG segments and PNG chunks, in graph operations.

The parsers follow the length fields, so marker bytes inside a payload or in pixel data are never
taken for metadata. Where a file has several sources, the precedence is Pillow's.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfdomains.export import assertions
from tfdomains.types import Tensor

MAX_SEGMENT_COUNT = 100_000  # Bounds the parsing time. 800 MB in libpng's 8 KiB chunks is fewer.
MAX_TEXT_BYTES = 2**20  # Pillow's limit for a compressed PNG text chunk.
_INFLATE_STEP_BYTES = 2**14  # Deflate expands at most 1032 times: 17 MB for each step.

_EXIF_PREFIX = b"Exif\0\0"
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_JPEG_START_OF_SCAN, _JPEG_APP1 = 0xFFDA, b"\xff\xe1"
_PNG_SIGNATURE_BYTES, _PNG_CHUNK_OVERHEAD_BYTES = 8, 12
_PNG_TEXT_TYPES = [b"tEXt", b"zTXt", b"iTXt"]
# A compression flag and method, then two null-terminated fields. A malformed chunk has no text.
_ITXT_HEADER_PATTERN = r"(?:(?:\x00\C|\C\x00)\C*?\x00\C*?\x00|\C*)"


class Metadata(NamedTuple):
    """Scalar strings, which are empty if the file has no such data."""

    exif: Tensor
    xmp: Tensor


class PngChunks(NamedTuple):
    """The chunks of the PNG file `data`. The other fields have one element for each chunk."""

    data: Tensor
    types: Tensor
    payload_offsets: Tensor
    payload_lengths: Tensor

    def contains(self, chunk_type: bytes) -> Tensor:
        return tf.reduce_any(self.types == chunk_type)

    def match_prefix(self, prefix: bytes) -> Tensor:
        """Returns the mask of the chunks whose payload starts with `prefix`."""
        lengths = tf.minimum(self.payload_lengths, len(prefix))
        return tf.strings.substr(self.data, self.payload_offsets, lengths) == prefix

    def read_last(self, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the type and payload of the last chunk in `mask`, or two empty strings."""
        index = tf.reduce_max(tf.where(mask, tf.range(tf.size(mask)), -1))
        offset, length = self.payload_offsets[index], self.payload_lengths[index]
        payload = tf.strings.substr(self.data, offset, tf.where(index < 0, 0, length))
        return tf.where(index < 0, b"", self.types[index]), payload


def read_bytes(data: Tensor, offsets: Tensor, count: int) -> Tensor:
    """Returns `count` bytes as int64 at each offset into `data`, with zeros past its end."""
    offsets = tf.minimum(tf.cast(offsets, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    substrings = tf.strings.substr(data, offsets, tf.zeros_like(offsets) + count)
    return tf.cast(tf.io.decode_raw(substrings, tf.uint8, fixed_length=count), tf.int64)


def read_uint32(data: Tensor, offsets: Tensor) -> Tensor:
    """Returns the big-endian integer at each offset into `data`, as int64."""
    return tf.reduce_sum(read_bytes(data, offsets, 4) * [2**24, 2**16, 2**8, 1], axis=-1)


def find_jpeg_metadata_limit(data: Tensor) -> Tensor:
    """Returns an offset after which no EXIF or XMP segment starts, or 0 if there can be none."""
    remainder = _remove_prefix(data, r"\C*(?:Exif\x00\x00|/xap/1\.0/\x00)")
    return tf.strings.length(data) - tf.strings.length(remainder)


def read_jpeg_metadata(data: Tensor, limit: Tensor) -> Metadata:
    """Reads the APP1 segments that start before the first scan and before the offset `limit`."""

    def read_segment(offset: Tensor) -> tuple[Tensor, Tensor]:
        header = tf.strings.substr(data, offset, 4)
        words = tf.io.decode_raw(header, tf.uint16, little_endian=False, fixed_length=4)
        marker, length = tf.unstack(tf.cast(words, tf.int32), 2)
        # Fill bytes, stray bytes and the markers RST0 to EOI have no length field.
        has_length = (marker >= 0xFFC0) & (marker < 0xFFD0) | (marker > 0xFFD9) & (marker < 0xFFFF)
        return offset + tf.where(has_length, 2 + length, 1), marker == _JPEG_START_OF_SCAN

    boundaries = _find_boundaries(read_segment, 2, limit - 4)
    offsets, lengths = boundaries[:-1], boundaries[1:] - boundaries[:-1]
    is_app1 = tf.strings.substr(data, offsets, tf.minimum(lengths, 2)) == _JPEG_APP1
    payloads = tf.strings.substr(data, offsets + 4, tf.where(is_app1, lengths - 4, 0))
    is_exif, is_xmp = (
        (lengths >= 4) & (tf.strings.substr(payloads, 0, len(prefix)) == prefix)
        for prefix in (_EXIF_PREFIX, _XMP_PREFIX)
    )
    exif_parts = tf.strings.substr(payloads[is_exif], len(_EXIF_PREFIX), -1)
    return Metadata(tf.strings.reduce_join(exif_parts), tf.concat([[b""], payloads[is_xmp]], 0)[-1])


def read_png_chunks(data: Tensor) -> PngChunks:
    """Indexes the chunks up to IEND. `data` must hold at least the IHDR chunk's header."""
    size = tf.strings.length(data)

    def read_chunk(offset: Tensor) -> tuple[Tensor, Tensor]:
        length = tf.minimum(read_uint32(data, offset), tf.cast(size - offset, tf.int64))
        next_offset = offset + _PNG_CHUNK_OVERHEAD_BYTES + tf.cast(length, tf.int32)
        return next_offset, tf.strings.substr(data, offset + 4, 4) == b"IEND"

    boundaries = _find_boundaries(read_chunk, _PNG_SIGNATURE_BYTES, size - 8)
    offsets, lengths = boundaries[:-1], boundaries[1:] - boundaries[:-1]
    types = tf.strings.substr(data, offsets + 4, tf.fill(tf.shape(offsets), 4))
    return PngChunks(data, types, offsets + 8, lengths - _PNG_CHUNK_OVERHEAD_BYTES)


def read_png_metadata(chunks: PngChunks) -> Metadata:
    """Reads eXIf and text chunks, before or after the pixel data."""
    is_exif_text = (chunks.types == b"tEXt") & chunks.match_prefix(b"exif\0")
    chunk_type, payload = chunks.read_last((chunks.types == b"eXIf") | is_exif_text)
    exif = tf.cond(
        chunk_type == b"",
        lambda: _decode_raw_profile(_read_png_text(chunks, b"Raw profile type exif")),
        lambda: tf.strings.substr(payload, tf.where(chunk_type == b"eXIf", 0, len(b"exif\0")), -1),
    )
    return Metadata(exif, _read_png_text(chunks, b"XML:com.adobe.xmp"))


def _find_boundaries(
    read_segment: Callable[[Tensor], tuple[Tensor, Tensor]], first_offset: int, max_offset: Tensor
) -> Tensor:
    """Returns the offset of each segment, followed by the end offset of the last one.

    Args:
        read_segment: Maps an offset to the next offset, and to whether the segment is the last.
        first_offset: The offset of the first segment.
        max_offset: The last offset to read. A segment's header must fit there.
    """

    def should_continue(count: Tensor, offset: Tensor, is_last: Tensor, _: Tensor) -> Tensor:
        return ~is_last & (offset <= max_offset) & (count <= MAX_SEGMENT_COUNT)

    def append_segment(
        count: Tensor, offset: Tensor, _: Tensor, offsets: tf.TensorArray
    ) -> tuple[Tensor, ...]:
        return count + 1, *read_segment(offset), offsets.write(count, offset)

    offsets = tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=())
    count, end_offset, _, offsets = tf.while_loop(
        should_continue, append_segment, (0, first_offset, False, offsets), parallel_iterations=1
    )
    return assertions.require_condition(
        offsets.write(count, end_offset).stack(),
        count <= MAX_SEGMENT_COUNT,
        f"The file has over {MAX_SEGMENT_COUNT} JPEG segments or PNG chunks.",
    )


def _read_png_text(chunks: PngChunks, keyword: bytes) -> Tensor:
    """Returns the text of the last tEXt, zTXt or iTXt chunk with `keyword`, or an empty string."""
    is_text = tf.reduce_any(chunks.types[:, None] == _PNG_TEXT_TYPES, axis=1)
    chunk_type, payload = chunks.read_last(is_text & chunks.match_prefix(keyword + b"\0"))
    body = _remove_prefix(payload, keyword.decode() + r"\x00")
    is_ztxt, is_itxt = chunk_type == b"zTXt", chunk_type == b"iTXt"
    text = tf.where(is_ztxt, _remove_prefix(body, r"\C"), body)  # The compression method.
    text = tf.where(is_itxt, _remove_prefix(body, _ITXT_HEADER_PATTERN), text)
    is_compressed = is_ztxt | is_itxt & (tf.strings.substr(body, 0, 1) != b"\0")
    return tf.cond(is_compressed, lambda: _inflate_text(text), lambda: text)


def _remove_prefix(text: Tensor, pattern: str) -> Tensor:
    """In the RE2 `pattern`, `\\C` matches any byte, whereas `.` matches only valid UTF-8."""
    return tf.strings.regex_replace(text, f"^{pattern}", "", replace_global=False)


def _inflate_text(compressed: Tensor) -> Tensor:
    """Decompresses ever longer prefixes, because `decode_compressed` has no output limit."""

    def is_within_limit(length: Tensor, text: Tensor) -> Tensor:
        return tf.maximum(length, tf.strings.length(text)) <= MAX_TEXT_BYTES

    def should_continue(length: Tensor, text: Tensor) -> Tensor:
        return (length < tf.strings.length(compressed)) & is_within_limit(length, text)

    def inflate_prefix(length: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        length += _INFLATE_STEP_BYTES
        return length, tf.io.decode_compressed(tf.strings.substr(compressed, 0, length), "ZLIB")

    length, text = tf.while_loop(should_continue, inflate_prefix, (0, b""), parallel_iterations=1)
    message = f"A compressed PNG text chunk holds over {MAX_TEXT_BYTES} bytes."
    return assertions.require_condition(text, is_within_limit(length, text), message)


def _decode_raw_profile(text: Tensor) -> Tensor:
    """Decodes ImageMagick's format: three header lines, then hexadecimal digits."""
    body = tf.concat([tf.strings.split(text, "\n", maxsplit=3)[3:], [b""]], axis=0)[0]
    digits = tf.strings.lower(tf.strings.regex_replace(body, r"\s+", ""))
    digits = assertions.require_condition(
        digits,
        tf.strings.regex_full_match(text, "[[:ascii:]]*")
        & tf.strings.regex_full_match(digits, "(?:[0-9a-f]{2})*"),
        "The PNG text chunk Raw profile type exif is not hexadecimal.",
    )
    codes = tf.cast(tf.io.decode_raw(digits, tf.uint8), tf.int32)
    nibbles = tf.where(codes >= ord("a"), codes - ord("a") + 10, codes - ord("0"))
    byte_strings = tf.constant([bytes([value]) for value in range(256)])
    return tf.strings.reduce_join(tf.gather(byte_strings, 16 * nibbles[::2] + nibbles[1::2]))
