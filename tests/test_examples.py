import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / name, *arguments], text=True)


def test_steering_gives_table_4_with_its_baseline(write_images, tmp_path):
    names = [f"{index}.jpg" for index in range(20)]
    write_images(tmp_path, names)
    rows = [f"{name},{second},{0.3 * (-1) ** second}" for second, name in enumerate(names)]
    (tmp_path / "log.csv").write_text("\n".join(["file,time_s,steering", *rows]))
    text = run_example("steering.py", tmp_path, tmp_path / "out", "--minutes=0.01", "--epochs=1")

    assert "| Night to day |" in text and "| 0.3000 | 0.0000 | 0.00 |" in text


def test_digits_compare_three_classifiers(rng, tmp_path):
    images, labels = rng.integers(0, 256, (10, 16, 16), np.uint8), np.arange(10)
    path = tmp_path / "digits.npz"
    np.savez(path, x_train=images, y_train=labels, x_test=images[[0] * 10], y_test=labels)

    # Ten copies of an image get one prediction, which is correct for exactly one of the ten labels.
    assert run_example("mnist_to_usps.py", path, path, "--steps=2").count("| 10.00 |") == 3


def test_night_segmentation_compares_four_training_sets(write_images, rng, tmp_path):
    data, output = tmp_path / "data", tmp_path / "out"
    for split in "trainA", "trainB", "testA", "testB":
        write_images(data / split, ["0.jpg", "1.jpg"], (32, 40, 3))
        (data / "masks" / split).mkdir(parents=True)
        for name in "0.png", "1.png":
            mask = rng.choice(np.uint8([0, 1, 2, 255]), (32, 40))
            Image.fromarray(mask).save(data / "masks" / split / name)

    text = run_example("night_segmentation.py", data, output, "--minutes=0.01", "--steps=1")

    rows = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("| Day")]
    scores = np.array([row[1:] for row in rows], float)
    # The masks are independent of the images, so a class's expected IoU is at most its frequency.
    assert scores.shape == (4, 3) and (scores >= 0).all() and (scores < 100 / 3).all()
    assert "of the classes 1, 2:" in text and len(list(output.glob("augmented/masks/*.png"))) == 8


@pytest.mark.parametrize("model", ["invauto", "cdaae"])
def test_demo_writes_a_model_and_a_report(model, run_command, tmp_path):
    run_command("demo", model=model, run_dir=tmp_path / "demo", max_minutes=0.01)

    assert keras.saving.load_model(tmp_path / "demo/model.keras").step.numpy() >= 1
    assert "data:image/" in (tmp_path / "demo/report.html").read_text()
