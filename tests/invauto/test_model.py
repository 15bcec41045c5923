import keras
import numpy as np
import pytest
import tensorflow as tf

import tfinvauto
from tfdomains.errors import InputError
from tfdomains.models.batch_context import BatchContext
from tfinvauto import losses
from tfinvauto.networks.upsampling import BilinearUpsampling2D

TINY_CONFIG = {"recipe": "compact", "filters": 4, "blocks": 2, "image_size": 24}


def make_bright_dark_dataset(channels_b=3, batch_size=2):
    rng = np.random.default_rng(0)
    bright = rng.integers(150, 256, (8, 24, 24, 3), np.uint8)
    dark = rng.integers(0, 80, (8, 24, 24, channels_b), np.uint8)
    return tf.data.Dataset.from_tensor_slices((bright, dark)).batch(batch_size)


@pytest.fixture(scope="module")
def trained_model():
    """A model trained with 3 channels in domain A and 1 in domain B."""
    rates = {"learning_rate": 3e-3, "discriminator_learning_rate": 3e-3}
    model = tfinvauto.InvAuto(channels_b=1, **rates, **TINY_CONFIG)
    model.compile()
    model.fit(make_bright_dark_dataset(1), epochs=60, verbose=0)
    return model


def test_fit_learns_each_domains_brightness(trained_model):
    bright, dark = next(make_bright_dark_dataset(1).as_numpy_iterator())

    assert trained_model.translate(bright).mean() < 80
    assert trained_model.translate(dark, "b_to_a").mean() > 150
    assert (int(trained_model.step.numpy()), float(trained_model.progress.numpy())) == (240, 1.0)


def test_compact_core_inverts_after_training(trained_model, rng):
    z = rng.normal(size=(2, 7, 5, trained_model.core.channels)).astype("float32")
    encoded = trained_model.core(z)

    assert np.linalg.norm(encoded - z) / np.linalg.norm(z) > 0.1
    assert np.linalg.norm(trained_model.core(encoded, inverse=True) - z) / np.linalg.norm(z) < 1e-3


@pytest.mark.parametrize("size", [(1, 1), (5, 9), (33, 26)])
def test_translate_preserves_size_and_dtype(trained_model, rng, size):
    images = rng.integers(0, 256, (2, *size, 3), np.uint8)
    integers, floats = trained_model.translate(images), trained_model.translate(images / 127.5 - 1)

    assert (integers.shape, integers.dtype, floats.dtype) == (
        (2, *size, 1),
        np.uint8,
        np.float32,
    )
    np.testing.assert_allclose((floats + 1) * 127.5, integers, atol=0.51)


def test_standard_keras_methods_work(trained_model, capsys):
    bright, _ = next(make_bright_dark_dataset(1).as_numpy_iterator())
    trained_model.summary()

    assert "discriminator_a" in capsys.readouterr().out
    np.testing.assert_array_equal(
        trained_model.predict(bright, verbose=0), trained_model.translate(bright)
    )
    assert (
        0
        < trained_model.evaluate(make_bright_dark_dataset(1), verbose=0, return_dict=True)[
            "cycle_loss"
        ]
        < 1
    )


