"""Base classes of the tied layers."""

from typing import Any

import keras

from tfdomains.ops import precision
from tfdomains.types import Shape, Size, Tensor


class TiedLayer(keras.layers.Layer):
    """Base class of layers that apply one set of weights in a forward and an inverse direction.

    Subclasses implement `forward_call` and `inverse_call`, and take weight shapes from constructor
    arguments, because the first call may be the inverse. Call the layer itself, not these methods:
    Keras casts for mixed precision only in `__call__`.

    Example:
        class Negate(TiedLayer):
            def forward_call(self, inputs, kernels):
                return -inputs

            def inverse_call(self, inputs, kernels, size):
                return -inputs
    """

    def call(
        self, inputs: Tensor, inverse: bool = False, size: Size | None = None, kernels: Any = None
    ) -> Tensor:
        """Applies the layer in the forward or the inverse direction.

        Args:
            inputs: A batch, channels last.
            inverse: Whether to apply the inverse (decoder) direction.
            size: With `inverse`, the (height, width) of the forward input. A strided convolution
                maps several input sizes to one output size, so it cannot be inferred.
            kernels: The result of `compute_kernels()`, to reuse it across several calls.

        Returns:
            The output batch, channels last.
        """
        with precision.disable_tf32():
            if kernels is None:
                kernels = self.compute_kernels()
            if inverse:
                return self.inverse_call(inputs, kernels, size)
            return self.forward_call(inputs, kernels)

    def build(self, input_shape: Shape | None = None) -> None:
        """Creates the weights, if the layer has any."""

    def compute_kernels(self) -> Any:
        """Returns the tensors that both directions apply, from the current weights."""
        return list(self.weights)

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        raise NotImplementedError

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        raise NotImplementedError

    def compute_output_size(self, size: Size) -> Size:
        """Returns the (height, width) of the forward output for an input of `size`."""
        return size


class KernelLayer(TiedLayer):
    """A tied layer whose weights are initialized by `kernel_initializer`."""

    def __init__(self, kernel_initializer: Any = "orthogonal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)

    def add_kernel(self, name: str, shape: Shape) -> keras.Variable:
        return self.add_weight(name=name, shape=shape, initializer=self.kernel_initializer)

    def get_config(self) -> dict[str, Any]:
        initializer = keras.initializers.serialize(self.kernel_initializer)
        return super().get_config() | {"kernel_initializer": initializer}
