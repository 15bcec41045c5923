import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tfdomains.data import pipeline, sampling


@given(count=st.integers(1, 30), size=st.integers(1, 40), seed=st.integers(0, 99))
def test_each_epoch_contains_every_example_once(count, size, seed):
    pool = 3 * np.arange(count)
    indices = np.concatenate(
        [sampling.get_batch_indices(pool, seed, "a", step, size) for step in range(count)]
    )

    for epoch in indices.reshape(size, count):
        assert sorted(epoch) == list(pool)


def test_order_differs_by_domain_seed_and_epoch():
    keys = [(0, "a", 0), (0, "b", 0), (1, "a", 0), (0, "a", 1), (0, "a", 0)]

    assert len({tuple(sampling.get_batch_indices(np.arange(20), *key, 20)) for key in keys}) == 4


def test_step_dataset_starts_at_first_step():
    dataset = pipeline.build_step_dataset(
        lambda step: (np.array([step]), np.array([-step])), first_step=7
    )

    assert [(a[0], b[0]) for a, b in dataset.take(2).as_numpy_iterator()] == [(7, -7), (8, -8)]
