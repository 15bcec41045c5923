"""Independent classifiers that evaluate generated images (CDAAE Sec. 4.1.3)."""

from typing import Any

import keras
import numpy as np
from keras import layers

from tfcdaae.config import Config
from tfdomains.data import sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources.image_source import UNLABELED
from tfdomains.models.initializers import Initializers
from tfdomains.ops import image_ops
from tfdomains.training import plain_fit
from tfdomains.types import Tensor

_BATCH_SIZE = 64
_LEARNING_RATE = 2e-3


def train_classifier(
    images: ImageDataset, labels: np.ndarray, config: Config, steps: int
) -> keras.Model:
    """Returns a classifier of one domain's uint8 images, trained from scratch on real ones.

    It has the layers of the paper's content encoder, and shares no weights, augmentation or
    training code with the model that it evaluates.
    """
    shape = images.sample_evenly(1).shape[1:]
    labeled = images.valid_indices[labels[images.valid_indices] != UNLABELED]

    def get_batch(step: int) -> tuple[np.ndarray, np.ndarray]:
        batch, loaded_indices = images.load_batch(
            sampling.get_batch_indices(labeled, 0, "judge", step, _BATCH_SIZE)
        )
        return image_ops.to_uint8_array(batch), labels[loaded_indices]

    classifier = _build_classifier(shape, config.num_classes)
    schedule = keras.optimizers.schedules.CosineDecay(_LEARNING_RATE, steps)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=UNLABELED)
    classifier.compile(keras.optimizers.AdamW(schedule, weight_decay=0.05), loss)
    plain_fit.fit_with_progress_bar(
        classifier, get_batch, steps, "Training an evaluation classifier"
    )
    return classifier


def _build_classifier(shape: tuple[int, ...], class_count: int) -> keras.Model:
    initializers = Initializers(0)
    images = keras.Input(shape)
    x = layers.Rescaling(1 / 127.5, -1)(images)

    def add_block(x: Tensor, *conv_args: Any) -> Tensor:
        x = layers.Conv2D(
            *conv_args, use_bias=False, kernel_initializer=initializers.make_variance_scaling()
        )(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))

    for filters in 64, 128, 256:
        x = add_block(x, filters, 3, 2, "same")
    x = add_block(x, 128, x.shape[1])
    logits = layers.Dense(class_count, kernel_initializer=initializers.make_variance_scaling())(
        layers.Flatten()(x)
    )
    return keras.Model(images, logits)
