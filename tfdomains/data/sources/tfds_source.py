"""A split of a TensorFlow Datasets data set."""

import hashlib
from collections.abc import Sequence

import tensorflow_datasets as tfds

from tfdomains import console
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources import image_source, usps  # noqa: F401 (usps registers its builder)
from tfdomains.data.sources.disk_buffer import DiskBuffer
from tfdomains.errors import InputError


class TfdsSource(image_source.ImageSource):
    """Copies the encoded images to a temporary file once, since TFRecords only read in order.

    TFDS looks for the data in TFDS_DATA_DIR, and downloads it there if it is missing.
    """

    def __init__(self, name: str, split: str) -> None:
        spec = f"tfds:{name}:{split}"
        try:
            builder = tfds.builder(name, try_gcs=False)
            if not builder.is_prepared():
                builder.download_and_prepare()
            features = builder.info.features
            if "image" not in features:
                raise ValueError("it has no feature called image")
            examples = builder.as_dataset(split, decoders={"image": tfds.decode.SkipDecoding()})
        except Exception as error:  # TFDS has no common base for its errors.
            raise InputError(f"Cannot open {spec}: {str(error).splitlines()[0]}") from error

        self.class_names = getattr(features["label"], "names", ()) if "label" in features else ()
        self._spool = DiskBuffer()
        self._digest = hashlib.sha256()
        self._labels: list[int] = []
        batches = examples.map(lambda e: (e["image"], e["label"] if self.class_names else 0))
        for images, labels in console.show_progress(batches.batch(256), desc=spec, unit="batch"):
            self._labels += labels.numpy().tolist()
            for encoded in images.numpy():
                self._spool.append(encoded)
                self._digest.update(encoded)
        super().__init__(spec, image_source.make_index_names(len(self._labels)))

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        return self._spool.read_image(index, min_decode_size)

    def get_labels(self) -> Sequence[str | None] | None:
        if not self.class_names:
            return None
        return [None if y == image_source.UNLABELED else self.class_names[y] for y in self._labels]

    def compute_fingerprint(self) -> str:
        return self._digest.hexdigest()[:16]
