"""The class names that `train` prints, and those that it rejects."""

import pytest

from tfcdaae.data import labels
from tfcdaae.training import CDAAETask
from tfdomains.errors import InputError
from tfdomains.saving.run_directory import RunDirectory


@pytest.fixture
def make_options(tiny_config, write_images, tmp_path):
    """Returns `train_model` options for class directories."""

    def make(**classes_by_flag):
        directories = {
            flag: write_images(tmp_path / flag, [f"{name}/0.png" for name in names])
            for flag, names in classes_by_flag.items()
        }
        return tiny_config | directories | {"run_dir": tmp_path / "run"}

    return make


def test_train_prints_the_class_names(make_options, capsys):
    CDAAETask(**make_options(data_a=["train", "bus/1", "B-", "B"], data_b=["bus", "train/1"]))

    assert "4 classes: B, B-, bus, train." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("classes", "cause"),
    [
        ({"data_b": ["Cat", "big cat"]}, "'cat' of"),
        ({"data_b": ["cat", "big_cat"]}, "'big_cat' of"),
        ({"data_a": ["cat", "big cat", "BigCat"]}, "differ only in"),
        ({"data_a": ["cat", "caf\u00e9", "cafe\u0301"]}, r"'caf\xe9'"),
        ({"labelled_b": ["big-cat"]}, "labelled_b differ only in"),
        (
            {"labelled_b": ["train/cat", "train/dog", "Val/cat"]},
            "train, Val, which are names of splits",
        ),
        ({"data_a": ["train/cat", "train/dog", "extra"]}, "names of splits"),
        ({"labelled_b": ["train/cat"]}, "names of splits"),
    ],
)
def test_spelling_variants_and_split_names_are_rejected(
    classes, cause, make_options, run_failing_command
):
    defaults = {"data_a": ["cat", "big cat"], "data_b": ["cat", "big cat"]}

    assert cause in run_failing_command(
        "train", model="cdaae", **make_options(**defaults | classes)
    )


def test_run_with_a_checkpoint_keeps_its_classes(make_options):
    options = make_options(data_a=["cat", "Cat"], data_b=["cat", "Cat"])
    directory = RunDirectory(options["run_dir"])
    directory.write_config({"model": "cdaae", "config": {}, "training": {}, "last_command": {}})
    directory.checkpoints.mkdir()
    (directory.checkpoints / "step_000000001.npz").touch()

    assert set(CDAAETask(**options).config.class_names) == {"cat", "Cat"}


def test_test_data_with_another_spelling_names_both():
    with pytest.raises(InputError, match="'big cat' of the model and 'Big_Cat' of TEST"):
        labels.encode_labels(["Big_Cat", None], ["big cat", "cat"], "TEST")
    with pytest.raises(InputError, match="names of splits"):
        labels.encode_labels(["test", "train"], ["big cat", "cat"], "TEST")


def test_signs_and_number_boundaries_distinguish_classes():
    names = ["1", "-1", "1.5", "15", "1_10", "11_0", "C", "C++", "valid", "invalid"]

    labels.check_class_names({"A": names}, {"A": []})
