"""Evaluates a translator: a table of metrics for each direction."""

import functools
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tfdomains.config import create_options, document_options
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.ops import image_ops
from tfdomains.report import evaluation
from tfdomains.report.diagnostic import Diagnostic
from tfinvauto import metrics
from tfinvauto.downstream import scores as task_scores
from tfinvauto.downstream.task_metrics import Table
from tfinvauto.evaluation import baselines, diagnostics, reference_models
from tfinvauto.evaluation.feature_metrics import FeatureMetrics
from tfinvauto.model import InvAuto
from tfinvauto.options import EvaluateOptions

_MAX_PIXELS = 2**24  # Of a domain: 1024 images at 128 px. A larger set is sampled evenly.
_MIN_SAMPLE_COUNT = 64
_BASELINES = {
    "unchanged": baselines.apply_identity,
    "flat_colour": baselines.fill_median_color,
    "histogram_matching": baselines.match_histograms,
}
_PAIRED_METRICS = {
    "l1": metrics.compute_l1,
    "ssim": metrics.compute_ssim,
    "match": metrics.compute_brightness_correlation,
}


@document_options(EvaluateOptions)
def evaluate_model(model: InvAuto, **options: Any) -> dict[str, Any]:
    """Scores a translator on test images, beside baselines that learn nothing.

    Returns:
        The contents of evaluation.json: `step`, `findings`, and a table for each direction.

    Raises:
        InputError: An option or the data is invalid.

    Example:
        scores = tfinvauto.evaluate_model(model, dataroot="day_night")
        distance = scores["a_to_b"]["model"]["patch_distance"]
    """
    settings = create_options(EvaluateOptions, options)
    a, b = specs.open_domains(settings.data_a, settings.data_b, settings.dataroot, "test")
    sources, read = {"a": a, "b": b}, functools.partial(read_images, model)
    task_tables, task_diagnostics = task_scores.evaluate_task_model(model, sources, settings)
    tests = (
        read_pairs(model, sources) if settings.paired else {d: read(sources[d], d) for d in "ab"}
    )
    if min(map(len, tests.values())) < 2:
        raise InputError("Each domain needs at least two readable test images.")
    extractor = FeatureMetrics(model.config) if settings.kid else None

    autoencoders = {}
    if (
        settings.judge_steps
        and len(data := evaluation.read_evaluator_data(model, settings, read)) == 2
    ):
        for domain, other in ("a", "b"), ("b", "a"):
            autoencoders[domain] = reference_models.train_domain_autoencoder(
                data[domain], data[other], settings.judge_steps
            )
    tables, results = compute_scores(model, tests, settings.paired, autoencoders, extractor)
    return evaluation.make_evaluation(model, tables | task_tables, [*results, *task_diagnostics])


def read_images(model: InvAuto, source: ImageSource, domain: str) -> np.ndarray:
    """Returns float images at the training scale."""
    return image_ops.to_float_array(
        _open_dataset(model, source, domain).sample_evenly(_get_max_images(model))
    )


def read_pairs(model: InvAuto, sources: Mapping[str, ImageSource]) -> dict[str, np.ndarray]:
    """Returns both domains' images, with the two of each name at the same index."""
    datasets = {domain: _open_dataset(model, source, domain) for domain, source in sources.items()}
    a, b = (
        {PurePosixPath(name).with_suffix(""): index for index, name in enumerate(sources[d].names)}
        for d in "ab"
    )
    if unpaired := a.keys() ^ b.keys():
        raise InputError(
            f"`paired` needs the same names in both sets, but one lacks {min(unpaired)}."
        )
    if len(a) < len(sources["a"]) or len(b) < len(sources["b"]):
        raise InputError("`paired` needs names that differ in more than their suffix.")
    stride = -(-len(a) // _get_max_images(model))
    pair_indices = np.array([(a[name], b[name]) for name in a])[::stride]
    images, loaded_indices = zip(
        *(datasets[d].load_batch(pair_indices[:, i]) for i, d in enumerate("ab")), strict=True
    )
    is_readable = (np.transpose(loaded_indices) == pair_indices).all(axis=1)
    return {
        domain: image_ops.to_float_array(values[is_readable])
        for domain, values in zip("ab", images, strict=True)
    }


def compute_scores(
    model: InvAuto,
    tests: Mapping[str, np.ndarray],
    paired: bool,
    autoencoders: Mapping[str, reference_models.Network],
    features: FeatureMetrics | None,
) -> tuple[dict[str, Table], list[Diagnostic]]:
    """Returns a table for each direction, with a row for the model and for each baseline."""

    def apply_model(images: np.ndarray, target: str) -> np.ndarray:
        return model.translate(images, "a_to_b" if target == "b" else "b_to_a")

    def apply_baseline(baseline: Callable, images: np.ndarray, target: str) -> np.ndarray:
        return np.asarray(baseline(images, tests[target]))

    methods: dict[str, Callable] = {"model": apply_model}
    methods |= {
        name: functools.partial(apply_baseline, method) for name, method in _BASELINES.items()
    }
    tables, results = {}, []
    for source, target in ("a", "b"), ("b", "a"):
        direction, inputs, real = f"{source}_to_{target}", tests[source], tests[target]
        rows: Table = {}
        for name, method in methods.items():
            outputs = method(inputs, target)
            row = rows[name] = {"patch_distance": metrics.compute_patch_distance(outputs, real)}
            if features:
                row |= features.compute_scores(outputs, real)
            if target in autoencoders:
                row["autoencoder_l1"] = metrics.compute_l1(autoencoders[target](outputs), outputs)
            for metric_name, compute_metric in _PAIRED_METRICS.items() if paired else ():
                row[metric_name] = compute_metric(outputs, real)
            row["structure"] = metrics.compute_edge_correlation(inputs, outputs)
            row["cycle_error"] = metrics.compute_l1(inputs, method(outputs, source))
            if name == "model":
                row["inversion_error"] = model.inversion_error(inputs[:4], direction)
                results.append(diagnostics.diagnose_images(direction, inputs, outputs, real))
            row |= {key: float(f"{value:.3g}") for key, value in row.items()}
        tables[direction] = rows
        results.append(diagnostics.diagnose_scores(direction, rows))
    return tables, results


def _open_dataset(model: InvAuto, source: ImageSource, domain: str) -> ImageDataset:
    return ImageDataset(source, model.config.get_image_spec(domain))


def _get_max_images(model: InvAuto) -> int:
    return int(max(_MIN_SAMPLE_COUNT, _MAX_PIXELS // model.config.image_size**2))
