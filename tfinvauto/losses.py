"""The terms of InvAuto's objective (Eq. 10 to 12), all in float32."""

from collections.abc import Callable, Sequence

import keras
from keras import ops

from tfdomains.models import gan_losses
from tfdomains.ops import image_ops
from tfdomains.types import Tensor

_ROUNDING = 1e-5
_FLAT_CONTRAST = 0.1  # In standard deviations of the domain, between neighboring 2x2 blocks.
_FLAT_WINDOW = 9  # Blocks.


def compute_adversarial_loss(
    logits: Tensor | Sequence[Tensor], real: bool, loss_type: str
) -> Tensor:
    """Returns one expectation of Eq. 10, averaged over a discriminator's maps of logits."""
    maps = [gan_losses.compute_gan_loss(m, real, loss_type) for m in keras.tree.flatten(logits)]
    return sum(map(ops.mean, maps)) / len(maps)


def compute_cycle_loss(images: Tensor, reconstruction: Tensor, pool_size: int = 1) -> Tensor:
    """Returns one term of Eq. 11, as a mean over blocks of `pool_size` x `pool_size` pixels."""
    error = images - reconstruction
    if pool_size > 1:
        error = ops.average_pool(error, pool_size, pool_size, "same")
    # The gain and shift start from an exact round trip, where the sign would be rounding noise.
    return ops.mean(ops.maximum(ops.abs(error), _ROUNDING))


def compute_style_loss(actual: Tensor, requested: Tensor) -> Tensor:
    """Returns the L1 error of style codes. The zero code, whose last value is 0, requests none."""
    return ops.mean(requested[:, -1:] * ops.abs(actual - requested))


def compute_smoothness_loss(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Returns an edge-aware smoothness loss on standardized images.

    It is the contrast of `outputs` in the wide regions where `inputs` has almost none.
    """
    surroundings = image_ops.box_filter(_compute_contrast(inputs), _FLAT_WINDOW)
    return ops.mean(ops.relu(1 - surroundings / _FLAT_CONTRAST) * _compute_contrast(outputs))


def _compute_contrast(images: Tensor) -> Tensor:
    """Returns the L1 norm of the brightness gradient at half resolution."""
    gray = ops.mean(ops.average_pool(images, 2), axis=-1, keepdims=True)
    center = gray[:, :-1, :-1]
    return ops.abs(gray[:, 1:, :-1] - center) + ops.abs(gray[:, :-1, 1:] - center)


def compute_task_loss(
    task: Callable[[Tensor], Sequence[Tensor]], weight: float, images: Tensor, translated: Tensor
) -> Tensor:
    """Returns the mean change in a model's outputs. It is not in the paper."""
    pairs = zip(task(images), task(translated), strict=True)
    return weight * sum(ops.mean(ops.abs(before - after)) for before, after in pairs)


def compute_l2_penalty(weights: Sequence[keras.Variable]) -> Tensor:
    """Returns half the sum of squares, so that its gradient is the weights (Supplement C)."""
    return sum(_half_square_sum(ops.reshape(weight, (-1,))) for weight in weights)


@ops.custom_gradient
def _half_square_sum(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    # The automatic gradient takes three passes over the weights.
    return ops.sum(ops.square(values)) / 2, lambda upstream: upstream * values