def test_loaded_model_resumes_training_like_the_original(tmp_path):
    model = tfinvauto.InvAuto(cycle_weight=7.0, **TINY_CONFIG)
    model.compile()
    model.fit(make_bright_dark_dataset(), verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    for instance in model, loaded:
        instance.fit(make_bright_dark_dataset(), verbose=0)

    assert loaded.config == model.config
    assert int(loaded.discriminator_optimizer.iterations) == 8
    for actual, expected in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_paper_generators_have_the_weights_of_table_7():
    encoder = 7 * 7 * 3 * 64 + 9 * 64 * 128 + 9 * 128 * 256
    core = 9 * 2 * 9 * 256 * 256
    model = tfinvauto.InvAuto(recipe="paper")

    assert model.translator.count_params() == core + 4 * encoder + 2 * 3 == 12_129_030


def test_table_8_has_a_wider_core_on_a_smaller_map():
    model = tfinvauto.InvAuto(recipe="paper", downsamplings=3, filters=2)

    assert np.shape(model.translator.encoder_a(np.zeros((1, 64, 64, 3)))) == (1, 8, 8, 16)


def test_untied_directions_share_no_core(rng):
    model = tfinvauto.InvAuto(tied=False, **TINY_CONFIG | {"recipe": "paper"})
    images = rng.uniform(-1, 1, (1, 24, 24, 3))
    before = [model.translate(images, direction) for direction in ("a_to_b", "b_to_a")]
    model.core.set_weights([100 * weight for weight in model.core.get_weights()])

    assert np.abs(model.translate(images, "a_to_b") - before[0]).max() > 0.01
    np.testing.assert_array_equal(model.translate(images, "b_to_a"), before[1])


def test_paper_losses_are_equations_10_to_12(rng):
    model = tfinvauto.InvAuto(**TINY_CONFIG | {"recipe": "paper"})
    a, b = rng.uniform(-1, 1, (2, 2, 24, 24, 3)).astype("float32")
    fake_b, fake_a = model.translate(a), model.translate(b, "b_to_a")
    logs = model.compute_losses((a, b), BatchContext(0, 0), training=True).logs

    def predict_real_probability(domain, images):
        logits = keras.tree.flatten(getattr(model, f"discriminator_{domain}")(images))[0]
        return 1 / (1 + np.exp(-np.asarray(logits)))

    real, fake = (
        [predict_real_probability("a", a), predict_real_probability("b", b)],
        [predict_real_probability("a", fake_a), predict_real_probability("b", fake_b)],
    )
    cycle_loss = np.abs(model.translate(fake_b, "b_to_a") - a).mean()
    cycle_loss += np.abs(model.translate(fake_a) - b).mean()
    log_likelihood = sum(np.log(p).mean() for p in real) + sum(np.log(1 - p).mean() for p in fake)
    adversarial_loss = -sum(np.log(p).mean() for p in fake)
    assert float(logs["discriminator_loss"]) == pytest.approx(-log_likelihood, rel=1e-4)
    assert float(logs["loss"]) == pytest.approx(adversarial_loss + 10 * cycle_loss, rel=1e-4)


@pytest.mark.parametrize(
    "wrap_function", [lambda function: function, tf.function], ids=["eager", "graph"]
)
def test_l2_penalty_has_the_weights_as_its_gradient(wrap_function):
    weight = keras.Variable(np.float32([[1, -2, 3]]))

    def compute_penalty_and_gradient():
        with tf.GradientTape() as tape:
            penalty = 0.5 * losses.compute_l2_penalty([weight])
        return penalty, tape.gradient(penalty, weight)

    penalty, gradient = wrap_function(compute_penalty_and_gradient)()
    assert (float(penalty), gradient.numpy().tolist()) == (3.5, [[0.5, -1, 1.5]])


def test_floats_up_to_255_are_rejected(trained_model):
    images = np.full((2, 24, 24, 3), 200.0, "float32")
    pairs = tf.data.Dataset.from_tensors((images, images[..., :1]))
    calls = {"translate": images, "predict": images, "fit": pairs, "evaluate": pairs}
    for method, data in calls.items():
        with pytest.raises(InputError, match=r"\[-1, 1\]"):
            getattr(trained_model, method)(data)


def test_data_of_unknown_length_needs_steps_per_epoch(trained_model):
    with pytest.raises(InputError, match="steps_per_epoch"):
        trained_model.fit(
            (batch for batch in make_bright_dark_dataset(1).as_numpy_iterator()), verbose=0
        )


def test_wrong_channels_name_the_option(trained_model):
    with pytest.raises(InputError, match="channels_b=3"):
        trained_model.fit(make_bright_dark_dataset(3), verbose=0)


def test_channel_statistics_alone_match_the_target_color_moments(rng):
    model = tfinvauto.InvAuto(learning_rate=0, average_decay=0, **TINY_CONFIG)
    model.compile()
    a, b = np.tanh(
        [
            rng.normal(mean, stddev, (8, 24, 24, 3))
            for mean, stddev in ((0.5, 0.4), ([-1, 0, -0.5], 0.1))
        ]
    ).astype("float32")
    model.fit(tf.data.Dataset.from_tensor_slices((a, b)).batch(2), verbose=0)

    for outputs, real in (model.translate(a), b), (model.translate(b, "b_to_a"), a):
        for moment in np.mean, np.std:
            np.testing.assert_allclose(
                moment(outputs, (0, 1, 2)), moment(real, (0, 1, 2)), atol=0.01
            )


@pytest.mark.slow
def test_task_loss_preserves_the_task_model_outputs():
    red_channel_model = keras.Sequential(
        [keras.Input((12, 12, 3)), keras.layers.Lambda(lambda x: x[..., 0])]
    )
    images = next(make_bright_dark_dataset().as_numpy_iterator())[0]

    def compute_red_channel_error(weight):
        model = tfinvauto.InvAuto(learning_rate=3e-3, **TINY_CONFIG)
        model.keep_outputs_of(red_channel_model, weight)
        model.compile()
        model.fit(make_bright_dark_dataset(), epochs=40, verbose=0)
        return np.abs(model.translate(images) - images.astype(float))[..., 0].mean()

    assert compute_red_channel_error(100) < 0.25 * compute_red_channel_error(0)


def test_upsampling_is_bilinear_on_dynamic_shapes(rng):
    inputs = rng.normal(size=(2, 3, 5, 4)).astype("float32")
    upsample = tf.function(
        BilinearUpsampling2D(), input_signature=[tf.TensorSpec([None, None, None, 4])]
    )

    np.testing.assert_allclose(upsample(inputs), tf.image.resize(inputs, (6, 10)), atol=1e-6)
