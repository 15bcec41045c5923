"""Adaptation on a frozen backbone as a user runs it: unknown images and the labeling loop."""

import csv
import json

import keras
import numpy as np
import pytest
from PIL import Image

import tfcdaae
from tfcdaae import automatic_options
from tfcdaae.features import backbone_selection
from tfcdaae.networks.backbone_runner import BackboneRunner
from tfcdaae.training import CDAAETask
from tfdomains.data.sources import specs
from tfdomains.errors import InputError

CLASSES = ["=sum", "<b>bold", "cat", "dog", "fox"]
NEW_CLASSES = ["hen", "owl"]


def write_domain(directory, names, seed, size=8, count=16):
    """Each class is one bright row in noise."""
    rng = np.random.default_rng(seed)
    for row, name in enumerate(names):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(0, 60, (8, 8, 3), np.uint8)
            pixels[row] += 180
            image = Image.fromarray(pixels).resize((size, size), Image.Resampling.NEAREST)
            image.save(directory / name / f"{index}.png")
    return directory


def save_backbone(path, size=8, scale=1.0):
    layers = [keras.layers.Rescaling(scale), keras.layers.Resizing(8, 8), keras.layers.Flatten()]
    keras.Sequential([keras.Input((size, size, 3)), *layers]).save(path)
    return path


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def get_true_labels(rows, names):
    return [name if (name := row["file"].split("/")[0]) in names else "unknown" for row in rows]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    root = tmp_path_factory.mktemp("photographs")
    return {
        "task": "adapt",
        "data_a": write_domain(root / "a", CLASSES, seed=0),
        "data_b": write_domain(root / "b", CLASSES + NEW_CLASSES, seed=1),
        "backbone": save_backbone(root / "pixels.keras"),
        "precision": "float32",
    }


@pytest.fixture(scope="module")
def run_dir(options, tmp_path_factory, run_command):
    directory = tmp_path_factory.mktemp("run")
    run_command("train", model="cdaae", run_dir=directory, **options)
    return directory


@pytest.fixture(scope="module")
def model(run_dir):
    return tfcdaae.load_model(run_dir)


def test_csv_marks_the_classes_that_the_source_lacks(run_dir, options, run_command, tmp_path):
    run_command("classify", run_dir=run_dir, input=options["data_b"], output=tmp_path / "l.csv")
    rows = [
        {k: v.removeprefix("'") for k, v in row.items()} for row in read_csv(tmp_path / "l.csv")
    ]

    assert list(rows[0]) == ["file", "label", "confidence", "novelty"]
    assert [row["label"] for row in rows] == get_true_labels(rows, CLASSES)
    assert all((float(row["novelty"]) > 0.5) == (row["label"] == "unknown") for row in rows)


def test_unknown_label_can_be_renamed_or_disabled(model, options, tmp_path):
    owls, path = options["data_b"] / "owl", tmp_path / "labels.csv"
    for _ in range(2):  # The second call reads the file back.
        assert tfcdaae.classify_files(model, owls, path, unknown_label="?")[0]["label"] == "?"

    assert tfcdaae.classify_files(model, owls, path, unknown_label="")[0]["label"] in CLASSES
    with pytest.raises(InputError, match="is the name of a class"):
        tfcdaae.classify_files(model, owls, unknown_label="cat")


def test_python_and_the_saved_model_agree_on_new_images(model, query_saved_model, tmp_path):
    directory = write_domain(tmp_path / "new", CLASSES + NEW_CLASSES, seed=2, count=1)
    images = np.stack([Image.open(directory / name / "0.png") for name in ("cat", "owl")])
    model.export(tmp_path / "1")
    (response,) = query_saved_model(tmp_path / "1", [("classify_tensor", {"images": images})])
    labels = model.predict_labels(images)

    assert list(labels.label) == ["cat", "unknown"] == [x.decode() for x in response["label"]]
    np.testing.assert_allclose(response["novelty"], labels.novelty, atol=1e-4)
    assert model.predict_labels(images[0]).label == "cat"


def test_evaluation_scores_unknown_classes(model, options):
    scores = tfcdaae.evaluate_model(model, data_b=options["data_b"])

    assert scores["h_score"] == scores["unknown_accuracy"] == scores["accuracy"] == {"b": 100}


def test_report_leads_with_the_result_and_the_unknown_groups(run_dir):
    status, page = json.loads((run_dir / "status.json").read_text()), run_dir / "report.html"
    groups = [items for title, items in status["galleries"].items() if title.startswith("Unknown")]

    assert status["findings"][0][0].startswith("80 of 112 images of B get a class")
    directories = sorted(sorted({name.split("/")[0] for _, _, name in g}) for g in groups)
    assert directories == [["hen"], ["owl"]]
    assert "&lt;b&gt;bold" in page.read_text() and "<b>bold" not in page.read_text()


def test_filled_in_request_adds_classes_without_running_the_backbone(
    run_dir, options, monkeypatch, tmp_path
):
    rows = read_csv(run_dir / "to_label.csv")
    lines = [f"{row['file']};{row['file'].split('/')[0]}" for row in rows]
    (tmp_path / "l.csv").write_text("\r\n".join(["File;Label", *lines]), encoding="utf-8-sig")
    monkeypatch.delattr(BackboneRunner, "run_batch")
    model = tfcdaae.train_model(run_dir=tmp_path / "run", labelled_b=tmp_path / "l.csv", **options)
    results = tfcdaae.classify_files(model, options["data_b"])

    assert {row["label"] for row in rows} == {""}
    assert [row["label"] for row in results] == get_true_labels(results, CLASSES + NEW_CLASSES)
    carried = [row["file"] for row in read_csv(tmp_path / "run/to_label.csv") if row["label"]]
    assert sorted(carried) == sorted(row["file"] for row in rows)


