import numpy as np
import onnxruntime
import pytest
from ai_edge_litert import interpreter
from tensorflow.python.eager import context as eager_context


@pytest.fixture(scope="module")
def model(make_randomized_model):
    return make_randomized_model(channels_b=1)


def test_self_check_does_not_depend_on_the_default_device(model, tmp_path, monkeypatch):
    """Emulates a GPU, which runs whatever is not placed on the CPU, with TF32 rounding errors."""
    translate = type(model).translate

    def translate_with_tf32_error(self, images, direction):
        is_on_cpu = eager_context.context().device_spec.device_type == "CPU"
        return translate(self, images, direction) + (0 if is_on_cpu else 1e-2)

    monkeypatch.setattr(type(model), "translate", translate_with_tf32_error)
    model.export(tmp_path / "m.tflite", "litert")


@pytest.mark.slow
def test_onnx_and_litert_match_the_keras_model(
    model, create_run_directory, run_command, rng, tmp_path
):
    images = rng.uniform(-1, 1, (2, 32, 32, 1)).astype("float32")
    run_command("export", run_dir=create_run_directory(model), output=tmp_path, format="onnx")
    model.export(tmp_path / "m.tflite", "litert", network="b_to_a")

    (onnx_output,) = onnxruntime.InferenceSession(tmp_path / "1/b_to_a.onnx").run(
        None, {"images": images}
    )
    litert_runner = interpreter.Interpreter(str(tmp_path / "m.tflite")).get_signature_runner(
        "serving_default"
    )
    for result in onnx_output, *litert_runner(images=images).values():
        np.testing.assert_allclose(result, model.translate(images, "b_to_a"), atol=1e-4)
