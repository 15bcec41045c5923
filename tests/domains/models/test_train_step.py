"""Both models' train step gives the same update under every strategy, dtype and compiler."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcdaae
import tfinvauto
from tfcdaae.priors import Prior
from tfdomains.models import train_step
from tfdomains.models.batch_context import BatchContext, StatelessSeedGenerator
from tfinvauto.networks.conditioning import Conditioning, FeatureConditioning

_RNG = np.random.default_rng(0)
IMAGES_A, IMAGES_B = _RNG.uniform(-1, 1, (2, 4, 24, 24, 3)).astype("float32")
LABELS = np.array([0, 1, 2, -1])
INVAUTO = functools.partial(tfinvauto.InvAuto, filters=4, blocks=2, image_size=24)
CDAAE = functools.partial(
    tfcdaae.CDAAE,
    num_classes=3,
    image_size=8,
    encoder_filters="4,4,6",
    style_filters="4",
    generator_filters="4",
    threshold=0.36,
    pretrain_share=0.0,
    autoencoder_every=1,
)
CASES = {
    "invauto": (INVAUTO, (IMAGES_A, IMAGES_B)),
    "invauto_compact": (functools.partial(INVAUTO, recipe="compact"), (IMAGES_A, IMAGES_B)),
    "invauto_paper": (functools.partial(INVAUTO, recipe="paper"), (IMAGES_A, IMAGES_B)),
    "cdaae": (CDAAE, ((IMAGES_A, LABELS), IMAGES_B)),
    "cdaae_paper": (functools.partial(CDAAE, recipe="paper"), ((IMAGES_A, LABELS), IMAGES_B)),
}
XLA_CASES = {
    "invauto_untied": (
        functools.partial(INVAUTO, recipe="paper", tied=False),
        (IMAGES_A, IMAGES_B),
    ),
    "cdaae_gaussian": (
        functools.partial(CDAAE, content_prior="gaussian", task="unsupervised"),
        (IMAGES_A, IMAGES_B),
    ),
    "cdaae_backbone": (
        lambda dtype: CDAAE(backbone=build_backbone(), dtype=dtype),
        ((IMAGES_A, LABELS), IMAGES_B),
    ),
    "cdaae_fine_tuning": (
        lambda dtype: CDAAE(backbone=build_backbone(), backbone_learning_rate=1e-4, dtype=dtype),
        ((IMAGES_A, LABELS), IMAGES_B),
    ),
}
MARKED_CASES = [pytest.param(c, marks=[pytest.mark.slow] * ("_" in c)) for c in CASES]


def build_backbone():
    initializer = keras.initializers.GlorotUniform(0)
    layer = keras.layers.Conv2D(6, 3, activation="relu", kernel_initializer=initializer)
    return keras.Sequential([keras.Input((8, 8, 3)), layer])


def compute_weight_delta(case, dtype="float32", **compile_options):
    """Returns the weight change over three steps, and checks that black images stay finite."""
    build_model, batch = (CASES | XLA_CASES)[case]
    model = build_model(dtype=dtype)
    optimizers = [keras.optimizers.SGD(1e-3) for _ in range(2)]
    if dtype == "mixed_float16":
        optimizers = [keras.optimizers.LossScaleOptimizer(o, 64.0) for o in optimizers]
    model.compile(*optimizers, **compile_options)

    def get_flat_weights():
        return np.concatenate([weight.numpy().ravel() for weight in model.trainable_weights])

    initial_weights = get_flat_weights()
    model.fit(tf.data.Dataset.from_tensors(batch).repeat(3), verbose=0)
    weight_delta = get_flat_weights() - initial_weights
    black_batch = keras.tree.map_structure(lambda part: -np.ones_like(part), batch)
    history = model.fit(tf.data.Dataset.from_tensors(black_batch).repeat(2), verbose=0).history
    assert np.isfinite([*history["loss"], *get_flat_weights()]).all()
    return weight_delta


get_float32_weight_delta = functools.cache(compute_weight_delta)


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_gradients(case, strategy):
    """Returns the gradients of the second step, which depend on the first step's state."""
    build_model, batch = CASES[case]
    with strategy.scope():
        model = build_model()
        model.compile(keras.optimizers.Adam(0.0, beta_1=0.0))
    model.fit(tf.data.Dataset.from_tensors(batch).repeat(2), verbose=0)
    momentums = [
        v
        for group in model.get_optimizer_groups()
        for v in group.optimizer.variables
        if "momentum" in v.name
    ]
    return np.concatenate([variable.numpy().ravel() for variable in momentums])


