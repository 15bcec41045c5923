"""The demo's images: crops of real photographs, and a synthetic night version of other crops.

The photographs ship with scikit-learn. They are by danielbuechele and vultilion (CC BY 2.0).
"""

from pathlib import Path

import numpy as np
from PIL import Image
from sklearn import datasets

from tfdomains import outputs
from tfdomains.data import jobs
from tfdomains.data.image_spec import ImageSpec

IMAGE_SIZE = 64
_IMAGE_COUNT = 300
_NIGHT_GAINS = np.array([0.3, 0.38, 0.62])


def write_demo_data(dataroot: Path) -> None:
    """Writes trainA and trainB, except for the files that are up to date."""
    paths = [
        dataroot / directory / f"{index:03}.png"
        for directory in ("trainA", "trainB")
        for index in range(_IMAGE_COUNT)
    ]
    output_set = outputs.OutputSet(dict.fromkeys(paths, "invauto demo"), outputs.hash_settings())
    photos = [Image.fromarray(photo) for photo in datasets.load_sample_images().images]
    rng = np.random.default_rng(0)
    for index, path in enumerate(paths):
        photo = photos[index % len(photos)]
        size = int(rng.integers(photo.height // 2, photo.height))
        left, top = (int(rng.integers(extent - size)) for extent in photo.size)
        if not output_set.is_current(path):
            crop = ImageSpec(IMAGE_SIZE, 3).resize_or_crop(
                photo.crop((left, top, left + size, top + size))
            )
            pixels = crop if index < _IMAGE_COUNT else _simulate_night(crop)
            jobs.write_image(output_set, path, Image.fromarray(pixels))


def _simulate_night(pixels: np.ndarray) -> np.ndarray:
    """Halves the saturation, then darkens the image and tints it blue."""
    desaturated = (pixels + pixels.mean(axis=-1, keepdims=True)) / 2 / 255
    return np.round(255 * desaturated**1.2 * _NIGHT_GAINS).astype(np.uint8)
