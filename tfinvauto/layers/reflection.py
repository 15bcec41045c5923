"""A residual block that is orthonormal by construction, so that its transpose is its inverse."""

from typing import Any

import keras
import numpy as np
from keras import ops

from tfdomains.errors import InputError
from tfdomains.ops import nn
from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base, pointwise

MIN_INPUT_SIZE = 3
# The kernel is invariant to the norm of `bases`, but a smaller norm lets Adam rotate them faster.
_INITIAL_SCALE = 0.3


@keras.saving.register_keras_serializable(package="tfinvauto")
class ReflectionBlock(base.TiedLayer):
    """InvAuto Eq. 7 with W2 = -2 W1^T, where W1 has orthonormal rows.

    I - 2 W1^T W1 is then a reflection: it is its own transpose and inverse for any weight values.
    W1 is an unpadded 3x3 convolution to half the channels, so inputs must be at least 3x3.

    Args:
        channels: Number of input and output channels.
        alpha: Slope parameter of the activation, as in `InvertibleLeakyReLU`.
        seed: Random seed of the initial weights.
        **kwargs: `keras.layers.Layer` arguments.

    Returns:
        When called, `[batch, height, width, channels]`, the shape of `inputs`.

    Raises:
        InputError: `channels` is odd or not positive, or `alpha` is not positive.

    Example:
        block = ReflectionBlock(4, seed=0)
        inputs = np.ones((1, 8, 8, 4), "float32")
        reconstruction = block(block(inputs), inverse=True)  # Equals `inputs` up to rounding.
    """

    def __init__(
        self, channels: int, alpha: float = 2.0, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if channels < 2 or channels % 2:
            raise InputError(f"channels must be even and positive, got {channels}.")
        self.channels = channels
        self.alpha = pointwise.validate_alpha(alpha)
        self.seed = seed

    def build(self, input_shape: Shape | None = None) -> None:
        self.bases = self.add_weight(
            name="bases",
            shape=(5, self.channels // 2, self.channels),
            initializer=self._initialize_bases,
            autocast=False,
        )

    def _initialize_bases(self, shape: Shape, dtype: str) -> Tensor:
        """Returns bases whose two shifts per axis are complements, which centers the kernel."""
        normal = np.random.default_rng(self.seed).normal(size=(3, self.channels, self.channels))
        halves = np.linalg.qr(normal)[0].reshape(6, *shape[1:])
        return ops.convert_to_tensor(_INITIAL_SCALE * halves[1:], dtype)

    def compute_kernels(self) -> list[Tensor]:
        """Returns W1 as a [3, 3, channels, channels / 2] kernel.

        It is a matrix with orthonormal rows times four factors (I - P) + P * shift, two per axis.
        Each P is a projector, so each factor only shifts a subspace by one pixel, and the rows
        stay orthonormal.
        """
        initial_rows, *subspaces = ops.unstack(_orthonormalize_rows(self.bases))
        weights = initial_rows[None, None]
        for axis, basis in zip((0, 0, 1, 1), subspaces, strict=True):
            rows = ops.reshape(weights, (-1, self.channels))
            projection = ops.matmul(ops.matmul(rows, ops.transpose(basis)), basis)
            projection = ops.reshape(projection, weights.shape)
            trailing_padding = [(0, int(index == axis)) for index in range(4)]
            weights = ops.pad(weights - projection, trailing_padding) + ops.pad(
                projection, [pair[::-1] for pair in trailing_padding]
            )
        return [ops.cast(ops.transpose(weights, (0, 1, 3, 2)), self.compute_dtype)]

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return pointwise.apply_activation(_reflect(inputs, kernels[0]), self.alpha)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return _reflect(pointwise.apply_activation(inputs, 1 / self.alpha), kernels[0])

    def get_config(self) -> dict[str, Any]:
        names = "channels", "alpha", "seed"
        return super().get_config() | {name: getattr(self, name) for name in names}


def _orthonormalize_rows(matrices: Tensor) -> Tensor:
    # QR, because Keras's Cholesky raises on the non-finite gradients that occur with loss scaling.
    q_factor, r_factor = ops.qr(ops.transpose(matrices, (0, 2, 1)))
    signs = ops.sign(ops.stop_gradient(ops.diagonal(r_factor, axis1=1, axis2=2)))
    return ops.transpose(q_factor, (0, 2, 1)) * signs[..., None]


def _reflect(inputs: Tensor, kernel: Tensor) -> Tensor:
    hidden = nn.conv(inputs, kernel, "valid")
    return inputs + nn.conv(-2 * hidden, kernel, "valid", transpose=True)
