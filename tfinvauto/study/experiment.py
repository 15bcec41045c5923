"""Runs one study: reads its data, trains the autoencoders and writes the results."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tfdomains import console, outputs
from tfdomains.config import create_options, document_options
from tfdomains.data import jobs, sampling
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.data.value_ranges import parse_range
from tfdomains.errors import InputError
from tfdomains.models.optimizers import ScheduledAdam
from tfdomains.ops import image_ops
from tfdomains.training import plain_fit
from tfinvauto.study import autoencoders, orthonormality, report
from tfinvauto.study.config import StudyConfig

_DEFAULT_IMAGE_SIZE = 32
_MAX_SAMPLE_COUNT = 10_000  # For the pixel variance, and for the test error.
_INITIAL_METRICS = ("cosine_std", "row_norm_mean", "de_mse")


@document_options(StudyConfig)
def run_study(**options: Any) -> dict[str, dict[str, float]]:
    """Runs the orthonormality study (Sec. 3.6), and writes study.json and report.html.

    Returns:
        Each autoencoder's metrics, as in study.json.

    Raises:
        InputError: An option or the data is invalid, or an output may not be replaced.

    Example:
        metrics = tfinvauto.run_study(data="mnist.npz", network="mlp", output="study")
    """
    config = create_options(StudyConfig, options)
    directory = Path(config.output).expanduser()
    metrics_path, report_path = paths = directory / "study.json", directory / "report.html"
    sources = _open_splits(config)
    output_set = outputs.OutputSet(
        dict.fromkeys(paths, "+".join(map(jobs.hash_source, sources))),
        outputs.hash_settings(**dataclasses.asdict(config) | {"data": None, "output": None}),
    )
    if all(map(output_set.is_current, paths)):
        console.log_info(f"Skipped the study, whose {len(paths)} files are up to date.")
        return dict(json.loads(metrics_path.read_bytes()))
    image_spec = _infer_image_spec(config, sources[0])
    results = _train_and_evaluate(config, *(ImageDataset(source, image_spec) for source in sources))
    metrics = {variant: result.scalars for variant, result in results.items()}
    with output_set.write_file(metrics_path) as temporary_path:
        temporary_path.write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
    with output_set.write_file(report_path) as temporary_path:
        report.write_report(temporary_path, config, results)
    for diagnostic in report.diagnose_results(results):
        console.log_info(diagnostic.text)
    return metrics


def _open_splits(config: StudyConfig) -> list[ImageSource]:
    if not re.fullmatch(r"(?i:.*\.npz)|tfds:[^:]+(:[\d.*]+)?", config.data):
        raise InputError(f"`data` must be FILE.npz or tfds:NAME, with no split, got {config.data}.")
    return [specs.open_source(f"{config.data}:{split}") for split in ("train", "test")]


def _infer_image_spec(config: StudyConfig, source: ImageSource) -> ImageSpec:
    image, image_format = source.read_image(0), source.infer_image_format("a")
    default_size = int(np.clip(min(image.width, image.height), 4, _DEFAULT_IMAGE_SIZE))
    return ImageSpec(
        config.image_size or default_size,
        image_format["channels_a"],
        parse_range(image_format["levels_a"]),
    )


def _train_and_evaluate(
    config: StudyConfig, train: ImageDataset, test: ImageDataset
) -> report.Results:
    sample = image_ops.to_float_array(train.sample_evenly(_MAX_SAMPLE_COUNT))
    mean, stddev = sample.mean(), max(sample.std(), np.float32(1e-3))

    def standardize_images(images: np.ndarray) -> np.ndarray:
        return np.asarray((image_ops.to_float_array(images) - mean) / stddev)

    def get_batch(step: int) -> tuple[np.ndarray]:
        indices = sampling.get_batch_indices(
            train.valid_indices, config.seed, "study", step, config.batch_size
        )
        return (standardize_images(train.load_batch(indices)[0]),)

    model = autoencoders.AutoencoderGroup(config.network, sample.shape[1:], config.seed)
    initial_metrics = {
        variant: orthonormality.compute_metrics(*autoencoder.compute_matrices()).scalars
        for variant, autoencoder in model.autoencoders.items()
    }
    schedule = keras.optimizers.schedules.CosineDecay(config.learning_rate, config.steps)
    model.compile(ScheduledAdam(config.weight_decay or 0.0, learning_rate=schedule))
    plain_fit.fit_with_progress_bar(model, get_batch, config.steps, "Training four autoencoders")
    test_images = standardize_images(test.sample_evenly(_MAX_SAMPLE_COUNT))
    errors = model.predict(test_images, 500, verbose=0).mean(axis=0)
    if not np.isfinite(errors).all():
        raise InputError(f"Training diverged: try a `learning_rate` below {config.learning_rate}.")

    results = {}
    for (variant, autoencoder), error in zip(model.autoencoders.items(), errors, strict=True):
        results[variant] = result = orthonormality.compute_metrics(*autoencoder.compute_matrices())
        result.scalars["reconstruction_mse"] = float(error)
        result.scalars.update(
            {f"start_{key}": initial_metrics[variant][key] for key in _INITIAL_METRICS}
        )
    return results
