"""The convolutions and the pixel discriminator that the `default` and `compact` recipes share."""

from typing import Any

import keras

from tfdomains.models.initializers import Initializers
from tfdomains.types import Tensor
from tfinvauto.networks.activation import SLOPE, LeakyReLU

_DISCRIMINATOR_WIDTHS = (1, 2, 4, 4)  # Times `filters`.


def apply_conv(
    x: Tensor, filters: int, initializer: Any, name: str, kernel_size: int = 3, stride: int = 1
) -> Tensor:
    arguments = filters, kernel_size, stride, "same"
    return keras.layers.Conv2D(*arguments, kernel_initializer=initializer, name=name)(x)


def apply_downsampling(x: Tensor, filters: int, initializer: Any, name: str) -> Tensor:
    return LeakyReLU(SLOPE)(apply_conv(x, filters, initializer, name, 4, 2))


def apply_patch_discriminator(x: Tensor, filters: int, initializers: Initializers) -> list[Tensor]:
    """Returns the logits of a PatchGAN discriminator at three patch sizes."""
    logits, make_initializer = [], initializers.make_variance_scaling
    for level, width in enumerate(_DISCRIMINATOR_WIDTHS):
        x = apply_downsampling(x, filters * width, make_initializer(), f"conv_{level}")
        if level:
            logits.append(apply_conv(x, 1, make_initializer(), f"output_{level}"))
    return logits
