import json
import shutil

import numpy as np
import pytest
from PIL import Image

import tfinvauto
from tfdomains.saving.run_directory import RunDirectory

TINY_CONFIG = {
    "recipe": "compact",
    "model": "invauto",
    "filters": 4,
    "blocks": 2,
    "image_size": 24,
    "precision": "float32",
}
FILE_NAMES = [f"{number}.png" for number in range(5)]


@pytest.fixture(scope="module")
def dataroot(tmp_path_factory, write_images):
    root = tmp_path_factory.mktemp("data")
    write_images(root / "trainA", FILE_NAMES, low=128)
    write_images(root / "train_B", FILE_NAMES, shape=(30, 20), high=128)
    return root


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, dataroot, run_command):
    directory = tmp_path_factory.mktemp("run")
    run_command(
        "train", dataroot=dataroot, run_dir=directory, steps=6, checkpoint_every=3, **TINY_CONFIG
    )
    return directory


def read_files(directory):
    return {
        path: path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name[0] != "."
    }


def test_run_directory_has_config_metrics_and_samples(run_dir):
    run_config = json.loads((run_dir / "config.json").read_text())
    lines = (run_dir / "metrics.jsonl").read_text().splitlines()

    assert run_config["format_version"] == 2
    assert (run_config["config"]["channels_a"], run_config["config"]["channels_b"]) == (3, 1)
    steps = [json.loads(line)["step"] for line in lines]  # Elapsed time adds further ones.
    assert steps == sorted(set(steps)) and 3 in steps and steps[-1] == 6
    assert len(list(run_dir.glob("samples/*.png"))) == 2
    assert list(run_dir.glob("tensorboard/events*"))


def test_resumed_run_matches_an_uninterrupted_run(run_dir, dataroot, run_command, tmp_path):
    interrupted = shutil.copytree(run_dir, tmp_path / "interrupted")
    max(interrupted.glob("checkpoints/*.npz")).write_bytes(b"truncated")
    (interrupted / "model.keras").unlink()
    run_command(
        "train", dataroot=dataroot, run_dir=interrupted, steps=6, checkpoint_every=3, **TINY_CONFIG
    )

    resumed, reference = (
        tfinvauto.load_model(directory).get_weights() for directory in (interrupted, run_dir)
    )
    for actual, expected in zip(resumed, reference, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_finished_run_reports_its_last_step(run_dir, dataroot, run_command, capsys):
    run_command("train", dataroot=dataroot, run_dir=run_dir, steps=6, **TINY_CONFIG)

    assert "finished at step 6" in capsys.readouterr().out


@pytest.mark.parametrize("overrides", [{"seed": 1}, {"batch_size": 2}, {"crop_size": 16}])
def test_different_run_is_not_modified(run_dir, dataroot, run_failing_command, overrides):
    before = read_files(run_dir)
    message = run_failing_command(
        "train", dataroot=dataroot, run_dir=run_dir, **TINY_CONFIG | overrides
    )

    assert f"different run: its {next(iter(overrides))}" in message
    assert read_files(run_dir) == before


def test_model_without_checkpoints_is_not_overwritten(
    run_dir, dataroot, run_failing_command, tmp_path
):
    stripped = shutil.copytree(
        run_dir, tmp_path / "stripped", ignore=shutil.ignore_patterns("step_*")
    )

    assert "no checkpoint" in run_failing_command(
        "train", dataroot=dataroot, run_dir=stripped, steps=6, **TINY_CONFIG
    )
    assert (stripped / "model.keras").read_bytes() == (run_dir / "model.keras").read_bytes()


def test_run_without_training_steps_may_be_replaced(run_dir, tmp_path):
    shutil.copy(run_dir / "config.json", tmp_path)

    assert RunDirectory(tmp_path).read_resumable_config() is None


def test_diverging_run_stops_with_one_message(dataroot, run_command, tmp_path, capsys):
    flags = {"steps": 6, "checkpoint_every": 1, "discriminator_learning_rate": 1e30}
    with pytest.raises(AssertionError):
        run_command("train", dataroot=dataroot, run_dir=tmp_path, **TINY_CONFIG | flags)

    assert "Training diverged" in capsys.readouterr().err


def test_other_data_is_a_different_run(
    run_dir, dataroot, run_failing_command, write_images, tmp_path
):
    other_data = write_images(tmp_path, FILE_NAMES[:3])
    message = run_failing_command(
        "train", data_a=other_data, data_b=dataroot / "train_B", run_dir=run_dir, **TINY_CONFIG
    )

    assert "different run: its data_a" in message


def test_directory_with_other_files_is_rejected(dataroot, run_failing_command):
    assert "not a run" in run_failing_command(
        "train", dataroot=dataroot, run_dir=dataroot, **TINY_CONFIG
    )


def test_missing_and_empty_directories_are_rejected_before_a_run_is_created(
    dataroot, run_failing_command, tmp_path
):
    flags = {"data_a": dataroot / "trainA", "run_dir": tmp_path / "run", **TINY_CONFIG}

    assert "does not exist" in run_failing_command("train", data_b=tmp_path / "nowhere", **flags)
    assert "no images" in run_failing_command("train", data_b=tmp_path, **flags)
    assert "trainB" in run_failing_command("train", dataroot=tmp_path, **flags)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "invalid_flags",
    [
        {"filters": 0},
        {"channels_a": 2},
        {"filters": "wide"},
        {"recipe": "best"},
        {"crop_size": 99},
        {"alpha": "nan"},
    ],
)
def test_error_names_the_invalid_flag(dataroot, run_failing_command, tmp_path, invalid_flags):
    assert next(iter(invalid_flags)).removesuffix("_a") in run_failing_command(
        "train", dataroot=dataroot, run_dir=tmp_path, **TINY_CONFIG | invalid_flags
    )


