"""The four autoencoder variants. They have the same linear layers, each halving the dimension."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from tfdomains.models.initializers import Initializers
from tfdomains.types import Size, Tensor
from tfinvauto import layers, losses
from tfinvauto.networks.paper import SLOPE

VARIANTS = ("invauto", "auto", "cycle", "vae")
_MAX_LOG_VARIANCE = 8  # A soft limit. One bright image can otherwise overflow its exponential.
_LINEAR_LAYER_TYPES = layers.TiedDense | layers.TiedConv2D | layers.TiedResidualBlock


class TiedLeakyReLU(layers.TiedLayer):
    """Applies the standard leaky ReLU in both directions."""

    def forward_call(self, inputs: Tensor, kernels: Any) -> Tensor:
        return ops.leaky_relu(inputs, SLOPE)

    def inverse_call(self, inputs: Tensor, kernels: Any, size: Size | None) -> Tensor:
        return self.forward_call(inputs, kernels)


class Autoencoder(keras.layers.Layer):
    """Decodes with the encoder's layers ("invauto") or with a second stack (other variants).

    For `network="mlp"`, an image is flattened to shape (1, 1, height * width * channels).
    """

    def __init__(self, variant: str, network: str, shape: Sequence[int], seed: int) -> None:
        super().__init__(name=variant)
        self.variant, self.network = variant, network
        self.shape = (1, 1, int(np.prod(shape))) if network == "mlp" else tuple(shape)
        initializers = Initializers(seed)  # All encoders get the same initial weights.
        self.encoder = self._build_stack(initializers)
        self.decoder = self.encoder if variant == "invauto" else self._build_stack(initializers)
        if variant == "vae":
            self.log_variance = self._build_stage(1, initializers)
            self.seed_generator = keras.random.SeedGenerator(initializers.next_seed())
        self.built = True

    def call(self, images: Tensor) -> Tensor:
        """Returns the reconstruction, which for the VAE is that of the mean code."""
        return ops.reshape(
            self._decode(self.encoder(self._reshape_images(images))), ops.shape(images)
        )

    def compute_loss(self, images: Tensor) -> Tensor:
        images = self._reshape_images(images)
        first_stage, second_stage = self.encoder.layers
        hidden = first_stage(images)
        code, regularizer = second_stage(hidden), 0.0
        if self.variant == "vae":  # Twice the negative ELBO per element, at unit pixel variance.
            log_variance = _MAX_LOG_VARIANCE * ops.tanh(
                self.log_variance(hidden) / _MAX_LOG_VARIANCE
            )
            kl_divergence = ops.square(code) + ops.exp(log_variance) - 1 - log_variance
            regularizer = ops.sum(kl_divergence) / ops.cast(ops.size(images), "float32")
            noise = keras.random.normal(ops.shape(code), seed=self.seed_generator)
            code += ops.exp(log_variance / 2) * noise
        reconstruction = self._decode(code)
        if self.variant == "cycle":
            regularizer = losses.compute_cycle_loss(images, self(reconstruction))
        return ops.mean(ops.square(images - reconstruction)) + regularizer

    def compute_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns E and D: the products of the linear layers, without biases and activations."""
        encoder, decoder = (
            layers.TiedStack(
                [
                    layer
                    for stage in stack.layers
                    for layer in stage.layers
                    if isinstance(layer, _LINEAR_LAYER_TYPES)
                ]
            )
            for stack in (self.encoder, self.decoder)
        )
        codes = encoder(_build_unit_vectors(self.shape))
        images = decoder(_build_unit_vectors(codes.shape[1:]), inverse=True, size=self.shape[:2])
        encoder_matrix, decoder_matrix = (
            ops.convert_to_numpy(rows).reshape(len(rows), -1).T for rows in (codes, images)
        )
        return encoder_matrix, decoder_matrix

    def _reshape_images(self, images: Tensor) -> Tensor:
        return ops.reshape(images, (-1, *self.shape))

    def _decode(self, code: Tensor) -> Tensor:
        return self.decoder(code, inverse=True, size=self.shape[:2])

    def _build_stack(self, initializers: Initializers) -> layers.TiedStack:
        return layers.TiedStack([self._build_stage(level, initializers) for level in (0, 1)])

    def _build_stage(self, level: int, initializers: Initializers) -> layers.TiedStack:
        def get_initializer_kwargs() -> dict[str, Any]:  # The layers' default is orthonormal.
            return {
                "kernel_initializer": keras.initializers.GlorotUniform(initializers.next_seed())
            }

        activation = layers.InvertibleLeakyReLU if self.variant == "invauto" else TiedLeakyReLU
        channel_multiplier = 0.5 if self.network == "mlp" else 2  # Stride 2 keeps 1/4 of pixels.
        input_dim, output_dim = (
            int(self.shape[-1] * channel_multiplier**n) for n in (level, level + 1)
        )
        linear = (
            layers.TiedDense(input_dim, output_dim, **get_initializer_kwargs())
            if self.network == "mlp"
            else layers.TiedConv2D(input_dim, output_dim, 4, strides=2, **get_initializer_kwargs())
        )
        stage: list[layers.TiedLayer] = [linear, layers.TiedBias(output_dim)]
        if self.network == "resnet":
            stage += [
                activation(),
                layers.TiedResidualBlock(output_dim, alpha=1, **get_initializer_kwargs()),
            ]
        # The first bias is also the decoder's last. The code has no activation.
        stack = layers.TiedStack(
            stage if level else [layers.TiedBias(input_dim), *stage, activation()]
        )
        stack.build()
        return stack


class AutoencoderGroup(keras.Model):
    """All four variants in one model, so that they get the same batches. They share no weights."""

    def __init__(self, network: str, shape: Sequence[int], seed: int) -> None:
        super().__init__()
        self.autoencoders = {
            variant: Autoencoder(variant, network, shape, seed) for variant in VARIANTS
        }
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        """Returns the sum of the losses in training, else the MSE per image and variant."""
        if training:
            return sum(
                autoencoder.compute_loss(images) for autoencoder in self.autoencoders.values()
            )
        errors = [ops.square(model(images) - images) for model in self.autoencoders.values()]
        return ops.stack([ops.mean(error, axis=(1, 2, 3)) for error in errors], axis=1)

    def compute_loss(self, x: Tensor, y: None, y_pred: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return y_pred


def _build_unit_vectors(shape: Sequence[int]) -> np.ndarray:
    return np.eye(int(np.prod(shape)), dtype="float32").reshape(-1, *shape)
