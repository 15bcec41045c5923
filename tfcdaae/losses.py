"""The terms of CDAAE's objective. Each returns one value per example, unless it says otherwise."""

from collections.abc import Callable

from keras import ops

from tfdomains.models import gan_losses
from tfdomains.types import Tensor


def compute_adversarial_loss(logits: Tensor, real: bool) -> Tensor:
    """Returns the summand of one expectation in Eq. 11 or Eq. 12."""
    return gan_losses.compute_gan_loss(logits[:, 0], real)


def compute_squared_distance(first: Tensor, second: Tensor) -> Tensor:
    """Returns d of Eq. 14, as a mean over pixels or code entries."""
    return ops.mean(ops.square(first - second), axis=tuple(range(1, len(first.shape))))


def compute_cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    """Returns f_CE of Eq. 16 to 19. `targets` holds probabilities; a row of zeros gives 0."""
    return -ops.sum(targets * ops.log_softmax(logits), axis=-1)


def compute_entropy(logits: Tensor) -> Tensor:
    return compute_cross_entropy(ops.softmax(logits), logits)


def compute_mutual_information(logits: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns a scalar: the mutual information between a batch's images and their classes."""
    frequencies = mean(ops.softmax(logits))
    return compute_entropy(ops.log(frequencies + 1e-6)) - mean(compute_entropy(logits))
