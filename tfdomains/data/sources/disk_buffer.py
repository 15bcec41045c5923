"""Random access to encoded images through a temporary file, for data that is read sequentially."""

import io
import tempfile
import threading

import numpy as np

from tfdomains.data import image_io
from tfdomains.data.decoded_image import DecodedImage


class DiskBuffer:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (open for the object's lifetime)
        self._lock = threading.Lock()
        self._offsets = [0]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def append(self, encoded: bytes) -> None:
        with self._lock:
            self._file.seek(self._offsets[-1])
            self._offsets.append(self._offsets[-1] + self._file.write(encoded))

    def append_image(self, image: DecodedImage) -> None:
        """Stores the pixels and alpha of an 8-bit or 16-bit image without loss."""
        import imagecodecs  # Slow to import.

        self.append(bytes(imagecodecs.png_encode(np.ascontiguousarray(image), level=1)))

    def read_image(self, index: int, min_decode_size: int | None) -> DecodedImage:
        with self._lock:
            self._file.seek(self._offsets[index])
            encoded = self._file.read(self._offsets[index + 1] - self._offsets[index])
        return image_io.read_image(io.BytesIO(encoded), min_decode_size)
