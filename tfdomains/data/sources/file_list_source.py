"""Image files that a table or an annotated data set selects."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from tfdomains import outputs
from tfdomains.data import image_io
from tfdomains.data.annotations.dataset import AnnotatedDataset
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources.image_source import ImageSource


class FileListSource(ImageSource):
    """Each file is one image: its first frame, which is the one that annotations describe."""

    def __init__(
        self, spec: str, names: Sequence[str], paths: Sequence[Path], labels: Sequence[str | None]
    ) -> None:
        super().__init__(spec, names)
        self.paths, self._labels = paths, labels

    @classmethod
    def from_dataset(cls, spec: str, dataset: AnnotatedDataset, paths: Sequence[Path]) -> Self:
        names = [dataset.tree.get_name(path) for path in paths]
        return cls(spec, names, paths, [dataset.get_class_name(path) for path in paths])

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        return image_io.read_image(self.paths[index], min_decode_size)

    def check_header(self, index: int) -> None:
        image_io.check_header(self.paths[index])

    def hash_image(self, index: int) -> str:
        return outputs.hash_input(self.paths[index])

    def get_labels(self) -> Sequence[str | None] | None:
        return self._labels if any(self._labels) else None

    def compute_fingerprint(self) -> str:
        hashes = [outputs.hash_input(path) for path in self.paths]
        return outputs.hash_input(ascii([self.names, hashes]))[:16]
