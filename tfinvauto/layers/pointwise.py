"""The bijective activation and the bias (InvAuto Sec. 3.3 and 3.5)."""

from typing import Any

import keras
from keras import ops

from tfdomains.errors import InputError
from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base


def validate_alpha(alpha: float) -> float:
    if not alpha > 0:
        raise InputError(f"alpha must be > 0, got {alpha}.")
    return alpha


def apply_activation(inputs: Tensor, alpha: float) -> Tensor:
    """Returns Eq. 5: slope 1 / alpha above zero, alpha below. With 1 / alpha it is Eq. 6."""
    # Backends fuse leaky ReLU as max(x, slope * x), so keep the slope at most 1.
    if alpha <= 1:
        return ops.leaky_relu(inputs, alpha**2) * (1 / alpha)
    return ops.leaky_relu(-inputs, alpha**-2) * -alpha


@keras.saving.register_keras_serializable(package="tfinvauto")
class InvertibleLeakyReLU(base.TiedLayer):
    """The bijective leaky ReLU of Eq. 5, or its exact inverse, Eq. 6.

    Args:
        alpha: Forward slope for negative inputs. Positive inputs have slope 1 / `alpha`.
        **kwargs: `keras.layers.Layer` arguments.

    Returns:
        When called, a tensor with the shape of `inputs`.

    Raises:
        InputError: `alpha` is not positive.

    Example:
        layer = InvertibleLeakyReLU(alpha=2.0)
        outputs = layer(np.array([[-1.0, 4.0]]))  # [[-2, 2]]
        inputs = layer(outputs, inverse=True)  # [[-1, 4]]
    """

    def __init__(self, alpha: float = 2.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = validate_alpha(alpha)

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return apply_activation(inputs, self.alpha)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return apply_activation(inputs, 1 / self.alpha)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"alpha": self.alpha}


@keras.saving.register_keras_serializable(package="tfinvauto")
class TiedBias(base.TiedLayer):
    """Adds a per-channel bias, or subtracts it when inverse.

    Args:
        channels: Size of the last axis of the input.
        **kwargs: `keras.layers.Layer` arguments.

    Returns:
        When called, a tensor with the shape of `inputs`.

    Example:
        layer = TiedBias(3)
        reconstruction = layer(layer(np.zeros((2, 3), "float32")), inverse=True)
    """

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels

    def build(self, input_shape: Shape | None = None) -> None:
        self.bias = self.add_weight(name="bias", shape=(self.channels,), initializer="zeros")

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return inputs + kernels[0]

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return inputs - kernels[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"channels": self.channels}
