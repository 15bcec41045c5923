"""The int8 route of a frozen transformer, against the same Keras network in float32."""

import keras
import keras_hub
import numpy as np
import pytest

import tfcdaae
from tfcdaae.features.extraction import FeatureExtractor
from tfcdaae.networks.backbone import Backbone
from tfcdaae.networks.int8_runner import Int8Runner
from tfcdaae.training import CDAAETask
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs

SHAPE = (12, 12, 3)


def build_network(kind, **options):
    """Has random values in every weight, so that a misplaced bias or scale changes the output."""
    if kind == "siglip":
        network = keras_hub.models.SigLIPVisionEncoder(4, 32, 2, 2, 64, image_shape=SHAPE)
    else:
        shapes = {"image_shape": SHAPE, "position_embedding_shape": SHAPE[:2]}
        network = keras_hub.models.DINOV2Backbone(4, 2, 32, 2, 64, **shapes | options)
    rng = np.random.default_rng(0)
    for weight in network.trainable_weights:
        weight.assign(rng.normal(len(weight.shape) == 1, 0.2, weight.shape))
    return network


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(0, 256, (6, *SHAPE), np.uint8)


def build_token_mixing_network():
    """Its first output token reads the last block's other tokens."""
    inputs = keras.Input(SHAPE)
    tokens = build_network("dinov2")({"images": inputs})
    return keras.Model(inputs, keras.layers.AveragePooling1D(3, strides=1)(tokens))


@pytest.mark.parametrize("kind", ["siglip", "dinov2", "token_mixing"])
def test_features_are_near_the_float_ones_in_any_batch(kind, images):
    network = build_token_mixing_network() if kind == "token_mixing" else build_network(kind)
    backbone = Backbone(network, 12, trainable=False)
    expected = np.asarray(backbone.embed_images(images))
    runner = Int8Runner(backbone)
    actual = runner.run_batch(images)

    # The error is compared with what distinguishes the images, and not with their common part.
    assert 0 < np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected - expected.mean(0))
    np.testing.assert_array_equal(runner.run_batch(images[3:4]), actual[3:4])
    np.testing.assert_array_equal(backbone.embed_images(images), expected)


def test_other_networks_are_not_quantized():
    convolution = keras.Sequential([keras.Input(SHAPE), keras.layers.Conv2D(2, 3)])

    for network in convolution, build_network("dinov2", use_swiglu_ffn=True):
        assert not Int8Runner.supports(Backbone(network, 12, trainable=False))


def test_cache_keeps_the_two_precisions_apart(images, tmp_path):
    np.savez(tmp_path / "d.npz", x_a=images)
    source = specs.open_source(f"{tmp_path}/d.npz:a")
    backbone = Backbone(build_network("dinov2"), 12, trainable=False)
    quantized, exact = (
        FeatureExtractor(backbone, allows_int8).extract_features(source, [0], ImageSpec(12, 3))
        for allows_int8 in (True, False)
    )

    np.testing.assert_allclose(exact.vectors, backbone.embed_images(images[:1]), atol=1e-5)
    assert np.abs(quantized.vectors - exact.vectors).max() > 1e-4


def test_only_a_new_run_defaults_to_int8(images, tmp_path):
    np.savez(tmp_path / "d.npz", x_a=images, y_a=np.arange(6) % 2)
    data = {f"data_{domain}": f"{tmp_path}/d.npz:a" for domain in "ab"}

    assert CDAAETask(run_dir=tmp_path / "run", **data).config.allows_int8
    assert not CDAAETask(
        run_dir=tmp_path / "run", backbone_precision="float", **data
    ).config.allows_int8
    assert not tfcdaae.config.Config().allows_int8  # As for a stored model without the field.
