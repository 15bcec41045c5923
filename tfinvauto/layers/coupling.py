"""An additive coupling block from tied-transpose convolutions, which is exactly invertible."""

from typing import Any

import keras
from keras import ops

from tfdomains.errors import InputError
from tfdomains.ops import nn
from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base

_SLOPE = 0.2


@keras.saving.register_keras_serializable(package="tfinvauto")
class CouplingBlock(base.KernelLayer):
    """Maps the channel halves (v, u) to (u + g * W^T leaky_relu(W v + b), v).

    This is the additive coupling of NICE (Dinh et al., 2014), with a 3x3 convolution W and its
    transpose. The inverse subtracts the same term, so it is exact for any weights. Swapping the
    halves makes consecutive blocks update alternate ones.

    Args:
        channels: The even channel count of the input and the output.
        gain: The initial value of the per-channel gain g.
        kernel_initializer: The initializer of W.

    Raises:
        InputError: `channels` is odd or not positive.

    Example:
        block = tfinvauto.layers.CouplingBlock(64)
        features = block(block(features), inverse=True)
    """

    def __init__(
        self,
        channels: int,
        gain: float = 0.2,
        kernel_initializer: Any = "lecun_normal",
        **kwargs: Any,
    ) -> None:
        super().__init__(kernel_initializer, **kwargs)
        if channels < 2 or channels % 2:
            raise InputError(f"`channels` must be even and positive, got {channels}.")
        self.channels, self.initial_gain = channels, gain

    def build(self, input_shape: Shape | None = None) -> None:
        half, gain = self.channels // 2, keras.initializers.Constant(self.initial_gain)
        self.kernel = self.add_kernel("kernel", (3, 3, half, self.channels))
        self.bias = self.add_weight((self.channels,), "zeros", name="bias")
        self.gain = self.add_weight((half,), gain, name="gain")

    def compute_kernels(self) -> list[Tensor]:
        """Returns nothing: both directions apply the weights themselves."""
        return []

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        fixed, updated = ops.split(inputs, 2, axis=-1)
        return ops.concatenate([updated + self._compute_update(fixed), fixed], axis=-1)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        updated, fixed = ops.split(inputs, 2, axis=-1)
        return ops.concatenate([fixed, updated - self._compute_update(fixed)], axis=-1)

    def _compute_update(self, fixed: Tensor) -> Tensor:
        kernel = ops.convert_to_tensor(self.kernel)
        hidden = nn.leaky_relu(nn.conv(fixed, kernel, "same") + self.bias, _SLOPE)
        return self.gain * nn.conv(hidden, kernel, "same", transpose=True)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"channels": self.channels, "gain": self.initial_gain}
