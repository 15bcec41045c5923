"""The full model, with enough `filters` to select the optimized CPU kernels."""

from concurrent import futures

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfinvauto
from tfdomains.ops import cpu_kernels

WIDE_CONFIG = {
    "recipe": "paper",
    "filters": 64,
    "downsamplings": 1,
    "blocks": 1,
    "image_size": 32,
}
IMAGES = np.random.default_rng(0).uniform(-1, 1, (2, 2, 32, 32, 3)).astype("float32")


def translate_with_reference_kernels(model, images):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_kernels, "is_cpu_without_xla", lambda: False)
        return np.asarray(model(images))


@pytest.mark.slow
def test_optimized_and_mirrored_steps_match_the_xla_step(two_devices):
    def compute_weight_update(strategy, **compile_options):
        with strategy.scope():
            model = tfinvauto.InvAuto(**WIDE_CONFIG)
            model.compile(keras.optimizers.SGD(1.0), **compile_options)
        before = model.core.get_weights()[0]
        model.fit(tf.data.Dataset.from_tensors(tuple(IMAGES)), verbose=0)
        return model.core.get_weights()[0] - before

    expected = compute_weight_update(tf.distribute.get_strategy(), jit_compile=True)
    for strategy in tf.distribute.get_strategy(), two_devices:
        # Rounding changes the sign of activations near 0, so the tolerance exceeds a single op's.
        assert np.linalg.norm(compute_weight_update(strategy) - expected) < 0.02 * np.linalg.norm(
            expected
        )


def test_every_weight_update_invalidates_the_kernel_cache(tmp_path):
    model, images = tfinvauto.InvAuto(learning_rate=1e-3, **WIDE_CONFIG), IMAGES[0]
    model.compile()
    model.save_weights(tmp_path / "start.weights.h5")
    (kernel,) = model.core.weights
    weight_updates = [
        lambda: kernel.assign(10 * kernel),
        lambda: kernel.assign_add(-0.5 * kernel),
        lambda: model.train_on_batch(tuple(IMAGES)),
        lambda: model.core.set_weights([np.flip(kernel, 1)]),
        lambda: model.load_weights(tmp_path / "start.weights.h5"),
        lambda: kernel.value.scatter_nd_update([[0]], 50 * kernel[1:]),
        lambda: kernel.value.scatter_nd_update([[0]], -50 * kernel[1:]),
    ]
    previous = model.translate(images)
    for update_weights in weight_updates:
        update_weights()
        current = model.translate(images)

        assert np.abs(current - previous).max() > 0.01
        np.testing.assert_allclose(
            current, translate_with_reference_kernels(model, images), atol=1e-4
        )
        previous = current


def test_threads_share_the_cached_kernels():
    model = tfinvauto.InvAuto(**WIDE_CONFIG)
    with futures.ThreadPoolExecutor(4) as pool:
        jobs = [
            pool.submit(
                model.function_cache.get_kernels,
                model.translator.compute_kernels,
                model.core.weights,
            )
            for _ in "1234"
        ]

    assert len({id(job.result()) for job in jobs}) == 1


@pytest.mark.parametrize("dtype", ["mixed_bfloat16", "bfloat16"])
def test_half_precision_translates_without_spectra(dtype):
    float32_model, half_model = (
        tfinvauto.InvAuto(**WIDE_CONFIG),
        tfinvauto.InvAuto(dtype=dtype, **WIDE_CONFIG),
    )
    half_model.set_weights(float32_model.get_weights())

    assert len(keras.tree.flatten(half_model.translator.compute_kernels())) == 2
    assert (
        np.abs(half_model.translate(IMAGES[0]) - float32_model.translate(IMAGES[0])).mean() < 0.03
    )


def test_many_image_sizes_share_one_graph(monkeypatch, rng):
    model, traced_shapes = tfinvauto.InvAuto(**WIDE_CONFIG), []
    extract = model.extract_features
    monkeypatch.setattr(
        model, "extract_features", lambda x: traced_shapes.append(x.shape) or extract(x)
    )
    input_shapes = [(1, 32 + i, 45 - 3 * i, 3) for i in range(8)]
    images = [rng.uniform(-1, 1, shape).astype("float32") for shape in input_shapes]
    results = list(map(model.translate, images))

    assert len(traced_shapes) == 2
    np.testing.assert_allclose(
        results[-1], translate_with_reference_kernels(model, images[-1]), atol=1e-3
    )


def test_wide_compact_core_inverts(rng):
    core = tfinvauto.InvAuto(recipe="compact", filters=128, average_decay=0.0).core
    core.set_weights([rng.normal(size=weight.shape) for weight in core.weights])
    z = rng.normal(size=(1, 18, 17, core.channels)).astype("float32")

    assert np.linalg.norm(core(core(z), inverse=True) - z) < 1e-3 * np.linalg.norm(z)
