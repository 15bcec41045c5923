"""The public functions, and their agreement with the commands."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfcdaae
import tfdomains
import tfinvauto
from tfdomains.errors import InputError

INVAUTO = {"recipe": "compact", "filters": 4, "blocks": 2, "image_size": 24}
CDAAE = {
    "image_size": 8,
    "encoder_filters": "4,4,6",
    "style_filters": "4",
    "generator_filters": "4",
}


@pytest.fixture(scope="module")
def data(write_images, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    names = [f"{label}/{index}.png" for label in ("cat", "dog") for index in range(3)]
    return {
        "data_a": write_images(root / "a", names, low=128),
        "data_b": write_images(root / "b", names[1:5], high=128),
    }


@pytest.fixture(scope="module")
def translator(data, tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("run")
    return tfinvauto.train_model(run_dir=run_dir, steps=2, learning_rate=0.05, **INVAUTO | data)


def test_resume_takes_unset_options_from_the_run(translator):
    run_dir = translator.run_directory.path
    resumed = tfinvauto.train_model(run_dir=run_dir, steps=3)

    assert resumed.step.numpy() == 3 and resumed.config == translator.config
    with pytest.raises(InputError, match="filters"):
        tfinvauto.train_model(run_dir=run_dir, steps=4, filters=8)


def test_misspelled_option_is_named(data, tmp_path):
    with pytest.raises(InputError, match="max_minute"):
        tfinvauto.train_model(run_dir=tmp_path, max_minute=1, **data)


def test_translate_takes_every_container(translator, rng):
    images = rng.integers(0, 256, (3, 24, 32, 3), np.uint8)
    dataset, expected = tf.data.Dataset.from_tensor_slices(images), translator.translate(images)
    results = [
        [translator.translate(image) for image in images],
        translator.translate(list(images)),
        translator.translate(dataset),
        translator.translate(dataset.batch(2)),
        list(dataset.map(translator.translate).as_numpy_iterator()),
    ]

    for result in results:
        np.testing.assert_allclose(np.int16(result), expected, atol=1)
    mixed = translator.translate([images[0], images[1, :17, :25]])
    assert [image.shape for image in mixed] == [(24, 32, 3), (17, 25, 3)]


def test_keras_file_gives_the_commands_the_results_of_python(
    translator, data, run_command, tmp_path
):
    translator.save(tmp_path / "model.keras")
    translator = tfinvauto.load_model(tmp_path / "model.keras")
    result = tfinvauto.translate_files(translator, data["data_a"], tmp_path / "python")
    scores = tfinvauto.evaluate_model(translator, **data)
    run_dir = tmp_path / "model.keras"
    run_command("translate", run_dir=run_dir, input=data["data_a"], output=tmp_path / "command")
    run_command("evaluate", run_dir=run_dir, **data)

    assert len(result.paths) == 6 and not result.errors
    for path in result.paths:
        other = tmp_path / "command" / path.relative_to(tmp_path / "python")
        assert Image.open(path).size == (28, 20) and path.read_bytes() == other.read_bytes()
    assert json.loads((tmp_path / "model_evaluation.json").read_text()) == scores


def test_classify_files_returns_the_rows_of_the_command(data, run_command, tmp_path):
    model = tfcdaae.train_model(run_dir=tmp_path / "run", task="adapt", steps=1, **CDAAE | data)
    rows = tfcdaae.classify_files(model, data["data_b"])
    run_command(
        "classify", run_dir=tmp_path / "run", input=data["data_b"], output=tmp_path / "l.csv"
    )
    scores = tfcdaae.evaluate_model(model, data_b=data["data_b"], judge_steps=0)

    with open(tmp_path / "l.csv", encoding="utf-8-sig") as file:
        written = [(row["file"], row["label"]) for row in csv.DictReader(file)]
    assert list(model.class_names) == ["cat", "dog"]
    assert [(row["file"], row["label"]) for row in rows] == written
    accuracy = 100 * np.mean([row["file"].startswith(row["label"]) for row in rows])
    assert scores["accuracy"]["b"] == pytest.approx(accuracy)


def test_dataset_covers_the_larger_domain_once_per_epoch(data):
    dataset = tfdomains.build_dataset(**data, image_size=8, batch_size=2, labeled_domains="a")
    (images_a, labels), images_b = next(dataset.unbatch().batch(99).as_numpy_iterator())

    assert list(dataset.class_names) == ["cat", "dog"] and np.bincount(labels).tolist() == [3, 3]
    assert len({image.tobytes() for image in images_a}) == 6
    assert len({image.tobytes() for image in images_b}) == 4
    assert images_b.shape == (6, 8, 8, 3) and images_b.mean() < 128 < images_a.mean()


def test_help_imports_no_framework_and_keras_loads_after_a_plain_import(translator):
    script = (
        "import sys, tfinvauto; from tfdomains.cli import main; main.main(['train', '--help']);"
        "assert not {'keras', 'tensorflow'} & sys.modules.keys();"
        "import keras; assert type(keras.saving.load_model(sys.argv[1])) is tfinvauto.InvAuto"
    )
    command = [sys.executable, "-c", script, translator.run_directory.model]

    assert "--max_minutes" in subprocess.check_output(command, text=True)
