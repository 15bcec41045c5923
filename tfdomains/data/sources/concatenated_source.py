"""Concatenates several sources into one."""

import bisect
import itertools
from collections.abc import Sequence

import numpy as np

from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources.image_source import ImageSource


class ConcatenatedSource(ImageSource):
    """The images of `parts` in order. Its labels are `labels`, and not those of the parts."""

    def __init__(
        self, parts: Sequence[ImageSource], spec: str, labels: Sequence[str | None]
    ) -> None:
        names: list[str] = []
        for part in parts:
            used_names = set(names)
            names += [f"{part.spec}/{name}" if name in used_names else name for name in part.names]
        super().__init__(spec, names)
        self.parts, self._labels = parts, labels
        self._offsets = [0, *itertools.accumulate(map(len, parts[:-1]))]

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        source, source_index = self._locate_image(index)
        return source.read_image(source_index, min_decode_size)

    def check_header(self, index: int) -> None:
        source, source_index = self._locate_image(index)
        source.check_header(source_index)

    def hash_image(self, index: int) -> str:
        source, source_index = self._locate_image(index)
        return source.hash_image(source_index)

    def get_reference(self, index: int) -> str | None:
        """Returns a name in the first part, or the path of another part's image file."""
        source, source_index = self._locate_image(index)
        if source is self.parts[0]:
            return self.names[index]
        is_file = len(source.paths) == len(source)
        return str(source.paths[source_index].absolute()) if is_file else None

    def list_supported_indices(self) -> np.ndarray:
        pairs = zip(self._offsets, self.parts, strict=True)
        return np.concatenate([offset + part.list_supported_indices() for offset, part in pairs])

    def get_labels(self) -> Sequence[str | None] | None:
        return self._labels if any(self._labels) else None

    def compute_fingerprint(self) -> str:
        return "+".join(part.compute_fingerprint() for part in self.parts)

    def _locate_image(self, index: int) -> tuple[ImageSource, int]:
        part_index = bisect.bisect_right(self._offsets, index) - 1
        return self.parts[part_index], index - self._offsets[part_index]
