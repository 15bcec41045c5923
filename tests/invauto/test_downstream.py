import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfcdaae
from tfdomains.errors import InputError
from tfinvauto.downstream import task_metrics, task_model
from tfinvauto.downstream.task_outputs import Prediction

GRAY_LEVELS = {1: 40, 2: 200, 10: 90, 11: 140}  # By frame number.


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    directory = tmp_path_factory.mktemp("frames")
    for number, gray in GRAY_LEVELS.items():
        Image.new("RGB", (32, 32), (gray,) * 3).save(directory / f"frame_{number}.png")
    return directory


def build_brightness_model(*preprocessing_layers):
    return keras.Sequential(
        [keras.Input((8, 8, 1)), *preprocessing_layers, keras.layers.GlobalAvgPool2D()]
    )


def make_predictions(*rows):
    return [Prediction(row, row) for row in np.array(rows, float).reshape(len(rows), -1)]


def test_table_scores_originals_and_translations(
    frames, make_randomized_model, create_run_directory, run_command, tmp_path
):
    model, grays = make_randomized_model(), np.array(list(GRAY_LEVELS.values()))
    build_brightness_model(keras.layers.Rescaling(1 / 255)).save(tmp_path / "task.keras")
    rows = [
        f"C:\\drive\\frame_{n}.jpg,{gray / 255 + 0.1}" for n, gray in reversed(GRAY_LEVELS.items())
    ]
    (tmp_path / "log.csv").write_text("\ufefffile, light\r\n" + "\r\n".join(rows))
    data = {"data_a": frames, "data_b": frames, "task_labels_a": f"{tmp_path}/log.csv:light"}
    directory = create_run_directory(model)
    run_command(
        "evaluate",
        "--sequence",
        "--judge_steps=0",
        run_dir=directory,
        task_model=tmp_path / "task.keras",
        **data,
    )
    table = json.loads((directory / "evaluation.json").read_text())["task_model"]

    translated = model.translate(np.uint8(grays[:, None, None, None] * np.ones((32, 32, 3))))
    change = (translated @ [0.299, 0.587, 0.114]).mean(axis=(1, 2)) - grays
    assert table["a"]["error"] == pytest.approx(0.1, abs=1e-3)
    assert table["a"]["jitter"] == pytest.approx((160 + 110 + 50) / 3 / 255, abs=1e-3)
    assert table["a_to_b"]["change"] == pytest.approx(np.abs(change).mean() / 255, rel=0.05)
    assert table["constant_a"]["error"] == pytest.approx((75 + 85 + 25 + 25) / 4 / 255, abs=1e-3)
    assert "error" not in table["b_to_a"] and "jitter" in (directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("spec", "decode"),
    [
        (tf.TensorSpec((None, 4, 6, 3)), lambda x: (x + 1) * 127.5),
        (tf.TensorSpec((None, None, None), tf.uint8), lambda x: x),
        (tf.TensorSpec((None,), tf.string), lambda x: tf.io.decode_png(x[0])),
    ],
)
def test_saved_model_gets_images_in_its_input_dtype(spec, decode, tmp_path):
    module = tf.Module()
    module.factor = tf.Variable(2.0)
    serve = tf.function(
        lambda x: {"y": module.factor * tf.reduce_mean(tf.cast(decode(x), tf.float32))}, [spec]
    )
    tf.saved_model.save(module, str(tmp_path / "7"), serve)

    (result,) = task_model.load_task_model(str(tmp_path), None)(
        tf.fill((1, 9, 9, 3), 51 / 127.5 - 1)
    )
    assert float(result) == pytest.approx(102, abs=0.01)


def test_rescaling_is_detected_in_a_nested_model():
    layers = keras.layers
    trunk = build_brightness_model(layers.Rescaling(1 / 255), layers.Conv2D(1, 1))
    nested = keras.Sequential([keras.Input((8, 8, 1)), trunk, layers.Dense(1)])

    assert task_model.from_keras_model(nested, None).pixel_range == "0..255"


def test_label_column_selects_the_named_output():
    images = tf.ones((1, 2, 2, 3))
    spec = tf.TensorSpec.from_tensor(images)
    task = task_model.from_function(lambda x: {"brake": 0 * x, "steering": 5 * x}, [spec], None)

    assert [x.numpy().max() for x in task._replace(column="steering")(images)] == [5, 0]
    with pytest.raises(InputError, match="outputs brake, steering"):
        task._replace(column="angle")(images)


def test_cdaae_reads_images_of_mixed_sizes():
    task = task_model.from_keras_model(tfcdaae.CDAAE(image_size=8, encoder_filters="2,2,2"), None)
    call_with_dynamic_size = tf.function(task.__call__, [tf.TensorSpec((None, None, None, 3))])

    assert np.sum(call_with_dynamic_size(tf.zeros((1, 9, 13, 3)))) == pytest.approx(1, abs=1e-5)


def test_lambda_layer_error_names_the_layer_type(tmp_path):
    build_brightness_model(keras.layers.Lambda(lambda x: x / 255)).save(tmp_path / "m.keras")
    with pytest.raises(InputError, match=r"(?i)Keras model .*lambda"):
        task_model.load_task_model(str(tmp_path / "m.keras"), None)


