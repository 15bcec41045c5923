"""The frames of a video file as an image source."""

import functools
import hashlib
import io
import math
import threading
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from tfdomains.data import video_io
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources import image_source
from tfdomains.data.sources.disk_buffer import DiskBuffer

_DEFAULT_MIN_SIZE = 128  # The default training scale, which then needs no second decoding pass.


class VideoSource(image_source.ImageSource):
    """Decodes the video into a temporary file, since a seek costs about a hundred frames.

    The constructor decodes it, because only that gives the frame count and finds damaged frames:
    a packet may hold one field of a frame, or a frame that is never displayed.
    """

    def __init__(self, path: Path) -> None:
        self.paths = [path]
        self._reader = video_io.VideoReader(path)
        self._lock = threading.Lock()
        self._buffer_frames(_DEFAULT_MIN_SIZE)
        super().__init__(str(path), image_source.make_index_names(len(self._buffer)))

    def read_image(self, index: int, min_decode_size: int | None = None) -> DecodedImage:
        with self._lock:
            if (min_decode_size or math.inf) > self._buffered_min_size:
                self._buffer_frames(min_decode_size)
        return self._buffer.read_image(index, min_decode_size)

    def _buffer_frames(self, min_size: int | None) -> None:
        buffer, is_downscaled = DiskBuffer(), False
        for frame in self._reader.read_arrays(min_size):
            encoded = io.BytesIO()
            Image.fromarray(frame).save(encoded, "jpeg", quality=97, subsampling=0)
            buffer.append(encoded.getvalue())
            is_downscaled = min(frame.shape[:2]) == 2 * (min_size or 0)
        self._buffer = buffer
        self._buffered_min_size = min_size if min_size and is_downscaled else math.inf

    def get_labels(self) -> Sequence[str | None] | None:
        return None

    def compute_fingerprint(self) -> str:
        return self._content_hash

    @functools.cached_property
    def _content_hash(self) -> str:
        with self.paths[0].open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