def test_translated_directory_keeps_subdirectories_stems_and_sizes(
    run_dir, run_command, write_images, tmp_path
):
    write_images(tmp_path / "in", ["small.jpg"], (7, 9, 3))
    write_images(tmp_path / "in", ["deep/er/large.PNG"], (61, 90, 4))
    run_command("translate", run_dir=run_dir, input=tmp_path / "in", output=tmp_path / "out")

    translated = {
        p.relative_to(tmp_path / "out").as_posix(): p for p in read_files(tmp_path / "out")
    }
    assert {name: Image.open(path).size for name, path in translated.items()} == {
        "small.png": (9, 7),
        "deep/er/large.png": (90, 61),
    }
    pair = translated["deep/er/large.png"], tmp_path / "in/deep/er/large.PNG"
    np.testing.assert_array_equal(*(Image.open(path).getchannel("A") for path in pair))


def test_output_at_training_scale_matches_the_model(run_dir, run_command, write_images, tmp_path):
    input_path, translated = (
        write_images(tmp_path, ["in.png"], (24, 24)) / "in.png",
        tmp_path / "out.png",
    )
    run_command(
        "translate", run_dir=run_dir, input=input_path, output=translated, direction="b_to_a"
    )

    batch = np.asarray(Image.open(input_path))[None, ..., None]
    expected = tfinvauto.load_model(run_dir).translate(batch, "b_to_a")[0]
    np.testing.assert_allclose(np.asarray(Image.open(translated), int), expected, atol=1)


def test_translate_overwrites_no_user_file(run_dir, run_failing_command, write_images, tmp_path):
    input_path, user_directory = (
        write_images(tmp_path / name, FILE_NAMES) for name in ("in", "user")
    )
    before, image = read_files(tmp_path), input_path / FILE_NAMES[0]

    assert "outside the input" in run_failing_command(
        "translate", run_dir=run_dir, input=input_path, output=input_path
    )
    assert "is an input" in run_failing_command(
        "translate", run_dir=run_dir, input=image, output=image
    )
    assert "not a known" in run_failing_command(
        "translate", run_dir=run_dir, input=input_path, output=user_directory
    )
    photo = user_directory / FILE_NAMES[1]
    assert "not a known" in run_failing_command(
        "translate", run_dir=run_dir, input=image, output=photo
    )
    assert read_files(tmp_path) == before