def test_rerun_keeps_an_edited_request_and_a_closed_set(options, tmp_path, capsys):
    tfcdaae.train_model(run_dir=tmp_path, open_set=False, **options)
    edited = (tmp_path / "to_label.csv").read_text().replace(",,", ",cat,", 1)
    (tmp_path / "to_label.csv").write_text(edited)
    model = tfcdaae.train_model(run_dir=tmp_path, backbone="auto")

    assert (tmp_path / "to_label.csv").read_text() == edited
    assert "was edited" in capsys.readouterr().err
    assert {row["label"] for row in tfcdaae.classify_files(model, options["data_b"])} == {*CLASSES}


def test_cache_tells_backbones_and_image_contents_apart(model, options, tmp_path):
    """`model`'s run has cached the features of these file names for an unscaled backbone."""
    negated = options | {"backbone": save_backbone(tmp_path / "negated.keras", scale=-1.0)}
    tfcdaae.train_model(run_dir=tmp_path / "run", **negated)
    reversed_classes = write_domain(tmp_path / "a", CLASSES[::-1], seed=0)

    assert np.load(tmp_path / "run/checkpoints/features.npz")["features_a"].mean() > 0
    assert tfcdaae.classify_files(model, reversed_classes / "fox")[0]["label"] == CLASSES[0]


def test_unusable_cache_is_a_warning(model, options, monkeypatch, tmp_path, capsys):
    (tmp_path / "features.sqlite").write_text("This is not a database.")
    monkeypatch.setenv("TFDOMAINS_CACHE_DIR", str(tmp_path))

    assert tfcdaae.classify_files(model, options["data_b"] / "cat")[0]["label"] == "cat"
    assert "Features are not cached" in capsys.readouterr().err


def test_generators_are_refused_with_the_option_that_trains_them(run_dir, run_failing_command):
    line = run_failing_command("generate", run_dir=run_dir, output=run_dir / "generated")

    assert "--classifier=network" in line


def test_class_named_unknown_stays_distinct():
    config = tfcdaae.config.Config(class_names=("cat", "Unknown"), num_classes=2)

    assert config.unknown_label == "unknown_class"


@pytest.mark.parametrize(
    ("size", "gflops", "scales", "expected"),
    [
        (64, 1e9, (1, 1), ""),  # Small images.
        (72, 1e9, (1, 1), "large.keras"),
        (72, 1.0, (1, 1), "cheap.keras"),  # 30 GFLOP do not cover 80 images at 1 GFLOP each.
        (72, 1e9, (0, 1), "cheap.keras"),  # The large network's features are constant.
        (72, 1e9, (0, 0), ""),
    ],
)
def test_automatic_backbone(size, gflops, scales, expected, monkeypatch, tmp_path, capsys):
    candidates = [
        backbone_selection.Candidate(str(save_backbone(tmp_path / name, 72, scale)), 72, cost)
        for name, scale, cost in zip(("large.keras", "cheap.keras"), scales, (1, 0.1), strict=True)
    ]
    monkeypatch.setattr(backbone_selection, "CANDIDATES", candidates)
    monkeypatch.setattr(backbone_selection, "measure_gflops", lambda: gflops)
    source = specs.open_source(str(write_domain(tmp_path / "a", CLASSES, 0, size, count=8)))
    sources = {"a": source, "b": source}
    selected = automatic_options.select_backbone({}, sources, source.get_labels(), max_minutes=1)

    assert selected["backbone"].rpartition("/")[2] == expected
    assert f"Backbone: {selected['backbone'] or 'none'}" in capsys.readouterr().out


def test_other_tasks_warn_before_they_shrink_photographs(tmp_path, capsys):
    directory = write_domain(tmp_path / "a", CLASSES, seed=0, size=72, count=1)
    task = CDAAETask(run_dir=tmp_path / "run", data_a=directory, data_b=directory)

    assert not task.config.backbone and "shrinks these images to 32 px" in capsys.readouterr().err


@pytest.mark.parametrize("open_set", [True, False])
def test_labels_that_a_program_has_respelled_add_no_class(open_set, options, tmp_path):
    numbered = options | {"data_a": write_domain(tmp_path / "a", ["007", "1"], seed=0)}
    rows = "file,label", "cat/0.png,7", "dog/0.png,1.0", "hen/0.png,unknown", "owl/0.png,Unknown"
    (tmp_path / "l.csv").write_text("\n".join(rows))
    task = CDAAETask(
        run_dir=tmp_path / "run", labelled_b=tmp_path / "l.csv", open_set=open_set, **numbered
    )

    label_ids = task._datasets[1].labels
    assert task.config.class_names == ("1", "007")
    assert list(label_ids[label_ids >= 0]) == ([1, 0, 2, 2] if open_set else [1, 0])


@pytest.mark.slow
def test_mirrored_run_on_two_sources_exports_to_onnx(options, run_command, tmp_path):
    second = write_domain(tmp_path / "a", CLASSES + NEW_CLASSES[:1], seed=3)
    flags = options | {"model": "cdaae", "strategy": "mirrored"}
    run_command("train", f"--data_a={second}", run_dir=tmp_path / "run", **flags)
    model = tfcdaae.train_model(run_dir=tmp_path / "run")
    model.export(tmp_path / "m.onnx", format="onnx")

    assert tfcdaae.classify_files(model, options["data_b"] / "hen")[0]["label"] == "hen"
