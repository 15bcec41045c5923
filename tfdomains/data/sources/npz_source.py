"""The arrays x_SPLIT and y_SPLIT of an .npz file."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfdomains.data import image_io
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources import image_source
from tfdomains.errors import InputError

MAX_BYTES = 8 * 2**30


class NpzSource(image_source.ImageSource):
    def __init__(self, path: Path, split: str) -> None:
        self._path, self._split = path, split
        images = self._read_array("x")
        if images is None:
            raise InputError(f"{path} has no array x_{split}; it has {', '.join(self._keys)}.")
        is_image_shape = images.ndim == 3 or (images.ndim == 4 and images.shape[-1] in (1, 3, 4))
        if images.dtype not in (np.uint8, np.uint16) or not is_image_shape or not images.size:
            raise InputError(
                f"x_{split} in {path} must be uint8 or uint16, [count, height, width] or [count, "
                f"height, width, 1, 3 or 4], got {images.dtype} {list(images.shape)}."
            )
        self._images = np.ascontiguousarray(images)
        super().__init__(f"{path}:{split}", image_source.make_index_names(len(images)))

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        return image_io.from_array(self._images[index])

    def get_labels(self) -> Sequence[str | None] | None:
        labels = self._read_array("y")
        if labels is None:
            return None
        if labels.dtype.kind == "f" and np.all(labels % 1 == 0):
            labels = labels.astype(int)
        if labels.dtype.kind not in "iuU" or labels.shape not in ((len(self),), (len(self), 1)):
            raise InputError(
                f"y_{self._split} in {self._path} must hold one integer or name for each of the "
                f"{len(self)} images, got {labels.dtype} {list(labels.shape)}."
            )
        return [None if y == image_source.UNLABELED else str(y) for y in labels.ravel().tolist()]

    def get_targets(self) -> Sequence[str | None] | None:
        labels = self._read_array("y")
        if labels is None or labels.dtype.kind != "f" or labels.size != len(self):
            return self.get_labels()
        return [str(y) if np.isfinite(y) else None for y in labels.ravel().tolist()]

    def compute_fingerprint(self) -> str:
        return hashlib.sha256(self._images.data).hexdigest()[:16]

    def _read_array(self, prefix: str) -> np.ndarray | None:
        member = f"{prefix}_{self._split}.npy"
        try:
            with zipfile.ZipFile(self._path) as archive:
                self._keys = [Path(name).stem for name in archive.namelist()]
                if member not in archive.namelist():
                    return None
                if archive.getinfo(member).file_size > MAX_BYTES:
                    raise ValueError(f"{member} is over {MAX_BYTES >> 30} GB; use a directory")
                return np.lib.format.read_array(archive.open(member), allow_pickle=False)
        except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
            raise InputError(f"Cannot read {self._path}: {error}.") from error