def test_report_says_that_a_model_copies_its_input(dataroot, run_command, tmp_path):
    data_flags = dict.fromkeys(["data_a", "data_b"], dataroot / "trainA")
    run_command("train", run_dir=tmp_path, steps=5, learning_rate=0, **data_flags, **TINY_CONFIG)

    assert "A to B: the output is a copy of the input" in (tmp_path / "report.html").read_text()


def test_evaluate_reports_each_score_with_the_baselines(
    run_dir, run_command, write_images, tmp_path
):
    directory = shutil.copytree(run_dir, tmp_path / "run")
    write_images(tmp_path / "testA", FILE_NAMES, (24, 24, 3), low=204, high=205)
    write_images(tmp_path / "testB", FILE_NAMES, (24, 24), low=51, high=52)
    run_command("evaluate", run_dir=directory, dataroot=tmp_path, paired=True, judge_steps=2)

    rows = json.loads((directory / "evaluation.json").read_text())["a_to_b"]
    assert list(rows) == ["model", "unchanged", "flat_colour", "histogram_matching"]
    assert [row["l1"] for row in rows.values()][1:] == [1.2, 0, 0]
    assert rows["model"]["inversion_error"] < 1e-3
    assert rows["model"]["autoencoder_l1"] > 0
    assert "no more real than the best baseline" in (directory / "report.html").read_text()


def test_many_files_are_each_written_from_their_own_input(
    run_dir, run_command, write_images, tmp_path
):
    input_path = write_images(tmp_path / "in", [f"{n:02}.png" for n in range(30)], (24, 24, 3))
    run_command("translate", run_dir=run_dir, input=input_path, output=tmp_path / "out")

    inputs, outputs = (
        [Image.open(p) for p in sorted((tmp_path / d).glob("*.png"))] for d in ("in", "out")
    )
    expected = tfinvauto.load_model(run_dir).translate(np.stack(inputs))[..., 0]
    np.testing.assert_allclose(np.stack(outputs).astype(int), expected, atol=1)


@pytest.mark.slow
def test_run_resumes_on_a_different_device_count(dataroot, run_command, tmp_path, capsys):
    flags = TINY_CONFIG | {"dataroot": dataroot, "batch_size": 2, "decay_share": 0}
    run_command("train", run_dir=tmp_path / "one", steps=3, **flags)
    for steps, strategy in (1, "one_device"), (2, "mirrored"), (3, "one_device"):
        run_command("train", run_dir=tmp_path / "moved", steps=steps, strategy=strategy, **flags)

    assert "Resuming at step 1 on 2 mirrored CPUs" in capsys.readouterr().out
    reference, resumed = (
        tfinvauto.load_model(tmp_path / name).get_weights() for name in ("one", "moved")
    )
    for actual, expected in zip(reference, resumed, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.slow
def test_init_from_copies_weights_and_architecture(
    run_dir, dataroot, run_command, run_failing_command, tmp_path
):
    flags = {"model": "invauto", "dataroot": dataroot, "init_from": run_dir, "steps": 1}
    run_command(
        "train", run_dir=tmp_path / "r", learning_rate=0, precision="float32", seed=1, **flags
    )

    old, new = (tfinvauto.load_model(directory) for directory in (run_dir, tmp_path / "r"))
    assert (new.config.filters, int(new.step.numpy())) == (4, 1)
    for actual, expected in zip(*(m.translator.trainable_weights for m in (old, new)), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert "match by name and shape" in run_failing_command(
        "train", run_dir=tmp_path / "s", filters=6, **flags
    )
