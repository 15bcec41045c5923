"""Pseudo-labels: predictions above a confidence threshold (CDAAE Algorithms 1 and 2)."""

from keras import ops

from tfcdaae.config import AdaptationConfig
from tfdomains.types import Tensor


def compute_threshold(config: AdaptationConfig, steps: Tensor) -> Tensor:
    """Returns t after `steps` steps of adaptation: fixed, or rising as in Algorithm 2."""
    if not config.boost_steps:
        return config.threshold
    boost = 1 - ops.exp(-ops.cast(steps, "float32") / config.boost_steps)
    return config.threshold + (1 - config.threshold) * boost


def from_logits(logits: Tensor, threshold: Tensor) -> Tensor:
    """Returns the argmax class, one-hot, or a row of zeros where it is not above `threshold`."""
    probabilities = ops.softmax(ops.stop_gradient(logits))
    confident_mask = ops.cast(ops.max(probabilities, axis=-1, keepdims=True) > threshold, "float32")
    return confident_mask * ops.one_hot(ops.argmax(probabilities, axis=-1), logits.shape[-1])
