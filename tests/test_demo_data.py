import numpy as np
import pytest
from PIL import Image

from tfcdaae import demo_data as digits
from tfdomains.errors import InputError
from tfinvauto import demo_data as photographs


def test_synthetic_night_is_darker_and_bluer_than_day(tmp_path):
    photographs.write_demo_data(tmp_path)
    day, night = (
        np.mean([Image.open(path) for path in tmp_path.glob(f"{name}/*.png")], axis=(0, 1, 2))
        for name in ("trainA", "trainB")
    )

    assert night.mean() < day.mean() / 2
    assert night[2] / night[0] > day[2] / day[0]


def test_only_the_printed_digits_have_training_labels(tmp_path):
    fonts, handwritten = map(np.load, digits.write_demo_data(tmp_path))

    assert set(fonts["y_train"]) == set(range(10))
    assert fonts["x_train"].max(axis=(1, 2)).min() > 100
    assert sorted(handwritten) == ["x_test", "x_train", "y_test"]


def test_demo_keeps_an_unknown_file_and_writes_nothing(tmp_path):
    (tmp_path / "handwritten.npz").write_text("my data")
    with pytest.raises(InputError, match=r"handwritten\.npz exists"):
        digits.write_demo_data(tmp_path)

    assert [path.read_text() for path in tmp_path.iterdir()] == ["my data"]


def test_demo_reuses_its_data_unless_a_file_was_modified(tmp_path):
    photographs.write_demo_data(tmp_path)
    path = tmp_path / "trainB" / "007.png"
    inode = path.stat().st_ino
    photographs.write_demo_data(tmp_path)
    assert path.stat().st_ino == inode

    path.write_bytes((tmp_path / "trainA" / "000.png").read_bytes())
    with pytest.raises(InputError, match="was modified"):
        photographs.write_demo_data(tmp_path)
