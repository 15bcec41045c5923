"""The objective against the paper's equations, computed in NumPy from the public methods."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import tfcdaae
from tfcdaae import losses
from tfcdaae.adaptation import pseudo_labels
from tfcdaae.config import Config
from tfcdaae.data import augmentation, labels
from tfcdaae.evaluation import scores
from tfdomains.models.batch_context import BatchContext

CONTEXT = BatchContext(0, 0)
LABELS = np.array([0, 2, 1, 1])


@pytest.fixture
def images(rng):
    return dict(zip("ab", rng.uniform(-1, 1, (2, 4, 12, 12, 3)).astype("float32"), strict=True))


@pytest.fixture
def make_paper_model(tiny_config):
    def make(**options):
        model = tfcdaae.CDAAE(recipe="paper", num_classes=3, **tiny_config | options)
        # Untrained networks give nearly the same output for every image.
        for weight in model.weights:
            if weight.name == "kernel" and "discriminator" not in weight.path:
                weight.assign(2 * weight)
        return model

    return make


def compute_logs(model, a, b):
    logs = model.compute_losses((a, b), CONTEXT, training=False).logs
    return {name: pytest.approx(float(value), rel=1e-4) for name, value in logs.items()}


def compute_cross_entropy(targets, probabilities):
    return -np.sum(targets * np.log(probabilities), axis=1).mean()


def get_discriminator_probability(model, code, codes):
    return special.expit(np.asarray(model.discriminators[code](codes), "float64"))


def sample_prior(model, stream, code):
    return np.asarray(
        CONTEXT.sample_per_example(f"{stream}/{code}", LABELS, model.prior(code).sample)
    )


def classify_translation(model, images, source, target):
    style = sample_prior(model, "translate", f"style_{target}")
    content = model.encode(images[source], source).content
    return model.classify(model.generate(content, style, target), target)


def compute_gan_objective(model, code, encoded):
    """Returns Eq. 11 or 12 for one discriminator, with weights of 1."""
    encoded_term = sum(
        np.log(1 - get_discriminator_probability(model, code, codes)).mean() for codes in encoded
    )
    return (
        encoded_term
        + np.log(
            get_discriminator_probability(model, code, sample_prior(model, "judge", code))
        ).mean()
    )


def test_supervised_terms_are_equations_11_14_16_and_18(make_paper_model, images):
    model, one_hot_labels = make_paper_model(task="supervised"), np.eye(3)[LABELS]
    logs = compute_logs(model, (images["a"], LABELS), (images["b"], LABELS))

    codes = {d: model.encode(images[d], d) for d in "ab"}
    errors = {d: np.square(model.generate(*codes[d], d) - images[d]).mean() for d in "ab"}
    supervised_losses = {d: compute_cross_entropy(one_hot_labels, codes[d].content) for d in "ab"}
    consistency_losses = [
        compute_cross_entropy(one_hot_labels, classify_translation(model, images, *pair))
        for pair in ("ab", "ba")
    ]
    adversarial_loss = -sum(
        np.log(get_discriminator_probability(model, f"style_{d}", codes[d].style)).mean()
        for d in "ab"
    )
    terms = {
        "reconstruction_loss": 2 * errors["a"] + 0.15 * errors["b"],
        "supervised_loss": 5 * supervised_losses["a"] + 0.5 * supervised_losses["b"],
        "consistency_loss": 0.3 * sum(consistency_losses),
        "style_adversarial_loss": adversarial_loss,
    }
    discriminator_loss = -sum(
        compute_gan_objective(model, f"style_{d}", [codes[d].style]) for d in "ab"
    )
    assert logs == terms | {"loss": sum(terms.values()), "discriminator_loss": discriminator_loss}


def test_unsupervised_terms_are_equations_12_and_17(make_paper_model, images):
    model = make_paper_model()
    logs = compute_logs(model, images["a"], images["b"])

    codes = {d: model.encode(images[d], d) for d in "ab"}
    styles = sum(compute_gan_objective(model, f"style_{d}", [codes[d].style]) for d in "ab")
    content = compute_gan_objective(model, "content", [codes[d].content for d in "ab"])
    consistency_losses = [
        compute_cross_entropy(codes[s].content, classify_translation(model, images, s, t))
        for s, t in ("ab", "ba")
    ]
    assert logs["discriminator_loss"] == -styles - content
    assert logs["consistency_loss"] == 0.3 * sum(consistency_losses)
    assert "supervised_loss" not in logs


def test_adaptation_has_equation_19_and_uses_only_confident_pseudo_labels(make_paper_model, images):
    untrained = make_paper_model(task="adapt")
    probabilities = untrained.classify(images["b"])
    threshold = float(np.median(probabilities.max(axis=1)))
    model = make_paper_model(task="adapt", threshold=threshold)
    logs = compute_logs(model, (images["a"], LABELS), images["b"])

    confidences = probabilities.max(axis=1)[probabilities.max(axis=1) > threshold]
    consistency_loss = compute_cross_entropy(
        np.eye(3)[LABELS], classify_translation(model, images, "a", "b")
    )
    translated_classes = classify_translation(model, images, "b", "a").argmax(axis=1)
    consistency_loss += compute_cross_entropy(np.eye(3)[translated_classes], probabilities)
    assert logs["consistency_loss"] == 0.3 * consistency_loss
    assert logs["pseudo_labelled_share"] == 0.5
    assert logs["pseudo_label_loss"] == -0.5 * np.log(confidences).mean()


def test_equation_19_does_not_train_the_generator_of_the_source(make_paper_model, images):
    model = make_paper_model(task="adapt", pretrain_share=0.0)
    with tf.GradientTape() as tape:
        output = model.compute_losses(((images["a"], LABELS), images["b"]), CONTEXT, training=True)
    weights = {domain: model.generators[domain].trainable_weights[0].value for domain in "ab"}
    gradients = tape.gradient(output.losses["consistency_loss"], weights)

    assert gradients["a"] is None and np.any(gradients["b"])


def test_adaptation_applies_equation_12_to_both_domains(make_paper_model, images):
    model = make_paper_model(
        task="adapt", content_adversarial_weight_a=2.0, content_adversarial_weight_b=3.0
    )
    logs = compute_logs(model, (images["a"], LABELS), images["b"])

    a, b = (
        -np.log(
            get_discriminator_probability(model, "content", model.classify(images[d], d))
        ).mean()
        for d in "ab"
    )
    assert logs["content_adversarial_loss"] == 2 * a + 3 * b


def test_source_labels_and_pseudo_labels_have_separate_optimizers(make_paper_model, images):
    model = make_paper_model(task="adapt", threshold=0.0)
    model.compile()
    output = model.compute_losses(((images["a"], LABELS), images["b"]), CONTEXT, training=False)

    assert float(output.losses["generator"]) == float(output.logs["supervised_loss"])
    assert float(output.losses["pseudo_label_loss"]) == float(output.logs["pseudo_label_loss"]) > 0
    assert {group.name for group in model.get_optimizer_groups()} == output.losses.keys()


def test_gradient_of_equation_17_matches_finite_differences(make_paper_model, images, rng):
    model = make_paper_model()
    weight = model.encoder.trainable_weights[-1]
    initial, direction = weight.numpy(), rng.normal(size=weight.shape).astype("float32")

    def compute_loss(offset):
        weight.assign(initial + offset * direction)
        output = model.compute_losses((images["a"], images["b"]), CONTEXT, training=False)
        return output.logs["consistency_loss"]

    with tf.GradientTape() as tape:
        loss = compute_loss(0.0)
    derivative = np.sum(tape.gradient(loss, weight) * direction)

    expected = (compute_loss(0.01) - compute_loss(-0.01)) / 0.02
    assert derivative == pytest.approx(float(expected), rel=0.01)


def test_default_pseudo_label_loss_applies_logit_adjustment(tiny_config, images):
    model = tfcdaae.CDAAE(num_classes=3, threshold=0.0, **tiny_config)
    frequencies = np.array([0.7, 0.3, 0.0])
    model.pseudo_label_frequencies["b"].assign(frequencies)
    output = model.compute_losses(((images["a"], LABELS), images["b"]), CONTEXT, training=False)

    probabilities = model.classify(images["b"])
    one_hot, weighted = (
        np.eye(3)[probabilities.argmax(axis=1)],
        probabilities * [0.7, 0.3, (0.58 / 0.7) ** 6 / 3],
    )
    expected = compute_cross_entropy(one_hot, weighted / weighted.sum(axis=1, keepdims=True))
    assert float(output.logs["pseudo_label_loss"]) == pytest.approx(expected, rel=1e-4)
    (updated,) = [
        value
        for variable, value in output.updates
        if variable is model.pseudo_label_frequencies["b"]
    ]
    np.testing.assert_allclose(updated, 0.95 * frequencies + 0.05 * one_hot.mean(axis=0), atol=1e-6)


@pytest.mark.parametrize(("classes", "nats"), [([0, 1, 2], np.log(3)), ([1, 1, 1], 0)])
def test_mutual_information_is_the_entropy_of_the_predicted_classes(classes, nats):
    logits = 50 * np.eye(3, dtype="float32")[classes]
    assert float(losses.compute_mutual_information(logits, CONTEXT.mean)) == pytest.approx(
        nats, abs=1e-4
    )


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_batch_without_pseudo_labels_keeps_weights_finite(tiny_config, images, recipe):
    model = tfcdaae.CDAAE(
        recipe=recipe, num_classes=3, threshold=1.0, pretrain_share=0.0, **tiny_config
    )
    model.compile(run_eagerly=True)
    logs = model.train_on_batch(((images["a"], LABELS), images["b"]), return_dict=True)

    assert logs["pseudo_labelled_share"] == logs["pseudo_label_loss"] == 0
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_adaptation_ignores_target_labels(make_paper_model, images):
    model, source = make_paper_model(task="adapt"), (images["a"], LABELS)
    outputs = [
        model.compute_losses((source, target), CONTEXT, training=True)
        for target in (images["b"], (images["b"], LABELS))
    ]

    assert float(outputs[0].losses["generator"]) == float(outputs[1].losses["generator"])


def test_threshold_is_fixed_in_algorithm_1_and_rises_in_algorithm_2():
    boosted = Config(boost_steps=10_000)

    assert pseudo_labels.compute_threshold(Config(), 5000) == 0.85
    assert float(pseudo_labels.compute_threshold(boosted, 0)) == pytest.approx(0.85)
    assert float(pseudo_labels.compute_threshold(boosted, 10_000)) == pytest.approx(1 - 0.15 / np.e)


def test_compression_ratios_match_the_paper():
    config = Config.create(recipe="paper", channels_b=1)

    assert [scores.compute_compression_ratio(config, domain) for domain in "ab"] == [92.39, 30.80]


def test_subsample_labels_keeps_per_class_labels():
    label_ids = np.array([0] * 9 + [1] * 5 + [2] + [-1] * 3)
    subsampled = labels.subsample_labels(label_ids, per_class=3, seed=0, domain="a")

    assert np.bincount(subsampled[subsampled >= 0]).tolist() == [3, 3, 1]
    np.testing.assert_array_equal(subsampled[subsampled >= 0], label_ids[subsampled >= 0])


def test_augmentation_of_strength_zero_is_the_identity(images):
    config = Config(warp=0, tone=0, occlude=0, invert=0)
    result = augmentation.augment_images(images["a"], config, CONTEXT, "a")

    np.testing.assert_allclose(result, images["a"], atol=5e-3)