def test_constant_prediction_minimizes_each_error():
    labels = ["0.5", "0.5", "0.5", "4.5"]
    row = task_metrics.LabelScorer(labels, 1, ()).compute_constant_row(labels)

    assert (row["error"], row["rms_error"]) == pytest.approx((1, 3**0.5))


def test_unsupported_task_models_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="channels last"):
        task_model.from_keras_model(
            keras.Sequential([keras.Input((3, 8, 8)), keras.layers.ReLU()]), None
        )
    with pytest.raises(InputError, match="as a SavedModel"):
        task_model.load_task_model(str(tmp_path), None)


@pytest.mark.parametrize(
    ("outputs", "names", "class_names"),
    [
        ([[9, 1], [1, 9], [1, 9], [9, 1]], ["cat", "dog", "cat", None], ()),
        ([[9, 1], [1, 9], [1, 9], [9, 1]], ["dog", "cat", "dog", None], ("dog", "cat")),
        ([[9, 1, 0], [0, 1, 9], [1, 9, 0], [0, 0, 1]], ["0", "2", "0", None], ()),
        ([0.2, 0.6, 0.7, 0.0], ["cat", "dog", "cat", None], ()),
        ([-2.0, 0.3, 4.0, 0.0], ["0", "1", "0", None], ()),
    ],
)
def test_classes_are_read_from_scores_probabilities_and_logits(outputs, names, class_names):
    rows = make_predictions(*outputs)
    scorer = task_metrics.LabelScorer(names, len(rows[0].primary), class_names)

    assert scorer.compute_row(rows, names) == {"accuracy": pytest.approx(200 / 3)}


def test_class_count_that_differs_from_the_output_width_is_rejected():
    with pytest.raises(InputError, match="3 values"):
        task_metrics.LabelScorer(["cat", "dog"], 3, ())


@pytest.mark.parametrize(
    ("first_layer", "pixel_range"),
    [
        (lambda: keras.layers.Rescaling(1 / 255), "0..255"),
        (lambda: keras.layers.Normalization(mean=120.0, variance=58.0**2), "0..255"),
        (lambda: keras.layers.Rescaling(0.5, 0.5), "-1..1"),
    ],
)
def test_keras_file_and_saved_model_get_the_same_pixels(first_layer, pixel_range, tmp_path):
    layers = keras.layers
    # A small factor after the first weights is not preprocessing.
    model = build_brightness_model(first_layer(), layers.Conv2D(1, 1), layers.Rescaling(0.01))
    model.save(tmp_path / "task.keras")
    model.export(tmp_path / "export", verbose=False)
    expected = model(np.full((1, 8, 8, 1), {"0..255": 191.25, "-1..1": 0.5}[pixel_range]))

    for name in "task.keras", "export":
        (actual,) = task_model.load_task_model(str(tmp_path / name), None)(
            tf.fill((1, 8, 8, 1), 0.5)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_preprocessing_that_cannot_be_inspected_needs_task_pixels():
    def rescale_conditionally(images):
        return tf.cond(tf.reduce_max(images) > 1, lambda: images / 255, lambda: images)

    with pytest.raises(InputError, match="give `task_pixels`"):
        task_model.from_function(rescale_conditionally, [tf.TensorSpec((None, 4, 4, 3))], None)


def test_resize_and_its_gradient_under_xla_match_tensorflows_antialiased_resize(rng):
    task = task_model.from_function(tf.identity, [tf.TensorSpec((None, 5, 19, 3))], "-1..1")
    images = tf.constant(rng.uniform(-1, 1, (2, 17, 8, 3)), tf.float32)

    def differentiate(resize, images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            resized = resize(images)
            loss = tf.reduce_sum(resized**2)
        return resized, tape.gradient(loss, images)

    actual = tf.function(differentiate, jit_compile=True)(lambda x: task(x)[0], images)
    expected = differentiate(lambda x: tf.image.resize(x, (5, 19), antialias=True), images)
    for actual_part, expected_part in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_part, expected_part, atol=1e-5)


@pytest.mark.slow
def test_fit_compiles_under_xla_with_a_task_model_of_another_size(
    make_randomized_model, rng, tmp_path
):
    brightness_model = build_brightness_model(keras.layers.Rescaling(1 / 255))
    brightness_model.save(tmp_path / "task.keras")
    brightness_model.export(tmp_path / "export", verbose=False)
    model = make_randomized_model(filters=2, blocks=1, image_size=16, average_decay=0)
    tasks = [
        task_model.load_task_model(str(tmp_path / name), None) for name in ("task.keras", "export")
    ]
    model.keep_outputs_of(lambda images: [task(images)[0] for task in tasks])
    model.compile(jit_compile=True)
    images = rng.integers(0, 256, (2, 1, 16, 16, 3), np.uint8)
    history = model.fit(
        tf.data.Dataset.from_tensors(tuple(images)), shuffle=False, verbose=0
    ).history

    assert model.jit_compile and 0 < history["task_loss"][0] < 2


def test_labels_match_the_models_class_names_across_case():
    predictions = make_predictions([9, 1], [1, 9])
    scorer = task_metrics.LabelScorer(["Dog", "CAT"], 2, ("dog", "cat"))

    assert scorer.compute_row(predictions, ["Dog", "CAT"]) == {"accuracy": 100}
