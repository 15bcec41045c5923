"""The settings that matter on a GPU, observed on the CPU."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tfinvauto
from tfdomains.training import distribute

IMAGES = np.zeros((2, 24, 24, 3), "float32")


@pytest.fixture
def model():
    return tfinvauto.InvAuto(filters=4, blocks=0, image_size=24, recipe="paper")


def test_tf32_is_disabled_only_while_the_model_runs(model, monkeypatch):
    is_enabled, observed = tf.config.experimental.tensor_float_32_execution_enabled, []
    call = type(model.translator).call

    def record_and_call(*arguments, **keywords):
        tf.numpy_function(lambda: observed.append(is_enabled()), [], [])
        return call(*arguments, **keywords)

    monkeypatch.setattr(type(model.translator), "call", record_and_call)
    for run in model.translate, model, lambda images: model.predict(images, verbose=0):
        observed.clear()
        run(IMAGES)
        assert observed and not any(observed)
        assert is_enabled()


def test_commands_enable_memory_growth(run_failing_command, monkeypatch, tmp_path):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    run_failing_command("train", model="invauto", run_dir=tmp_path, dataroot=tmp_path / "missing")

    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"


@pytest.mark.parametrize(("visible_devices", "warns"), [("0", True), ("", False)])
def test_unusable_nvidia_device_names_the_extra(
    visible_devices, warns, monkeypatch, tmp_path, capsys
):
    (tmp_path / "0000:00:04.0").mkdir()
    monkeypatch.setattr(distribute, "_NVIDIA_DEVICES", tmp_path)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type: [])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    distribute.warn_if_gpu_is_unused()

    assert ("tfdomains[gpu]" in capsys.readouterr().err) == warns


def test_gradients_are_all_reduced_once(two_devices, monkeypatch):
    with two_devices.scope():
        model = tfinvauto.InvAuto(recipe="compact", filters=4, blocks=0, image_size=24)
        model.compile()
    context_class, sizes = tf.distribute.ReplicaContext, []
    all_reduce = context_class.all_reduce

    def record_and_reduce(context, operation, value, *arguments, **keywords):
        sizes.extend(tensor.shape.num_elements() or 0 for tensor in tf.nest.flatten(value))
        return all_reduce(context, operation, value, *arguments, **keywords)

    monkeypatch.setattr(context_class, "all_reduce", record_and_reduce)
    tf.function(
        lambda: two_devices.run(model.train_step, ((IMAGES, IMAGES),))
    ).get_concrete_function()

    weight_count = sum(np.prod(weight.shape) for weight in model.trainable_weights)
    assert 1 <= sum(sizes) / two_devices.num_replicas_in_sync / weight_count < 1.5
