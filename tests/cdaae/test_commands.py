import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import tfcdaae
from tfcdaae.evaluation import scores
from tfcdaae.training import CDAAETask
from tfdomains.data.sources import specs

CLASSES = np.array(["row", "=column", "frame"])


@pytest.fixture(scope="module")
def data(tmp_path_factory, make_shape_images):
    """A as class directories; B as an npz, which repeats its training images with other labels."""
    root = tmp_path_factory.mktemp("data")
    for index, (image, label) in enumerate(zip(*make_shape_images("a"), strict=True)):
        (root / "a" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / "a" / CLASSES[label] / f"{index}.png")
    (x, y), (x_test, y_test) = make_shape_images("b"), make_shape_images("b", 12, seed=1)
    splits = {"train": (x, y), "shuffled": (x, np.roll(y, 1)), "test": (x_test, y_test)}
    arrays = {f"x_{split}": images for split, (images, _) in splits.items()}
    np.savez(root / "b.npz", **arrays, **{f"y_{s}": CLASSES[y] for s, (_, y) in splits.items()})
    return root


@pytest.fixture(scope="module")
def flags(data, tiny_config):
    return tiny_config | {
        "model": "cdaae",
        "task": "adapt",
        "data_a": data / "a",
        "data_b": f"{data}/b.npz:train",
        "steps": 400,
        "checkpoint_every": 250,
        "batch_size": 16,
        "autoencoder_every": 2,
        "learning_rate": 1e-2,
        "precision": "float32",
    }


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, flags, run_command):
    directory = tmp_path_factory.mktemp("run")
    run_command("train", run_dir=directory, **flags)
    return directory


