"""What a user acts on after adaptation: example results, unknown groups and images to label."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfcdaae import label_csv
from tfcdaae.adaptation import label_selection
from tfcdaae.adaptation.output_labels import Labels
from tfcdaae.config import Config
from tfcdaae.data.domain_dataset import DomainDataset
from tfdomains import console, outputs
from tfdomains.data import sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.errors import InputError
from tfdomains.ops import image_ops
from tfdomains.report import page

REQUEST_NAME = "to_label.csv"
_REQUEST_COUNT_RANGE = (20, 200)  # Within it, one image for each class.
_GALLERY_SIZE = 24
_GROUP_GALLERY_SIZE = 8
_MAX_GROUPS = 24
_MIN_GROUP_SIZE = 3
_THUMBNAIL_SIZE = 112


class TargetResults(NamedTuple):
    """A model's results on unlabeled images of B."""

    indices: np.ndarray
    embedding: np.ndarray
    labels: Labels


class TargetReview:
    def __init__(self, b: DomainDataset, run_directory: Path) -> None:
        self._b, self._request_path = b, run_directory / REQUEST_NAME
        spec = b.images.image_spec
        self._images = (
            b.images
            if spec.size < _THUMBNAIL_SIZE
            else ImageDataset(b.source, spec._replace(size=_THUMBNAIL_SIZE), b.images.valid_indices)
        )

    def review_results(self, config: Config, results: TargetResults) -> page.Galleries:
        """Writes the request for labels, and returns the report's galleries."""
        labels, all_rows = results.labels, np.arange(len(results.indices))
        is_unknown = labels.label == config.unknown_label
        groups = _group_unknown(results.embedding, is_unknown, labels.label)
        count = int(np.clip(config.num_classes, *_REQUEST_COUNT_RANGE))
        # One label for a whole unknown group gains the most.
        rows = [group[0] for group in groups[: count // 2]]
        known = all_rows[~is_unknown]
        if known.size:
            uncertainty = label_selection.compute_uncertainty(
                labels.confidence[known], labels.novelty[known]
            )
            selected = label_selection.select_images(
                results.embedding[known], uncertainty, count - len(rows)
            )
            rows += list(known[selected])
        self._write_request(config, results, rows)
        shown = {
            f"Unknown group {number}: {len(group)} images": group[:_GROUP_GALLERY_SIZE]
            for number, group in enumerate(groups, 1)
        }
        shown["Examples of the result"] = sampling.sample_evenly(all_rows, _GALLERY_SIZE)
        shown[f"Most worth labeling: the first images of {REQUEST_NAME}"] = np.array(
            rows[:_GALLERY_SIZE], int
        )
        return {title: self._make_gallery(results, rows) for title, rows in shown.items()}

    def _make_gallery(self, results: TargetResults, rows: np.ndarray) -> list[page.GalleryItem]:
        images = image_ops.to_uint8_array(self._images.load_batch(results.indices[rows])[0])
        return [
            page.make_gallery_item(
                image,
                f"{results.labels.label[row]} {results.labels.confidence[row]:.0%}",
                self._b.source.names[results.indices[row]],
            )
            for row, image in zip(rows, images, strict=True)
        ]

    def _write_request(self, config: Config, results: TargetResults, rows: list[int]) -> None:
        """Appends the run's own labels of B, so that the next round keeps them."""
        source, names = self._b.source, config.output_names
        records = [
            {
                "file": source.names[results.indices[row]],
                "suggestion": results.labels.label[row],
                "confidence": float(results.labels.confidence[row]),
                "novelty": float(results.labels.novelty[row]),
            }
            for row in rows
        ]
        labeled = np.flatnonzero(self._b.labels >= 0).tolist()
        references = {index: source.get_reference(index) for index in labeled}
        records += [
            {"file": reference, "label": names[self._b.labels[index]]}
            for index, reference in references.items()
            if reference
        ]
        if not all(references.values()):
            console.log_warning(
                f"{REQUEST_NAME} cannot list the images of `labelled_b` that are not files, so a "
                "run that uses it lacks their labels."
            )
        try:
            output_set = outputs.OutputSet({self._request_path: REQUEST_NAME}, "request")
            with output_set.write_file(self._request_path) as temporary_path:
                label_csv.write_rows(temporary_path, label_csv.REQUEST_COLUMNS, records)
        except InputError:
            console.log_warning(f"{self._request_path} was edited or is read-only, so it is kept.")


def _group_unknown(
    embedding: np.ndarray, is_unknown: np.ndarray, labels: np.ndarray
) -> list[np.ndarray]:
    """Clusters the unknown rows at the size of a known class. Each starts with its most typical."""
    rows = np.flatnonzero(is_unknown)
    if len(rows) < _MIN_GROUP_SIZE:
        return []
    sizes = np.unique(labels[~is_unknown], return_counts=True)[1]
    typical_size = max(np.median(sizes) if sizes.size else 0, _MIN_GROUP_SIZE)
    count = int(np.clip(round(len(rows) / typical_size), 1, _MAX_GROUPS))
    clusters = label_selection.cluster_images(embedding[rows], count, attempts=5)
    groups = [rows[clusters == cluster] for cluster in np.unique(clusters)]
    groups = [g[np.argsort(-embedding[g] @ embedding[g].sum(axis=0))] for g in groups]
    return sorted((g for g in groups if len(g) >= _MIN_GROUP_SIZE), key=len, reverse=True)
