"""A TFDS builder for the USPS digits, which TFDS lacks."""

import bz2
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from sklearn import datasets

_SIDE = 16
_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/"
_FILES = {"train": "usps.bz2", "test": "usps.t.bz2"}


class Usps(tfds.core.GeneratorBasedBuilder):
    """Reads LIBSVM's copy from TFDS's manual directory if it is there, else downloads it."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(_SIDE, _SIDE, 1)),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description="Handwritten digits from US mail (J. J. Hull, 1994).",
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        manual = Path(self.data_dir_root) / "downloads" / "manual"
        return {
            split: self._generate_examples(
                manual / name if (manual / name).exists() else dl_manager.download(_URL + name)
            )
            for split, name in _FILES.items()
        }

    def _generate_examples(self, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        """LIBSVM stores pixels in [-1, 1], and digit d as class d + 1."""
        with bz2.open(path) as file:
            rows, classes = datasets.load_svmlight_file(file, n_features=_SIDE**2, zero_based=False)
        images = np.round((rows.toarray() + 1) * 127.5).astype(np.uint8)
        for index, (image, label) in enumerate(zip(images, classes, strict=True)):
            yield index, {"image": image.reshape(_SIDE, _SIDE, 1), "label": int(label) - 1}
