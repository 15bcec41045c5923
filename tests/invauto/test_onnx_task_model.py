import numpy as np
import onnx
import pytest
import tensorflow as tf
from PIL import Image
from sklearn import metrics

import tfinvauto
from tfdomains.errors import InputError
from tfinvauto.downstream import task_model

# From torchvision's documentation.
MEAN, STDDEV = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture
def write_onnx(tmp_path):
    """Saves a graph in ONNX's text syntax, and returns its path."""

    def write(signature, body="y = Identity(x)"):
        header = '<ir_version: 10, opset_import: ["": 20]>'
        onnx.save(onnx.parser.parse_model(f"{header} task {signature} {{ {body} }}"), path)
        return str(path)

    path = tmp_path / "task.onnx"
    return write


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ("N, 3, H, W", (0, 3, 1, 2)),
        ("2, 3, 4, 6", (0, 3, 1, 2)),
        ("N, C, H, W", (0, 3, 1, 2)),
        ("N, H, W, 3", (0, 1, 2, 3)),
        ("2, 4, 6, 3", (0, 1, 2, 3)),
    ],
)
def test_model_gets_imagenet_pixels_in_its_layout(shape, axes, write_onnx, rng):
    path = write_onnx(f"(float[{shape}] x) => (float[{shape}] y)")
    images = rng.random((2, 4, 6, 3), np.float32)

    (actual,) = task_model.load_task_model(path, "imagenet")(tf.constant(2 * images - 1))

    np.testing.assert_allclose(actual, ((images - MEAN) / STDDEV).transpose(axes), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "pixel_range", "expected"), [("uint8", None, 51), ("float16", "0..1", 0.2)]
)
def test_images_are_converted_to_a_fixed_input(dtype, pixel_range, expected, write_onnx):
    path = write_onnx(f"({dtype}[1, 1, 4, 6] x) => ({dtype}[1, 1, 4, 6] y)")

    (actual,) = task_model.load_task_model(path, pixel_range)(tf.fill((1, 9, 7, 3), -0.6))

    np.testing.assert_allclose(actual, np.full((1, 1, 4, 6), expected), rtol=1e-3)


def test_outputs_keep_the_order_of_the_file_unless_a_column_names_one(write_onnx):
    signature = "(float[N, 3, H, W] x) => (float[N, 3, H, W] out, float[N, 3, H, W] aux)"
    task = task_model.load_task_model(write_onnx(signature, "out = Abs(x) aux = Neg(x)"), "0..1")
    images = tf.ones((1, 2, 2, 3))

    assert [np.max(output) for output in task(images)] == [1, -1]
    assert [np.max(output) for output in task._replace(column="aux")(images)] == [-1, 1]


@pytest.mark.parametrize(
    ("inputs", "pixel_range", "message"),
    [
        ("float[N, 3, H, W] x", None, "give `task_pixels`"),
        ("float[N, 1, H, W] x", "imagenet", "takes floats with 3 channels"),
        ("uint8[N, 3, H, W] x", "imagenet", "takes floats with 3 channels"),
        ("float[N, 4, 8, 8] x", "0..1", r"NCHW or NHWC .*\['N', 4, 8, 8\]"),
        ("float[3, 8, 8] x", "0..1", "NCHW or NHWC"),
        ("float[N, 3, H, W] x, float[2] size", "0..1", "one input, got 2: x, size"),
    ],
)
def test_unsupported_inputs_are_rejected(inputs, pixel_range, message, write_onnx):
    path = write_onnx(f"({inputs}) => (int64 y)", "y = Size(x)")

    with pytest.raises(InputError, match=message):
        task_model.load_task_model(path, pixel_range)


def test_runtime_failures_are_one_line_errors(write_onnx, tmp_path, capfd):
    signature = "(float[N, 3, H, W] x) => (float[N, 12, P, Q] y)"
    path = write_onnx(signature, "y = SpaceToDepth<blocksize = 2>(x)")
    (tmp_path / "text.onnx").write_text("not a model")

    with pytest.raises(InputError, match=r"^The task model fails .* \[1, 3, 5, 7\]: .*size\.$"):
        task_model.load_task_model(path, "0..1")(tf.zeros((1, 5, 7, 3)))
    with pytest.raises(InputError, match=r"^Cannot open .*text\.onnx as an ONNX model: .*\.$"):
        task_model.load_task_model(str(tmp_path / "text.onnx"), "0..1")
    assert not capfd.readouterr().err


def test_training_rejects_an_onnx_model(run_failing_command, write_images, write_onnx, tmp_path):
    images = write_images(tmp_path / "images", ["0.png", "1.png"])

    line = run_failing_command(
        "train",
        model="invauto",
        data_a=images,
        data_b=images,
        run_dir=tmp_path / "run",
        task_model=write_onnx("(float[N, 3, H, W] x) => (float[N, 3, H, W] y)"),
    )

    assert "ONNX model has no gradients" in line and not (tmp_path / "run").exists()


@pytest.mark.slow
def test_segmenter_with_a_fixed_batch_is_scored_on_every_image(
    make_randomized_model, write_images, write_onnx, rng, tmp_path
):
    names = [f"{index}.png" for index in range(3)]
    directory = write_images(tmp_path / "images", names)
    images = np.stack([Image.open(directory / name) for name in names])
    (tmp_path / "masks").mkdir()
    true_ids = rng.integers(0, 3, images.shape[:3], np.uint8)
    for name, class_ids in zip(names, true_ids, strict=True):
        Image.fromarray(class_ids).save(tmp_path / "masks" / name)
    signature = "(float[2, 3, H, W] x) => (int64[2, H, W] y)"

    table = tfinvauto.evaluate_model(
        make_randomized_model(),
        data_a=directory,
        data_b=directory,
        judge_steps=0,
        task_model=write_onnx(signature, "y = ArgMax<axis = 1, keepdims = 0>(x)"),
        task_pixels="imagenet",
        task_labels_b=tmp_path / "masks",
    )["task_model"]

    predicted_ids = ((images / 255 - MEAN) / STDDEV).argmax(-1)
    expected = metrics.jaccard_score(true_ids.ravel(), predicted_ids.ravel(), average="macro")
    assert table["b"]["mean_iou"] == pytest.approx(100 * expected, abs=0.01)
