"""Every shipped flagfile produces a first batch, on synthetic data."""

import json
from pathlib import Path

import numpy as np
import pytest

from tfcdaae.cli import train as cdaae_train
from tfcdaae.training import CDAAETask
from tfdomains.cli import flags
from tfdomains.saving.run_directory import RunDirectory
from tfinvauto.cli import train as invauto_train
from tfinvauto.training import InvAutoTask

TRAINING = {"invauto": (invauto_train, InvAutoTask), "cdaae": (cdaae_train, CDAAETask)}
FLAGFILES = sorted((Path(__file__).parents[1] / "flagfiles").glob("*/*.flags"))
STUDIES = [path for path in FLAGFILES if path.stem.startswith("study_")]


@pytest.fixture(scope="module")
def synthetic_data(store_in_tfds, write_images, tmp_path_factory):
    """Fills TFDS, and returns a tree of class directories for flagfiles that name no data."""

    def make_noise_split(*shape):
        return np.random.default_rng(0).integers(0, 256, (10, *shape), np.uint8), np.arange(10)

    store_in_tfds("mnist", "3.0.1", dict.fromkeys(["train", "test"], make_noise_split(28, 28, 1)))
    store_in_tfds("cifar10", "3.0.2", dict.fromkeys(["train", "test"], make_noise_split(32, 32, 3)))
    store_in_tfds("svhn_cropped", "3.1.0", {"extra": make_noise_split(32, 32, 3)})
    store_in_tfds(
        "cycle_gan", "3.0.0", dict.fromkeys(["trainA", "trainB"], make_noise_split(9, 9, 3)), "maps"
    )
    return write_images(tmp_path_factory.mktemp("people"), ["one/1.png", "two/1.png"])


@pytest.mark.parametrize(
    "path", [p for p in FLAGFILES if p not in STUDIES], ids=lambda path: path.stem
)
def test_flagfile_gives_a_first_batch(path, synthetic_data, usps_images, tmp_path):
    data = (
        [] if "\n--data_a" in path.read_text() else [f"--data_{d}={synthetic_data}" for d in "ab"]
    )
    command, task_class = TRAINING[path.parent.name]
    arguments = flags.expand_flagfiles([f"--flagfile={path}", f"--run_dir={tmp_path}", *data])
    values = flags.parse_flags(command.FLAGS, arguments)

    assert values.pop("model") == task_class.NAME
    task = task_class(**values)
    image_size = task.config.image_size
    for part in task.get_batch(0):
        images = part[0] if isinstance(part, tuple) else part
        assert images.shape[:3] == (task.batch_size, image_size, image_size)


@pytest.mark.parametrize(
    "name", ["kaist_day_night", "kaist_day_thermal", "paper_512", "paper_maps"]
)
@pytest.mark.slow
def test_full_scale_flagfile_trains_one_step_with_few_filters(
    name, synthetic_data, run_command, tmp_path
):
    (path,) = (path for path in FLAGFILES if path.stem == name)
    data = {} if name == "paper_maps" else {"data_a": synthetic_data, "data_b": synthetic_data}
    run_command("train", flagfile=path, run_dir=tmp_path, filters=1, blocks=1, steps=1, **data)

    assert RunDirectory(tmp_path).read_metrics()[-1]["loss"] > 0


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_study_flagfile_trains_one_step(path, synthetic_data, run_command, tmp_path):
    run_command("study", flagfile=path, output=tmp_path, steps=1)

    dimension = 28 * 28 if "mnist" in path.stem else 32 * 32 * 3
    lower_bound = json.loads((tmp_path / "study.json").read_text())["invauto"]["de_mse_floor"]
    assert lower_bound == pytest.approx(0.75 / dimension)
