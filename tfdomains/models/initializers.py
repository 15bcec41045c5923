"""Weight initializers derived from a model's seed, without any global random state."""

import keras
import numpy as np


class Initializers:
    """Creates seeded initializers, each with a different seed."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def next_seed(self) -> int:
        return int(self._rng.integers(1, 2**31 - 1))

    def make_normal(self, stddev: float) -> keras.Initializer:
        return keras.initializers.RandomNormal(stddev=stddev, seed=self.next_seed())

    def make_variance_scaling(self, gain: float = 1.0) -> keras.Initializer:
        """Returns an initializer whose layer multiplies its input's variance by `gain`."""
        return keras.initializers.VarianceScaling(
            gain, distribution="uniform", seed=self.next_seed()
        )
