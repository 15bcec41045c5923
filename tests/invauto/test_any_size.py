import numpy as np
import pytest
from PIL import Image

from tfdomains.data.image_spec import ImageSpec
from tfinvauto.inference import guided_upsampling, tiling
from tfinvauto.inference.full_resolution import FullResolutionTranslator


def downsample_image(pixels):
    return np.asarray(guided_upsampling.resize_bicubic(pixels[None], 32, 32)) / 127.5 - 1


def upsample_result(pixels, downsampled_result, detail=True):
    coefficients = guided_upsampling.fit_coefficients(
        downsample_image(pixels), downsampled_result, detail
    )
    return np.asarray(
        guided_upsampling.apply_coefficients(
            coefficients, pixels[None], ImageSpec(32, 3), ImageSpec(32, 3)
        )
    )[0].astype(int)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.3, -0.5), (-0.8, 0.1)])
def test_affine_transform_is_exact_at_full_resolution(photo, gain, offset):
    pixels = np.asarray(photo)
    expected = 127.5 * (gain * (pixels / 127.5 - 1) + offset + 1)

    np.testing.assert_allclose(
        upsample_result(pixels, gain * downsample_image(pixels) + offset), expected, atol=0.6
    )


def test_guided_upsampling_has_lower_error_than_bicubic(photo):
    pixels = np.asarray(photo)
    expected = 255 * (pixels / 255) ** 2.2 * np.linspace(0.2, 1, 427)[:, None, None]
    downsampled = Image.fromarray(expected.round().astype(np.uint8)).resize((32, 32))
    bicubic = np.asarray(downsampled.resize(photo.size), int)
    actual, without_detail = (
        upsample_result(pixels, np.float32(downsampled)[None] / 127.5 - 1, detail)
        for detail in (True, False)
    )

    assert np.abs(without_detail - bicubic).mean() < 0.6
    assert np.square(actual - expected).mean() < np.square(bicubic - expected).mean() / 3


def test_tiled_output_matches_untiled_output(make_randomized_model, photo, monkeypatch):
    monkeypatch.setattr(tiling, "get_tile_size", lambda margin: 64)
    model, pixels = make_randomized_model(scale="native"), np.asarray(photo)[None, :, :333]
    result = FullResolutionTranslator(model, "a_to_b", None).translate(pixels)

    assert np.abs(model.translate(pixels).astype(int) - pixels).mean() > 3
    np.testing.assert_allclose(np.asarray(result, int), model.translate(pixels), atol=1)


def test_tiles_share_normalization_statistics(make_randomized_model, photo, monkeypatch):
    model, pixels, results = make_randomized_model(recipe="paper"), np.asarray(photo)[None], []
    for tile_size in 64, 200:
        monkeypatch.setattr(tiling, "get_tile_size", lambda margin, size=tile_size: size)
        results.append(
            np.asarray(
                FullResolutionTranslator(model, "a_to_b", None, "native").translate(pixels), int
            )
        )

    untiled = model.translate(pixels)
    np.testing.assert_allclose(*results, atol=1)
    assert np.abs(results[0] - untiled).mean() < 0.2 * untiled.std()
