"""The conversion of a file to a network input: value range, alpha, color profile and bands."""

import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms

from tfdomains.data import image_io, value_ranges
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.errors import InputError


def read_raw_array(path, levels_text="", channel_count=3):
    image_spec = ImageSpec(8, channel_count, value_ranges.parse_range(levels_text))
    return image_spec.to_raw_array(
        specs.open_source(str(path)).read_for_domain(0, image_spec.value_range, None)
    )


def infer_image_spec(path):
    values = specs.open_source(str(path)).infer_image_format("a")
    return ImageSpec(8, values["channels_a"], value_ranges.parse_range(values["levels_a"]))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".ppm", ".jp2", ".npz"])
def test_12_bit_color_gets_a_fitted_range(suffix, write_tiff, write_png, rng, tmp_path):
    samples = rng.integers(0, 4096, (8, 8, 3), np.uint16)
    samples[0, 0] = 0, 4095, 0
    path = tmp_path / f"image{suffix}"
    {
        ".tif": lambda: write_tiff(path, samples),
        ".png": lambda: write_png(path, samples),
        ".ppm": lambda: path.write_bytes(b"P6 8 8 65535\n" + samples.astype(">u2").tobytes()),
        ".jp2": lambda: path.write_bytes(imagecodecs.jpeg2k_encode(samples, reversible=True)),
        ".npz": lambda: np.savez(path, x_train=samples[None]),
    }[suffix]()
    spec = f"{path}:train" if suffix == ".npz" else str(path)
    image_spec = infer_image_spec(spec)

    assert image_spec == ImageSpec(8, 3, value_ranges.ValueRange(0, 4300, "uint16"))
    image = specs.open_source(spec).read_for_domain(0, image_spec.value_range, None)
    np.testing.assert_allclose(image_spec.resize_or_crop(image), samples / 2150 - 1, atol=1e-6)
    with pytest.raises(InputError, match="0 to 4095 would be lost"):
        read_raw_array(spec)


def test_one_8_bit_file_does_not_decide_a_high_depth_domain(write_tiff, write_png, rng, tmp_path):
    write_png(tmp_path / "0_preview.png", rng.integers(0, 256, (8, 8, 3), np.uint8))
    for name in "1.tif", "2.tif":
        write_tiff(tmp_path / name, np.array([[1000, 2000]], np.uint16))

    assert infer_image_spec(tmp_path) == ImageSpec(
        8, 1, value_ranges.ValueRange(949, 2051, "uint16")
    )


def test_declared_12_bits_are_scaled_for_an_8_bit_domain(write_tiff, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.array([[0, 1600, 4095]], np.uint16), {258: 12})

    assert read_raw_array(path, channel_count=1).ravel().tolist() == [0, 100, 255]


