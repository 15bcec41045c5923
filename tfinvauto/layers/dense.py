"""The tied fully connected layer (InvAuto Sec. 3.1)."""

from typing import Any

import keras
from keras import ops

from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base


@keras.saving.register_keras_serializable(package="tfinvauto")
class TiedDense(base.KernelLayer):
    """Applies W to the last axis (Eq. 2), or its transpose when inverse (Eq. 4).

    The transpose is the inverse only to the degree that W is orthonormal.

    Args:
        input_dim: Size of the last axis of the forward input.
        units: Size of the last axis of the forward output.
        **kwargs: `kernel_initializer` (default "orthogonal") and `keras.layers.Layer` arguments.

    Returns:
        When called, `[..., units]`, or `[..., input_dim]` if `inverse`.

    Example:
        layer = TiedDense(5, 3)
        code = layer(np.zeros((2, 5), "float32"))  # [2, 3]
        reconstruction = layer(code, inverse=True)  # [2, 5]
    """

    def __init__(self, input_dim: int, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_dim = input_dim
        self.units = units

    def build(self, input_shape: Shape | None = None) -> None:
        self.kernel = self.add_kernel("kernel", (self.input_dim, self.units))

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return ops.matmul(inputs, kernels[0])

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return ops.matmul(inputs, ops.transpose(kernels[0]))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"input_dim": self.input_dim, "units": self.units}
