"""The validation split: its score for model selection, its samples and its diagnostics."""

import math
from collections.abc import Mapping

import numpy as np

from tfdomains.data.image_dataset import ImageDataset
from tfdomains.domains import DIRECTIONS
from tfdomains.errors import InputError
from tfdomains.models import hub_files
from tfdomains.ops import grids, image_ops
from tfdomains.report.diagnostic import Diagnostic
from tfdomains.training.task import CheckpointSummary
from tfinvauto import metrics
from tfinvauto.config import Config
from tfinvauto.evaluation import diagnostics
from tfinvauto.evaluation.feature_metrics import FeatureExtractor
from tfinvauto.evaluation.inception import InceptionFeatures
from tfinvauto.model import InvAuto

_PREVIEW_COUNT = 8
_MAX_PIXELS = 32 * 128**2  # Of a domain.
_VALIDATION_FRACTION = 0.05
_MIN_DATASET_SIZE = 100  # A smaller one is scored on its training images.
_KID_COUNT = 32  # Training images of each domain.
_KID_IMAGE_SIZE = 171  # A third of the cost of the standard 299 px.


class ValidationSet:
    """Removes a few images from each training set."""

    def __init__(self, datasets: Mapping[str, ImageDataset], size: int) -> None:
        max_count = max(_PREVIEW_COUNT, _MAX_PIXELS // size**2)
        self._is_held_out = all(
            len(images.valid_indices) >= _MIN_DATASET_SIZE for images in datasets.values()
        )
        self._datasets, self._inputs, self._real = datasets, {}, {}
        for domain, images in datasets.items():
            count = int(
                np.clip(_VALIDATION_FRACTION * len(images.valid_indices), _PREVIEW_COUNT, max_count)
            )
            held_out = (
                images.split_validation(count)
                if self._is_held_out
                else images.sample_evenly(max_count)
            )
            self._inputs[domain], self._real[domain] = (
                image_ops.to_float_array(held_out),
                image_ops.to_float_array(images.sample_evenly(max_count)),
            )

    def compute_score(self, model: InvAuto) -> float:
        """Returns the mean of both directions' patch distances."""
        distances = [
            metrics.compute_patch_distance(
                model.translate(self._inputs[d[0]], d), self._real[d[-1]]
            )
            for d in DIRECTIONS
        ]
        return float(np.mean(distances))

    def summarize_checkpoint(self, model: InvAuto) -> CheckpointSummary:
        rows, results = [], self._diagnose_distances(model)
        for direction, reverse in DIRECTIONS, DIRECTIONS[::-1]:
            images, real = self._inputs[direction[0]], self._real[direction[-1]]
            images = images[:: math.ceil(len(images) / _PREVIEW_COUNT)]
            outputs = model.translate(images, direction)
            rows += [images, outputs, model.translate(outputs, reverse)]
            results.append(diagnostics.diagnose_images(direction, images, outputs, real))
        kind = "held-out" if self._is_held_out else "training"
        caption = f"Rows: {kind} images of A, their translations, their round trips; then B's."
        grid = grids.make_grid([list(image_ops.to_uint8_array(row)) for row in rows])
        return CheckpointSummary({"translations": grid}, caption, results)

    def can_compute_kid(self, config: Config) -> bool:
        """Returns whether a run has enough images for KID, and downloads weights in any case."""
        has_images = all(len(d.valid_indices) >= _KID_COUNT for d in self._datasets.values())
        return has_images and config.backbone.startswith(hub_files.HUB_PREFIX)

    def _diagnose_distances(self, model: InvAuto) -> list[Diagnostic]:
        """Uses KID at the end of a run, since a change of color alone lowers the patch distance."""
        distance, inputs, targets = diagnostics.PATCH_DISTANCE, self._inputs, self._real
        results = []
        if model.progress.numpy() >= 1 and self.can_compute_kid(model.config):
            try:
                distance = _load_inception_distance()
                inputs = targets = {
                    domain: image_ops.to_float_array(dataset.sample_evenly(_KID_COUNT))
                    for domain, dataset in self._datasets.items()
                }
            except InputError as error:
                results.append(Diagnostic(f"The final check has no KID. {error}"))
        for direction in DIRECTIONS:
            images, real = inputs[direction[0]], targets[direction[-1]]
            outputs = model.translate(images, direction)
            results.append(
                diagnostics.diagnose_distance(direction, images, outputs, real, distance)
            )
        return results


def _load_inception_distance() -> diagnostics.Distance:
    extractor = FeatureExtractor({"inception": InceptionFeatures(_KID_IMAGE_SIZE)})

    def compute_kid(*sets: np.ndarray) -> float:
        return metrics.compute_kid(*(extractor.extract_features(x)["inception"] for x in sets))

    return diagnostics.Distance(f"Inception KID at {_KID_IMAGE_SIZE} px", compute_kid)