def assert_same_model(*directories):
    for actual, expected in zip(
        *(tfcdaae.load_model(directory).get_weights() for directory in directories), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_shuffling_the_targets_labels_changes_nothing(run_dir, flags, data, run_command, tmp_path):
    run_command("train", run_dir=tmp_path, **flags | {"data_b": f"{data}/b.npz:shuffled"})

    assert_same_model(run_dir, tmp_path)


def test_run_resumed_in_mid_adaptation_matches_an_uninterrupted_run(
    run_dir, flags, run_command, tmp_path
):
    interrupted = shutil.copytree(run_dir, tmp_path / "interrupted")
    max(interrupted.glob("checkpoints/*.npz")).unlink()
    (interrupted / "model.keras").unlink()
    run_command("train", run_dir=interrupted, **flags)

    assert_same_model(run_dir, interrupted)


def test_classify_keeps_the_order_and_escapes_formulas(
    run_dir, data, make_shape_images, run_command, tmp_path
):
    run_command(
        "classify", run_dir=run_dir, input=f"{data}/b.npz:test", output=tmp_path / "labels.csv"
    )
    rows = read_rows(tmp_path / "labels.csv")

    expected = np.array(["row", "'=column", "frame"])[make_shape_images("b", 12, seed=1)[1]]
    assert [(int(row["file"]), row["label"]) for row in rows] == list(enumerate(expected))
    assert all(1 / 3 < float(row["confidence"]) <= 1 for row in rows)


def test_classify_processes_readable_files_and_exits_with_an_error(
    run_dir, data, run_command, tmp_path, capsys
):
    directory = shutil.copytree(data / "a" / "row", tmp_path / "in")
    (directory / "!broken.png").write_text("not an image")
    with pytest.raises(AssertionError):
        run_command(
            "classify", run_dir=run_dir, input=directory, output=tmp_path / "l.csv", domain="a"
        )

    assert "!broken.png" in capsys.readouterr().err
    assert [row["label"] for row in read_rows(tmp_path / "l.csv")] == [""] + ["row"] * 32


def test_generate_writes_a_directory_for_each_domain_and_class(run_dir, run_command, tmp_path):
    run_command("generate", run_dir=run_dir, output=tmp_path, count=2)

    assert len(list(tmp_path.rglob("*.png"))) == 2 * 3 * 2
    row = np.asarray(Image.open(tmp_path / "b" / "row" / "1.png"))
    assert row[4:8].mean() > row[:4].mean() + 50


def test_translate_gives_one_output_for_each_style(run_dir, data, run_command, tmp_path):
    image = min((data / "a" / "row").iterdir())
    run_command("translate", run_dir=run_dir, input=image, output=tmp_path / "seeded", count=3)
    styles = tmp_path / "seeded"
    run_command("translate", run_dir=run_dir, input=image, output=tmp_path / "copied", style=styles)

    for directory in "seeded", "copied":
        translations = sorted((tmp_path / directory).glob("[!.]*"))
        assert [path.name for path in translations] == [f"{image.stem}_{n}.png" for n in range(3)]
        assert len({path.read_bytes() for path in translations}) == 3


def test_evaluate_writes_accuracy_and_generation_accuracy(run_dir, data, run_command):
    run_command(
        "evaluate", run_dir=run_dir, data_a=data / "a", data_b=f"{data}/b.npz:test", judge_steps=60
    )
    scores = json.loads((run_dir / "evaluation.json").read_text())

    assert scores["accuracy"] == {"a": 100, "b": 100}
    columns = [f"{source}_to_{target}" for source in ("prior", "a", "b") for target in "ab"]
    assert all(scores["judged_accuracy"][column] > 90 for column in columns)


@pytest.mark.slow
def test_semi_supervised_run_learns_from_a_few_labels(
    flags, data, make_shape_images, run_command, tmp_path
):
    options = {"task": "semi_supervised", "labels_per_class": 4, "autoencoder_every": 1}
    run_command("train", run_dir=tmp_path, **flags | options | {"steps": 200})
    model, (images, labels) = tfcdaae.load_model(tmp_path), make_shape_images("b", seed=1)

    predicted_names = np.array(model.config.label_names)[model.classify(images).argmax(axis=1)]
    np.testing.assert_array_equal(predicted_names, CLASSES[labels])


@pytest.mark.parametrize("task", ["adapt", "semi_supervised"])
def test_single_unlabeled_image_does_not_fill_the_batches(task, flags, data, tmp_path):
    directory = shutil.copytree(data / "a", tmp_path / "a")
    Image.new("RGB", (12, 12)).save(directory / "preview.png")
    options = flags | {"data_a": directory, "task": task, "model": None}

    (_, labels), _ = CDAAETask(run_dir=tmp_path / "run", **options).get_batch(0)
    assert len(labels) == 16 and labels.min() >= 0


def test_clusters_are_named_after_the_classes_that_they_hold(run_dir, data):
    model = tfcdaae.load_model(run_dir)
    class_names = model.config.class_names
    model.config = dataclasses.replace(model.config, class_names=(), task="unsupervised")
    renamed = data / "renamed"
    for name in class_names:
        shutil.copytree(data / "a" / name, renamed / name[::-1])

    matched_config = scores.match_clusters_to_classes(model, specs.open_source(str(renamed)), "a")
    assert matched_config.class_names == tuple(name[::-1] for name in class_names)


def test_task_without_its_labels_is_rejected(flags, data, run_failing_command, tmp_path):
    line = run_failing_command("train", run_dir=tmp_path, **flags | {"data_a": data / "a" / "row"})

    assert "needs labels in domain A" in line


def test_rare_class_is_oversampled_and_validation_images_are_excluded(flags, tmp_path):
    labels = np.repeat([0, 1, 2], [117, 120, 3])
    images = np.broadcast_to(np.arange(240, dtype=np.uint8)[:, None, None], (240, 12, 12))
    np.savez(tmp_path / "a.npz", x_a=images, y_a=labels)
    options = flags | {"data_a": f"{tmp_path}/a.npz:a", "model": None}
    task = CDAAETask(run_dir=tmp_path / "run", **options)
    sampled_images = np.concatenate([task.get_batch(step)[0][0] for step in range(32)])
    image_indices = sampled_images[:, 0, 0, 0]

    assert np.bincount(labels[np.unique(image_indices)]).tolist() == [117 - 11, 120 - 12, 3]
    assert np.mean(labels[image_indices] == 2) > 1 / 8
