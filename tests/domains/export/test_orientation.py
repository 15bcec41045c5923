"""The SavedModel's JPEG, PNG, EXIF and XMP parsers, against Pillow."""

import io
import re
import struct
import time
import zlib

import hypothesis
import numpy as np
import png
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tfdomains.data.value_ranges import EIGHT_BITS

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 3), np.uint8)
XMP_KEYWORD, RAW_KEYWORD = b"XML:com.adobe.xmp", b"Raw profile type exif"
APP1, APP13, COMMENT = 0xE1, 0xED, 0xFE
# The operations that the EXIF standard defines for each orientation.
TRANSFORMS = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, -1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: np.rot90,
}


def make_exif(code, order=">", value_format="H2x"):
    """Returns a TIFF structure with a Make entry and, unless `code` is None, an orientation."""
    entries = [struct.pack(f"{order}HHI4s", 0x010F, 2, 4, b"cam")]
    if code is not None:
        value_type = {"H2x": 3, "I": 4, "h2x": 8, "i": 9, "b3x": 6}[value_format]
        entries.append(struct.pack(f"{order}HHI{value_format}", 0x0112, value_type, 1, code))
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HIH", 42, 8, len(entries))
    return header + b"".join(entries) + bytes(4)


def make_xmp(code, template='<rdf:Description tiff:Orientation="{}"/>'):
    return f'<?xpacket begin="\ufeff"?>\n{template.format(code)}'.encode()


def make_raw_profile(exif):
    lines = [exif[start : start + 36].hex() for start in range(0, len(exif), 36)]
    return "\n".join(["", "exif", f"{len(exif):8}", *lines, ""]).encode()


def make_text_chunk(encoding, keyword, text):
    prefix = {"tEXt": b"", "zTXt": b"\0", "iTXt": b"\0\0en\0\0", "iTXt+zlib": b"\1\0\0k\0"}[
        encoding
    ]
    body = zlib.compress(text) if "z" in encoding else text
    return encoding[:4].encode(), keyword + b"\0" + prefix + body


def make_png(before=(), after=()):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "png")
    header, *data, end = png.Reader(bytes=file.getvalue()).chunks()
    png.write_chunks(file := io.BytesIO(), [header, *before, *data, *after, end])
    return file.getvalue()


def make_segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def make_exif_segment(exif):
    return make_segment(APP1, b"Exif\0\0" + exif)


def make_xmp_segment(xmp):
    return make_segment(APP1, b"http://ns.adobe.com/xap/1.0/\0" + xmp)


def make_jpeg(*segments):
    Image.fromarray(PIXELS).save(file := io.BytesIO(), "jpeg", subsampling=0)
    return b"\xff\xd8" + b"".join(segments) + file.getvalue()[2:]


def decode_with_pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@pytest.fixture(scope="module")
def decode(load_decoder):
    return load_decoder(EIGHT_BITS)


@pytest.mark.parametrize("code", TRANSFORMS)
def test_every_source_of_orientation_is_applied(decode, code):
    exif, xmp = make_exif(code), make_xmp(code)
    chunks = [(b"eXIf", exif), (b"eXIf", b"Exif\0\0" + exif), (b"tEXt", b"exif\0" + exif)]
    for encoding in "tEXt", "zTXt", "iTXt", "iTXt+zlib":
        chunks.append(make_text_chunk(encoding, XMP_KEYWORD, xmp))
        chunks.append(make_text_chunk(encoding, RAW_KEYWORD, make_raw_profile(b"Exif\0\0" + exif)))
    for chunk in chunks:
        for data in make_png(before=[chunk]), make_png(after=[chunk]):
            np.testing.assert_array_equal(decode(data), TRANSFORMS[code](PIXELS), str(chunk))
    for segments in (
        make_exif_segment(make_exif(code, "<")),
        make_exif_segment(make_exif(code, ">", "I")),
        make_exif_segment(exif[:23]) + make_exif_segment(exif[23:]),  # Splits the tag's 2 bytes.
        b"\xff" * 5 + make_exif_segment(exif),
        make_xmp_segment(xmp),
        make_xmp_segment(make_xmp(code, "<tiff:Orientation>{}</tiff:Orientation>")),
        make_exif_segment(make_exif(None)) + make_xmp_segment(xmp),
        make_xmp_segment(make_xmp(code % 8 + 1)) + make_exif_segment(exif),
    ):
        expected = TRANSFORMS[code](decode(make_jpeg()))
        np.testing.assert_array_equal(decode(make_jpeg(segments)), expected, str(segments))


