import itertools

import numpy as np
import pytest
from scipy import linalg, ndimage
from sklearn import datasets

import tfinvauto
from tfdomains.data.sources import specs
from tfdomains.errors import InputError
from tfinvauto import metrics
from tfinvauto.evaluation import baselines, diagnostics, reference_models, scores


@pytest.fixture(scope="module")
def photos():
    """Two sets of crops of one photograph."""
    photo, rng = (
        datasets.load_sample_image("china.jpg") / np.float32(127.5) - 1,
        np.random.default_rng(0),
    )
    crops = [photo[y : y + 32, x : x + 32] for y, x in rng.integers((150, 0), (390, 600), (128, 2))]
    return np.reshape(crops, (2, 64, 32, 32, 3))


def test_kid_is_the_unbiased_estimate_with_a_cubic_kernel(rng):
    x, y = rng.normal(size=(4, 5)), rng.normal(1, size=(3, 5))

    def compute_kernel_mean(pairs):
        return np.mean([(a @ b / 5 + 1) ** 3 for a, b in pairs])

    within = compute_kernel_mean(itertools.permutations(x, 2)) + compute_kernel_mean(
        itertools.permutations(y, 2)
    )
    assert metrics.compute_kid(x, y) == pytest.approx(
        1000 * (within - 2 * compute_kernel_mean(itertools.product(x, y)))
    )


def test_fid_is_the_frechet_distance_of_two_gaussians(rng):
    x, y = rng.normal(size=(30, 4)), rng.normal(1, 2, size=(20, 4))
    covariances = np.cov(x.T), np.cov(y.T)

    root = linalg.sqrtm(covariances[0] @ covariances[1])
    expected = np.sum((x.mean(0) - y.mean(0)) ** 2) + np.trace(sum(covariances) - 2 * root)
    assert metrics.compute_fid(x, y) == pytest.approx(expected)


def test_output_that_is_no_closer_than_the_input_is_a_failure(photos):
    dark, real = 0.3 * photos[0] - 0.6, photos[1]
    arguments = real, diagnostics.PATCH_DISTANCE

    assert not diagnostics.diagnose_distance("b_to_a", dark, photos[0], *arguments).is_failure
    diagnostic = diagnostics.diagnose_distance("b_to_a", photos[0], dark, *arguments)
    assert diagnostic.is_failure and "no closer" in diagnostic.text


def test_ssim_of_constant_images_is_its_luminance_term():
    dark, bright = (np.full((1, 12, 12, 1), 2 * v - 1, "float32") for v in (0.25, 0.75))

    assert metrics.compute_ssim(dark, bright) == pytest.approx(
        (0.375 + 1e-4) / (0.625 + 1e-4), rel=1e-3
    )


def test_negative_has_edge_correlation_1_and_brightness_correlation_minus_1(photos):
    assert metrics.compute_edge_correlation(photos[0], -photos[0]) == pytest.approx(1)
    assert metrics.compute_brightness_correlation(photos[0], -photos[0]) == pytest.approx(-1)
    assert abs(metrics.compute_edge_correlation(*photos)) < 0.1


def test_patch_distance_increases_with_blur_noise_and_color_shift(photos, rng):
    images, real = photos
    degraded_batches = [
        ndimage.gaussian_filter(images, 2, axes=(1, 2)),
        images + rng.normal(0, 0.4, images.shape).astype("float32"),
        images + np.float32([0.9, 0, -0.9]),
    ]

    assert metrics.compute_patch_distance(real, real) == 0
    for degraded in degraded_batches:
        assert metrics.compute_patch_distance(degraded, real) > 2 * metrics.compute_patch_distance(
            images, real
        )


def test_histogram_matching_keeps_the_order_and_takes_the_targets_values():
    image, real = (
        np.reshape([0.3, -0.9, 0.1, 0.2], (1, 2, 2, 1)),
        np.arange(4.0).reshape(2, 1, 2, 1),
    )

    assert baselines.match_histograms(image, real).ravel().tolist() == [3, 0, 1, 2]


@pytest.mark.parametrize(
    ("translate", "failure"),
    [
        (lambda x: -0.5 * x, "a negative"),
        (lambda x: x + 0.01, "a copy"),
        (lambda x: 0 * x + x[:1], "constant"),
        (lambda x: 0 * x + x.mean(axis=(1, 2), keepdims=True), "constant"),
        (lambda x: 0.4 * x - 0.5, None),
    ],
)
def test_diagnostic_names_the_failure(photos, translate, failure):
    diagnostic = diagnostics.diagnose_images("a_to_b", photos[0], translate(photos[0]), photos[1])

    assert diagnostic.is_failure == bool(failure)
    assert f"is {failure or 'not'}" in diagnostic.text


def test_autoencoder_reconstructs_its_own_domain_better(photos):
    images, other_domain = photos[0] * 0.3 - 0.6, photos[1][..., :1]
    autoencoder, out_of_domain = (
        reference_models.train_domain_autoencoder(images, other_domain, 150),
        photos[1],
    )

    assert metrics.compute_l1(autoencoder(images), images) < 0.5 * metrics.compute_l1(
        autoencoder(out_of_domain), out_of_domain
    )


def test_pairs_are_matched_by_name_and_a_corrupt_image_drops_its_pair(write_images, tmp_path):
    model = tfinvauto.InvAuto(recipe="compact", filters=2, blocks=0, image_size=8)
    for level, (a, b) in enumerate(
        [("x.png", "x.tif"), ("x.q.png", "x.q.tif"), ("y.png", "y.tif")]
    ):
        write_images(tmp_path, [f"a/{a}", f"b/{b}"], low=100 * level, high=100 * level + 1)
    (tmp_path / "b/y.tif").write_bytes(b"broken")

    def read_pairs():
        return scores.read_pairs(model, {d: specs.open_source(str(tmp_path / d)) for d in "ab"})

    pairs = read_pairs()
    assert len(pairs["a"]) == 2
    np.testing.assert_array_equal(pairs["a"], pairs["b"])
    (tmp_path / "b/y.tif").unlink()
    with pytest.raises(InputError, match="lacks y"):
        read_pairs()
