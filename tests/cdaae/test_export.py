import csv
import io
import json
import sys

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from PIL import Image

import tfcdaae
from tfdomains.errors import InputError
from tfdomains.export import saved_model, xla

CLASS_NAMES = ["=row", "nuit d'été 夜", "007"]


@pytest.fixture(scope="module")
def model(tiny_config):
    return tfcdaae.CDAAE(
        num_classes=3, class_names=CLASS_NAMES, channels_b=1, style_size_b=5, **tiny_config
    )


@pytest.fixture(scope="module")
def export_directory(model, tmp_path_factory):
    model.export(directory := tmp_path_factory.mktemp("models") / "1")
    return directory


def test_export_holds_the_class_names_in_the_order_of_probabilities(export_directory):
    assert json.loads((export_directory / "assets/class_names.json").read_bytes()) == CLASS_NAMES
    loaded = tf.saved_model.load(export_directory)
    rows = loaded.signatures["class_names"](rows=tf.constant([0, 0]))["class_names"].numpy()

    assert [[name.decode() for name in row] for row in rows] == [CLASS_NAMES, CLASS_NAMES]
    for name in "serving_default", "classify", "classify_tensor":
        assert loaded.signatures[name].structured_outputs.keys() == {
            "label",
            "probabilities",
            "novelty",
        }


def build_grouped_backbone():
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            keras.layers.Conv2D(8, 3),
            keras.layers.Conv2D(12, 3, groups=4, strides=2, padding="same"),
            keras.layers.Conv2D(24, 3, groups=12, dilation_rate=2, padding="same"),
            keras.layers.DepthwiseConv2D(3),
            keras.layers.Permute((3, 1, 2)),
            keras.layers.Conv2D(6, 1, groups=2, data_format="channels_first"),
            keras.layers.Permute((2, 3, 1)),
        ]
    )


@pytest.mark.slow
def test_backbone_with_grouped_convolutions_exports_without_xla(
    make_shape_images, query_saved_model, tmp_path
):
    backbone, images = build_grouped_backbone(), make_shape_images("b", 3)[0]
    model = tfcdaae.CDAAE(
        num_classes=3, channels_b=1, backbone=backbone, generator_filters="8", style_filters="8"
    )
    model.export(tmp_path / "1")
    (response,) = query_saved_model(tmp_path / "1", [("classify_tensor", {"images": images})])

    assert b"_XlaMustCompile" not in (tmp_path / "1/saved_model.pb").read_bytes()
    np.testing.assert_allclose(response["probabilities"], model.classify(images), atol=1e-5)
    assert not any("convolution_op" in vars(layer) for layer in model._flatten_layers())
    model.export(tmp_path / "m.onnx", "onnx")
    model.export(tmp_path / "m.tflite", "litert")


def test_direct_grouped_convolution_is_detected_and_runs_without_xla(rng, tmp_path):
    images, kernel = rng.random((1, 2, 3, 4), "float32"), rng.random((1, 1, 2, 6), "float32")
    inputs = keras.Input(images.shape[1:], name="images")
    layer = keras.layers.Lambda(lambda x: keras.ops.conv(x, kernel), output_shape=(2, 3, 6))
    keras.Model(inputs, layer(inputs)).export(tmp_path, verbose=False)
    with pytest.raises(InputError, match="needs XLA"):
        xla.check_absent(tmp_path)
    xla.disable_compilation(tmp_path)
    xla.check_absent(tmp_path)

    with saved_model.open_session(tmp_path) as predict:
        (actual,) = predict("serve", {"images": images}).values()
    groups = images[..., :2] @ kernel[0, 0, :, :3], images[..., 2:] @ kernel[0, 0, :, 3:]
    np.testing.assert_allclose(actual, np.concatenate(groups, axis=-1), atol=1e-6)


