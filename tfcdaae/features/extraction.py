"""A frozen backbone's features of a source's images, cached by image content and backbone."""

import contextlib
import functools
import hashlib
import itertools
import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np

from tfcdaae.networks import backbone_runner
from tfcdaae.networks.backbone import Backbone
from tfcdaae.networks.int8_runner import Int8Runner
from tfdomains import console
from tfdomains.data import image_io, jobs
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.data.vector_cache import VectorCache

# What differs between two loads of one network: Keras's layer counters and object ids.
_VOLATILE_CONFIG = re.compile(r'_\d+(?=")|, "shared_object_id": \d+')


class Features(NamedTuple):
    indices: np.ndarray  # In the order requested, without unreadable and unprocessed images.
    vectors: np.ndarray
    errors: Mapping[str, str]  # By image name.


class FeatureExtractor:
    """Runs `backbone` in int8 if `allows_int8` and the backbone and the device support that.

    With `writes_cache=False`, it only reads the features that training has cached.
    """

    def __init__(self, backbone: Backbone, allows_int8: bool, writes_cache: bool = True) -> None:
        self._backbone, self._writes_cache = backbone, writes_cache
        uses_int8 = allows_int8 and Int8Runner.supports(backbone)
        self._runner = Int8Runner(backbone) if uses_int8 else backbone.runner

    @functools.cached_property
    def backbone_hash(self) -> str:
        network = self._backbone.network
        config = json.dumps(keras.saving.serialize_keras_object(network), default=repr)
        config = re.sub(r'"(?:trainable|name)": [^,}]*', "", _VOLATILE_CONFIG.sub("", config))
        digest = hashlib.sha256(config.encode())
        for weight in sorted(network.weights, key=lambda weight: tuple(weight.shape)):
            digest.update(np.ascontiguousarray(weight))
        return digest.hexdigest()[:32]

    def extract_features(
        self,
        source: ImageSource,
        indices: Sequence[int] | np.ndarray,
        image_spec: ImageSpec,
        deadline: float = math.inf,
    ) -> Features:
        """Computes the missing features in order, until `time.monotonic` passes `deadline`."""
        variant = "/int8" * isinstance(self._runner, Int8Runner)
        cache, keys = VectorCache(f"{self.backbone_hash}{variant}/{tuple(image_spec)}"), {}
        for index in console.show_progress(list(map(int, indices)), desc="Hashing", unit="image"):
            with contextlib.suppress(image_io.UnreadableImageError):  # The reader reports it.
                keys[index] = source.hash_image(index)
        cached = cache.read_vectors(keys.values())
        vectors = {index: cached[key] for index, key in keys.items() if key in cached}
        missing = [int(index) for index in indices if index not in vectors]
        reader = jobs.ParallelImageReader(
            source, image_spec.value_range, image_spec.min_decode_size, missing
        )
        images = reader.map_images(lambda _, image: image_spec.resize_or_crop(image))
        for batch in itertools.batched(images, backbone_runner.BATCH_SIZE, strict=False):
            rows = self._runner.run_batch([image for _, image in batch])
            computed = {index: row for (index, _), row in zip(batch, rows, strict=True)}
            vectors |= computed
            if self._writes_cache:
                cache.write_vectors({keys[index]: row for index, row in computed.items()})
            if time.monotonic() > deadline:
                break
        done = np.array([index for index in indices if index in vectors], int)
        rows = np.array([vectors[index] for index in done], "float32")
        return Features(done, rows.reshape(len(done), self._backbone.feature_dim), reader.errors)
