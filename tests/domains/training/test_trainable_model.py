"""`compile`, `fit` and `evaluate` follow Keras's conventions."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcdaae
import tfinvauto
from tfdomains.errors import InputError

IMAGES = np.random.default_rng(0).uniform(-1, 1, (4, 8, 8, 3)).astype("float32")
LABELS = np.array([0, 1, 2, 1])
BATCHES = tf.data.Dataset.from_tensors(((IMAGES, LABELS), IMAGES))


def build_cdaae(**compile_options):
    filters = {"encoder_filters": "4,4,6", "style_filters": "4", "generator_filters": "4"}
    model = tfcdaae.CDAAE(num_classes=3, image_size=8, encoder_depth=1, **filters)
    model.compile(**compile_options)
    return model


@pytest.fixture(scope="module")
def traced_model():
    model = build_cdaae(
        steps_per_execution=6, metrics=["accuracy", "sparse_categorical_crossentropy"]
    )
    return model, model.get_weights()


@pytest.fixture
def model(traced_model):
    """An untrained CDAAE that shares its traced steps with the other tests."""
    model, weights = traced_model
    model.set_weights(weights)
    return model


def test_early_stopping_waits_until_the_model_adapts(model):
    early_stopping = keras.callbacks.EarlyStopping("loss", min_delta=1e9, patience=3)
    history = model.fit(BATCHES.repeat(20), epochs=500, callbacks=[early_stopping], verbose=0)

    assert len(history.epoch) < 50 and model.adapted_steps.numpy() > 60
    assert early_stopping.start_from_epoch == 0


def test_fit_that_ends_before_adaptation_warns(model):
    def stop_training(epoch, logs):
        model.stop_training = True

    callbacks = keras.callbacks.CallbackList(
        [keras.callbacks.LambdaCallback(on_epoch_end=stop_training)]
    )
    with pytest.warns(UserWarning, match="not adapted"):
        model.fit(BATCHES, epochs=500, callbacks=callbacks, verbose=0)

    assert model.step.numpy() == 1


def test_loop_of_short_fits_keeps_the_learning_rate_of_one_long_fit(model):
    multipliers = []

    def record_multiplier(batch, logs):
        multipliers.append(float(model.optimizer.learning_rate_multiplier))

    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_end=record_multiplier)]
    for _ in range(6):
        model.fit(BATCHES.repeat(20), callbacks=callbacks, verbose=0)

    first, *later = np.reshape(multipliers, (6, 20)).mean(axis=1)
    assert min(later) > 0.6 * first and later[-1] == pytest.approx(later[0])


def test_steps_per_execution_does_not_change_the_phases(model):
    initial_iterations = model.discriminator_optimizer.iterations.numpy()
    model.progress.assign(0.5)
    model.fit(BATCHES.repeat(60), verbose=0)

    update_count = model.discriminator_optimizer.iterations.numpy() - initial_iterations
    assert update_count == 60 // model.config.autoencoder_every < 60


def test_metrics_are_reported_for_each_labeled_domain(model):
    validation = (IMAGES, LABELS), (IMAGES[::-1], LABELS)
    history = model.fit(BATCHES.repeat(2), validation_data=validation, verbose=0).history
    results = model.evaluate(IMAGES[::-1], LABELS, verbose=0, return_dict=True)

    probabilities = model.classify(IMAGES[::-1])
    accuracy_a = np.mean(model.classify(IMAGES, "a").argmax(axis=1) == LABELS)
    accuracy_b = np.mean(probabilities.argmax(axis=1) == LABELS)
    loss = pytest.approx(-np.log(probabilities[range(4), LABELS]).mean(), rel=1e-4)
    assert {"accuracy", "val_accuracy", "sparse_categorical_crossentropy"} <= history.keys()
    assert (history["val_accuracy_a"], history["val_accuracy_b"]) == ([accuracy_a], [accuracy_b])
    assert results == {
        "loss": loss,
        "accuracy": accuracy_b,
        "sparse_categorical_crossentropy": loss,
    }


def test_unequal_arrays_make_an_epoch_of_the_larger_domain(model):
    model.fit((IMAGES, LABELS), np.tile(IMAGES, (3, 1, 1, 1)), batch_size=4, epochs=2, verbose=0)

    assert model.step.numpy() == 6


def test_invauto_rejects_metrics_and_floats_up_to_255():
    model = tfinvauto.InvAuto(recipe="compact", filters=4, blocks=0, image_size=24)

    with pytest.raises(InputError, match="metrics"):
        model.compile(metrics=["accuracy"])
    for run in model, model.translate, lambda images: model.predict(images, verbose=0):
        with pytest.raises(InputError, match=r"\[-1, 1\]"):
            run(np.full((1, 24, 24, 3), 200, "float32"))


@pytest.mark.parametrize(
    ("batch", "cause"),
    [(((IMAGES, LABELS), 255 * IMAGES), r"\[-1, 1\]"), (((IMAGES, LABELS + 1), IMAGES), "Labels")],
)
def test_invalid_later_batch_is_an_error_under_xla(batch, cause, xla_model):
    dataset = BATCHES.concatenate(tf.data.Dataset.from_tensors(batch))

    with pytest.raises(InputError, match=cause):
        xla_model.fit(dataset.repeat(100), verbose=0)


@pytest.fixture(scope="module")
def xla_model():
    return build_cdaae(jit_compile=True)
