"""InvAuto's training task: its batches, validation split and model selection."""

import numpy as np
import pytest
from PIL import Image

from tfdomains.saving.run_directory import RunDirectory
from tfdomains.training import trainer
from tfinvauto.training import InvAutoTask

TINY = {"recipe": "compact", "filters": 4, "blocks": 2, "image_size": 24, "precision": "float32"}


@pytest.fixture
def options(write_images, tmp_path):
    images = write_images(tmp_path / "images", [f"{number}.png" for number in range(5)])
    return TINY | {"data_a": images, "data_b": images, "run_dir": tmp_path / "run"}


def count_crops_of_first_image(task, options):
    image = np.asarray(Image.open(options["data_a"] / "0.png"))
    windows = np.lib.stride_tricks.sliding_window_view(image, (16, 16, 3))
    crops = [task.get_batch(step)[0][0] for step in range(50)]
    return sum((windows == crop).all(axis=(-3, -2, -1)).any() for crop in crops)


def test_native_scale_trains_on_unresized_crops(options):
    task = InvAutoTask(**options | {"scale": "native", "flip": False, "image_size": 16})

    assert count_crops_of_first_image(task, options) == 10


def test_only_the_paper_recipe_does_not_flip_by_default(options):
    options |= {"scale": "native", "image_size": 16}

    assert count_crops_of_first_image(InvAutoTask(**options | {"recipe": "paper"}), options) == 10
    assert 0 < count_crops_of_first_image(InvAutoTask(**options), options) < 10


def test_validation_images_are_never_trained_on(options, tmp_path):
    grays = np.arange(120, dtype=np.uint8)
    np.savez(tmp_path / "d.npz", x_all=np.broadcast_to(grays[:, None, None], (120, 24, 24)))
    data = dict.fromkeys(["data_a", "data_b"], f"{tmp_path}/d.npz:all")
    task = InvAutoTask(batch_size=240, **options | data)

    trained_on = set(task.get_batch(0)[0].ravel())
    grid = task.summarize_checkpoint(task.build_model("float32")).images["translations"]
    assert set(grid[10, 10::26, 0]) == set(grays) - trained_on != set()


@pytest.mark.parametrize(("last_score", "selected_step"), [(6.0, 4), (12.0, 2)])
def test_earlier_model_is_selected_only_if_clearly_better(last_score, selected_step, options):
    scores, task = {1: 7.0, 2: 4.0, 3: 5.0, 4: last_score}, InvAutoTask(steps=4, **options)
    task.selection_policy = task.selection_policy._replace(
        compute_score=lambda model: scores[int(model.step.numpy())], min_step=1
    )
    model, directory = trainer.train_and_load_model(task), RunDirectory(options["run_dir"])

    assert int(model.step.numpy()) == selected_step
    assert [line["held_out_score"] for line in directory.read_metrics()] == list(scores.values())
    checkpoint_names = sorted(path.name for path in directory.checkpoints.iterdir())
    assert checkpoint_names == ["best_000000002_score_4.0.keras", "step_000000004.npz"]
    assert ("Training got worse" in directory.report.read_text()) == (selected_step == 2)
