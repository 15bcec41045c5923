import keras
import numpy as np
import pytest
import tensorflow as tf

import tfcdaae
from tfcdaae.networks.blocks import BlockSpec, BlockStack, FeatureShape
from tfcdaae.networks.normalization import NormalizationContext
from tfdomains.errors import InputError
from tfdomains.models.batch_context import BatchContext
from tfdomains.models.initializers import Initializers


def make_dataset(a, b):
    return tf.data.Dataset.from_tensor_slices((a, b)).batch(16)


@keras.saving.register_keras_serializable(package="tests")
class Uniform(tfcdaae.priors.Prior):
    def sample(self, count, seed):
        return keras.random.uniform((count, self.size), 2.0, 3.0, seed=seed)


@pytest.fixture(scope="module")
def adapted_model(tiny_config, make_shape_images):
    model = tfcdaae.CDAAE(num_classes=3, channels_b=1, learning_rate=1e-2, **tiny_config)
    model.compile()
    model.fit(
        make_dataset(make_shape_images("a"), make_shape_images("b")[0]), epochs=100, verbose=0
    )
    return model


def classify_by_nearest_mean(images, make_shape_images, domain):
    """Classifies images by their correlation with each class's mean image."""
    real, labels = make_shape_images(domain)
    means = [real[labels == label].mean(axis=(0, 3)).ravel() for label in range(3)]
    return np.corrcoef(means, images.mean(axis=-1).reshape(len(images), -1))[3:, :3].argmax(axis=1)


def test_fit_adapts_to_the_unlabeled_domain(adapted_model, make_shape_images):
    images, labels = make_shape_images("b", seed=1)

    np.testing.assert_array_equal(adapted_model.classify(images).argmax(axis=1), labels)
    np.testing.assert_allclose(
        adapted_model.predict(images, verbose=0), adapted_model.classify(images), 1e-3
    )


def test_adaptation_keeps_the_minority_classes_of_an_imbalanced_target(
    tiny_config, make_shape_images
):
    images, labels = make_shape_images("b", 300)
    imbalanced = images[np.argsort(labels)[np.r_[0:80, 100:108, 200:208]]]
    model = tfcdaae.CDAAE(num_classes=3, channels_b=1, autoencoder_every=1000, **tiny_config)
    model.compile()
    shuffled = np.random.default_rng(0).permutation(imbalanced)
    model.fit(make_dataset(make_shape_images("a"), shuffled), epochs=60, verbose=0)

    np.testing.assert_array_equal(model.classify(images).argmax(axis=1), labels)


def test_inference_matches_training_when_moving_statistics_equal_batch_statistics(rng):
    specs = [
        BlockSpec(FeatureShape(3, 4), 3),
        BlockSpec(FeatureShape(2, 4), 0),
        BlockSpec(FeatureShape(4, 3), 3),
        BlockSpec(FeatureShape(4, 2), 1),
    ]
    stack = BlockStack(FeatureShape(5, 2), specs, "ab", Initializers(0), "chain")
    inputs = rng.normal(size=(6, 5, 5, 2)).astype("float32")
    for weight in stack.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    training_normalization = NormalizationContext("b", BatchContext(0, 0), update_domains="b")
    expected = stack(inputs, normalization=training_normalization)
    for moving_statistic, updated in training_normalization.updates:
        moving_statistic.assign((updated - 0.95 * moving_statistic) / 0.05)

    np.testing.assert_allclose(
        stack(inputs, normalization=NormalizationContext("b")), expected, atol=1e-3
    )


def test_outputs_do_not_depend_on_the_batch(adapted_model, make_shape_images):
    images = make_shape_images("a", seed=1)[0] / 127.5 - 1
    for method in (
        adapted_model.classify,
        adapted_model.translate,
        lambda x: adapted_model.encode(x).style,
    ):
        np.testing.assert_allclose(method(images[5:6])[0], method(images)[5], atol=1e-5)


@pytest.mark.parametrize("domain", "ab")
def test_generated_images_have_the_requested_class(adapted_model, make_shape_images, domain):
    labels = np.arange(30) % 3
    generated = adapted_model.generate(labels, domain=domain)

    assert np.mean(classify_by_nearest_mean(generated, make_shape_images, domain) == labels) >= 0.9


def test_translations_keep_the_content_and_vary_the_style(adapted_model, make_shape_images):
    images, labels = make_shape_images("b", 6, seed=1)
    generated = adapted_model.translate(images, "b_to_a", count=4)

    assert (generated.shape, generated.dtype) == ((6, 4, 12, 12, 3), np.uint8)
    predicted = classify_by_nearest_mean(generated.reshape(24, 12, 12, 3), make_shape_images, "a")
    assert np.mean(predicted == np.repeat(labels, 4)) >= 0.9
    assert generated.std(axis=1).max() > 10


def test_style_comes_from_the_seed_or_from_an_example(adapted_model, make_shape_images):
    images, (example, _) = make_shape_images("a", 3)[0] / 127.5 - 1, make_shape_images("b", 1)
    expected = adapted_model.generate(
        adapted_model.encode(images).content, adapted_model.encode(example, "b").style
    )

    np.testing.assert_allclose(
        adapted_model.translate(images, style_images=example), expected, atol=1e-6
    )
    first, repeated, other = (adapted_model.translate(images, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated) and not np.array_equal(first, other)


@pytest.mark.slow
def test_model_with_a_custom_prior_is_serialized_and_resumes_training(
    tiny_config, make_shape_images, tmp_path
):
    options = {"recipe": "paper", "content_prior": "gaussian", "content_size": 5}
    model = tfcdaae.CDAAE({"style_b": Uniform(2)}, num_classes=3, **options | tiny_config)
    model.compile()
    data = make_dataset(make_shape_images("a"), make_shape_images("b"))
    model.fit(data, validation_data=data, verbose=0)
    model.save(tmp_path / "m.keras")
    loaded = keras.saving.load_model(tmp_path / "m.keras")
    for candidate in model, loaded:
        candidate.fit(data, verbose=0)

    assert loaded.sample("style_b", 9).min() >= 2
    assert [code.shape for code in loaded.encode(make_shape_images("b", 4)[0], "b")] == [
        (4, 5),
        (4, 2),
    ]
    for actual, expected in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("size", "channels"), [(5, 1), (22, 4), (37, 3)])
def test_output_shapes_for_any_size_and_channel_count(size, channels, rng):
    model = tfcdaae.CDAAE(image_size=size, channels_a=channels, channels_b=channels, num_classes=7)
    images = rng.integers(0, 256, (2, 30, 19, channels), np.uint8)

    assert model.translate(images).shape == (2, size, size, channels)
    assert model.classify(images).shape == (2, 7)


def test_out_of_range_and_one_hot_labels_are_rejected(adapted_model, make_shape_images):
    images, labels = make_shape_images("a")
    with pytest.raises(InputError, match="num_classes"):
        adapted_model.fit(make_dataset((images, labels + 1), make_shape_images("b")[0]), verbose=0)
    with pytest.raises(InputError, match="one-hot"):
        adapted_model.fit(
            make_dataset((images, np.eye(3)[labels]), make_shape_images("b")[0]), verbose=0
        )


def test_invalid_label_in_a_later_batch_stops_training(tiny_config, make_shape_images):
    images, labels = make_shape_images("a")
    model = tfcdaae.CDAAE(num_classes=3, pretrain_share=1.0, **tiny_config)
    model.compile()
    with pytest.raises(InputError, match="num_classes"):
        model.fit(make_dataset((images, np.append(labels[1:], 3)), images), verbose=0)
