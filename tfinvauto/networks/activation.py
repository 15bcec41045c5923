"""The leaky ReLU outside the core."""

import keras

from tfdomains.ops import nn
from tfdomains.types import Tensor

SLOPE = 0.2  # Supplement C.


@keras.saving.register_keras_serializable(package="tfinvauto")
class LeakyReLU(keras.layers.LeakyReLU):
    """Keras's layer, in a form that TensorFlow can fuse with a convolution during training."""

    def call(self, inputs: Tensor) -> Tensor:
        return nn.leaky_relu(inputs, self.negative_slope)
