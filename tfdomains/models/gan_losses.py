"""The GAN loss on a discriminator's logits."""

from keras import ops

from tfdomains.types import Tensor


def compute_gan_loss(logits: Tensor, real: bool, loss_type: str = "log") -> Tensor:
    """Returns each logit's "log" or "least_squares" loss for the target `real`.

    A generator passes `real=True` for its own output. For the log loss that is the non-saturating
    form, which has the minimax objective's fixed point and stronger early gradients.
    """
    logits = ops.cast(logits, "float32")
    if loss_type == "least_squares":
        return ops.square(logits - float(real))
    return ops.softplus(-logits if real else logits)
