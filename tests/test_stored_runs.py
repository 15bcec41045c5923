"""Files saved in a released format must open whole, give their old outputs, and resume."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import tfcdaae
import tfinvauto
from tfdomains.saving.run_directory import RunDirectory

STORED = Path(__file__).with_name("stored")
VARIANTS = [
    "invauto_paper",
    "invauto_paper_untied",
    "cdaae_paper",
    "cdaae_gaussian",
    "cdaae_backbone",
    "cdaae_tuned_backbone",
]


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Unpacks the stored runs into the working directory, and returns their test inputs."""
    for archive in STORED.glob("format_*.tar.xz"):
        shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return np.load("data.npz")["x_b"] / np.float32(127.5) - 1


def assert_stored_outputs(model, images, path, tolerance=1e-4):
    expected = np.load(path)
    for direction in "a_to_b", "b_to_a":
        actual = model.translate(images, direction)
        np.testing.assert_allclose(actual, expected[direction], atol=tolerance)
    if "probabilities" in expected:
        np.testing.assert_allclose(
            model.classify(images), expected["probabilities"], atol=tolerance
        )
        np.testing.assert_allclose(model.encode(images).style, expected["style"], atol=tolerance)


@pytest.mark.parametrize("name", ["invauto_1", "cdaae_1"])
def test_stored_default_run_opens_and_resumes(name, images, run_command, capsys):
    result = keras.saving.load_model(RunDirectory(name).model)(images)
    run_command("train", flagfile=f"{name}.flags", steps=21)

    np.testing.assert_allclose(result, np.load(f"{name}.npy"), atol=1e-4)
    assert "Resuming at step 20" in capsys.readouterr().out


@pytest.mark.parametrize("name", VARIANTS)
def test_stored_variant_gives_the_released_outputs(name, images):
    assert_stored_outputs(keras.saving.load_model(f"{name}/model.keras"), images, f"{name}.npz")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in VARIANTS if name != "cdaae_paper"])
def test_stored_variant_resumes_as_the_released_version_did(name, images, run_command, capsys):
    run_command("train", flagfile=f"{name}.flags", steps=24)

    assert "Resuming at step 20" in capsys.readouterr().out
    assert_stored_outputs(
        keras.saving.load_model(RunDirectory(name).model), images, f"{name}_resumed.npz"
    )


def test_stored_paper_run_resumes_with_a_new_optimizer_for_pseudo_labels(images):
    """The objective has been corrected since, so the released outputs are no reference."""
    tfcdaae.train_model(run_dir="cdaae_paper", data_a="data.npz:a", data_b="data.npz:b", steps=22)

    checkpoint = np.load("cdaae_paper/checkpoints/step_000000022.npz")
    assert checkpoint["optimizer/generator/iterations"] == 22
    assert checkpoint["optimizer/pseudo_label_loss/iterations"] == 2


def test_stored_default_translator_is_the_compact_recipe(images):
    assert tfinvauto.load_model("invauto_1").config.recipe == "compact"


def test_format_1_run_on_a_directory_with_splits_keeps_all_of_its_images(images, write_images):
    names = [f"{split}/{index}.png" for split in ("train", "val") for index in range(2)]
    data, directory = write_images(Path("splits"), names), RunDirectory("invauto_paper")
    listing = [names, [(data / name).stat().st_size for name in names]]
    stored = json.loads(directory.config.read_text())
    digest = hashlib.sha256(repr(listing).encode()).hexdigest()[:16]
    stored["data"]["data_a"] = f"4 images ({digest})"
    directory.config.write_text(json.dumps(stored))

    for _ in range(2):  # The first call rewrites config.json in the current format.
        tfinvauto.train_model(run_dir=directory.path, data_a=data, data_b="images_b")
        assert directory.read_config()["data"]["data_a"].startswith("4 images")


def test_config_field_that_a_run_lacks_takes_its_default(images):
    path = RunDirectory("invauto_paper").config
    stored = json.loads(path.read_text())
    del stored["config"]["average_decay"]
    path.write_text(json.dumps(stored))

    model = tfinvauto.train_model(run_dir="invauto_paper", data_a="images_a", data_b="images_b")

    assert model.step.numpy() == 20


@pytest.mark.parametrize("name", ["invauto_float16", "invauto_rmsprop"])
def test_stored_keras_file_keeps_its_weights_and_optimizer_state(name, images):
    model = keras.saving.load_model(f"{name}.keras")
    empty = tfinvauto.InvAuto.from_config(model.get_config())
    empty.load_weights(f"{name}.weights.h5")

    state = [
        np.ravel(v.numpy())
        for group in model.get_optimizer_groups()
        for v in group.optimizer.variables
    ]
    np.testing.assert_array_equal(np.concatenate(state), np.load(f"{name}.npz")["optimizer_state"])
    for loaded in model, empty:
        assert_stored_outputs(loaded, images, f"{name}.npz", tolerance=2e-3)


def test_export_opens_a_run_in_a_process_that_has_imported_no_model(images, tmp_path):
    flags = "--run_dir=cdaae_1", "--output=served"
    subprocess.run([sys.executable, "-m", "tfdomains", "export", *flags], check=True)

    assert (tmp_path / "served/1/saved_model.pb").is_file()
