"""Batch jobs over a source's images: parallel reading, output paths and the result."""

import collections
import functools
import itertools
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tfdomains import atomic, console, outputs
from tfdomains.data import image_encoding, image_io
from tfdomains.data.annotations import file_tree
from tfdomains.data.decoded_image import AnyImage, DecodedImage
from tfdomains.data.image_spec import ImageSpec
from tfdomains.data.sources import directory_source
from tfdomains.data.sources.image_source import ImageSource, make_index_names
from tfdomains.data.value_ranges import ValueRange
from tfdomains.errors import InputError

_MAX_THREADS = 4  # Each may hold several copies of a large photograph.


class JobResult(NamedTuple):
    """The outcome of a batch job.

    Attributes:
        output: The output directory or file.
        paths: The up-to-date output files, in the order of the inputs.
        done_count: The number of inputs that this call processed.
        skipped_count: The number of inputs whose outputs were already up to date.
        errors: The error message of each unreadable input, by name.
        unit: What the counts count.
    """

    output: Path | None
    paths: Sequence[Path]
    done_count: int
    skipped_count: int = 0
    errors: Mapping[str, str] = {}
    unit: str = "image"


class ParallelImageReader:
    """Reads the images at `indices`, all by default, and reports those that are unreadable."""

    def __init__(
        self,
        source: ImageSource,
        value_range: ValueRange,
        min_decode_size: int | None = None,
        indices: Sequence[int] | None = None,
    ) -> None:
        self.source = source
        self.errors: dict[str, str] = {}
        self._indices = range(len(source)) if indices is None else indices
        self._read = lambda index: source.read_for_domain(index, value_range, min_decode_size)

    def map_images[T](self, function: Callable[[int, DecodedImage], T]) -> Iterator[tuple[int, T]]:
        """Yields each index with `function(index, image)`, in order. Threads prefetch results."""
        thread_count = min(os.process_cpu_count() or 1, _MAX_THREADS)
        with futures.ThreadPoolExecutor(thread_count) as pool:
            tasks = (
                pool.submit(lambda i: function(i, self._read(i)), index) for index in self._indices
            )
            queue = collections.deque(itertools.islice(tasks, 2 * thread_count))
            for index in console.show_progress(self._indices, unit="image"):
                queue.extend(itertools.islice(tasks, 1))
                try:
                    yield index, queue.popleft().result()
                except image_io.UnreadableImageError as error:
                    if len(self.source) == 1:
                        raise
                    self.errors[self.source.names[index]] = str(error)
                    console.log_warning(str(error))


class ImageWriter:
    """The output files of each image of a source, checked by the rule in `outputs`.

    A directory keeps its subdirectories and stems. Images that share a stem keep their input
    suffix too. A single image goes to `output` itself, if that has a suffix or is a stream.

    Args:
        source: The input images.
        output: The output directory or file.
        settings: The result of `outputs.hash_settings`.
        image_spec: The format of the output domain.
        stem_suffixes: An image has one output for each, with it appended to the stem.
        keeps_grid: Whether outputs have the input's pixel grid, and so its georeferencing.
        other_inputs: Further files that the command reads.
        keeps_format: Whether an output in a directory has its input's format, if that fits.

    Attributes:
        pending_indices: The images whose outputs are not all current.
    """

    def __init__(
        self,
        source: ImageSource,
        output: Path,
        settings: str,
        image_spec: ImageSpec,
        stem_suffixes: Sequence[str] = ("",),
        keeps_grid: bool = False,
        other_inputs: Sequence[Path] = (),
        keeps_format: bool = False,
    ) -> None:
        self._source, self._output = source, output
        self._suffixes = [
            source.get_output_suffix(index)
            if keeps_grid and not image_spec.value_range.is_float
            else get_default_suffix(image_spec)
            for index in range(len(source))
        ]
        if keeps_format:
            is_high_depth = image_spec.value_range.is_high_depth
            writable = image_encoding.TIFF_SUFFIXES if is_high_depth else image_encoding.SUFFIXES
            for index, name in enumerate(source.names):
                if (suffix := PurePosixPath(name).suffix).lower() in writable:
                    self._suffixes[index] = suffix
        if not _is_single_file(source, output):
            # A RAW file has no output, so it does not lengthen the name of its JPEG's output.
            indices = source.list_supported_indices()
            stems = _get_stems([source.names[index] for index in indices])
            self._paths: list[list[Path]] = [[] for _ in source.names]
            for index, stem in zip(indices, stems, strict=True):
                suffix = self._suffixes[index]
                self._paths[index] = [output / f"{stem}{end}{suffix}" for end in stem_suffixes]
        elif atomic.is_stream(output) and len(stem_suffixes) > 1:
            raise InputError(f"`output={output}` is a stream, which can take only one image.")
        else:
            self._paths = [[output.with_stem(output.stem + suffix) for suffix in stem_suffixes]]
            if output.suffix:
                self._suffixes = [output.suffix]
                image_encoding.check_format(
                    output, image_spec.value_range.dtype, image_spec.channels
                )
        _check_collisions(list(itertools.chain(*self._paths)), [*source.paths, *other_inputs])

        inputs = zip(self._paths, _get_input_ids(source), strict=True)
        self._output_set = outputs.OutputSet(
            {path: input_id for paths, input_id in inputs for path in paths}, settings
        )
        self.pending_indices = [
            index
            for index, paths in enumerate(self._paths)
            if not (paths and all(map(self._output_set.is_current, paths)))
        ]

    def get_result(self, reader: ParallelImageReader) -> JobResult:
        """Returns the result after `reader` has gone through `pending_indices`."""
        named_paths = zip(self._source.names, self._paths, strict=True)
        paths = [path for name, group in named_paths if name not in reader.errors for path in group]
        pending_count = len(self.pending_indices)
        done_count, skipped_count = (
            pending_count - len(reader.errors),
            len(self._source) - pending_count,
        )
        return JobResult(self._output, paths, done_count, skipped_count, reader.errors)

    def write_images(self, index: int, images: Iterable[AnyImage]) -> None:
        """Writes the outputs of one input image, in the order of `stem_suffixes`."""
        for path, image in zip(self._paths[index], images, strict=True):
            write_image(self._output_set, path, image, self._suffixes[index])


