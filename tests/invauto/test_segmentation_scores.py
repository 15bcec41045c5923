import json
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage, special
from sklearn import metrics

from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfinvauto.downstream import mask_metrics, masks, output_maps, task_model

SIZE = 12, 20  # Height and width.


def write_mask(path, class_ids, mode="L"):
    image = Image.fromarray(np.asarray(class_ids, np.uint16 if mode == "I;16" else np.uint8))
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if mode == "I;16" else image.convert(mode)).save(path)
    return path


def compute_expected_row(true_ids, predicted_ids):
    is_scored = np.ravel(true_ids) != 255
    true_ids, predicted_ids = np.ravel(true_ids)[is_scored], np.ravel(predicted_ids)[is_scored]
    ious = metrics.jaccard_score(true_ids, predicted_ids, labels=np.unique(true_ids), average=None)
    accuracy = metrics.accuracy_score(true_ids, predicted_ids)
    return {"mean_iou": 100 * ious.mean(), "pixel_accuracy": 100 * accuracy}


@pytest.fixture
def score_outputs(tmp_path):
    """Returns the table of a model that has `outputs` for both originals and translations."""

    def score(true_ids, outputs, mode="L"):
        paths = {i: write_mask(tmp_path / f"{i}.png", ids, mode) for i, ids in enumerate(true_ids)}
        task = task_model.from_function(tf.identity, [tf.TensorSpec([None] * 4)], "0..1")
        scorer = mask_metrics.MaskScorer(task, {"a": paths})
        for index, output in enumerate(np.float32(outputs)):
            scorer.update("a_to_b", index, SIZE, output, output)
        return scorer.compute_tables()[0]

    return score


def test_evaluate_gives_mean_iou_of_originals_translations_and_a_constant(
    make_randomized_model, create_run_directory, run_command, write_images, rng, tmp_path
):
    names = [f"{index}.png" for index in range(3)]
    directory = write_images(tmp_path / "images", names, (32, 32, 3))
    images = np.stack([Image.open(directory / name) for name in names])
    true_ids = np.where(rng.random((3, 32, 32)) < 0.5, images.argmax(-1), 1)
    true_ids[0, :20] = 255
    for name, class_ids in zip(names, true_ids, strict=True):
        write_mask(tmp_path / "masks" / name, class_ids, "P")
    # The class of a pixel is its brightest channel.
    layers = [keras.Input((None, None, 3)), keras.layers.Rescaling(1 / 255)]
    keras.Sequential(layers).save(tmp_path / "task.keras")
    run_directory = create_run_directory(model := make_randomized_model())

    run_command(
        "evaluate",
        run_dir=run_directory,
        data_a=directory,
        data_b=directory,
        judge_steps=0,
        task_model=tmp_path / "task.keras",
        task_labels_a=tmp_path / "masks",
    )

    scores = json.loads((run_directory / "evaluation.json").read_text())
    table, class_table = scores["task_model"], scores["task_model_iou"]
    for name, predicted_ids in {
        "a": images.argmax(-1),
        "a_to_b": model.translate(images).argmax(-1),
        "constant_a": np.ones_like(true_ids),
    }.items():
        for key, expected in compute_expected_row(true_ids, predicted_ids).items():
            assert table[name][key] == pytest.approx(expected, abs=0.1)
    is_scored = true_ids != 255
    ious = metrics.jaccard_score(true_ids[is_scored], images.argmax(-1)[is_scored], average=None)
    assert [class_table[f"class_{i}"]["a"] for i in range(3)] == pytest.approx(100 * ious, abs=0.01)
    assert table["b_to_a"].keys() == {"change", "relative_change"}
    assert "mean_iou goes from" in (run_directory / "report.html").read_text()


@pytest.mark.parametrize("class_axis", [1, 3])
@pytest.mark.parametrize("shape", [(12, 20, 4), (3, 5, 7), (9, 9, 4), (10, 9, 4)])
def test_scores_are_upsampled_bilinearly_before_argmax(shape, class_axis, score_outputs, rng):
    true_ids, logits = rng.choice([0, 1, 3, 255], (2, *SIZE)), rng.normal(size=(2, *shape))
    zoom = 1, SIZE[0] / shape[0], SIZE[1] / shape[1], 1
    upsampled = ndimage.zoom(logits, zoom, order=1, mode="nearest", grid_mode=True)

    table = score_outputs(true_ids, np.moveaxis(logits, 3, class_axis))

    assert table["a"] == pytest.approx(compute_expected_row(true_ids, upsampled.argmax(-1)))


