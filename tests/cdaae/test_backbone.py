import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcdaae
from tfcdaae import recipes
from tfcdaae.features import run_features
from tfcdaae.training import CDAAETask
from tfdomains.errors import InputError
from tfdomains.models import pretrained
from tfdomains.saving.run_directory import RunDirectory

CLASS_NAMES = np.array(["row", "<b>column", "frame"])
SMALL_CONFIG = {"generator_filters": "8", "style_filters": "8"}


def build_backbone(size=12):
    """Returns a random convolution over the whole image, with auto-generated layer names."""
    initializer = keras.initializers.GlorotUniform(0)
    layers = [keras.layers.Conv2D(24, size - 1, activation="relu", kernel_initializer=initializer)]
    return keras.Sequential([keras.Input((size, size, 3)), *layers])


@pytest.fixture(scope="module")
def flags(tmp_path_factory, make_shape_images):
    root = tmp_path_factory.mktemp("photos")
    build_backbone().save(root / "trunk.keras")
    (a, y_a), (b, y_b) = make_shape_images("a", 150), make_shape_images("b")
    np.savez(
        root / "d.npz", x_a=a, y_a=CLASS_NAMES[y_a], x_b=b, x_few=b[:6], y_few=CLASS_NAMES[y_b[:6]]
    )
    data = {f"data_{domain}": f"{root}/d.npz:{domain}" for domain in "ab"}
    options = {"model": "cdaae", "backbone": root / "trunk.keras", "precision": "float32"}
    sizes = {"steps": 150, "checkpoint_every": 100, "batch_size": 32, "autoencoder_every": 999}
    return SMALL_CONFIG | data | options | sizes | {"labelled_b": f"{root}/d.npz:few"}


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, flags, run_command):
    directory = tmp_path_factory.mktemp("run")
    run_command("train", run_dir=directory, **flags)
    return directory


def test_run_classifies_the_target_with_the_backbone_unchanged(run_dir, make_shape_images):
    model, (images, labels) = tfcdaae.load_model(run_dir), make_shape_images("b", seed=1)

    predicted_names = np.array(model.config.label_names)[model.classify(images).argmax(axis=1)]
    np.testing.assert_array_equal(predicted_names, CLASS_NAMES[labels])
    np.testing.assert_array_equal(model.backbone.weights[0], build_backbone().weights[0])
    assert model.config.image_size == 12 and model.temperature.numpy() != 1
    assert not np.allclose(model.label_frequencies["b"], 1 / 3)  # Only B's labels move it.


def test_report_compares_with_the_source_only_model_and_escapes_class_names(run_dir):
    models, frequencies = json.loads((run_dir / "status.json").read_text())["tables"].values()
    page = (run_dir / "report.html").read_text()

    assert [row["step"] for row in models.values()] == [30, 150]
    assert {row["B, this model"] for row in frequencies.values()} == {33.3}
    assert (run_dir / "to_label.csv").read_text().startswith("file,label,suggestion")
    assert "&lt;b&gt;column" in page and "<b>column" not in page
    assert 'alt="embedding"' in page and "Most worth labeling" in page