@pytest.mark.slow
def test_float_domain_is_classified_only_by_the_tensor_signature(tiny_config, rng, tmp_path):
    model = tfcdaae.CDAAE(num_classes=3, levels_b="-40,60,float32", **tiny_config)
    model.export(tmp_path / "1")
    floats = rng.uniform(-1, 1, (2, 12, 12, 3)).astype("float32")

    with saved_model.open_session(tmp_path / "1") as predict:
        response = predict("classify_tensor", {"images": 50 * floats + 10})
        np.testing.assert_allclose(response["probabilities"], model.classify(floats), atol=1e-5)
        with pytest.raises(tf.errors.InvalidArgumentError, match="signature classify_tensor"):
            predict("classify", {"image_bytes": [b""]})
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"range -40\.\.60"):
            predict("encode_b", {"images": floats + 100})


def test_every_signature_matches_the_keras_model(
    model, export_directory, make_shape_images, query_saved_model, rng
):
    images = {domain: make_shape_images(domain, 3)[0] for domain in "ab"}
    requests, expected = [], []
    for source, target in "ab", "ba":
        content, style = model.encode(images[source], source)
        target_style = rng.normal(size=(3, model.config.get_domain_value("style_size", target)))
        requests += [
            (f"encode_{source}", {"images": images[source]}),
            (f"generate_{source}", {"content": content, "style": style}),
            (f"{source}_to_{target}", {"images": images[source], "style": target_style}),
        ]
        expected += [
            {"content": content, "style": style},
            {"images": np.round(127.5 * (model.generate(content, style, source) + 1))},
            {"images": np.round(127.5 * (model.generate(content, target_style, target) + 1))},
        ]
    *responses, classified = query_saved_model(
        export_directory, [*requests, ("classify_tensor", {"images": images["b"]})]
    )

    for response, expected_outputs in zip(responses, expected, strict=True):
        assert response.keys() == expected_outputs.keys()
        for key, value in expected_outputs.items():
            np.testing.assert_allclose(response[key], value, atol=1 if key == "images" else 1e-4)
    probabilities = model.classify(images["b"])
    np.testing.assert_allclose(classified["probabilities"], probabilities, atol=1e-5)
    assert [name.decode() for name in classified["label"]] == [
        CLASS_NAMES[i] for i in probabilities.argmax(1)
    ]


@pytest.mark.slow
def test_served_labels_match_the_classify_command(
    tiny_config, create_run_directory, run_command, query_saved_model, photo, tmp_path
):
    run_dir = create_run_directory(tfcdaae.CDAAE(num_classes=3, border_b=2, **tiny_config))
    (tmp_path / "in").mkdir()
    drawing = Image.merge("LA", [Image.new("L", photo.size), photo.convert("L")])
    images = {"1.jpg": photo, "2.png": photo.resize((7, 9)), "3.png": drawing}
    for name, image in images.items():
        image.save(tmp_path / "in" / name)
    run_command("export", run_dir=run_dir, output=tmp_path / "m")
    run_command("classify", run_dir=run_dir, input=tmp_path / "in", output=tmp_path / "t.csv")
    files = [(tmp_path / "in" / name).read_bytes() for name in images]
    (response,) = query_saved_model(tmp_path / "m/1", [("serving_default", {"image_bytes": files})])

    _, labels, confidences, novelties = zip(
        *list(csv.reader(io.StringIO((tmp_path / "t.csv").read_text())))[1:], strict=True
    )
    assert tuple(label.decode() for label in response["label"]) == labels
    np.testing.assert_allclose(response["probabilities"].max(1), np.float32(confidences), atol=2e-4)
    np.testing.assert_allclose(response["novelty"], np.float32(novelties), atol=2e-4)


def test_onnx_export_without_the_converter_names_the_extra(model, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)

    with pytest.raises(InputError, match=r"tfdomains\[onnx\]"):
        model.export(tmp_path / "m.onnx", "onnx")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_classifier_runs_as_onnx_and_litert(model, rng, tmp_path):
    images = rng.uniform(-1, 1, (3, 12, 12, 1)).astype("float32")
    model.export(tmp_path / "m.onnx", "onnx")
    model.export(tmp_path / "m.tflite", "litert")

    (result,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"images": images})
    np.testing.assert_allclose(result, model.classify(images), atol=1e-5)
    assert (tmp_path / "m.tflite").read_bytes()[4:8] == b"TFL3"
