"""Style codes: an image's global color statistics, and a bank of them to sample from."""

import keras
from keras import ops

from tfdomains.models.batch_context import BatchContext, StatelessSeedGenerator
from tfdomains.types import Tensor

_BANK_SIZE = 64
_JITTER_STDDEV = 0.05  # Keeps samples distinct when there are more of them than stored codes.
_STATISTIC_COUNT = 3


def get_code_size(channels: int) -> int:
    return _STATISTIC_COUNT * channels + 1


def compute_codes(standardized: Tensor) -> Tensor:
    """Returns each channel's mean in the upper and the lower half, its deviation minus 1, and a 1.

    The last value distinguishes a style from the zero code, which leaves the style to the network.
    """
    half = ops.shape(standardized)[1] // 2
    upper, lower = standardized[:, :half], standardized[:, half:]
    stddev = ops.sqrt(ops.var(standardized, axis=(1, 2)) + 1e-4)
    means = [ops.mean(part, axis=(1, 2)) for part in (upper, lower)]
    return ops.concatenate([*means, stddev - 1, ops.ones_like(stddev[:, :1])], axis=-1)


class StyleBank(keras.layers.Layer):
    """A ring buffer with the style codes of a domain's latest training images."""

    def __init__(self, channels: int, name: str) -> None:
        super().__init__(name=name, dtype="float32")
        shape = _BANK_SIZE, get_code_size(channels)
        self.codes = self.add_weight(shape, "zeros", name="codes", trainable=False, autocast=False)
        self.built = True

    def get_updates(
        self, codes: Tensor, context: BatchContext
    ) -> list[tuple[keras.Variable, Tensor]]:
        """Stores the first code of the global batch."""
        code = context.all_gather(codes)[:1]
        updated = ops.concatenate([code, self.codes[:-1]])
        return [(self.codes, ops.where(ops.all(ops.isfinite(code)), updated, self.codes.value))]

    def sample_codes(self, count: int, seed: Tensor) -> Tensor:
        """Returns stored codes plus a little noise, repeating them only when all are used.

        Each is drawn in proportion to its squared distance from the earlier ones, as in k-means++,
        so that a few styles already differ visibly.
        """
        codes, generator = self.codes.value, StatelessSeedGenerator(0, "styles", seed)
        is_stored = codes[:, -1]
        # The largest ratio of weight to an exponential variate is a weighted draw.
        uniform = keras.random.uniform((_BANK_SIZE, _BANK_SIZE), minval=1e-6, seed=generator)
        weights, indices = is_stored * 1e6, []
        for draw in range(min(count, _BANK_SIZE)):
            indices.append(ops.argmax(weights / -ops.log(uniform[draw])))
            distances = ops.sum(ops.square(codes - ops.take(codes, indices[-1], axis=0)), axis=1)
            weights = ops.minimum(weights, distances)
        order = ops.stack(indices)
        stored_count = ops.maximum(ops.cast(ops.sum(is_stored), "int32"), 1)
        samples = ops.take(codes, ops.take(order, ops.arange(count) % stored_count), axis=0)
        noise = keras.random.normal((count, codes.shape[1] - 1), seed=generator)
        return samples + ops.pad(_JITTER_STDDEV * noise, [(0, 0), (0, 1)])
