"""Compares three USPS digit classifiers that train on MNIST's labels only, with Keras's `fit`.

    python examples/mnist_to_usps.py mnist.npz usps.npz [--steps 2000]

Each file has x_train, y_train, x_test and y_test. USPS's labels are used only for evaluation.
"""

import argparse

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tfcdaae
import tfinvauto

IMAGE_SIZE = 32


def resize_images(images: np.ndarray) -> np.ndarray:
    resized = tf.image.resize(images[..., None], (IMAGE_SIZE, IMAGE_SIZE), "bicubic")
    return tf.saturate_cast(tf.round(resized), tf.uint8).numpy()


def repeat_batches(data: np.ndarray | tuple[np.ndarray, ...], batch_size: int) -> tf.data.Dataset:
    examples = tf.data.Dataset.from_tensor_slices(data)
    return examples.shuffle(10_000, seed=0).repeat().batch(batch_size, drop_remainder=True)


def train_classifier(images: np.ndarray, labels: np.ndarray, steps: int) -> keras.Model:
    """Trains a small network with no augmentation."""
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1)),
            layers.Rescaling(1 / 127.5, -1),
            *(layers.Conv2D(filters, 5, 2, activation="relu") for filters in (32, 64)),
            layers.Flatten(),
            layers.Dense(128, "relu"),
            layers.Dropout(0.5),
            layers.Dense(10, "softmax"),
        ]
    )
    schedule = keras.optimizers.schedules.CosineDecay(2e-3, steps)
    model.compile(keras.optimizers.Adam(schedule), "sparse_categorical_crossentropy")
    model.fit(repeat_batches((images, labels), 64), steps_per_epoch=steps, shuffle=False, verbose=2)
    return model


def translate_source(source: np.ndarray, target: np.ndarray, steps: int) -> np.ndarray:
    """Trains InvAuto, and returns `source` translated to the domain of `target`."""
    model = tfinvauto.InvAuto(recipe="compact", channels_a=1, channels_b=1, image_size=IMAGE_SIZE)
    model.compile()
    dataset = tf.data.Dataset.zip(repeat_batches(source, 8), repeat_batches(target, 8))
    model.fit(dataset, steps_per_epoch=steps, verbose=2)
    return model.predict(source, batch_size=200, verbose=0)


def train_cdaae(
    source: np.ndarray, labels: np.ndarray, target: np.ndarray, steps: int
) -> keras.Model:
    model = tfcdaae.CDAAE(channels_a=1, channels_b=1, image_size=IMAGE_SIZE)
    model.compile()
    dataset = tf.data.Dataset.zip(repeat_batches((source, labels), 64), repeat_batches(target, 64))
    model.fit(dataset, steps_per_epoch=steps, verbose=2)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist")
    parser.add_argument("usps")
    parser.add_argument("--steps", type=int, default=2000, help="Training steps of each model.")
    args = parser.parse_args()
    mnist, usps, steps = np.load(args.mnist), np.load(args.usps), args.steps
    source, labels, target = (
        resize_images(mnist["x_train"]),
        mnist["y_train"],
        resize_images(usps["x_train"]),
    )

    models = {
        "Source only": train_classifier(source, labels, steps),
        "On MNIST translated by InvAuto": train_classifier(
            translate_source(source, target, steps), labels, steps
        ),
        "CDAAE": train_cdaae(source, labels, target, steps),
    }
    print("\n| Classifier | Accuracy on USPS, % |\n|---|---|")
    for name, model in models.items():
        predictions = model.predict(resize_images(usps["x_test"]), verbose=0).argmax(axis=1)
        print(f"| {name} | {100 * np.mean(predictions == usps['y_test']):.2f} |")


if __name__ == "__main__":
    main()
