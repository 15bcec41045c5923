"""Checks a data set, then writes its translations, originals, annotations and report."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfdomains import console, outputs
from tfdomains.config import create_options, document_options
from tfdomains.data import jobs
from tfdomains.data.annotations import orientation
from tfdomains.data.annotations.dataset import AnnotatedDataset
from tfdomains.data.decoded_image import DecodedImage
from tfdomains.data.sources import specs
from tfdomains.data.sources.file_list_source import FileListSource
from tfdomains.domains import parse_direction
from tfdomains.errors import InputError
from tfdomains.types import PathLike
from tfinvauto.augmentation import report, variation
from tfinvauto.augmentation.plan import Plan, PlannedFile
from tfinvauto.augmentation.staging import StagedDirectory
from tfinvauto.augmentation.translation import VariationTranslator
from tfinvauto.augmentation.variation import AugmentOptions
from tfinvauto.base_model import InvAutoBase


@document_options(AugmentOptions)
def augment_dataset(
    model: InvAutoBase, input: PathLike, output: PathLike, **options: Any
) -> jobs.JobResult:
    """Copies an annotated data set, and adds `count` translations of each training image.

    Args:
        model: A trained InvAuto.
        input: A data set's directory, or its data.yaml: YOLO, COCO JSON, Pascal VOC, images
            beside masks, or class directories.
        output: The directory of the new data set, which has the same format and a report.html.
            Its content appears once it is complete. The same call resumes an interrupted job.

    Returns:
        A `JobResult`. Its `paths` are the translations, and its counts are of training images.

    Raises:
        InputError: An option is invalid, an image or an annotation is missing or invalid, or
            `output` holds files that may not be replaced.

    Example:
        tfinvauto.augment_dataset(model, "day_set", "night_set", count=3)
    """
    settings, output = create_options(AugmentOptions, options), Path(output).expanduser()
    dataset = specs.open_dataset(os.fspath(input), parse_direction(settings.direction)[0])
    root, target = dataset.tree.root, output.resolve()
    if target.is_relative_to(root) or root.is_relative_to(target):
        raise InputError(f"`output={output}` must be outside {root}, and must not contain it.")
    return _Job(model, dataset, settings).write_dataset(output)


class _Job:
    def __init__(
        self, model: InvAutoBase, dataset: AnnotatedDataset, options: AugmentOptions
    ) -> None:
        self._dataset, self._options = dataset, options
        images = dataset.select_annotated_images()
        self._source = FileListSource.from_dataset(str(dataset.tree.root), dataset, images)
        self._translator = VariationTranslator(model, options)
        self._plan = Plan(dataset, images, options.count, self._translator.target_spec)
        self._plan.files.pop(report.FILE_NAME, None)  # That of a previous augmentation.
        # A larger `count` keeps the existing translations.
        hashed = dataclasses.asdict(options) | {
            "count": 0,
            "style": self._translator.styles.tolist(),
        }
        self._translation_settings = outputs.hash_settings(model, **hashed)
        self._index_settings = outputs.hash_settings(names=list(self._plan.translations))

    def write_dataset(self, output: Path) -> jobs.JobResult:
        plan = self._plan
        names = [*plan.translations, *plan.files, *plan.index_files, report.FILE_NAME]
        directory = StagedDirectory(output, names)
        groups: list[tuple[Mapping[str, outputs.InputId], str]] = [
            (plan.translations, self._translation_settings),
            (_get_sources(plan.files), outputs.hash_settings()),
            (_get_sources(plan.index_files), self._index_settings),
            ({report.FILE_NAME: "report"}, self._translation_settings + self._index_settings),
        ]
        with directory.open():
            pending = [_select_pending(directory, *group) for group in groups]
            translations, files, index_files, _ = pending
            pending_images = set(translations.values())
            if any(pending):
                pending[-1] = groups[-1][0]  # The report shows the other files.
                directory.retract_files()
                staging = directory.staging
                translation_set, file_set, index_set, report_set = (
                    outputs.OutputSet({staging / name: i for name, i in inputs.items()}, settings)
                    for inputs, (_, settings) in zip(pending, groups, strict=True)
                )
                # Translations come first, so that a damaged image leaves no file behind.
                self._write_translations(staging, translation_set, translations)
                _write_files(staging, file_set, {name: plan.files[name] for name in files})
                _write_files(staging, index_set, {n: plan.index_files[n] for n in index_files})
                with report_set.write_file(staging / report.FILE_NAME) as path:
                    self._write_report(path, staging)
            directory.publish_files()
        paths = [output / name for name in plan.translations]
        done_count = len(pending_images)
        return jobs.JobResult(output, paths, done_count, len(self._source) - done_count)

    def _write_translations(
        self, staging: Path, output_set: outputs.OutputSet, pending: Mapping[str, object]
    ) -> None:
        if not pending:
            return
        source, translator, images = self._source, self._translator, set(pending.values())
        translator.trace_graphs()

        def translate_file(index: int, image: DecodedImage) -> None:
            copies = map(self._dataset.tree.get_name, self._plan.copies[source.paths[index]])
            variations = {
                name: variation.sample_variation(
                    self._options, translator.styles, source.names[index], i
                )
                for i, name in enumerate(copies)
            }
            tag = orientation.read_orientation(source.paths[index])
            # Rounding depends on the batch, so a resumed job translates the same one.
            results = translator.translate_image(image, list(variations.values()))
            for name, result in zip(variations, results, strict=True):
                if name in pending:
                    with output_set.write_file(staging / name, durable=False) as path:
                        orientation.write_oriented_image(path, result, tag)

        indices = [index for index, path in enumerate(source.paths) if path in images]
        reader = jobs.ParallelImageReader(source, translator.source_spec.value_range, None, indices)
        for _ in reader.map_images(translate_file):
            pass
        if reader.errors:
            raise InputError(
                f"{len(reader.errors)} training image(s) could not be read, such as "
                f"{next(iter(reader.errors))}. Repair or remove them, and repeat the command."
            )

    def _write_report(self, path: Path, staging: Path) -> None:
        image_specs = self._translator.source_spec, self._translator.target_spec
        settings = dataclasses.asdict(self._options)
        report.write_report(path, self._dataset, self._plan.copies, staging, image_specs, settings)


def _get_sources(files: Mapping[str, PlannedFile]) -> dict[str, Path]:
    return {name: file.source for name, file in files.items()}


def _select_pending(
    directory: StagedDirectory, inputs: Mapping[str, outputs.InputId], settings: str
) -> Mapping[str, outputs.InputId]:
    """Returns the entries whose files are not current. Raises if one may not be replaced."""
    paths = {name: directory.locate_file(name) for name in inputs}
    output_set = outputs.OutputSet({paths[name]: inputs[name] for name in inputs}, settings)
    return {
        name: source
        for name, source in inputs.items()
        if not (output_set.is_current(paths[name]) or all(map(_is_empty, (paths[name], source))))
    }


def _is_empty(path: outputs.InputId) -> bool:
    """`OutputSet` never counts an empty file as current, but a background image's label is."""
    return isinstance(path, Path) and path.is_file() and not path.stat().st_size


def _write_files(
    staging: Path, output_set: outputs.OutputSet, files: Mapping[str, PlannedFile]
) -> None:
    for name, file in console.show_progress(files.items(), desc="Copying", unit="file"):
        with output_set.write_file(staging / name, durable=False) as path:
            file.write(file.source, path)
