"""The tied convolution (InvAuto Sec. 3.2)."""

from typing import Any

import keras
from keras import ops

from tfdomains.errors import InputError
from tfdomains.ops import nn
from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base


@keras.saving.register_keras_serializable(package="tfinvauto")
class TiedConv2D(base.KernelLayer):
    """A convolution, or the exact transpose of its Toeplitz matrix when inverse.

    It pads with zeros, the only padding mode whose transpose is a transposed convolution. Without
    the call argument `size`, the inverse assumes that `strides` left no remainder.

    Args:
        input_channels: Number of channels of the forward input.
        filters: Number of channels of the forward output.
        kernel_size: Height and width of the kernel.
        strides: Stride along both spatial axes.
        padding: "same" or "valid".
        **kwargs: `kernel_initializer` (default "orthogonal") and `keras.layers.Layer` arguments.

    Returns:
        When called, `[batch, height, width, filters]`, or `input_channels` channels if `inverse`.

    Raises:
        InputError: `padding` is neither "same" nor "valid".

    Example:
        layer = TiedConv2D(3, 16, strides=2)
        code = layer(np.zeros((1, 9, 9, 3), "float32"))  # [1, 5, 5, 16]
        images = layer(code, inverse=True, size=(9, 9))  # [1, 9, 9, 3]
    """

    def __init__(
        self,
        input_channels: int,
        filters: int,
        kernel_size: int = 3,
        strides: int = 1,
        padding: str = "same",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if padding not in ("same", "valid"):
            raise InputError(f"padding must be same or valid, got {padding!r}.")
        self.input_channels = input_channels
        self.filters = filters
        self.kernel_size = kernel_size
        self.strides = strides
        self.padding = padding

    def build(self, input_shape: Shape | None = None) -> None:
        shape = (self.kernel_size, self.kernel_size, self.input_channels, self.filters)
        self.kernel = self.add_kernel("kernel", shape)

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        if self.strides == 1:
            return nn.conv(inputs, kernels[0], self.padding)
        return ops.conv(inputs, kernels[0], self.strides, self.padding)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        if self.strides == 1:
            return nn.conv(inputs, kernels[0], self.padding, transpose=True)
        if size is None:
            return ops.conv_transpose(inputs, kernels[0], self.strides, self.padding)
        # Compute the full transposed convolution, then crop the forward pass's padding.
        uncropped = ops.conv_transpose(inputs, kernels[0], self.strides, "valid")
        uncropped = ops.pad(uncropped, [(0, 0), (0, self.strides), (0, self.strides), (0, 0)])
        top, left = (self._get_leading_padding(length) for length in size)
        return uncropped[:, top : top + size[0], left : left + size[1]]

    def compute_output_size(self, size: Size) -> Size:
        kernel_size = self.kernel_size if self.padding == "valid" else 1
        height, width = ((length - kernel_size) // self.strides + 1 for length in size)
        return height, width

    def _get_leading_padding(self, length: Any) -> Any:
        if self.padding == "valid":
            return 0
        total_padding = self.kernel_size - 1 - (length - 1) % self.strides
        # Equals max(total_padding, 0) // 2, and works on both integers and tensors.
        return (total_padding + abs(total_padding)) // 4

    def get_config(self) -> dict[str, Any]:
        names = "input_channels", "filters", "kernel_size", "strides", "padding"
        return super().get_config() | {name: getattr(self, name) for name in names}
