"""Disables network access, configures two logical CPUs, and defines the shared fixtures."""

import bz2
import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

os.environ["NO_GCE_CHECK"] = "true"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # Each core has a test process.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import datasets

from tfdomains.cli import main
from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training import distribute

gc.set_threshold(200_000, 50, 100)  # By default, GC takes a fifth of the time while tracing.
tf.config.set_visible_devices([], "GPU")
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
hypothesis.settings.register_profile(
    "quick", max_examples=20, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolate_feature_cache(tmp_path_factory):
    os.environ["TFDOMAINS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def two_devices():
    """The commands' strategy: a second one in this process would reuse its collective keys."""
    return distribute.get_strategy("mirrored")


@pytest.fixture(scope="session")
def run_command():
    """Runs a command that must succeed: run_command("train", steps=2) is `bin/train --steps=2`."""

    def run_command(*arguments, **flags):
        assert _run_main(arguments, flags) == 0

    return run_command


@pytest.fixture
def run_failing_command(capsys):
    """Runs a command that must fail with one line, and returns the line."""

    def run_failing_command(*arguments, **flags):
        capsys.readouterr()
        assert _run_main(arguments, flags) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_failing_command


@pytest.fixture(scope="session")
def create_run_directory(tmp_path_factory):
    """Saves a model in a new run directory, and returns its path."""

    def create(model):
        directory = RunDirectory(tmp_path_factory.mktemp("run"))
        directory.write_config({"model": type(model).__name__.lower(), "last_command": {}})
        model.save(directory.model)
        return directory.path

    return create


def _run_main(arguments, flags):
    return main.main([*arguments, *(f"--{name}={value}" for name, value in flags.items())])


@pytest.fixture(scope="session")
def write_images():
    """Writes noise images with the given names into a directory, and returns it."""

    def write(directory, names, shape=(20, 28, 3), low=0, high=256):
        rng = np.random.default_rng([low, high])
        for name in names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(low, high, shape, np.uint8)).save(directory / name)
        return directory

    return write


@pytest.fixture(scope="session")
def tfds(tmp_path_factory):
    """TFDS with an empty data directory, and with downloads and GCS access disabled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        import tensorflow_datasets as tfds

        tfds.core.utils.gcs_utils._is_gcs_disabled = True
        tfds.core.visibility.set_availables([tfds.core.visibility.DatasetType.TFDS_PUBLIC])
        for name in "download", "download_and_extract":
            patch.setattr(tfds.download.DownloadManager, name, lambda *_: pytest.fail("Download"))
        yield tfds


@pytest.fixture(scope="session")
def store_in_tfds(tfds):
    """Prepares a data set under a real name, from {split: (images, labels)}. Use a name once."""

    def store(name, version, splits, config=None):
        shape = next(iter(splits.values()))[0].shape[1:]
        features = {
            "id": tfds.features.Text(),
            "image": tfds.features.Image(shape=shape),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        tfds.dataset_builders.store_as_tfds_dataset(
            name=name,
            version=version,
            config=config,
            data_dir=os.environ["TFDS_DATA_DIR"],
            features=tfds.features.FeaturesDict(features),
            split_datasets={
                split: [(i, {"id": "", "image": x[i], "label": y[i]}) for i in range(len(x))]
                for split, (x, y) in splits.items()
            },
            disable_shuffling=True,
            download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        )

    return store


@pytest.fixture(scope="session")
def usps_images(tfds):
    """One image for each digit, also put where the USPS builder looks, in LIBSVM's format."""
    images = np.random.default_rng(0).integers(0, 256, (10, 16, 16), np.uint8)
    manual_directory = Path(os.environ["TFDS_DATA_DIR"], "downloads", "manual")
    manual_directory.mkdir(parents=True, exist_ok=True)
    lines = [
        f"{label} " + " ".join(f"{i}:{v / 127.5 - 1:.6f}" for i, v in enumerate(image.flat, 1))
        for label, image in enumerate(images, 1)
    ]
    for name in "usps.bz2", "usps.t.bz2":
        (manual_directory / name).write_bytes(bz2.compress("\n".join(lines).encode()))
    return images


@pytest.fixture
def query_saved_model(tmp_path):
    """Runs [(signature, inputs)] in a process without our packages. Errors return as strings."""

    def query_saved_model(directory, requests):
        exchange_path = tmp_path / "exchange"
        exchange_path.write_bytes(pickle.dumps(requests))
        script = Path(__file__).with_name("serve.py")
        subprocess.run(
            [sys.executable, script, directory, exchange_path], check=True, capture_output=True
        )
        return pickle.loads(exchange_path.read_bytes())

    return query_saved_model


@pytest.fixture(scope="session")
def photo():
    """A real photograph, 640 by 427."""
    return Image.fromarray(datasets.load_sample_image("china.jpg"))
