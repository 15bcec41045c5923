"""The prototype classifier on synthetic features, whose classes are Gaussian clusters."""

import numpy as np
import pytest
from scipy import special

from tfcdaae.adaptation import calibration, label_selection, novelty, prototype_fitting
from tfcdaae.adaptation.name_prior import NameEmbeddings
from tfcdaae.adaptation.prototype_fitting import Examples
from tfcdaae.networks.prototype_head import BANK_SIZE, PrototypeHead

DIMENSION, CLASS_COUNT = 64, 8
CENTERS = np.eye(DIMENSION, dtype="float32")[:12]  # The last four are in no source.
GENERIC = np.eye(DIMENSION, dtype="float32")[-15:]


def sample_domain(classes, seed, noise=0.1, shift=0.0, count=30):
    """`shift` is the length of each class's random displacement."""
    rng, labels = np.random.default_rng(seed), np.repeat(classes, count)
    centers = CENTERS + shift * rng.normal(size=CENTERS.shape) / DIMENSION**0.5
    features = centers[labels] + noise * rng.normal(size=(len(labels), DIMENSION))
    return Examples(features.astype("float32"), labels)


def fit(source, target, names=None, target_labels=None, is_open_set=True):
    head = PrototypeHead(DIMENSION, CLASS_COUNT)
    labels = np.full(len(target.labels), -1) if target_labels is None else target_labels
    embeddings = None if names is None else NameEmbeddings(20 * names, 20 * GENERIC)
    result = prototype_fitting.fit_head(
        head, source, target._replace(labels=labels), embeddings, is_open_set, seed=0
    )
    return result, prototype_fitting.predict_in_chunks(head, target.features), head


def compute_accuracy(prediction, target):
    return np.mean(prediction.logits.argmax(axis=1) == target.labels)


@pytest.fixture(scope="module")
def source():
    return sample_domain(range(CLASS_COUNT), seed=0)


def test_adaptation_corrects_the_errors_of_a_shifted_target(source):
    target = sample_domain(range(CLASS_COUNT), seed=1, noise=0.25, shift=1.2, count=60)
    result, prediction, _ = fit(source, target, is_open_set=False)

    initial_error = np.mean(result.initial_classes != target.labels)
    assert initial_error > 0.05 and 1 - compute_accuracy(prediction, target) < initial_error / 2


def test_names_help_a_source_with_two_noisy_images_of_each_class():
    source = sample_domain(range(CLASS_COUNT), seed=0, noise=0.25, count=2)
    target = sample_domain(range(CLASS_COUNT), seed=1, noise=0.25, count=5)
    result, named, _ = fit(source, target, CENTERS[:CLASS_COUNT])

    assert result.is_name_used.all()
    errors = [1 - compute_accuracy(x, target) for x in (named, fit(source, target)[1])]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("names", [np.roll(CENTERS[:8], 1, axis=0), GENERIC[:8], CENTERS[[0] * 8]])
def test_name_that_does_not_describe_its_images_is_not_used(names, source):
    """Wrong names, meaningless names, and names that all describe the first class."""
    target = sample_domain(range(CLASS_COUNT), seed=1, shift=0.5)
    result, prediction, _ = fit(source, target, names)

    np.testing.assert_array_equal(result.is_name_used, np.diag(names[:, :CLASS_COUNT]) == 1)
    assert compute_accuracy(prediction, target) == 1 and not prediction.is_novel.any()


@pytest.mark.parametrize("names", [None, CENTERS[:CLASS_COUNT]])
@pytest.mark.parametrize("classes", [range(12), range(8), range(4), [0]])
def test_exactly_the_classes_that_the_source_lacks_are_unknown(classes, names, source):
    target = sample_domain(classes, seed=1, shift=0.3)
    _, prediction, _ = fit(source, target, names)

    assert np.mean(prediction.is_novel != (target.labels >= CLASS_COUNT)) <= 0.02


def test_unknown_images_do_not_move_the_prototypes(source):
    target = sample_domain(range(12), seed=1)
    open_head, closed_head = (fit(source, target, is_open_set=x)[2] for x in (True, False))

    def compute_unknown_logit(head):
        return np.mean(np.max(head(target.features[target.labels >= CLASS_COUNT]).logits, axis=1))

    assert compute_unknown_logit(open_head) < compute_unknown_logit(closed_head) / 2


def test_labeled_image_gets_its_label_whatever_it_looks_like(source):
    target = sample_domain(range(CLASS_COUNT), seed=1)
    labels = np.full(len(target.labels), -1)
    labels[:2] = 5, CLASS_COUNT  # Another class, and unknown.
    _, prediction, _ = fit(source, target, target_labels=labels)

    assert prediction.logits[0].argmax() == 5
    np.testing.assert_array_equal(np.flatnonzero(prediction.is_novel), [1])
    assert compute_accuracy(prediction, target) > 0.98


def test_confidence_follows_the_accuracy_on_a_harder_target():
    source = sample_domain(range(CLASS_COUNT), seed=0, noise=0.3, count=100)
    target = sample_domain(range(CLASS_COUNT), seed=1, noise=0.45, count=100)
    result, prediction, _ = fit(source, target, is_open_set=False)

    accuracy = compute_accuracy(prediction, target)
    confidence = calibration.compute_confidence(prediction.logits, result.temperature).mean()
    assert accuracy < result.source_accuracy - 0.1 and abs(confidence - accuracy) < 0.08


@pytest.mark.parametrize("count", [1, BANK_SIZE // 8 + 1])
def test_one_image_per_class_and_a_target_larger_than_the_bank(count):
    source = sample_domain(range(CLASS_COUNT), seed=0, noise=0.05, count=1)
    target = sample_domain(range(CLASS_COUNT), seed=1, noise=0.05, count=count)
    result, prediction, _ = fit(source, target)

    assert result.source_accuracy is None and compute_accuracy(prediction, target) == 1
    assert not prediction.is_novel.any()


@pytest.mark.parametrize("fraction", [0.0, 0.2, 0.5])
def test_threshold_recovers_the_proportion_of_a_mixture(fraction, rng):
    is_unknown = rng.random(4000) < fraction
    evidence = rng.normal(np.where(is_unknown, 0, 3.5))
    threshold = novelty.estimate_threshold(evidence, rng.normal(size=4000), is_named=True)

    assert np.mean(evidence < threshold) == pytest.approx(fraction, abs=0.04)


def test_hard_target_without_names_is_not_called_unknown():
    source = sample_domain(range(CLASS_COUNT), seed=0)
    target = sample_domain(range(CLASS_COUNT), seed=1, noise=0.5, shift=1.0, count=100)
    _, prediction, _ = fit(source, target)

    assert compute_accuracy(prediction, target) < 0.85 and prediction.is_novel.mean() <= 0.02


def test_matched_temperature_gives_the_expected_mean_confidence(rng):
    logits = 3 * rng.normal(size=(500, 4))
    temperature = calibration.match_confidence(logits, 0.6)

    confidence = special.softmax(logits / temperature, axis=1).max(axis=1)
    assert confidence.mean() == pytest.approx(0.6, abs=1e-3)


def test_selected_images_are_uncertain_and_from_different_clusters():
    features, labels = sample_domain(range(6), seed=0, noise=0.01, count=3)
    uncertainty = np.linspace(1, 0, len(labels))

    np.testing.assert_array_equal(
        label_selection.select_images(features, uncertainty, 3), [0, 3, 6]
    )
