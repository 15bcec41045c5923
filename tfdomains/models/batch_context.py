"""Gives a loss the step's random numbers, and reductions over the global batch."""

import zlib
from collections.abc import Callable

import keras
from keras import ops

from tfdomains.types import Shape, Tensor


class StatelessSeedGenerator(keras.random.SeedGenerator):
    """Seeds for `keras.random` that are a function of (seed, name, step), with no variable."""

    def __init__(self, seed: int, name: str, step: Tensor = 0) -> None:
        self._stream = f"{seed}/{name}"
        self._step = step
        self._seed_count = 0

    def next(self, ordered: bool = True) -> Tensor:
        self._seed_count += 1
        stream = zlib.crc32(f"{self._stream}/{self._seed_count}".encode()) >> 1
        dtype = "uint32" if keras.backend.backend() == "jax" else "int32"
        return ops.stack([ops.cast(stream, dtype), ops.cast(self._step, dtype)])


class BatchContext:
    """One step's view of the global batch. This base class is for a single device.

    Random numbers are a function of (seed, step, name). They are sampled for the global batch and
    sliced, so neither the order of the calls nor the number of replicas changes them.
    """

    def __init__(self, seed: int, step: Tensor) -> None:
        self.seed = seed
        self.step = step

    def all_gather(self, values: Tensor) -> Tensor:
        """Returns every replica's examples, in the order of the global batch."""
        return values

    def all_reduce_sum(self, value: Tensor) -> Tensor:
        """Returns the differentiable sum over replicas."""
        return value

    def mean(self, values: Tensor, weights: Tensor | None = None) -> Tensor:
        """Returns the weighted mean over the global batch's examples, or 0 if all weights are."""
        weights = ops.ones(ops.shape(values)[:1]) if weights is None else weights
        total = self.all_reduce_sum(ops.tensordot(weights, values, 1))
        return total / ops.maximum(self.all_reduce_sum(ops.sum(weights)), 1e-6)

    def batch_normalize(
        self, inputs: Tensor, scale: Tensor, offset: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns `inputs` normalized over the global batch, then the mean and the variance."""
        floats = ops.cast(inputs, "float32")
        mean = self.mean(ops.mean(floats, axis=(1, 2)))
        variance = self.mean(ops.mean(ops.square(floats - mean), axis=(1, 2)))
        outputs = (floats - mean) * (scale * ops.rsqrt(variance + epsilon)) + offset
        return ops.cast(outputs, inputs.dtype), mean, variance

    def get_replica_offset(self, count: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the global index of this replica's first example, and the global batch size."""
        return 0, count

    def sample_per_example(
        self, name: str, batch: Tensor, sample: Callable[[Tensor, Tensor], Tensor]
    ) -> Tensor:
        """Returns one row of `sample(count, seed)` for each example of `batch`."""
        count = ops.shape(batch)[0]
        offset, global_count = self.get_replica_offset(count)
        seed = StatelessSeedGenerator(self.seed, name, self.step)
        return ops.take(sample(global_count, seed), offset + ops.arange(count), axis=0)

    def sample_uniform(self, name: str, batch: Tensor, shape: Shape = ()) -> Tensor:
        """Returns values in [0, 1), with `shape` for each example of `batch`."""
        return self.sample_per_example(
            name, batch, lambda count, seed: keras.random.uniform((count, *shape), seed=seed)
        )

    def sample_normal(self, name: str, batch: Tensor, shape: Shape = ()) -> Tensor:
        return self.sample_per_example(
            name, batch, lambda count, seed: keras.random.normal((count, *shape), seed=seed)
        )
