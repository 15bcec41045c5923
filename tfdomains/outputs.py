"""The rule that decides, for every command, whether an output file may be replaced.

An output is replaced only if this package wrote it, from the same input, and nobody has changed
it since. The evidence is a hidden manifest in the output's directory, with one JSON line for each
write: the file name, and hashes of the content, the input and the settings. It holds no paths, so
it stays valid when inputs or outputs are moved or copied. A line is appended before its file is
renamed into position, so a kill at any point leaves a file that the manifest describes.
"""

import collections
import contextlib
import functools
import hashlib
import importlib.metadata
import json
import os
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfdomains import atomic, console
from tfdomains.errors import InputError

MANIFEST_NAME = ".tfdomains-outputs.jsonl"
_HASH_LENGTH = 32  # Hexadecimal digits of SHA-256.
_WRITE_BITS = 0o222

type InputId = Path | str
# (file name, content hash) -> input hash -> settings hashes.
type _Manifest = dict[tuple[str, str], dict[str, set[str]]]


class OutputSet:
    """The files that one command writes. Construct it before the work starts.

    Args:
        inputs: The input of each output path: a `Path`, which is identified by its content and
            hashed when first needed, or a string that identifies other data.
        settings: The result of `hash_settings`.

    Raises:
        InputError: An output cannot be written, or exists and may not be replaced.

    Example:
        settings = outputs.hash_settings(model, direction=direction)
        output_set = outputs.OutputSet({output_path: video_path}, settings)
        if output_set.is_current(output_path):
            return
        with output_set.write_file(output_path) as temporary_path:
            transcode_video(video_path, temporary_path)
    """

    def __init__(self, inputs: Mapping[Path, InputId], settings: str) -> None:
        self._inputs, self._settings = inputs, settings
        self._hash_input = functools.cache(hash_input)
        self._get_manifest = functools.cache(_read_manifest)
        self._check_directory = functools.cache(_find_directory_error)
        self._current: set[Path] = set()
        errors = []
        for path in console.show_progress(inputs, unit="file", desc="Checking outputs"):
            try:
                if self._check_output(path):
                    self._current.add(path)
            except InputError as error:
                errors.append(str(error))
        if errors:
            count = f" In all, {len(errors)} of {len(inputs)} outputs cannot be written."
            raise InputError(errors[0] + count * (len(errors) > 1))

    def is_current(self, path: Path) -> bool:
        """Returns whether `path` already holds the result for its input and these settings."""
        return path in self._current

    @contextlib.contextmanager
    def write_file(
        self, path: Path, durable: bool = True, suffix: str | None = None, complete: bool = True
    ) -> Iterator[Path]:
        """Yields a temporary path, and on success records it and moves it to `path`.

        Threads may write different paths. `durable` and `suffix` are those of `atomic.write_file`,
        which the caller may also use on the temporary path. With `complete=False`, the output
        never counts as current, so the next run repeats the work.
        """

        def record_file(temporary_path: Path) -> None:
            self._check_output(path)  # It may have been created or edited during the work.
            target = _follow_link(path)
            record = {
                "name": _normalize_name(target),
                "content": _hash_file(temporary_path),
                "input": self._hash_input(self._inputs[path]),
                "settings": self._settings if complete else "",
            }
            with (target.parent / MANIFEST_NAME).open("ab", buffering=0) as manifest:
                # The leading newline terminates a line that a crash truncated.
                manifest.write(b"\n" + json.dumps(record).encode())
                if durable:
                    os.fsync(manifest.fileno())

        with atomic.write_file(path, durable, suffix, record_file) as temporary_path:
            yield temporary_path

    def _check_output(self, path: Path) -> bool:
        """Raises `InputError` if `path` may not be written. Returns whether it is current."""
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a directory.")
        if atomic.is_stream(path):
            if atomic.find_descriptor(path) is None and not _is_writable(path):
                raise InputError(f"Cannot write {path}: it is read-only.")
            redirect_messages(path)
            return False
        target = _follow_link(path)
        if cause := self._check_directory(target.parent):
            raise InputError(f"Cannot write {path}: {cause}.")
        try:
            size = path.stat().st_size  # Also raises for a link loop or a name that is too long.
        except FileNotFoundError:
            return False
        if not _is_writable(path):
            raise InputError(f"Cannot write {path}: it is read-only.")
        if not size:  # As mktemp creates it: there is no content to lose.
            return False

        name, manifest = _normalize_name(target), self._get_manifest(target.parent)
        by_input = manifest.get((name, _hash_file(path)))
        if by_input is None:
            is_recorded = (name, "") in manifest
            cause = "was modified after it was written" if is_recorded else "is not a known output"
        elif (settings := by_input.get(self._hash_input(self._inputs[path]))) is None:
            cause = "is the output of a different input"
        else:
            return self._settings in settings
        raise InputError(f"{path} exists and {cause}: move or delete it, or use another path.")


def redirect_messages(output: Path) -> None:
    """Sends messages to stderr if `output` is stdout. `OutputSet` does so for later messages."""
    if output.exists() and atomic.find_descriptor(output) == atomic.STDOUT:
        console.reserve_stdout()


def hash_settings(model: Any = None, **options: Any) -> str:
    """Returns a hash of everything but the input that determines an output.

    Args:
        model: A Keras model or layer, whose weights and config are hashed, or None.
        **options: Values that JSON can encode, or whose `repr` is stable between processes.
    """
    config = None if model is None else model.get_config() | {"name": None}
    values = [importlib.metadata.version("tfdomains"), config, options]
    digest = hashlib.sha256(json.dumps(values, sort_keys=True, default=repr).encode())
    for weight in () if model is None else model.weights:
        digest.update(np.asarray(weight).tobytes())
    return digest.hexdigest()[:_HASH_LENGTH]


def hash_input(input_id: InputId) -> str:
    """Returns a hash of a file's content or of a string; "" for a file that cannot be read."""
    if isinstance(input_id, str):
        return hashlib.sha256(os.fsencode(input_id)).hexdigest()[:_HASH_LENGTH]
    try:
        return _hash_file(input_id)
    except OSError:  # The reader reports it, and continues with the other inputs.
        return ""


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_HASH_LENGTH]


def _read_manifest(directory: Path) -> _Manifest:
    """Returns the records. Each recorded name also has a key with an empty content hash."""
    manifest: _Manifest = collections.defaultdict(lambda: collections.defaultdict(set))
    with contextlib.suppress(FileNotFoundError), (directory / MANIFEST_NAME).open("rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # Blank or truncated.
                record = json.loads(line)
                manifest[record["name"], record["content"]][record["input"]].add(record["settings"])
                manifest[record["name"], ""] = {}
    return manifest


def _find_directory_error(directory: Path) -> str | None:
    """Returns the reason why no output can be created in `directory`, or None."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        return f"{existing} is not a directory"
    if not (_is_writable(existing) and os.access(existing, os.X_OK)):
        return f"the directory {existing} is not writable"
    manifest = directory / MANIFEST_NAME
    if manifest.exists() and not _is_writable(manifest):
        return f"its manifest {manifest} is not writable"
    return None


def _is_writable(path: Path) -> bool:
    # `os.access` alone is always true for root, the default user in a container.
    return bool(path.stat().st_mode & _WRITE_BITS) and os.access(path, os.W_OK)


def _follow_link(path: Path) -> Path:
    return path.resolve() if path.is_symlink() else path


def _normalize_name(path: Path) -> str:
    """Returns the name in NFC, because a copy between file systems can change the form."""
    return unicodedata.normalize("NFC", path.name)