@pytest.mark.parametrize(
    ("dtype", "missing", "tags"),
    [
        ("float32", np.nan, {}),
        ("float64", -np.inf, {}),
        ("float32", -3.4e38, {}),
        ("float32", -9999, {42113: "-9999"}),
        ("int16", -32768, {42113: "-32768"}),
    ],
)
def test_float_and_signed_ranges_ignore_missing_data(dtype, missing, tags, write_tiff, tmp_path):
    path = write_tiff(tmp_path / "a.tif", np.array([[-40, 10, 60, missing]], dtype), tags)
    image_spec = infer_image_spec(path)

    assert image_spec.value_range == (-45, 65, "float32")
    values = image_spec.to_array(
        specs.open_source(str(path)).read_for_domain(0, image_spec.value_range, None)
    )
    np.testing.assert_allclose(values.ravel(), [-50 / 55, 0, 50 / 55, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("samples", "levels_text", "cause"),
    [
        (np.uint16([[9000, 10000, 7500]]), "7000,8000", "7500 to 10000.*7000 to 8000"),
        (np.uint16([[3, 4]]), "-1,1,float32", "3 to 4.*-1 to 1"),
        (np.float32([[0.25, 0.5]]), "0,4095", "floating-point values from 0.25 to 0.5"),
        (np.float32([[0.25, 0.5]]), "", "0.25 to 0.5 have no defined scale"),
        (np.uint8([[3, 4]]), "0,9,float32", "it has 8 bits"),
    ],
)
def test_values_that_do_not_fit_the_domain_are_rejected(
    samples, levels_text, cause, write_tiff, tmp_path
):
    with pytest.raises(image_io.UnreadableImageError, match=cause):
        read_raw_array(write_tiff(tmp_path / "a.tif", samples), levels_text, 1)


def test_half_of_the_visible_values_may_be_clipped(write_png, tmp_path):
    path = write_png(tmp_path / "a.png", np.uint16([[7500, 9000, 0, 0]]), transparent=0)

    assert read_raw_array(path, "7000,8000", 1).ravel().tolist() == [7500, 9000, 8000, 8000]


@pytest.mark.parametrize(
    "text", ["1,1,float32", "0,1e99,float32", "nan,1,float32", "-1,5", "0,1,x"]
)
def test_invalid_levels_are_rejected(text):
    with pytest.raises(InputError, match="levels must be"):
        value_ranges.parse_range(text)


@pytest.mark.parametrize(("dtype", "levels_text"), [("uint8", ""), ("uint16", "0,65535")])
def test_alpha_is_composited_over_white(dtype, levels_text, write_png, rng, tmp_path):
    white = np.iinfo(dtype).max
    samples = rng.integers(0, white + 1, (6, 5, 4), dtype)
    samples[0, :, 3], samples[1, :, 3] = 0, white
    expected = white + samples[..., 3:] / white * (samples[..., :3].astype(float) - white)

    result = read_raw_array(write_png(tmp_path / "a.png", samples), levels_text)
    np.testing.assert_array_equal(result, expected.round())


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (127, 255), (128, 0), (255, 0)])
def test_one_color_drawing_contrasts_whatever_is_hidden(ink, background, write_png, tmp_path):
    path = write_png(tmp_path / "a.png", np.uint8([[[ink, 255], [7, 0], [201, 0]]]))

    assert read_raw_array(path, "", 1).ravel().tolist() == [ink, background, background]


def test_high_depth_channels_are_converted(write_png, tmp_path):
    color = write_png(tmp_path / "color.png", np.uint16([[[1000, 2000, 4000]]]))
    gray = write_png(tmp_path / "gray.png", np.uint16([[1234]]))

    assert read_raw_array(color, "0,4095", 1).item() == 299 + 2 * 587 + 4 * 114
    assert read_raw_array(gray, "0,4095", 3).tolist() == [[[1234] * 3]]


def build_linear_profile(is_gray=False):
    """Returns an ICC v2 profile with linear curves, and sRGB's primaries with R and B swapped."""

    def encode_xyz(*values):
        return b"XYZ " + struct.pack(">4x3i", *(round(65536 * value) for value in values))

    curve, white = b"curv" + bytes(8), encode_xyz(0.9642, 1, 0.8249)
    tags = {b"wtpt": white, b"kTRC": curve}
    if not is_gray:
        tags = {b"wtpt": white, b"rTRC": curve, b"gTRC": curve, b"bTRC": curve}
        tags[b"bXYZ"] = encode_xyz(0.43604, 0.22249, 0.01392)
        tags[b"gXYZ"] = encode_xyz(0.38511, 0.71690, 0.09707)
        tags[b"rXYZ"] = encode_xyz(0.14305, 0.06061, 0.71391)
    table, data = struct.pack(">I", len(tags)), b""
    for name, value in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(data), len(value))
        data += value
    header = struct.pack(
        ">I4xI4s4s4s12x4s28x12s48x", 128 + len(table + data), 0x02100000, b"mntr",
        b"GRAY" if is_gray else b"RGB ", b"XYZ ", b"acsp", white[8:],
    )  # fmt: skip
    return header + table + data