def test_resumed_run_reads_its_cache_and_matches_an_uninterrupted_run(
    run_dir, flags, run_command, monkeypatch
):
    uninterrupted_weights = tfcdaae.load_model(run_dir).get_weights()
    max(run_dir.glob("checkpoints/step_*")).unlink()
    monkeypatch.delattr(run_features, "extract_features")
    run_command("train", run_dir=run_dir, **flags)

    for actual, expected in zip(
        tfcdaae.load_model(run_dir).get_weights(), uninterrupted_weights, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_fine_tuning_from_a_frozen_model_takes_its_backbone_and_the_threshold(
    flags, run_command, tmp_path
):
    tfcdaae.CDAAE(backbone=build_backbone(), num_classes=3, **SMALL_CONFIG).save(
        tmp_path / "frozen.keras"
    )
    values = {name: value for name, value in flags.items() if name != "backbone"}
    values |= {"steps": 1, "backbone_learning_rate": 1e-4, "init_from": tmp_path / "frozen.keras"}
    run_command("train", run_dir=tmp_path / "run", **values)
    model = tfcdaae.load_model(tmp_path / "run")

    assert model.config.threshold == recipes.FINE_TUNING["threshold"]
    np.testing.assert_allclose(model.backbone.weights[0], build_backbone().weights[0], atol=2e-4)


def test_new_class_of_the_labeled_target_that_resembles_another_gets_a_warning(
    flags, make_shape_images, tmp_path, capsys
):
    np.savez(tmp_path / "few.npz", x_b=make_shape_images("b", 2)[0], y_b=["row", "fraame"])
    options = flags | {"labelled_b": f"{tmp_path}/few.npz:b"}
    del options["model"]

    assert "fraame" in CDAAETask(run_dir=tmp_path / "run", **options).config.class_names
    assert "is a new class. Did you mean 'frame'?" in capsys.readouterr().err


def test_embed_result_can_be_passed_as_images(make_shape_images):
    model = tfcdaae.CDAAE(backbone=build_backbone(), num_classes=3, **SMALL_CONFIG)
    images = make_shape_images("b", 4)[0]
    embedded = next(iter(tf.data.Dataset.from_tensors(images).map(model.embed)))

    inputs = build_backbone()(np.repeat(images, 3, axis=-1) / 127.5 - 1)
    np.testing.assert_allclose(embedded["features"], np.mean(inputs, axis=(1, 2)), atol=1e-5)
    np.testing.assert_allclose(model.classify(embedded), model.classify(images), atol=1e-6)


def test_fine_tuning_uses_backbone_learning_rate(make_shape_images):
    options = {"backbone_learning_rate": 1e-4, "pretrain_share": 0.0, "autoencoder_every": 1}
    model = tfcdaae.CDAAE(backbone=build_backbone(), num_classes=3, **SMALL_CONFIG | options)
    model.compile(run_eagerly=True)
    model.set_progress(0.2, 0)
    model.train_on_batch((make_shape_images("a", 8), make_shape_images("b", 8)[0]))

    # Adam's first update equals its learning rate, for every weight that has a gradient.
    weight_delta = np.abs(model.backbone.weights[0].numpy() - build_backbone().weights[0].numpy())
    assert np.median(weight_delta[weight_delta > 0]) == pytest.approx(1e-4, rel=0.05)


def test_image_size_that_differs_from_the_backbone_is_rejected():
    with pytest.raises(InputError, match="`image_size` must be the backbone's, 12"):
        tfcdaae.CDAAE(backbone=build_backbone(), image_size=16)


def test_hub_networks_get_imagenets_scaling():
    images = keras.Input((2, 2, 3))
    scaled = pretrained.add_input_rescaling(keras.Model(images, keras.layers.Identity()(images)))

    white = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(scaled(np.ones((1, 2, 2, 3)))[0, 0, 0], white, rtol=1e-5)


def test_preset_gets_the_normalization_that_it_declares(tmp_path):
    declared = {"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.25]}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(declared))
    images = keras.Input((2, 2, 3))
    identity = keras.Model(images, keras.layers.Identity()(images))
    scaled = pretrained.add_input_rescaling(identity, pretrained.read_rescaling(str(tmp_path)))

    np.testing.assert_allclose(scaled(np.ones((1, 2, 2, 3)))[0, 0, 0], [1, 1, 2], rtol=1e-5)


def test_cache_of_other_images_is_not_used(flags, make_shape_images, tmp_path):
    """A run that was killed before its first checkpoint may restart with other data."""
    options = {name: value for name, value in flags.items() if name not in ("model", "labelled_b")}
    images = make_shape_images("b", seed=2)[0]
    np.savez(tmp_path / "other.npz", x_b=images)
    specs = options.pop("data_b"), f"{tmp_path}/other.npz:b"
    for task in [CDAAETask(run_dir=tmp_path / "run", data_b=spec, **options) for spec in specs]:
        task.prepare_model(task.build_model("float32"))

    assert {image.tobytes() for image in task.get_batch(0)[1]["images"]} <= {
        image.tobytes() for image in images
    }


@pytest.mark.slow
def test_preset_is_serialized_and_served_without_keras_hub(
    make_shape_images, query_saved_model, tmp_path
):
    import keras_hub

    hub_network = keras_hub.models.DINOV2Backbone(
        4, 1, 8, 2, 16, image_shape=(12, 12, 3), position_embedding_shape=(12, 12)
    )
    hub_network.save_to_preset(tmp_path / "preset")
    model = tfcdaae.CDAAE(backbone=str(tmp_path / "preset"), image_size=12, **SMALL_CONFIG)
    model.save(tmp_path / "m.keras")
    keras.saving.load_model(tmp_path / "m.keras").export(tmp_path / "1")
    images = make_shape_images("a", 2)[0]
    (response,) = query_saved_model(tmp_path / "1", [("classify_tensor", {"images": images})])

    np.testing.assert_allclose(response["probabilities"], model.classify(images), atol=1e-5)


@pytest.mark.slow
def test_feature_extraction_timeout_logs_a_warning(flags, run_command, tmp_path, capsys):
    run_command("train", run_dir=tmp_path, **flags | {"max_minutes": 0.01})

    assert "of the 150 images" in capsys.readouterr().err
    assert RunDirectory(tmp_path).model.exists()
