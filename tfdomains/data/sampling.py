"""Deterministic sampling of each step's batch indices, as a function of (seed, step)."""

import functools
import zlib

import numpy as np


def make_rng(seed: int, name: str, counter: int = 0) -> np.random.Generator:
    """Returns the generator of the random stream `name` at step or epoch `counter`."""
    return np.random.default_rng([seed, zlib.crc32(name.encode()), counter])


def get_batch_indices(
    pool: np.ndarray, seed: int, name: str, step: int, batch_size: int
) -> np.ndarray:
    """Returns the `batch_size` entries of `pool` for `step`. Each epoch is shuffled anew."""
    start, end, count = step * batch_size, (step + 1) * batch_size, len(pool)
    positions = [
        _get_permutation(count, seed, name, epoch)[
            max(start - epoch * count, 0) : end - epoch * count
        ]
        for epoch in range(start // count, (end - 1) // count + 1)
    ]
    return pool[np.concatenate(positions)]


def sample_evenly(values: np.ndarray, count: int) -> np.ndarray:
    """Returns up to `count` evenly spaced elements of `values`."""
    return values[np.unique(np.linspace(0, len(values) - 1, min(count, len(values)), dtype=int))]


@functools.lru_cache(maxsize=16)
def _get_permutation(count: int, seed: int, name: str, counter: int) -> np.ndarray:
    return make_rng(seed, name, counter).permutation(count)
