"""A sequence of tied layers (InvAuto Sec. 3)."""

from collections.abc import Sequence
from typing import Any, Self

import keras

from tfdomains.types import Shape, Size, Tensor
from tfinvauto.layers import base


@keras.saving.register_keras_serializable(package="tfinvauto")
class TiedStack(base.TiedLayer):
    """Applies `layers` in order, or when inverse their inverses in reverse order.

    Args:
        layers: Tied layers, in forward order.
        **kwargs: `keras.layers.Layer` arguments.

    Returns:
        When called, the output of the last layer, or of the first layer's inverse if `inverse`.

    Example:
        stack = TiedStack([TiedDense(5, 3), TiedBias(3), InvertibleLeakyReLU()])
        code = stack(np.zeros((2, 5), "float32"))  # [2, 3]
        reconstruction = stack(code, inverse=True)  # [2, 5]
    """

    def __init__(self, layers: Sequence[base.TiedLayer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layers = list(layers)

    def build(self, input_shape: Shape | None = None) -> None:
        for layer in self.layers:
            if not layer.built:
                layer.build(None)

    def compute_kernels(self) -> list[Any]:
        return [layer.compute_kernels() for layer in self.layers]

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        for layer, layer_kernels in zip(self.layers, kernels, strict=True):
            inputs = layer(inputs, kernels=layer_kernels)
        return inputs

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        input_sizes = []
        for layer in self.layers:
            input_sizes.append(size)
            size = size and layer.compute_output_size(size)
        for layer, layer_kernels, input_size in reversed(
            list(zip(self.layers, kernels, input_sizes, strict=True))
        ):
            inputs = layer(inputs, inverse=True, size=input_size, kernels=layer_kernels)
        return inputs

    def compute_output_size(self, size: Size) -> Size:
        for layer in self.layers:
            size = layer.compute_output_size(size)
        return size

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self.layers]
        return super().get_config() | {"layers": layers}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layers = [keras.saving.deserialize_keras_object(layer) for layer in config["layers"]]
        return cls(**config | {"layers": layers})
