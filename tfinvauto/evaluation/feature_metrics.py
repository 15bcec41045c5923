"""FID and KID on pretrained networks that the translator's training does not use."""

import hashlib
from collections.abc import Callable, Mapping

import numpy as np
from keras import ops

from tfdomains import console
from tfdomains.models import function_cache, pretrained
from tfdomains.ops import image_ops
from tfdomains.types import Tensor
from tfinvauto import metrics
from tfinvauto.config import Config
from tfinvauto.evaluation.inception import InceptionFeatures

_DINO, _DINO_PATCH_SIZE = "hf://facebook/dinov2-small", 14
_RESNET = "hf://timm/resnet18.a1_in1k"
_BATCH_SIZE = 8


class FeatureExtractor:
    def __init__(self, networks: Mapping[str, Callable[[Tensor], Tensor]]) -> None:
        self._networks = {key: function_cache.trace_function(run) for key, run in networks.items()}
        self._cache: dict[bytes, dict[str, np.ndarray]] = {}

    def extract_features(self, images: np.ndarray) -> dict[str, np.ndarray]:
        """Caches by image, because the real sets and a flat baseline recur."""
        images = np.asarray(image_ops.convert_channels(images.astype("float32"), 3))
        digests = [hashlib.sha256(image.tobytes()).digest() for image in images]
        pending = list({d: i for i, d in enumerate(digests) if d not in self._cache}.values())
        starts = range(0, len(pending), _BATCH_SIZE)
        for start in console.show_progress(starts, desc="Extracting features", unit="batch"):
            indices = pending[start : start + _BATCH_SIZE]
            outputs = {key: np.asarray(run(images[indices])) for key, run in self._networks.items()}
            for row, index in enumerate(indices):
                self._cache[digests[index]] = {key: array[row] for key, array in outputs.items()}
        return {key: np.stack([self._cache[d][key] for d in digests]) for key in self._networks}


class FeatureMetrics:
    """Downloads the networks on first use."""

    def __init__(self, config: Config) -> None:
        dino_size = _DINO_PATCH_SIZE * max(1, round(config.image_size / _DINO_PATCH_SIZE))
        dino = pretrained.load_preset(_DINO, dino_size)

        def run_dino(images: Tensor) -> Tensor:
            tokens = dino(ops.image.resize(images, (dino_size,) * 2))[:, 0]
            return tokens * ops.rsqrt(ops.mean(ops.square(tokens), axis=-1, keepdims=True))

        networks: dict[str, Callable[[Tensor], Tensor]] = {
            "inception_kid": InceptionFeatures(),
            "dino_kid": run_dino,
        }
        if not config.backbone:  # A translator that trains on ResNet-18 learns to fool it.
            resnet = pretrained.load_preset(_RESNET, config.image_size)
            networks["kid"] = lambda images: ops.mean(resnet(images), axis=(1, 2))
        self._extractor = FeatureExtractor(networks)

    def compute_scores(self, images: np.ndarray, real: np.ndarray) -> dict[str, float]:
        """Returns the distances between two sets of float images."""
        actual, expected = map(self._extractor.extract_features, (images, real))
        fid = metrics.compute_fid(actual["inception_kid"], expected["inception_kid"])
        return {"inception_fid": fid} | {
            key: metrics.compute_kid(actual[key], expected[key]) for key in actual
        }
