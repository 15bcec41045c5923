import numpy as np
import pytest
import tensorflow as tf

from tfdomains.models import inputs

CONTAINERS = {
    "array": np.asarray,
    "tensor": tf.constant,
    "list": list,
    "dataset": tf.data.Dataset.from_tensors,
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("max_pixels, expected_sizes", [(30, [4, 4, 3]), (1, [1] * 11)])
def test_batches_stay_within_max_pixels_and_keep_their_order(
    rng, container, max_pixels, expected_sizes
):
    images, sizes = rng.integers(0, 256, (11, 2, 3, 3), np.uint8), []

    def invert_batch(batch):
        sizes.append(len(batch))
        return 255 - np.asarray(batch)

    outputs = inputs.map_images(invert_batch, CONTAINERS[container](images), 3, max_pixels)

    assert sizes == expected_sizes
    np.testing.assert_array_equal(outputs, 255 - images)