@pytest.mark.parametrize("shape", [SIZE, (1, *SIZE), (*SIZE, 1)])
@pytest.mark.parametrize("activation", [np.positive, special.expit, lambda logits: logits > 0])
def test_one_channel_has_one_encoding_over_the_set(activation, shape, score_outputs, rng):
    true_ids, logits = rng.integers(0, 2, (3, *SIZE)), rng.normal(size=(3, *SIZE))
    logits[[0, 2]] = rng.uniform(0, 1, (2, *SIZE))  # These alone look like probabilities.

    table = score_outputs(true_ids, activation(logits).reshape(3, *shape))

    assert table["a"] == pytest.approx(compute_expected_row(true_ids, logits > 0))


def test_class_ids_of_16_bits_are_upsampled_without_interpolation(score_outputs, rng):
    true_ids = rng.choice([0, 300, 65535], (2, *SIZE))
    predicted_ids = rng.choice([0, 7, 300, 65535], (2, 3, 5))

    table = score_outputs(true_ids, predicted_ids, "I;16")

    upsampled = predicted_ids.repeat(4, 1).repeat(4, 2)
    assert table["a"] == pytest.approx(compute_expected_row(true_ids, upsampled))


@pytest.mark.parametrize("is_channels_first", [False, True])
def test_output_that_fits_both_layouts_has_the_layout_of_the_input(is_channels_first, rng):
    output = rng.random((8, 8, 8))

    actual = output_maps.to_channels_first(output, (32, 32), is_channels_first)

    np.testing.assert_equal(actual, output if is_channels_first else output.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("mask_values", "output_shape", "message"),
    [
        ([0, 4], (*SIZE, 4), r"0\.png has the class ID 4, .* classes 0 to 3"),
        ([0, 2], SIZE, r"0\.png has the class ID 2, .* classes 0 to 1"),
        ([0, 255], SIZE, "save the foreground as 1"),
        ([255], SIZE, "255 is ignored"),
        ([0, 1], (10,), r"must be a map for each image, got shape \[10\]"),
        ([0, 1], (6, 300), r"must be a map for each image, got shape \[6, 300\]"),
    ],
)
def test_masks_that_do_not_fit_the_output_are_rejected(
    mask_values, output_shape, message, score_outputs, rng
):
    with pytest.raises(InputError, match=message):
        score_outputs(rng.choice(mask_values, (1, *SIZE)), rng.random((1, *output_shape)))


@pytest.mark.parametrize("mode", ["L", "P", "I;16", "LA", "RGB", "RGBA"])
def test_mask_values_are_class_ids_in_every_mode(mode, rng, tmp_path):
    class_ids = rng.integers(0, 256, SIZE)
    path = write_mask(tmp_path / "mask.png", class_ids, mode)

    np.testing.assert_array_equal(masks.read_mask(path, SIZE), class_ids)


def test_invalid_masks_are_named(write_images, tmp_path):
    write_images(tmp_path, ["color.png"], (*SIZE, 3))
    write_mask(tmp_path / "small.png", np.zeros((3, 5)))
    (tmp_path / "truncated.png").write_bytes((tmp_path / "color.png").read_bytes()[:100])

    for name, message in {
        "color.png": "has RGB colors",
        "small.png": "is 5x3, but its image is 20x12",
        "truncated.png": "as a PNG file",
    }.items():
        with pytest.raises(InputError, match=re.escape(f"{tmp_path / name} {message}")):
            masks.read_mask(tmp_path / name, SIZE)


def test_masks_match_by_relative_path_or_unique_stem(write_images, tmp_path):
    images = write_images(tmp_path / "images", ["x/1.jpg", "x/v1.2.jpg", "y/1.jpg"])
    source, directory = specs.open_source(str(images)), tmp_path / "masks"
    expected = [write_mask(directory / name, [[0]]) for name in ("x/1.png", "V1.2.PNG", "y/1.png")]

    assert masks.match_masks(directory, source) == dict(enumerate(expected))
    expected[2].unlink()
    with pytest.raises(InputError, match=r"no mask for 1 of 3 images in .*: y/1\.jpg"):
        masks.match_masks(directory, source)
