"""The paper's residual block (InvAuto Sec. 3.4)."""

from typing import Any

import keras
from keras import ops

from tfdomains.ops import nn
from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base, pointwise


@keras.saving.register_keras_serializable(package="tfinvauto")
class TiedResidualBlock(base.KernelLayer):
    """Eq. 7, or when inverse the inverse activation and then the transpose of Eq. 9.

    W1 is a convolution and W2 a transposed convolution. The two directions are inverses only to the
    degree that I + W2 W1 is orthonormal, which `ReflectionBlock` guarantees. The default
    initializer has a small stddev, because a stack of these blocks amplifies the residuals.

    Args:
        channels: Number of input and output channels.
        kernel_size: Height and width of both kernels.
        alpha: Slope parameter of the activation, as in `InvertibleLeakyReLU`.
        **kwargs: `kernel_initializer` (default normal with stddev 0.002) and `keras.layers.Layer`
            arguments.

    Returns:
        When called, `[batch, height, width, channels]`, the shape of `inputs`.

    Raises:
        InputError: `alpha` is not positive.

    Example:
        block = TiedResidualBlock(4)
        inputs = np.ones((1, 8, 8, 4), "float32")
        reconstruction = block(block(inputs), inverse=True)  # Approximately `inputs`.
    """

    def __init__(
        self, channels: int, kernel_size: int = 3, alpha: float = 2.0, **kwargs: Any
    ) -> None:
        kwargs.setdefault("kernel_initializer", keras.initializers.RandomNormal(stddev=0.002))
        super().__init__(**kwargs)
        self.channels = channels
        self.kernel_size = kernel_size
        self.alpha = pointwise.validate_alpha(alpha)

    def build(self, input_shape: Shape | None = None) -> None:
        # One weight for W1 and W2: a seeded initializer would make two separate ones equal.
        shape = (2, self.kernel_size, self.kernel_size, self.channels, self.channels)
        self.kernel = self.add_kernel("kernel", shape)

    def compute_kernels(self) -> list[Tensor]:
        return list(ops.unstack(self.kernel.value))

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return pointwise.apply_activation(_compute_residual(inputs, *kernels), self.alpha)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return _compute_residual(
            pointwise.apply_activation(inputs, 1 / self.alpha), *reversed(kernels)
        )

    def get_config(self) -> dict[str, Any]:
        names = "channels", "kernel_size", "alpha"
        return super().get_config() | {name: getattr(self, name) for name in names}


def _compute_residual(inputs: Tensor, first_kernel: Tensor, second_kernel: Tensor) -> Tensor:
    hidden = nn.conv(inputs, first_kernel, "same")
    return inputs + nn.conv(hidden, second_kernel, "same", transpose=True)