def encode_srgb(linear):
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_icc_profile_is_converted_to_srgb(
    suffix, dtype, channel_count, write_png, write_tiff, rng, tmp_path
):
    white, profile = np.iinfo(dtype).max, build_linear_profile(channel_count == 1)
    samples = rng.integers(0, white + 1, (4, 3, channel_count + 1), dtype)
    path = tmp_path / f"a{suffix}"
    if suffix == ".png":
        write_png(path, samples, [(b"iCCP", b"linear\0\0" + zlib.compress(profile))])
    else:
        write_tiff(path, samples, {338: 2, 34675: profile})
    result = np.asarray(image_io.read_image(path))

    expected = encode_srgb(samples[..., -2::-1] / white)
    np.testing.assert_allclose(result[..., :-1] / white, expected, atol=1 / 255)
    np.testing.assert_array_equal(result[..., -1], samples[..., -1])


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".heic"])
def test_icc_profile_of_a_lossy_format_is_converted(suffix, tmp_path):
    pillow_heif.register_heif_opener()
    path = tmp_path / f"a{suffix}"
    Image.new("RGB", (16, 16), (60, 90, 180)).save(path, icc_profile=build_linear_profile())

    expected = 255 * encode_srgb(np.asarray(Image.open(path))[..., ::-1] / 255)
    np.testing.assert_allclose(image_io.read_image(path), expected, atol=1)


@pytest.mark.parametrize("kind", ["srgb", "truncated", "gray"])
def test_srgb_and_unusable_profiles_change_nothing(kind, rng, tmp_path):
    profile = {
        "srgb": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        "truncated": build_linear_profile()[:140],
        "gray": build_linear_profile(is_gray=True),
    }[kind]
    samples = rng.integers(0, 256, (6, 5, 3), np.uint8)
    Image.fromarray(samples).save(tmp_path / "a.png", icc_profile=profile)

    np.testing.assert_array_equal(image_io.read_image(tmp_path / "a.png"), samples)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [
        ("RGB", "tiff_lzw"),
        ("RGB", "jpeg"),
        ("YCbCr", "jpeg"),
        ("YCbCr", "tiff_lzw"),
        ("CMYK", "jpeg"),
        ("LAB", "raw"),
        ("1", "group4"),
    ],
)
def test_tiff_codecs_and_color_spaces_match_libtiff(mode, compression, photo, tmp_path):
    path = tmp_path / "a.tif"
    photo.resize((48, 32)).convert(mode).save(path, compression=compression, tiffinfo={274: 6})

    np.testing.assert_array_equal(read_raw_array(path), Image.open(path).convert("RGB"))


def test_three_unlabeled_bands_are_rgb_and_other_counts_are_rejected(write_tiff, rng, tmp_path):
    bands = rng.integers(0, 10_000, (4, 3, 5), np.uint16)
    three = write_tiff(tmp_path / "3.tif", bands[..., :3], {262: 1, 338: [0] * 2})
    five = write_tiff(tmp_path / "5.tif", bands, {262: 1, 338: [0] * 4})

    np.testing.assert_array_equal(image_io.read_image(three), bands[..., :3])
    with pytest.raises(image_io.UnreadableImageError, match="5 bands"):
        image_io.read_image(five)


def test_tiff_transparency_mask_is_alpha(write_tiff, tmp_path):
    mask_page = np.uint8([[[1], [0], [1]]]), {254: 4, 258: 1, 262: 4}
    path = write_tiff(tmp_path / "a.tif", np.uint8([[10, 20, 30]]), {}, [mask_page])

    assert len(specs.open_source(str(path))) == 1
    assert read_raw_array(path, "", 1).ravel().tolist() == [10, 255, 30]


def test_valid_files_without_a_decoder_get_the_true_cause(write_tiff, tmp_path):
    samples = np.full((16, 16, 3), 1000, np.uint16)
    write_tiff(tmp_path / "bayer.tif", samples[..., 0], {262: 32803})
    tifffile.imwrite(tmp_path / "radar.tif", np.ones((4, 4), np.complex64))
    (tmp_path / "12.jpg").write_bytes(imagecodecs.jpeg8_encode(samples, bitspersample=12))
    hlg = pillow_heif.from_pillow(Image.new("RGB", (16, 16)))
    hlg.save(tmp_path / "hlg.heic", transfer_characteristics=18)

    causes = {"bayer.tif": "RAW", "radar.tif": "complex", "12.jpg": "12-bit", "hlg.heic": "HLG"}
    for name, cause in causes.items():
        with pytest.raises(image_io.UnreadableImageError, match=cause):
            image_io.read_image(tmp_path / name)
