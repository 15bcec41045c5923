"""The parts of adaptation that need no network."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from tfcdaae.adaptation import (
    adaptation_metrics,
    augmentation_check,
    calibration,
    label_propagation,
)
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.train_step import ReplicaContext
from tfdomains.training.task import SelectionPolicy


@pytest.fixture
def blobs(rng):
    labels = np.arange(60) % 3
    return (np.eye(5)[labels] + rng.normal(0, 0.05, (60, 5))).astype("float32"), labels


def test_fit_temperature_recovers_the_sampling_temperature(rng):
    logits = rng.normal(0, 4, (5000, 4))
    labels = np.argmax(logits / 2.5 + rng.gumbel(size=logits.shape), axis=1)

    assert calibration.fit_temperature(logits, labels) == pytest.approx(2.5, rel=0.07)


def test_18_correct_predictions_calibrate_to_a_confidence_of_19_in_20():
    labels = np.arange(18) % 3
    logits = 7.0 * np.eye(3)[labels]
    scaled = special.softmax(logits[0] / calibration.fit_temperature(logits, labels))

    assert scaled.max() == pytest.approx(19 / 20, abs=1e-3)


def test_label_propagation_corrects_outliers_and_propagates_labels(blobs):
    features, labels = blobs
    logits, one_hot_labels = 3 * np.eye(3, dtype="float32")[labels], np.zeros((60, 3), "float32")
    logits[:2] = np.roll(logits[:2], 1, axis=1)
    logits[labels == 2], one_hot_labels[[2, 5, 8, 11], 2] = 0, 1
    result = np.exp(
        label_propagation.propagate_labels(logits, features, one_hot_labels, BatchContext(0, 0))
    )

    np.testing.assert_array_equal(result.argmax(axis=1), labels)
    np.testing.assert_allclose(result.sum(axis=1), 1, atol=1e-5)


def test_label_propagation_uses_the_global_batch(blobs, rng, two_devices):
    arrays = rng.normal(size=(60, 3)).astype("float32"), blobs[0], np.zeros((60, 3), "float32")
    per_replica_arrays = two_devices.experimental_distribute_values_from_function(
        lambda replica: [tf.split(array, 2)[replica.replica_id_in_sync_group] for array in arrays]
    )
    propagate = tf.function(
        lambda: two_devices.run(
            lambda values: label_propagation.propagate_labels(*values, ReplicaContext(0, 0)),
            (per_replica_arrays,),
        ),
        autograph=False,
    )
    result = np.concatenate(two_devices.experimental_local_results(propagate()))

    np.testing.assert_allclose(
        result, label_propagation.propagate_labels(*arrays, BatchContext(0, 0)), atol=1e-5
    )


def test_label_propagation_leaves_a_small_batch_unchanged(blobs, rng):
    logits = rng.normal(size=(8, 3)).astype("float32")
    result = label_propagation.propagate_labels(
        logits, blobs[0][:8], 0 * logits, BatchContext(0, 0)
    )

    np.testing.assert_allclose(result, special.log_softmax(logits, axis=1), atol=1e-5)


def test_cluster_ami_is_one_for_the_clusters_and_zero_for_one_class(blobs):
    features, labels = blobs

    assert adaptation_metrics.compute_cluster_ami(features, (labels + 1) % 3, 3) == pytest.approx(1)
    assert adaptation_metrics.compute_cluster_ami(features, 0 * labels, 3) == pytest.approx(
        0, abs=1e-9
    )


def test_diagnostics_report_a_regression_and_a_collapsed_class():
    baseline = adaptation_metrics.AdaptationMetrics(10, 0.8, [0.5, 0.5], 0.7, None)
    regression, collapse = adaptation_metrics.diagnose_adaptation(
        adaptation_metrics.AdaptationMetrics(99, 0.1, [0.99, 0.01], 1.0, None), baseline, "xy"
    )

    assert regression.is_failure and regression.text.startswith("Adaptation seems to have hurt:")
    assert "classes: y." in collapse.text


def test_source_only_model_is_always_the_first_candidate():
    policy = SelectionPolicy(float, float, baseline_progress=0.25)
    steps = [
        step for step in range(1, 401) if policy.is_candidate(step, (step - 1) / 400, step / 400)
    ]

    assert steps == [100, 200, 240, 280, 320, 360, 400]


@pytest.mark.parametrize(
    ("colors", "cause"),
    [
        ([(200, 56, 56), (56, 200, 200)], "color or polarity"),
        ([(150, 150, 150), (250, 250, 250)], "brightness"),
    ],
)
def test_augmentations_that_change_the_class_are_disabled(colors, cause, rng):
    labels = np.arange(200) % 2
    images = np.full((200, 8, 8, 3), 128.0)
    images[:, 2:6, 2:6] = np.array(colors)[labels, None, None]
    images += (images - 128) * rng.normal(0, 0.1, (200, 8, 8, 1))

    assert list(
        augmentation_check.select_augmentations(images.clip(0, 255).astype(np.uint8), labels)
    ) == [cause]


def test_augmentations_stay_enabled_for_shape_classes(make_shape_images):
    assert augmentation_check.select_augmentations(*make_shape_images("a")) == {}