def test_marker_bytes_in_other_segments_or_in_pixels_are_ignored(decode):
    decoy = make_exif_segment(make_exif(6)) + make_xmp_segment(make_xmp(6))
    for data in make_jpeg(make_segment(COMMENT, decoy)), make_jpeg() + make_jpeg(decoy):
        np.testing.assert_array_equal(decode(data), decode(make_jpeg()))

    chunk = struct.pack(">I", len(make_exif(6))) + b"eXIf" + make_exif(6)
    row = np.frombuffer(chunk, np.uint8)
    png.from_array([row], "L").write(file := io.BytesIO())
    header, _, end = png.Reader(bytes=file.getvalue()).chunks()
    png.write_chunks(
        file := io.BytesIO(), [header, (b"IDAT", zlib.compress(b"\0" + chunk, 0)), end]
    )
    np.testing.assert_array_equal(decode(file.getvalue())[..., 0], [row])
    comment = make_text_chunk("tEXt", b"Comment", chunk + make_xmp(6))
    for data in make_png([comment]), make_png() + chunk + bytes(4):
        np.testing.assert_array_equal(decode(data), PIXELS)


codes = st.integers(0, 9)
exifs = st.builds(
    make_exif, st.none() | codes, st.sampled_from("<>"), st.sampled_from(["H2x", "I", "h2x", "i"])
)
xmps = st.builds(make_xmp, codes)
encodings = st.sampled_from(["tEXt", "zTXt", "iTXt", "iTXt+zlib"])
metadata_segments = st.builds(make_exif_segment, exifs) | st.builds(make_xmp_segment, xmps)
jpeg_segments = metadata_segments | st.builds(
    make_segment,
    st.sampled_from([APP1, APP13, COMMENT]),
    metadata_segments | st.binary(max_size=9),
)
png_chunks = st.one_of(
    st.tuples(st.sampled_from([b"eXIf", b"prVt"]), exifs),
    st.builds(make_text_chunk, encodings, st.sampled_from([XMP_KEYWORD, b"Comment"]), xmps),
    st.builds(make_text_chunk, encodings, st.just(RAW_KEYWORD), exifs.map(make_raw_profile)),
)
valid_files = st.one_of(
    st.lists(jpeg_segments, max_size=4).map(lambda segments: make_jpeg(*segments)),
    st.builds(make_png, st.lists(png_chunks, max_size=3), st.lists(png_chunks, max_size=3)),
)


@hypothesis.settings(max_examples=200)
@hypothesis.given(valid_files)
def test_precedence_of_sources_is_pillows(decode, data):
    np.testing.assert_array_equal(decode(data), decode_with_pillow(data))


@st.composite
def corrupt_bytes(draw, originals):
    """Overwrites, inserts or deletes bytes in the first 200, which hold the headers."""
    data = draw(originals)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, min(len(data), 200)))
        patch = draw(st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, bytes(4), b"\x7f\xff"]))
        length = draw(st.just(len(patch)) | st.sampled_from([len(patch), 0, 3, len(data)]))
        data = data[:start] + patch + data[start + length :]
    return data


corrupt_files = st.one_of(
    corrupt_bytes(valid_files),
    st.builds(make_jpeg, corrupt_bytes(exifs).map(make_exif_segment), xmps.map(make_xmp_segment)),
    png_chunks.flatmap(
        lambda chunk: corrupt_bytes(st.just(chunk[1])).map(lambda x: make_png([(chunk[0], x)]))
    ),
)
ERROR_CAUSES = r"(?i)assertion failed|invalid (JPEG|PNG)|jpeg::Uncompress|inflate\(\) failed"


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns about corrupt EXIF data.
@hypothesis.settings(max_examples=400)
@hypothesis.given(corrupt_files)
def test_corrupt_headers_give_pillows_result_or_a_clear_error(decode, data):
    start = time.monotonic()
    try:
        actual = decode(data)
    except tf.errors.OpError as error:
        assert re.search(ERROR_CAUSES, error.message), error.message
        return
    finally:
        assert time.monotonic() - start < 10
    try:
        expected = decode_with_pillow(data)
    except OSError, SyntaxError, ValueError, struct.error:
        return  # Pillow has no result to compare with.
    np.testing.assert_array_equal(actual, expected)


def test_limits_bound_the_time_and_memory_of_parsing(decode):
    bomb = make_text_chunk("zTXt", XMP_KEYWORD, bytes(2**25))
    stream_with_tail = make_text_chunk("zTXt", XMP_KEYWORD, make_xmp(3))[1] + bytes(400_000)
    np.testing.assert_array_equal(
        decode(make_png([(b"zTXt", stream_with_tail)])), PIXELS[::-1, ::-1]
    )
    for data, cause in (
        (make_png([bomb]), "over 1048576 bytes"),
        (make_png([(b"eXIf", make_exif(6, ">", "b3x"))]), "16-bit or 32-bit integer"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
            decode(data)


@pytest.mark.slow
def test_file_with_too_many_chunks_is_rejected(decode):
    with pytest.raises(tf.errors.InvalidArgumentError, match="over 100000"):
        decode(make_png(after=[(b"prVt", b"")] * 200_000))
