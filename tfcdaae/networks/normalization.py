"""Normalization by batch statistics in training, and by moving statistics in inference."""

import dataclasses

import keras
from keras import ops

from tfdomains.models.batch_context import BatchContext
from tfdomains.types import Tensor

_MOMENTUM = 0.95
_EPSILON = 1e-3
_FEATURE_NORM = 10.0  # Of a backbone's normalized features. It sets how fast the logits grow.


@dataclasses.dataclass(frozen=True)
class NormalizationContext:
    """Selects the statistics of one forward pass.

    Attributes:
        domain: The domain whose moving statistics apply if `batch_context` is None.
        batch_context: If set, the pass uses the statistics of the global batch.
        update_domains: The domains whose moving statistics the batch updates.
        updates: Collects those updates, which are assigned after the step.
    """

    domain: str
    batch_context: BatchContext | None = None
    update_domains: str = ""
    updates: list[tuple[keras.Variable, Tensor]] = dataclasses.field(default_factory=list)

    def add_update(self, moving: keras.Variable, batch_value: Tensor, is_finite: Tensor) -> None:
        updated = _MOMENTUM * moving + (1 - _MOMENTUM) * batch_value
        self.updates.append((moving, ops.where(is_finite, updated, moving.value)))


class DomainSpecificBatchNorm(keras.layers.Layer):
    """Shares scale and offset between the domains, and has moving statistics for each.

    If the domains pass in separate batches, one moving average would match neither, and
    inference would differ from training.
    """

    def __init__(self, channels: int, domains: str, name: str) -> None:
        super().__init__(name=name)
        self.domains = domains
        self.scale = self.add_weight((channels,), "ones", autocast=False, name="scale")
        self.offset = self.add_weight((channels,), "zeros", autocast=False, name="offset")
        state = {"trainable": False, "autocast": False}
        self.means = [
            self.add_weight((channels,), "zeros", name=f"mean_{d}", **state) for d in domains
        ]
        self.variances = [
            self.add_weight((channels,), "ones", name=f"variance_{d}", **state) for d in domains
        ]
        self.built = True

    def get_scale_and_offset(self, domain: str, dtype: str) -> tuple[Tensor, Tensor]:
        """Returns the affine map that normalizes by the moving statistics of `domain`."""
        index = self.domains.index(domain)
        scale = self.scale * ops.rsqrt(self.variances[index] + _EPSILON)
        return ops.cast(scale, dtype), ops.cast(self.offset - self.means[index] * scale, dtype)

    def call(self, inputs: Tensor, *, normalization: NormalizationContext) -> Tensor:
        """Normalizes by the batch statistics."""
        assert normalization.batch_context is not None
        outputs, mean, variance = normalization.batch_context.batch_normalize(
            inputs, self.scale, self.offset, _EPSILON
        )
        # An overflow in half precision skips the step, and must not enter the moving statistics.
        is_finite = ops.all(ops.isfinite(variance))
        for index in map(self.domains.index, normalization.update_domains):
            normalization.add_update(self.means[index], mean, is_finite)
            normalization.add_update(self.variances[index], variance, is_finite)
        return outputs


class CenteredL2Normalization(keras.layers.Layer):
    """Subtracts the mean from a backbone's features, and scales them to a fixed L2 norm.

    The domains share one mean, because the target's would depend on its class frequencies.
    """

    def __init__(self, feature_dim: int, name: str) -> None:
        super().__init__(name=name, autocast=False)
        state = {"trainable": False, "autocast": False}
        self.mean = self.add_weight((feature_dim,), "zeros", name="mean", **state)
        self.built = True

    def call(self, features: Tensor, *, normalization: NormalizationContext) -> Tensor:
        mean = self.mean
        if normalization.batch_context is not None:
            mean = normalization.batch_context.mean(features)
            normalization.add_update(self.mean, mean, ops.all(ops.isfinite(mean)))
        outputs = _FEATURE_NORM * ops.normalize(features - mean)
        return ops.cast(outputs[:, None, None], self.compute_dtype)
