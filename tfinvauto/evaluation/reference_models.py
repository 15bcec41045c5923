"""The evaluator of Sec. 5.1, which takes no part in training the translator."""

from collections.abc import Callable

import keras
import numpy as np
from keras import layers, ops

from tfdomains.data import sampling
from tfdomains.models.initializers import Initializers
from tfdomains.training import plain_fit
from tfdomains.types import Tensor
from tfinvauto.evaluation import baselines
from tfinvauto.networks.activation import LeakyReLU

_BATCH_SIZE = 4  # Of each domain.
_WIDTHS = (16, 32)
_RECONSTRUCTION_MARGIN = 0.3  # The hinge on the other domain's L1 error.
_OTHER_WEIGHT = 0.3

type Network = Callable[[np.ndarray], np.ndarray]


def train_domain_autoencoder(own: np.ndarray, other: np.ndarray, steps: int) -> Network:
    """Returns an autoencoder that is trained to reconstruct `own` well and `other` badly."""
    _, size, _, channels = own.shape
    initializers, other = Initializers(0), baselines.apply_identity(other, own)
    x = images = keras.Input(own.shape[1:])
    for layer_class, widths in (layers.Conv2D, _WIDTHS), (layers.Conv2DTranspose, _WIDTHS[::-1]):
        for width in widths:
            x = layer_class(
                width, 4, 2, "same", kernel_initializer=initializers.make_variance_scaling()
            )(x)
            x = LeakyReLU(0.2)(x)
    x = layers.Conv2D(channels, 1, kernel_initializer=initializers.make_variance_scaling())(x)
    model = keras.Model(images, x[:, :size, :size])

    def compute_loss(targets: Tensor, reconstruction: Tensor) -> Tensor:
        own_error, other_error = ops.split(
            ops.mean(ops.abs(targets - reconstruction), axis=(1, 2, 3)), 2
        )
        return own_error + _OTHER_WEIGHT * ops.relu(_RECONSTRUCTION_MARGIN - other_error)

    def get_batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = sampling.make_rng(0, "judge", step)
        batch = np.concatenate([rng.choice(pool, _BATCH_SIZE) for pool in (own, other)])
        return batch, batch

    model.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(3e-3, steps)), compute_loss
    )
    plain_fit.fit_with_progress_bar(model, get_batch, steps, "Training an evaluator")
    return lambda images: model.predict(images, verbose=0)
