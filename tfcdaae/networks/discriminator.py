"""The discriminator of one code (CDAAE Fig. 1)."""

import keras

from tfdomains.models.initializers import Initializers

_WIDTHS = (256, 64, 16, 1)  # From the authors' code.


def build_discriminator(size: int, initializers: Initializers, name: str) -> keras.Model:
    """Returns a network whose logit is positive for a sample of the prior."""
    x = codes = keras.Input((size,))
    for index, width in enumerate(_WIDTHS):
        activation = "relu" if width > 1 else None
        x = keras.layers.Dense(
            width,
            activation,
            kernel_initializer=initializers.make_variance_scaling(2),
            name=f"dense_{index}",
        )(x)
    return keras.Model(codes, x, name=name)
