import numpy as np
import pytest


@pytest.fixture(scope="session")
def tiny_config():
    """Options for a model that trains in seconds."""
    return {
        "image_size": 12,
        "encoder_filters": "8,8,16",
        "encoder_depth": 1,
        "style_filters": "8",
        "generator_filters": "16,8",
    }


@pytest.fixture(scope="session")
def make_shape_images():
    """Returns a factory of row, column and frame images: RGB for "a", grayscale for "b"."""
    patterns = np.zeros((3, 12, 12, 1))
    patterns[0, 4:8] = patterns[1, :, 4:8] = patterns[2, 1:11, 1:11] = 1
    patterns[2, 3:9, 3:9] = 0

    def make(domain, count=96, seed=0):
        rng, channels = np.random.default_rng([seed, ord(domain)]), {"a": 3, "b": 1}[domain]
        labels = rng.permutation(count) % 3
        foreground = rng.uniform(100, 230, (count, 1, 1, channels))
        images = patterns[labels] * foreground + rng.uniform(0, 25, (count, 12, 12, channels))
        return images.astype(np.uint8), labels

    return make
