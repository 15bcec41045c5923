"""Translates image files, directories and videos at full resolution."""

import contextlib
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfdomains import domains, extras, outputs
from tfdomains.config import create_options, document_options
from tfdomains.data import jobs
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.image_dataset import ImageDataset
from tfdomains.data.sources import specs
from tfdomains.data.sources.image_source import ImageSource
from tfdomains.errors import InputError
from tfdomains.types import PathLike, Tensor
from tfinvauto.base_model import InvAutoBase
from tfinvauto.inference.full_resolution import Controls, FullResolutionTranslator, freeze_kernels
from tfinvauto.options import TranslateOptions

_LARGE_PIXEL_COUNT = 8_000_000  # Translation holds several copies of an image in memory.


@document_options(TranslateOptions)
def translate_files(
    model: InvAutoBase, input: PathLike, output: PathLike, **options: Any
) -> jobs.JobResult:
    """Translates files. Each output keeps its input's size, alpha and georeferencing.

    Args:
        model: A trained InvAuto.
        input: An image, a directory, a video, or any other data that the commands take.
        output: A directory, or a file for a single input. Up-to-date outputs are skipped.

    Returns:
        A `JobResult`, with the output `paths`, and the `errors` of unreadable images.

    Raises:
        InputError: An option or `input` is invalid, or an output may not be replaced.

    Example:
        result = tfinvauto.translate_files(model, "photos", "by_night")
    """
    settings = create_options(TranslateOptions, options)
    spec, output = os.fspath(input), Path(output).expanduser()
    translator = FullResolutionTranslator(
        model, settings.direction, freeze_kernels(model), settings.scale, settings.detail
    )
    style_source = specs.open_source(os.fspath(settings.style)) if settings.style else None
    styles = _select_styles(model, translator, settings, style_source)
    stem_suffixes = jobs.make_stem_suffixes(len(styles))
    variants = {
        stem_suffix: translator.make_controls(style, settings.strength)
        for stem_suffix, style in zip(stem_suffixes, styles, strict=True)
    }
    hashed = {
        "direction": settings.direction,
        "native": translator.is_native,
        "detail": settings.detail,
        "controls": [[part.numpy().tolist() for part in row] for row in variants.values()],
    }
    if specs.is_video(spec):
        video = extras.import_extra("tfinvauto.inference.video", "video")
        digest = outputs.hash_settings(model, steady=settings.steady, **hashed)
        arguments = translator, Path(spec).expanduser(), output, settings.steady, digest
        results = [video.translate_video(*arguments, row, end) for end, row in variants.items()]
        return _merge_results(results)
    source = specs.open_source(spec)
    writer = jobs.ImageWriter(
        source,
        output,
        outputs.hash_settings(model, **hashed),
        translator.target_spec,
        stem_suffixes,
        keeps_grid=True,
        other_inputs=style_source.paths if style_source else (),
        keeps_format=settings.format == "same",
    )
    return _translate_images(translator, source, writer, list(variants.values()))


def _select_styles(
    model: InvAutoBase,
    translator: FullResolutionTranslator,
    settings: TranslateOptions,
    style_source: ImageSource | None,
) -> list[Tensor | None]:
    images = None
    if style_source is not None:
        dataset = ImageDataset(style_source, translator.target_spec._replace(is_native=False))
        images = dataset.load_batch(dataset.valid_indices)[0]
        if settings.count not in (1, len(images)):
            raise InputError(
                f"`style` has {len(images)} readable images, and each gives one output: "
                f"omit `count={settings.count}`."
            )
    _, target = domains.parse_direction(settings.direction)
    return model.select_styles(target, settings.count, settings.seed, images)


def _merge_results(results: Sequence[jobs.JobResult]) -> jobs.JobResult:
    if len(results) == 1:
        return results[0]
    paths = [path for result in results for path in result.paths]
    skipped_count = sum(result.skipped_count for result in results)
    return jobs.JobResult(
        paths[0].parent, paths, len(paths) - skipped_count, skipped_count, unit="video"
    )


def _translate_images(
    translator: FullResolutionTranslator,
    source: ImageSource,
    writer: jobs.ImageWriter,
    variants: Sequence[Controls],
) -> jobs.JobResult:
    value_range = translator.source_spec.value_range
    reader = jobs.ParallelImageReader(source, value_range, indices=writer.pending_indices)
    graph = translator.graph.get_concrete_function()  # Before each thread could trace it.
    large_image_lock = threading.Lock()

    def translate_file(index: int, image: DecodedImage) -> None:
        is_large = image.width * image.height > _LARGE_PIXEL_COUNT

        def translate_variant(controls: Controls) -> DecodedImage:
            with large_image_lock if is_large else contextlib.nullcontext():
                values = translator.source_spec.to_raw_array(image)[None]
                return image.with_pixels(graph(values, *controls).numpy()[0])

        writer.write_images(index, map(translate_variant, variants))

    for _ in reader.map_images(translate_file):
        pass
    return writer.get_result(reader)
