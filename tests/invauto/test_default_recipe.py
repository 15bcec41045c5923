"""The default recipe: its backbone, its styles, and the interfaces that expose them."""

import av
import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from PIL import Image

import tfinvauto
from tests.synthetic_videos import decode_frames
from tfdomains.errors import InputError
from tfdomains.models import pretrained, torch_weights
from tfinvauto import losses
from tfinvauto.config import Config
from tfinvauto.inference import full_resolution, tiling
from tfinvauto.networks import moments

TINY = {"filters": 4, "blocks": 2, "image_size": 24}


@pytest.fixture(scope="module")
def domains(photo):
    """Crops of a photograph, and grayscale ones whose exposure varies from image to image."""
    rng, pixels = np.random.default_rng(0), np.asarray(photo.reduce(4))
    crops = np.stack([pixels[y : y + 24, x : x + 24] for y, x in rng.integers(0, 80, (64, 2))])
    exposures = rng.uniform(0.1, 1, (32, 1, 1, 1))
    return crops[:32], np.uint8(exposures * crops[32:].mean(axis=-1, keepdims=True))


@pytest.fixture(scope="module")
def model(domains):
    model = tfinvauto.InvAuto(channels_b=1, learning_rate=3e-3, warmup_steps=10, **TINY)
    model.compile()
    model.fit(*domains, batch_size=2, epochs=64, verbose=0)
    return model


def test_translation_takes_the_brightness_of_its_style_image(model, domains):
    images, examples = domains[0][:8], domains[1][:8]
    outputs = model.translate(images, count=8, style_images=examples)

    actual, expected = outputs.mean(axis=(0, 2, 3, 4)), examples.mean(axis=(1, 2, 3))
    assert outputs.shape == (8, 8, 24, 24, 1)
    assert np.corrcoef(actual, expected)[0, 1] > 0.9 and actual.std() > 0.4 * expected.std()


def test_styles_depend_on_the_seed_alone(model, domains):
    images = domains[0][:2]
    outputs = np.int16(model.translate(images, count=70, seed=1))
    mapped = tf.data.Dataset.from_tensors(images).map(lambda x: model.translate(x, seed=1))

    np.testing.assert_allclose(model.translate(images[1], count=3, seed=1), outputs[1, :3], atol=1)
    np.testing.assert_allclose(mapped.get_single_element(), outputs[:, 0], atol=1)
    assert len({output.tobytes() for output in outputs[0]}) == 70
    assert np.abs(model.translate(images, count=70, seed=2) - outputs).mean() > 3
    np.testing.assert_array_equal(model.translate(images), model.translate(images))


def test_strength_interpolates_from_the_input(model, domains):
    images = domains[1][:2] / np.float32(127.5) - 1
    full = model.translate(images, "b_to_a")

    for strength in 0, 0.25:
        expected = (1 - strength) * images + strength * full
        actual = model.translate(images, "b_to_a", strength=strength)
        np.testing.assert_allclose(actual, expected, atol=1e-5)
    with pytest.raises(InputError, match="strength"):
        model.translate(images, "b_to_a", strength=1.5)


