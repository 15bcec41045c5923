"""Trains small versions of both models and recipes on real images, in each precision.

    python benchmarks/precision.py DATAROOT LABELED UNLABELED

InvAuto trains on DATAROOT and reports cycle loss. CDAAE adapts from LABELED to UNLABELED digits,
and reports accuracy on UNLABELED. Every 20th image is set to black.
"""

import sys

import numpy as np
import tensorflow as tf
import timing

import tfcdaae
import tfinvauto
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import image_source, specs

PRECISIONS = "float32", "mixed_bfloat16", "mixed_float16"
STEPS, IMAGE_SIZE, IMAGE_COUNT = 400, 16, 1000
INVAUTO_CONFIG = {"image_size": IMAGE_SIZE, "filters": 4, "blocks": 2}
CDAAE_CONFIG = {
    "image_size": IMAGE_SIZE,
    "encoder_filters": "8,16,32",
    "style_filters": "4",
    "generator_filters": "8,4",
    "channels_a": 1,
    "channels_b": 1,
    "task": "adapt",
}


def load_examples(data: image_source.ImageSource, channels: int) -> tuple[np.ndarray, np.ndarray]:
    dataset = ImageDataset(data, ImageSpec(IMAGE_SIZE, channels))
    images = dataset.load_batch(np.arange(IMAGE_COUNT))[0]
    images[::20] = 0
    return images, np.array(data.get_labels() or [0] * IMAGE_COUNT, int)[:IMAGE_COUNT]


def fit_model(model, data, batch_size: int):
    model.compile()
    batches = tf.data.Dataset.from_tensor_slices(data).repeat().batch(batch_size, True)
    model.fit(batches, steps_per_epoch=STEPS, shuffle=False, verbose=0)
    return model


def main() -> None:
    dataroot, *digit_specs = sys.argv[1:]
    photos = tuple(
        load_examples(data, 3)[0] for data in specs.open_domains(None, None, dataroot, "train")
    )
    labeled, (unlabeled, target_labels) = (
        load_examples(specs.open_source(spec), 1) for spec in digit_specs
    )

    def measure_cycle_loss(**options) -> float:
        model = fit_model(tfinvauto.InvAuto(**INVAUTO_CONFIG, **options), photos, 1)
        return np.abs(
            model.translate(model.translate(photos[0]), "b_to_a") / 127.5 - photos[0] / 127.5
        ).mean()

    def measure_accuracy(**options) -> float:
        model = fit_model(tfcdaae.CDAAE(**CDAAE_CONFIG, **options), (labeled, unlabeled), 16)
        return 100 * np.mean(model.classify(unlabeled).argmax(axis=1) == target_labels)

    timing.print_header("Metric", "Recipe", *PRECISIONS)
    for name, measure, recipes in (
        ("cycle_loss", measure_cycle_loss, ("compact", "paper")),
        ("accuracy", measure_accuracy, ("default", "paper")),
    ):
        for recipe in recipes:
            cells = (f"{measure(recipe=recipe, dtype=dtype):.3g}" for dtype in PRECISIONS)
            timing.print_row(name, recipe, *cells)


if __name__ == "__main__":
    main()
