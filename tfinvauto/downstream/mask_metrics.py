"""Scores a segmentation model against masks, with confusion matrices accumulated over a set."""

import collections
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np

from tfdomains.errors import InputError
from tfinvauto.downstream import masks, output_maps
from tfinvauto.downstream.output_maps import Encoding
from tfinvauto.downstream.task_metrics import Row, Table
from tfinvauto.downstream.task_model import TaskModel

IGNORE_ID = 255
_ID_COUNT = 2**16


class ConfusionMatrix:
    """Pixel counts by true and predicted class ID. It is sparse, since IDs can have 16 bits."""

    def __init__(self) -> None:
        self._counts: collections.Counter[tuple[int, int]] = collections.Counter()

    def update(self, true_ids: np.ndarray, predicted_ids: np.ndarray) -> None:
        codes, counts = np.unique_counts(true_ids.astype(np.int64) * _ID_COUNT + predicted_ids)
        for code, count in zip(codes.tolist(), counts.tolist(), strict=True):
            self._counts[divmod(code, _ID_COUNT)] += count

    def compute_class_ious(self) -> dict[int, float]:
        """Returns the IoU in percent of each class that has true pixels, in order of ID."""
        true_counts, predicted_counts = self._sum_counts(0), self._sum_counts(1)
        ious = {}
        for class_id in sorted(true_counts):
            intersection = self._counts[class_id, class_id]
            union = true_counts[class_id] + predicted_counts[class_id] - intersection
            ious[class_id] = 100 * intersection / union
        return ious

    def compute_row(self) -> Row:
        ious = self.compute_class_ious()
        correct_count = sum(self._counts[class_id, class_id] for class_id in ious)
        return {
            "mean_iou": sum(ious.values()) / len(ious),
            "pixel_accuracy": 100 * correct_count / self._counts.total(),
        }

    def make_constant_baseline(self) -> Self:
        """Returns the matrix of always predicting the most frequent class."""
        true_counts, baseline = self._sum_counts(0), type(self)()
        ((majority_id, _),) = true_counts.most_common(1)
        baseline._counts.update({(i, majority_id): count for i, count in true_counts.items()})
        return baseline

    def _sum_counts(self, axis: int) -> collections.Counter[int]:
        totals: collections.Counter[int] = collections.Counter()
        for class_ids, count in self._counts.items():
            totals[class_ids[axis]] += count
        return totals


class MaskScorer:
    """Compares a model's first output with masks, one image at a time.

    One image does not show the encoding of a single channel: its logits may all be in 0..1. So each
    encoding that fits all outputs so far has its own matrices, and one is selected at the end.
    """

    primary_metric = "mean_iou"

    def __init__(self, task: TaskModel, mask_paths: Mapping[str, masks.MaskPaths]) -> None:
        """Takes the masks of each domain that has any."""
        self._task, self._mask_paths = task, mask_paths
        self._matrices: dict[Encoding, dict[str, ConfusionMatrix]] = {
            encoding: collections.defaultdict(ConfusionMatrix) for encoding in Encoding
        }
        self._max_id, self._max_id_path = 0, Path()
        self._has_ignored_pixels = False

    @property
    def encoding(self) -> Encoding:
        return next(iter(self._matrices))

    def update(
        self,
        direction: str,
        index: int,
        image_size: tuple[int, int],
        original_output: np.ndarray,
        translated_output: np.ndarray,
    ) -> None:
        """Adds the outputs for the source image `index` of `direction`, and for its translation."""
        if (domain := direction[0]) not in self._mask_paths:
            return
        path = self._mask_paths[domain][index]
        mask = masks.read_mask(path, image_size)
        is_scored = mask != IGNORE_ID
        true_ids = mask[is_scored]
        self._has_ignored_pixels |= true_ids.size < mask.size
        if (max_id := int(true_ids.max(initial=0))) > self._max_id:
            self._max_id, self._max_id_path = max_id, path
        input_size = self._task.get_input_size(image_size)
        for name, output in (domain, original_output), (direction, translated_output):
            output = output_maps.to_channels_first(output, input_size, self._task.is_channels_first)
            self._restrict_encodings(output)
            for encoding, matrices in self._matrices.items():
                predicted_ids = output_maps.decode_classes(output, encoding, image_size)
                matrices[name].update(true_ids, predicted_ids[is_scored])

    def compute_tables(self) -> tuple[Table, Table]:
        """Returns the scores by row name, and their IoUs by class."""
        matrices = dict(self._matrices[self.encoding])
        for domain in self._mask_paths:
            is_empty = not matrices[domain].compute_class_ious()
            if is_empty or (self._has_ignored_pixels and not self._max_id):
                raise InputError(
                    f"The masks of `task_labels_{domain}` have no values but 0 and {IGNORE_ID}, "
                    f"and {IGNORE_ID} is ignored: save the foreground as 1."
                )
        class_ious: dict[int, Row] = collections.defaultdict(dict)
        for name, matrix in matrices.items():
            for class_id, iou in matrix.compute_class_ious().items():
                class_ious[class_id][name] = iou
        for domain in self._mask_paths:
            matrices[f"constant_{domain}"] = matrices[domain].make_constant_baseline()
        return (
            {name: matrix.compute_row() for name, matrix in matrices.items()},
            {f"class_{class_id}": row for class_id, row in sorted(class_ious.items())},
        )

    def _restrict_encodings(self, output: np.ndarray) -> None:
        """Drops the encodings that `output` rules out, and checks the masks' IDs against it."""
        encodings = output_maps.list_encodings(output)
        self._matrices = {key: value for key, value in self._matrices.items() if key in encodings}
        if not self._matrices:
            raise InputError("The task model's first output must have a fixed number of channels.")
        class_count = max(len(output), 2)
        if self.encoding is not Encoding.CLASS_IDS and self._max_id >= class_count:
            raise InputError(
                f"The mask {self._max_id_path} has the class ID {self._max_id}, but the task model "
                f"has the classes 0 to {class_count - 1}. Pixels to ignore must be {IGNORE_ID}."
            )