def test_trained_core_is_invertible_and_the_backbone_is_frozen(model, domains):
    initial = tfinvauto.InvAuto(**TINY).conditioning.backbone

    assert model.inversion_error(domains[0][:4]) < 1e-5
    for actual, expected in zip(model.conditioning.backbone.weights, initial.weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_files_get_each_style_in_their_own_format(model, domains, tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(domains[0][0]).save(tmp_path / "in/small.png")
    Image.fromarray(domains[0][1]).resize((50, 37)).save(tmp_path / "in/photo.jpg")
    Image.fromarray(domains[1][0, ..., 0]).save(tmp_path / "style.png")
    arguments = model, tmp_path / "in", tmp_path / "out"
    result = tfinvauto.translate_files(*arguments, count=2, seed=3, strength=0.8, format="same")
    tfinvauto.translate_files(*arguments, style=tmp_path / "style.png")

    names = ["photo_0.jpg", "photo_1.jpg", "small_0.png", "small_1.png"]
    assert [path.name for path in result.paths] == names
    photo = Image.open(result.paths[0])
    assert (photo.format, photo.size) == ("JPEG", (50, 37))
    sampled = model.translate(domains[0][0], count=2, seed=3, strength=0.8)
    styled = model.translate(domains[0][0], style_images=domains[1][0])
    for name, expected in ("small_1", sampled[1]), ("small", styled):
        actual = np.int16(Image.open(tmp_path / f"out/{name}.png"))
        np.testing.assert_allclose(actual, expected[..., 0], atol=1)


def test_video_keeps_one_style(model, domains, tmp_path):
    with av.open(tmp_path / "still.mp4", "w") as file:
        stream = file.add_stream("libx264", 10, width=24, height=24, options={"qp": "0"})
        for frame in [av.VideoFrame.from_ndarray(domains[0][0])] * 4 + [None]:
            file.mux(stream.encode(frame))
    result = tfinvauto.translate_files(model, tmp_path / "still.mp4", tmp_path / "o.mp4", count=2)

    assert [path.name for path in result.paths] == ["o_0.mp4", "o_1.mp4"]
    expected = model.translate(domains[0][0], count=2).mean(axis=(1, 2, 3))
    for path, brightness in zip(result.paths, expected, strict=True):
        actual = [frame.to_ndarray(format="rgb24").mean() for frame in decode_frames(path)]
        np.testing.assert_allclose(actual, [brightness] * 4, atol=3)


def test_tiles_match_one_pass_with_the_same_mean_features(model, photo, monkeypatch):
    monkeypatch.setattr(tiling, "get_tile_size", lambda margin: 384)
    values = np.asarray(photo.resize((1000, 700)))[None]
    floats = tf.constant(values / 127.5 - 1, tf.float32)
    kernels = full_resolution.freeze_kernels(model)
    translator = full_resolution.FullResolutionTranslator(model, "a_to_b", kernels, "native")
    with moments.share_statistics():
        translator.run_network(tiling._sample_crops(floats[0]))
        expected = 127.5 * (translator.run_network(floats) + 1)

    np.testing.assert_allclose(np.int16(translator.translate(values)), expected, atol=1)


def test_saved_model_serves_styles(model, domains, query_saved_model, tmp_path):
    images, examples = domains[0][:2], domains[1][:2]
    codes, strength = model.encode_styles(examples), np.float32([1, 0.5])
    model.export(tmp_path / "1")
    encoded, styled, rejected = query_saved_model(
        tmp_path / "1",
        [
            ("encode_style_b", {"images": examples}),
            ("a_to_b_styled", {"images": images, "style": codes, "strength": strength}),
            ("a_to_b_styled", {"images": images, "style": codes, "strength": 2 * strength}),
        ],
    )

    np.testing.assert_allclose(encoded["style"], codes, atol=1e-5)
    for row in 0, 1:
        options = {"style_images": examples[row], "strength": float(strength[row])}
        expected = model.translate(images[row], **options)
        np.testing.assert_allclose(np.int16(styled["images"][row]), expected, atol=1)
    assert "strength must be in [0, 1]" in rejected


@pytest.mark.slow
@pytest.mark.parametrize(("format", "name"), [("onnx", "n.onnx"), ("litert", "n.tflite")])
def test_other_runtimes_pass_the_export_check(model, format, name, tmp_path):
    model.export(tmp_path / name, format)  # Raises unless the runtime's outputs are Keras's.

    assert (tmp_path / name).stat().st_size > 4 * model.conditioning.backbone.count_params()


def test_saved_model_opens_without_its_backbone_file(model, domains, tmp_path):
    path = tmp_path / "resnet.safetensors"
    safetensors.numpy.save_file(torch_weights.load_arrays(Config().backbone), path)
    copy = tfinvauto.InvAuto(backbone=str(path), channels_b=1, **TINY)
    copy.set_weights(model.get_weights())
    copy.save(tmp_path / "m.keras")
    path.unlink()

    actual = keras.saving.load_model(tmp_path / "m.keras").translate(domains[0], seed=1)
    np.testing.assert_array_equal(actual, model.translate(domains[0], seed=1))


def test_unusable_backbone_names_the_alternatives(run_failing_command, write_images, tmp_path):
    images = write_images(tmp_path / "images", ["0.png"])
    flags = {"model": "invauto", "data_a": images, "data_b": images, "run_dir": tmp_path / "run"}
    safetensors.numpy.save_file({"weight": np.zeros(1)}, tmp_path / "other.safetensors")

    for name in "missing.safetensors", "other.safetensors":
        line = run_failing_command("train", backbone=tmp_path / name, **flags)
        assert "--backbone=FILE" in line and "--recipe=compact" in line


def test_16_bit_run_resumes_without_its_backbone_file_and_keeps_its_recipe(domains, tmp_path):
    backbone = tmp_path / "resnet.safetensors"
    safetensors.numpy.save_file(torch_weights.load_arrays(Config().backbone), backbone)
    (tmp_path / "thermal").mkdir()
    for index, image in enumerate(domains[1][:2, ..., 0]):
        Image.fromarray(7000 + 8 * np.uint16(image)).save(tmp_path / f"thermal/{index}.tif")
    data = dict.fromkeys(["data_a", "data_b"], tmp_path / "thermal")
    tfinvauto.train_model(run_dir=tmp_path / "run", backbone=backbone, steps=1, **data | TINY)
    backbone.unlink()
    model = tfinvauto.train_model(run_dir=tmp_path / "run", steps=2)
    result = tfinvauto.translate_files(model, data["data_a"], tmp_path / "out", format="same")

    # Both domains have the same images, so an almost untrained model changes them little.
    actual, expected = (np.int32(Image.open(tmp_path / d / "0.tif")) for d in ("out", "thermal"))
    assert model.step.numpy() == 2 and len(result.paths) == 2
    assert np.abs(actual - expected).mean() < 0.05 * 8 * 255
    with pytest.raises(InputError, match="its recipe is default, not compact"):
        tfinvauto.train_model(run_dir=tmp_path / "run", recipe="compact")


def test_smoothness_loss_is_the_contrast_drawn_on_flat_inputs(rng):
    flat, textured = np.zeros((1, 24, 24, 1), "float32"), rng.normal(size=(1, 24, 24, 3))
    stripes = flat + np.float32(np.arange(24) // 2 % 2)[:, None]

    assert float(losses.compute_smoothness_loss(flat, stripes)) == pytest.approx(1)
    assert float(losses.compute_smoothness_loss(flat, flat + 1)) == 0
    assert float(losses.compute_smoothness_loss(textured.astype("float32"), stripes)) == 0


def test_recipes_without_styles_reject_them(make_randomized_model, domains):
    with pytest.raises(InputError, match="compact recipe has one result"):
        make_randomized_model().translate(domains[0], count=2)


@pytest.mark.parametrize("downsamplings", [1, 2, 4])
def test_any_size_keeps_its_shape(downsamplings, make_randomized_model, rng):
    model = make_randomized_model(recipe="default", downsamplings=downsamplings, pretrained=False)
    images = rng.integers(0, 256, (1, 5, 67, 3), np.uint8)

    assert np.shape(model(images)) == images.shape


@pytest.mark.slow
def test_backbone_matches_the_resnet_of_keras_hub(model, photo):
    import keras_hub

    images = np.asarray(photo.resize((64, 64)), "float32")[None] / 127.5 - 1
    reference = keras_hub.models.Backbone.from_preset(Config().backbone, image_shape=(64, 64, 3))
    stages = [reference.pyramid_outputs[name] for name in ("P2", "P3", "P4")]
    expected = pretrained.add_input_rescaling(keras.Model(reference.input, stages))(images)

    for actual, maps in zip(model.conditioning.backbone(images), expected, strict=True):
        np.testing.assert_allclose(actual, maps, atol=1e-3)


@pytest.mark.slow
def test_run_that_draws_no_texture_says_that_it_is_no_closer(photo, tmp_path, capsys):
    """An untrained model matches the target's colors, but has no stripes."""
    corners = [(y, x) for y in range(0, 360, 60) for x in range(0, 560, 70)]
    crops = np.stack([np.asarray(photo)[y : y + 64, x : x + 64] for y, x in corners])
    stripes = (np.arange(64) // 4 % 2)[:, None]
    np.savez(tmp_path / "d.npz", x_a=crops // 4, x_b=(crops * stripes).astype("uint8") // 2 + 120)
    data = {f"data_{domain}": f"{tmp_path}/d.npz:{domain}" for domain in "ab"}
    tfinvauto.train_model(run_dir=tmp_path / "run", steps=2, **data | TINY | {"image_size": 64})

    expected = "A to B: the output is no closer to the target than the input is (Inception KID"
    assert expected in capsys.readouterr().err
