"""Outputs keep alpha, bit depth and georeferencing. Independent decoders read them back."""

import numpy as np
import png
import pytest
from PIL import ExifTags, Image

from tfdomains.data import image_encoding, image_io, value_ranges
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfinvauto.inference import guided_upsampling

GEO_TAGS = {
    33550: (10.0, 10.0, 0.0),
    33922: (0.0, 0.0, 0.0, 500_000.0, 5_000_000.0, 0.0),
    34735: (1, 1, 0, 2, 1026, 34737, 9, 0, 3072, 0, 1, 32633),
    34736: (6378137.0,),
    34737: " UTM 33N|",
}
TINY_CONFIG = {
    "model": "invauto",
    "recipe": "compact",
    "filters": 4,
    "blocks": 1,
    "image_size": 24,
    "precision": "float32",
}


def read_png(path):
    width, height, rows, _ = png.Reader(bytes=path.read_bytes()).read()
    return np.array(list(rows)).reshape(height, width, -1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 4])
def test_png_and_tiff_keep_every_sample(dtype, channel_count, rng, tmp_path):
    samples = rng.integers(0, np.iinfo(dtype).max, (4, 3, channel_count), dtype)
    for name in "a.png", "a.tif":
        image_io.write_image(tmp_path / name, image_io.from_array(samples))

    np.testing.assert_array_equal(read_png(tmp_path / "a.png"), samples)
    np.testing.assert_array_equal(np.atleast_3d(image_io.read_image(tmp_path / "a.tif")), samples)
    assert Image.open(tmp_path / "a.png").getexif()[ExifTags.Base.Software] == "tfdomains"


@pytest.mark.parametrize("suffix", sorted(image_encoding.SUFFIXES))
@pytest.mark.parametrize("channel_count", [2, 4])
def test_every_format_shows_transparency_or_white(suffix, channel_count, tmp_path):
    samples = np.zeros((16, 32, channel_count), np.uint8)
    samples[:, 16:, -1] = 255
    image_io.write_image(tmp_path / f"a{suffix}", image_io.from_array(samples))

    composited = ImageSpec(8, 1).to_raw_array(image_io.read_image(tmp_path / f"a{suffix}"))
    assert composited[8, [4, 28], 0].tolist() == [255, 0]


@pytest.mark.parametrize(("dtype", "name"), [("uint16", "a.webp"), ("float32", "a.png")])
def test_format_that_would_lose_depth_is_rejected(dtype, name, tmp_path):
    with pytest.raises(InputError, match="cannot hold"):
        image_io.write_image(tmp_path / name, image_io.from_array(np.zeros((2, 2, 3), dtype)))


@pytest.mark.parametrize(("dtype", "opaque"), [("uint8", 255), ("uint16", 65535)])
def test_translated_pixels_get_the_16_bit_input_alpha(dtype, opaque, write_png, tmp_path):
    image = image_io.read_image(write_png(tmp_path / "a.png", np.uint16([[9, 700]]), transparent=9))
    image_io.write_image(tmp_path / "b.png", image.with_pixels(np.array([[[1], [2]]], dtype)))

    assert read_png(tmp_path / "b.png").tolist() == [[[1, 0], [2, opaque]]]


def test_georeferencing_and_missing_data_are_kept(write_tiff, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.float32([[1.5, -9999]]), GEO_TAGS | {42113: "-9999"})
    source = specs.open_source(str(path))
    result = source.read_image(0).with_pixels(np.float32([[[2.5], [3.5]]]))
    image_io.write_image(tmp_path / "b.tif", result)

    assert source.get_output_suffix(0) == result.default_suffix == ".tif"
    written, original = Image.open(tmp_path / "b.tif"), Image.open(path)
    assert all(written.tag_v2[code] == original.tag_v2[code] for code in GEO_TAGS)
    np.testing.assert_array_equal(written, [[2.5, np.nan]])


@pytest.mark.parametrize(("range_text", "tolerance"), [("-0.5,2,float32", 1e-5), ("0,4095", 0)])
def test_guided_upsampling_of_the_identity_keeps_high_depth_color(range_text, tolerance, rng):
    image_spec = ImageSpec(8, 3, value_ranges.parse_range(range_text))
    values = image_spec.value_range.quantize(rng.uniform(-1, 1, (1, 20, 13, 3)))
    identity = np.concatenate([np.ones((1, 8, 8, 3)), np.zeros((1, 8, 8, 3))], -1, dtype="float32")

    result = guided_upsampling.apply_coefficients(identity, values, image_spec, image_spec)
    np.testing.assert_allclose(result, values, rtol=0, atol=tolerance)


@pytest.mark.slow
def test_commands_translate_12_bit_color_to_float_geotiff(write_tiff, run_command, rng, tmp_path):
    for index in range(3):
        color = rng.integers(0, 4096, (30, 40, 3), np.uint16)
        write_tiff(tmp_path / f"a/{index}.tif", color, GEO_TAGS)
        write_tiff(tmp_path / f"b/{index}.tif", rng.uniform(-0.4, 0.4, (30, 40)).astype("float32"))
    run_directory, data = tmp_path / "a/run", {"data_a": tmp_path / "a", "data_b": tmp_path / "b"}
    for step_count in 1, 2:
        run_command("train", run_dir=run_directory, steps=step_count, **data, **TINY_CONFIG)
    run_command(
        "translate", run_dir=run_directory, input=tmp_path / "a/0.tif", output=tmp_path / "out.tif"
    )

    result = Image.open(tmp_path / "out.tif")
    assert (result.mode, result.size, result.tag_v2[33550]) == ("F", (40, 30), GEO_TAGS[33550])
    assert np.abs(result).max() <= 0.44 and len(np.unique(result)) > 1000
