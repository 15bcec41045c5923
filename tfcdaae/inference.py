"""Classifies, translates and generates files with a trained model."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfcdaae import label_csv
from tfcdaae.adaptation import output_labels
from tfcdaae.features.extraction import FeatureExtractor
from tfcdaae.model import CDAAE
from tfcdaae.networks import backbone_runner
from tfcdaae.options import GenerateOptions, TranslateOptions
from tfdomains import domains, outputs
from tfdomains.config import create_options, document_options
from tfdomains.data import image_dataset, jobs
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource, make_index_names
from tfdomains.ops import image_ops
from tfdomains.types import PathLike

_BATCH_PIXELS = 2**18
_FEATURE_CHUNK_SIZE = 4096


class ClassificationRows(list[dict[str, Any]]):
    """The rows of `classify_files`. `result` holds the counts and the errors."""

    result: jobs.JobResult


def get_batch_size(model: CDAAE) -> int:
    minimum = backbone_runner.BATCH_SIZE if model.config.has_frozen_backbone else 1
    return int(max(minimum, _BATCH_PIXELS // model.config.image_size**2))


def classify_files(
    model: CDAAE,
    input: PathLike,
    output: PathLike | None = None,
    domain: str = "b",
    unknown_label: str | None = None,
) -> ClassificationRows:
    """Classifies every image of `input`.

    Args:
        model: A trained CDAAE.
        input: An image, a directory, or any other data that the commands take.
        output: A CSV file to write, if any. If it is up to date, its rows are reused.
        domain: The domain of the images, "a" or "b".
        unknown_label: As for `CDAAE.predict_labels`.

    Returns:
        A list with a dict of `file`, `label`, `confidence` and `novelty` for each image, in order.
        The last three are None for an unreadable image.

    Raises:
        InputError: `input` is invalid, or `output` may not be replaced.

    Example:
        labels = {row["file"]: row["label"] for row in tfcdaae.classify_files(model, "webcam")}
    """
    domains.validate_domain(domain)
    output_labels.check_unknown_label(model.config, unknown_label)
    source = specs.open_source(os.fspath(input))
    if output is None:
        return _classify_source(model, source, domain, unknown_label, None)
    path = Path(output).expanduser()
    settings = outputs.hash_settings(
        model, command="classify", domain=domain, unknown=unknown_label
    )
    output_set = outputs.OutputSet({path: jobs.hash_source(source)}, settings)
    if output_set.is_current(path):
        names = [*model.config.output_names, unknown_label or ""]
        rows = ClassificationRows(label_csv.read_results(path, source.names, names))
        rows.result = jobs.JobResult(path, [path], 0, len(rows))
        return rows
    rows = _classify_source(model, source, domain, unknown_label, path)
    with output_set.write_file(path, complete=not rows.result.errors) as temporary_path:
        label_csv.write_rows(temporary_path, label_csv.RESULT_COLUMNS, rows)
    return rows


def _classify_source(
    model: CDAAE, source: ImageSource, domain: str, unknown_label: str | None, output: Path | None
) -> ClassificationRows:
    empty = dict.fromkeys(label_csv.RESULT_COLUMNS)
    rows, errors = ClassificationRows(empty | {"file": n} for n in source.names), dict[str, str]()
    for indices, batch in _read_classifier_inputs(model, source, domain, errors):
        results = zip(indices, *model.predict_labels(batch, domain, unknown_label), strict=True)
        for index, label, *scores in results:
            confidence, novelty = (round(float(score), 4) for score in scores)
            rows[index] |= {"label": label, "confidence": confidence, "novelty": novelty}
    done_count = len(rows) - len(errors)
    rows.result = jobs.JobResult(output, [output] if output else [], done_count, 0, errors)
    return rows


def _read_classifier_inputs(
    model: CDAAE, source: ImageSource, domain: str, errors: dict[str, str]
) -> Iterator[tuple[Sequence[int], Any]]:
    """Yields indices with images, or with features, which training may have cached."""
    if not model.config.has_frozen_backbone:
        reader = _open_reader(model, source, domain)
        yield from _read_batches(model, reader, domain)
        errors |= reader.errors
        return
    extractor = FeatureExtractor(model.backbone, model.config.allows_int8, writes_cache=False)
    image_spec = model.config.get_image_spec(domain)
    for chunk in itertools.batched(range(len(source)), _FEATURE_CHUNK_SIZE, strict=False):
        indices, features, chunk_errors = extractor.extract_features(source, chunk, image_spec)
        errors |= chunk_errors
        if indices.size:
            placeholders = np.zeros((len(indices), 1, 1, image_spec.channels), "uint8")
            yield indices.tolist(), {"images": placeholders, "features": features}


@document_options(TranslateOptions)
def translate_files(
    model: CDAAE, input: PathLike, output: PathLike, **options: Any
) -> jobs.JobResult:
    """Writes each image's content in `count` sampled styles, or in the style of each example.

    Args:
        model: A trained CDAAE.
        input: An image, a directory, or any other data that the commands take.
        output: A directory, or a file for a single input. Up-to-date outputs are skipped.

    Returns:
        A `JobResult`, with the output `paths`, and the `errors` of unreadable images.

    Raises:
        InputError: An option or `input` is invalid, or an output may not be replaced.

    Example:
        result = tfcdaae.translate_files(model, "digits", "restyled", count=5)
    """
    model.check_networks("translate")
    settings = create_options(TranslateOptions, options)
    source = specs.open_source(os.fspath(input))
    direction, count, seed = settings.direction, settings.count, settings.seed
    domain, target = domains.parse_direction(direction)
    image_spec, style_images = model.config.get_image_spec(target), None
    style_source = specs.open_source(settings.style) if settings.style else None
    if style_source is not None:
        dataset = image_dataset.ImageDataset(style_source, image_spec)
        style_images = dataset.load_batch(dataset.valid_indices)[0]
        count = len(style_images)
    style = seed if style_source is None else jobs.hash_source(style_source)
    writer = jobs.ImageWriter(
        source,
        Path(output).expanduser(),
        outputs.hash_settings(model, direction=direction, count=count, style=style),
        image_spec,
        stem_suffixes=jobs.make_stem_suffixes(count),
        other_inputs=() if style_source is None else style_source.paths,
    )
    reader = _open_reader(model, source, domain, writer.pending_indices)
    for indices, images in _read_batches(model, reader, domain):
        batch = model.translate(image_ops.to_float(images), direction, count, seed, style_images)
        for index, translations in zip(indices, batch, strict=True):
            writer.write_images(index, [image_spec.to_image(image) for image in translations])
    return writer.get_result(reader)


@document_options(GenerateOptions)
def generate_files(model: CDAAE, output: PathLike, **options: Any) -> jobs.JobResult:
    """Writes DOMAIN/CLASS/N.png from the priors, or DOMAIN/N.png for a Gaussian content code.

    Returns:
        A `JobResult`, with the output `paths`.

    Raises:
        InputError: An option is invalid, or an output may not be replaced.

    Example:
        result = tfcdaae.generate_files(model, "generated", count=10)
    """
    model.check_networks("generate")
    settings = create_options(GenerateOptions, options | {"output": output})
    config, output = model.config, Path(output).expanduser()
    domain_names, count, seed = settings.domain or "ab", settings.count, settings.seed
    classes: dict[str, int | None] = {"": None}
    if config.content_prior == "categorical":
        classes = {
            _escape_path_component(name): label for label, name in enumerate(config.label_names)
        }
    groups = []
    for domain, (name, label) in itertools.product(domain_names, classes.items()):
        suffix = jobs.get_default_suffix(config.get_image_spec(domain))
        paths = [
            output / domain / name / f"{index_name}{suffix}"
            for index_name in make_index_names(count)
        ]
        groups.append((domain, label, paths))
    output_set = outputs.OutputSet(
        {path: "generate" for _, _, paths in groups for path in paths},
        outputs.hash_settings(model, count=count, seed=seed),
    )
    done_count = 0
    for domain, label, paths in groups:
        styles = model.sample(f"style_{domain}", count, seed)
        content = model.sample("content", count, seed) if label is None else np.full(count, label)
        pending = [index for index, path in enumerate(paths) if not output_set.is_current(path)]
        for indices in map(list, itertools.batched(pending, get_batch_size(model), strict=False)):
            images = model.generate(content[indices], styles[indices], domain)
            for index, image in zip(indices, images, strict=True):
                jobs.write_image(
                    output_set, paths[index], config.get_image_spec(domain).to_image(image)
                )
        done_count += len(pending)
    all_paths = [path for _, _, paths in groups for path in paths]
    return jobs.JobResult(output, all_paths, done_count, len(all_paths) - done_count)


def _open_reader(
    model: CDAAE, source: ImageSource, domain: str, indices: Sequence[int] | None = None
) -> jobs.ParallelImageReader:
    image_spec = model.config.get_image_spec(domain)
    return jobs.ParallelImageReader(
        source, image_spec.value_range, image_spec.min_decode_size, indices
    )


def _read_batches(
    model: CDAAE, reader: jobs.ParallelImageReader, domain: str
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yields indices and images in order, preprocessed as for training."""
    image_spec = model.config.get_image_spec(domain)
    preprocessed = reader.map_images(lambda _, image: image_spec.resize_or_crop(image))
    for chunk in itertools.batched(preprocessed, get_batch_size(model), strict=False):
        yield [index for index, _ in chunk], np.stack([image for _, image in chunk])


def _escape_path_component(name: str) -> str:
    """Prevents a class name from an array from addressing a path outside the output directory."""
    return name.replace("/", "%2F").replace("\\", "%5C").replace("..", "%2E%2E")
