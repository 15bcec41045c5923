"""The SavedModel's decoder, against arrays that pypng encodes and integer arithmetic."""

import io
import struct
import zlib

import hypothesis
import numpy as np
import png
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from PIL import Image

from tfdomains.data.value_ranges import EIGHT_BITS, SIXTEEN_BITS, ValueRange
from tfdomains.export import image_codec, preprocessing

THERMAL = ValueRange(7000, 8000, "uint16")
BIT_DEPTHS = {
    "L": (1, 2, 4, 8, 16),
    "P": (1, 2, 4, 8),
    "LA": (8, 16),
    "RGB": (8, 16),
    "RGBA": (8, 16),
}


def encode_png(samples, bit_depth=16, **options):
    samples = np.asarray(samples)
    height, width, channels = samples.shape
    if "palette" not in options:
        options |= {"greyscale": channels < 3, "alpha": channels in (2, 4)}
    writer = png.Writer(width, height, bitdepth=bit_depth, **options)
    writer.write(file := io.BytesIO(), samples.reshape(height, -1).tolist())
    return file.getvalue()


def encode_pair(values):
    return encode_png(np.reshape(values, (1, 2, 1)))


def generate_png(mode, bit_depth, has_trns, interlace, size, seed):
    """Returns a file, and its RGB or RGBA values scaled to 16 bits."""
    rng, maximum = np.random.default_rng(seed), 2**bit_depth - 1
    samples = rng.integers(0, maximum + 1, (*size, len(mode)))
    values, options = samples * (65535 // maximum), {}
    if mode == "P":
        palette = rng.integers(0, 256, (maximum + 1, 3 + has_trns))
        values, options = 257 * palette[samples[..., 0]], {"palette": palette.tolist()}
    elif has_trns and "A" not in mode:
        options = {"transparent": tuple(samples[0, 0].tolist())}
        values = np.dstack([values, 65535 * (samples != samples[0, 0]).any(axis=-1)])
    if mode.startswith("L"):
        values = np.dstack([values[..., :1], values[..., :1], values])
    return encode_png(samples, bit_depth, interlace=interlace, **options), values


def composite_alpha(values, maximum):
    color, alpha = values[..., :3], values[..., 3:]
    if not alpha.size:
        return color
    colors = np.unique(color[alpha[..., 0] > 0], axis=0)
    background = 0 if len(colors) == 1 and 2 * colors.sum() >= 3 * maximum else maximum
    numerator = alpha * color + (maximum - alpha) * background
    return np.dstack([(2 * numerator + maximum) // (2 * maximum), alpha])


@pytest.mark.parametrize(
    "mode, bit_depth", [(mode, depth) for mode, depths in BIT_DEPTHS.items() for depth in depths]
)
@hypothesis.given(
    has_trns=st.booleans(),
    interlace=st.booleans(),
    size=st.tuples(st.integers(1, 11), st.integers(1, 11)),
    seed=st.integers(0, 2**32),
)
def test_every_png_format_decodes_exactly(
    load_decoder, mode, bit_depth, has_trns, interlace, size, seed
):
    data, values = generate_png(mode, bit_depth, has_trns, interlace, size, seed)
    visible = values[(values[..., 3:] > 0).all(axis=-1), :3]

    np.testing.assert_array_equal(load_decoder(SIXTEEN_BITS)(data), composite_alpha(values, 65535))
    if visible.size and 0 < np.ptp(visible) < 4096 and (visible % 257).any():
        with pytest.raises(tf.errors.InvalidArgumentError, match="uses only the values"):
            load_decoder(EIGHT_BITS)(data)
    else:
        expected = composite_alpha(values >> 8, 255)
        np.testing.assert_array_equal(load_decoder(EIGHT_BITS)(data), expected)


@pytest.mark.parametrize("options", [{}, {"palette": [(0, 0, 0), (255, 255, 255)]}])
def test_low_bit_depth_png_with_an_invalid_trns_chunk_is_opaque(load_decoder, options):
    chunks = list(png.Reader(bytes=encode_png([[[0], [1]]], 1, **options)).chunks())
    png.write_chunks(file := io.BytesIO(), [*chunks[:-2], (b"tRNS", bytes(9)), *chunks[-2:]])
    image = load_decoder(EIGHT_BITS)(file.getvalue())

    assert image[..., :3].tolist() == [[[0] * 3, [255] * 3]] and (image[..., 3:] == 255).all()


@pytest.mark.parametrize("foreground, background", [(127, 255), (128, 0)])
def test_one_color_drawing_contrasts_with_its_background(load_decoder, foreground, background):
    for hidden in 0, 200:
        image = load_decoder(EIGHT_BITS)(encode_png([[[foreground, 255], [hidden, 0]]], 8))
        assert image[0, :, 0].tolist() == [foreground, background]


def test_8_bit_domain_rejects_only_16_bit_files_whose_contrast_would_be_lost(load_decoder):
    decode = load_decoder(EIGHT_BITS)
    for pair in (1000, 5096), (1000, 1000), (257, 514):
        assert decode(encode_pair(pair))[0, :, 0].tolist() == [value >> 8 for value in pair]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"1000\.\.5095.* 8-bit domain"):
        decode(encode_pair((1000, 5095)))


def test_fitted_domain_rejects_8_bit_files_and_mostly_clipped_images(load_decoder, photo):
    decode = load_decoder(THERMAL)
    photo.save(jpeg := io.BytesIO(), "jpeg")

    assert decode(encode_pair((8000, 9000)))[0, :, 0].tolist() == [8000, 9000]
    transparent = encode_png([[[7100, 65535], [0, 0], [0, 0]]])
    assert decode(transparent)[0, :, 0].tolist() == [7100, 8000, 8000]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"7000\.\.8000.*6999\.\.9500"):
        decode(encode_png([[[6999], [7500], [9500]]]))
    for data in jpeg.getvalue(), encode_png([[[1]]], 8):
        with pytest.raises(tf.errors.InvalidArgumentError, match="must have 16 bits"):
            decode(data)


def test_animated_png_is_rejected(load_decoder):
    frames = [Image.new("L", (3, 2), value) for value in (0, 255)]
    frames[0].save(file := io.BytesIO(), "png", save_all=True, append_images=frames[1:])
    with pytest.raises(tf.errors.InvalidArgumentError, match="animated PNG"):
        load_decoder(EIGHT_BITS)(file.getvalue())


def test_png_too_short_for_its_declared_size_is_rejected_before_decoding(load_decoder):
    header = struct.pack(">IIBBBBB", 8000, 9000, 16, 6, 0, 0, 0)
    chunks = [(b"IHDR", header), (b"IDAT", zlib.compress(b"")), (b"IEND", b"")]
    png.write_chunks(file := io.BytesIO(), chunks)
    with pytest.raises(tf.errors.InvalidArgumentError, match="truncated"):
        load_decoder(EIGHT_BITS)(file.getvalue())


@pytest.mark.parametrize("channels", [1, 3])
def test_16_bit_output_keeps_the_alpha(channels):
    values = tf.fill((1, 2, channels), tf.constant(1234, tf.uint16))
    data = image_codec.encode_png(values, tf.constant([[[0], [200]]], tf.uint8)).numpy()
    (row,) = png.Reader(bytes=data).read()[2]

    assert list(row) == [*[1234] * channels, 0, *[1234] * channels, 200 * 257]


def test_16_bit_grayscale_conversion_is_exact_and_has_no_tf32_product():
    values = np.arange(65536, dtype="uint16").reshape(256, 256, 1)
    convert = tf.function(lambda color: preprocessing.convert_channels(color, 1), autograph=False)
    graph = convert.get_concrete_function(values.repeat(3, axis=-1)).graph
    products = [op for op in graph.get_operations() if "MatMul" in op.type]

    np.testing.assert_array_equal(convert(values.repeat(3, axis=-1)), values)
    assert all(op.outputs[0].dtype == tf.float64 for op in products)