def write_image(
    output_set: outputs.OutputSet, path: Path, image: AnyImage, suffix: str | None = None
) -> None:
    """Writes one output, in the format of `suffix` or else of the suffix of `path`."""
    with output_set.write_file(path, durable=False, suffix=suffix) as temporary_path:
        image_io.write_image(temporary_path, image)


def make_stem_suffixes(count: int) -> list[str]:
    """Returns "_0", "_1" and so on for `count` outputs of an input, or "" for a single one."""
    return [f"_{name}" for name in make_index_names(count)] if count > 1 else [""]


def get_default_suffix(image_spec: ImageSpec) -> str:
    """Returns the suffix of a lossless format for a domain's images."""
    return ".tif" if image_spec.value_range.is_float else ".png"


def hash_source(source: ImageSource) -> str:
    """Returns a hash of a source's image names and content, for an output made from all of it."""
    hash_input = functools.cache(outputs.hash_input)  # The frames of a file share its hash.
    input_ids = console.show_progress(_get_input_ids(source), unit="image", desc="Hashing inputs")
    hashes = [hash_input(input_id) for input_id in input_ids]
    names = [unicodedata.normalize("NFC", name) for name in source.names]
    return outputs.hash_input(ascii(sorted(zip(names, hashes, strict=True))))


def _get_input_ids(source: ImageSource) -> Sequence[outputs.InputId]:
    if isinstance(source, directory_source.DirectorySource):
        return source.paths
    return [source.paths[0] if source.paths else source.compute_fingerprint()] * len(source)


def _is_single_file(source: ImageSource, output: Path) -> bool:
    """Returns whether `output` names a file. Raises `InputError` if it does not suit `source`."""
    is_directory_source = isinstance(source, directory_source.DirectorySource)
    input_path = Path(source.spec).resolve() if is_directory_source else None
    if input_path and input_path.is_dir() and output.resolve().is_relative_to(input_path):
        raise InputError(f"`output={output}` must be outside the input directory.")
    if output.is_dir():
        return False
    has_image_suffix = output.suffix.lower() in image_encoding.SUFFIXES
    if input_path and input_path.is_file():
        if len(source) == 1 and (output.suffix or atomic.is_stream(output)):
            if output.suffix and not has_image_suffix:
                raise InputError(
                    f"`output={output}` must be a directory or have an image suffix, as in .png."
                )
            return True
        if has_image_suffix:
            raise InputError(
                f"`output={output}` must be a directory: {source.spec} has {len(source)} frames."
            )
    if output.exists():
        raise InputError(f"`output={output}` is a file, and must be a directory.")
    return False


def _check_collisions(output_paths: Sequence[Path], input_paths: Sequence[Path]) -> None:
    inputs = {path.resolve() for path in set(input_paths)}
    targets = set()
    for path in output_paths:
        if (target := path.resolve()) in inputs:
            raise InputError(f"{path} is an input, and would be overwritten: change `output`.")
        if target in targets:
            raise InputError(f"Two inputs would both be written to {path}: rename one.")
        targets.add(target)


def _get_stems(names: Sequence[str]) -> list[str]:
    """Returns the names without suffix, except where a file system could then confuse two."""
    # A table may list paths outside its directory, and outputs must stay inside theirs.
    names = ["/".join(p for p in name.split("/") if p not in ("", "..")) for name in names]
    stems = [str(PurePosixPath(name).with_suffix("")) for name in names]
    keys = list(map(file_tree.make_key, stems))
    counts = collections.Counter(keys)
    return [stems[i] if counts[key] == 1 else names[i] for i, key in enumerate(keys)]