@pytest.mark.parametrize("case", MARKED_CASES)
def test_two_replicas_have_the_gradients_of_one(case, two_devices):
    assert (
        compute_relative_error(
            compute_gradients(case, two_devices),
            compute_gradients(case, tf.distribute.get_strategy()),
        )
        < 1e-5
    )


def test_noise_is_independent_for_each_example(two_devices):
    def sample_noise():
        return train_step.ReplicaContext(0, 3).sample_uniform("any", tf.zeros(2), (5,))

    rows = two_devices.gather(tf.function(lambda: two_devices.run(sample_noise))(), axis=0)
    np.testing.assert_array_equal(
        rows, train_step.SingleDeviceContext(0, 3).sample_uniform("any", IMAGES_A, (5,))
    )
    assert len(np.unique(rows)) == 20


def get_tolerance(mantissa_bits):
    """Rounding flips the side of a ReLU kink or an L1 term for a fraction of the units that is
    proportional to the machine epsilon, so the gradient's relative error grows as its square root.
    """
    return 2.5 * 2 ** (-mantissa_bits / 2)


@pytest.mark.parametrize("case", CASES)
def test_float16_update_matches_float32(case):
    assert compute_relative_error(
        compute_weight_delta(case, dtype="mixed_float16"), get_float32_weight_delta(case)
    ) < get_tolerance(10)


@pytest.mark.parametrize("case", MARKED_CASES)
def test_bfloat16_update_matches_float32(case):
    assert compute_relative_error(
        compute_weight_delta(case, dtype="mixed_bfloat16"), get_float32_weight_delta(case)
    ) < get_tolerance(7)


@pytest.mark.slow
@pytest.mark.parametrize("case", [*CASES, *XLA_CASES])
def test_xla_gives_the_same_update(case, monkeypatch):
    # XLA generates other random numbers from the same seed, so they become constants.
    def sample_constants(context, name, batch, sample):
        with tf.init_scope():
            return sample(len(IMAGES_A), StatelessSeedGenerator(context.seed, name))

    def estimate_constants(prior, estimate=Prior.estimate_moments):
        with tf.init_scope():
            return estimate(prior)

    monkeypatch.setattr(BatchContext, "sample_per_example", sample_constants)
    monkeypatch.setattr(Prior, "estimate_moments", estimate_constants)
    monkeypatch.setattr(FeatureConditioning, "shift_images", Conditioning.shift_images)

    assert compute_relative_error(
        compute_weight_delta(case, jit_compile=True), compute_weight_delta(case)
    ) < get_tolerance(23)


@pytest.mark.parametrize("dtype", ["mixed_float16", "mixed_bfloat16"])
def test_overflow_on_the_second_replica_skips_the_step_on_both(two_devices, dtype):
    with two_devices.scope():
        model = INVAUTO(recipe="compact", dtype=dtype, blocks=0)
        model.compile()
    train = tf.function(lambda batch: two_devices.run(model.train_step, (batch,)))
    corrupted = np.concatenate([IMAGES_A[:3], np.full_like(IMAGES_A[:1], np.nan)])
    batches = tf.data.Dataset.from_tensor_slices(([IMAGES_A, corrupted], [IMAGES_B, IMAGES_B]))
    finite_batch, corrupted_batch = two_devices.experimental_distribute_dataset(
        batches.unbatch().batch(4)
    )
    train(finite_batch)
    initial_weights = [weight.numpy() for weight in model.trainable_weights]
    train(corrupted_batch)

    for weight, initial in zip(model.trainable_weights, initial_weights, strict=True):
        for replica_value in weight.value.values:
            np.testing.assert_array_equal(replica_value, initial)
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
