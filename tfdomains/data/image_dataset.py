"""A source's images at the training scale."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfdomains import console
from tfdomains.data import image_io, sampling
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError

CACHE_BYTES = 2**30


class ImageDataset:
    """Decodes on demand, and caches as many images as fit in `CACHE_BYTES`.

    Attributes:
        valid_indices: The indices whose headers can be read. The others are reported and skipped.
    """

    def __init__(
        self, source: ImageSource, image_spec: ImageSpec, valid_indices: np.ndarray | None = None
    ) -> None:
        """Checks every header, unless the caller already knows `valid_indices`."""
        self.source = source
        self.image_spec = image_spec
        self._unreadable: set[int] = set()
        unchecked = range(len(source) if valid_indices is None else 0)
        for index in console.show_progress(unchecked, desc="Checking", unit="image"):
            with self._skip_if_unreadable(index):
                source.check_header(index)
        if valid_indices is None:
            valid_indices = np.setdiff1d(unchecked, list(self._unreadable))
        self.valid_indices = valid_indices
        if not self.valid_indices.size:
            raise self._make_empty_error()
        if self._unreadable:
            console.log_warning(
                f"Left out {len(self._unreadable)} of {len(source)} in {source.spec}."
            )
        example = np.empty(
            (image_spec.size, image_spec.size, image_spec.channels), image_spec.dtype
        )
        self._cache = np.empty(
            (min(len(source), CACHE_BYTES // example.nbytes), *example.shape), example.dtype
        )
        self._full_size_cache: dict[int, np.ndarray] = {}
        self._full_size_bytes = 0
        self._is_cached = np.zeros(len(source), bool)

    def load_batch(self, indices: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """Returns `ImageSpec.resize_or_crop` of each image, and their indices.

        An image that fails to decode is replaced by the next readable one. That depends only on
        the files, so a resumed run sees the same batches.
        """
        requested = np.fromiter(indices, int)
        if self._is_cached[requested].all():
            return self._cache[requested], requested
        images, used = zip(
            *(self._load_first_readable(i, self._load_square) for i in requested), strict=True
        )
        return np.stack(images), np.array(used)

    def load_full_size(self, index: int) -> np.ndarray:
        """Returns `ImageSpec.to_array` of an image, or of the next readable one."""
        return self._load_first_readable(index, self._load_full_size)[0]

    def sample_evenly(self, count: int) -> np.ndarray:
        """Returns up to `count` evenly spaced images, the same ones on every call."""
        return self.load_batch(sampling.sample_evenly(self.valid_indices, count))[0]

    def split_validation(self, count: int) -> np.ndarray:
        """Returns `sample_evenly(count)`, and removes those images from `valid_indices`."""
        indices = sampling.sample_evenly(self.valid_indices, count)
        self.valid_indices = np.setdiff1d(self.valid_indices, indices)
        return self.load_batch(indices)[0]

    def _load_first_readable(
        self, start: int, load: Callable[[int], np.ndarray]
    ) -> tuple[np.ndarray, int]:
        for offset in range(len(self.source)):
            index = (start + offset) % len(self.source)
            if index not in self._unreadable:
                with self._skip_if_unreadable(index):
                    return load(index), index
        raise self._make_empty_error()

    def _load_square(self, index: int) -> np.ndarray:
        if self._is_cached[index]:
            return self._cache[index]
        pixels = self.image_spec.resize_or_crop(self._read_image(index))
        if index < len(self._cache):
            self._cache[index] = pixels
            self._is_cached[index] = True
        return pixels

    def _load_full_size(self, index: int) -> np.ndarray:
        if index in self._full_size_cache:
            return self._full_size_cache[index]
        pixels = self.image_spec.to_array(self._read_image(index))
        if self._full_size_bytes + pixels.nbytes <= CACHE_BYTES:
            self._full_size_cache[index] = pixels
            self._full_size_bytes += pixels.nbytes
        return pixels

    def _read_image(self, index: int) -> DecodedImage:
        return self.source.read_for_domain(
            index, self.image_spec.value_range, self.image_spec.min_decode_size
        )

    @contextlib.contextmanager
    def _skip_if_unreadable(self, index: int) -> Iterator[None]:
        try:
            yield
        except image_io.UnreadableImageError as error:
            self._unreadable.add(index)
            console.log_warning(f"{error} It is left out.")

    def _make_empty_error(self) -> InputError:
        return InputError(f"None of the images in {self.source.spec} can be read.")
