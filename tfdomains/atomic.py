"""Atomic creation of files and directories: a reader sees all of the content or none."""

import contextlib
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import filelock

from tfdomains.errors import InputError

_TEMPORARY_PREFIX = ".partial-"
STDOUT, _STDERR = 1, 2


@contextlib.contextmanager
def write_file(
    path: Path,
    durable: bool = True,
    suffix: str | None = None,
    before_replace: Callable[[Path], None] | None = None,
) -> Iterator[Path]:
    """Yields a hidden temporary path, whose content becomes that of `path` on success.

    An existing file keeps its mode. Symbolic links and streams (see `is_stream`) are written
    through. Errors name `path`, never the temporary path.

    Args:
        path: The destination. Missing parent directories are created.
        durable: Whether to `fsync` before the rename, so that a power failure cannot truncate it.
        suffix: The suffix of the temporary path; `path.suffix` by default.
        before_replace: Called with the complete temporary file, unless `path` is a stream.
    """
    suffix = path.suffix if suffix is None else suffix
    if is_stream(path):
        with tempfile.TemporaryDirectory() as directory:
            temporary_path = Path(directory, f"{_TEMPORARY_PREFIX}stream{suffix}")
            with _rename_in_errors(temporary_path, path):
                yield temporary_path
                _copy_to_stream(temporary_path, path)
        return
    target = path.resolve() if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    checksum = zlib.crc32(os.fsencode(target.name))
    temporary_path = target.with_name(f"{_TEMPORARY_PREFIX}{checksum:x}{suffix}")
    with _rename_in_errors(temporary_path, path):
        try:
            yield temporary_path
            if durable:
                _sync_file(temporary_path)
            if before_replace:
                before_replace(temporary_path)
            with contextlib.suppress(FileNotFoundError, PermissionError):  # FAT has no modes.
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_file(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


@contextlib.contextmanager
def create_directory(path: Path) -> Iterator[Path]:
    """Yields a hidden directory. On success, syncs its files and renames it to `path`."""
    target = path.resolve() if path.is_symlink() else path
    target.parent.mkdir(parents=True, exist_ok=True)
    with _rename_in_errors(target.with_name(_TEMPORARY_PREFIX), path):
        parent = tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=target.parent)
    temporary_path = Path(parent.name, "directory")  # The parent has mode 700, not the umask's.
    with parent, _rename_in_errors(temporary_path, path):
        temporary_path.mkdir()
        yield temporary_path
        for file in filter(Path.is_file, temporary_path.rglob("*")):
            _sync_file(file)
        temporary_path.rename(target)


@contextlib.contextmanager
def lock_directory(path: Path, busy_message: str) -> Iterator[None]:
    """Creates and locks `path`. Raises `InputError(busy_message)` if another process holds it."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(busy_message) from None
    with lock:
        yield


def remove_temporary_files(directory: Path) -> None:
    """Recursively deletes the temporary files of killed writers. No writer may be running."""
    for path in filter(Path.is_file, directory.rglob(f"{_TEMPORARY_PREFIX}*")):
        path.unlink()


def is_stream(path: Path) -> bool:
    """Returns whether `path` is a FIFO, a device or an open descriptor such as /dev/stdout."""
    if not path.exists() or path.is_dir():
        return False
    return not stat.S_ISREG(path.stat().st_mode) or find_descriptor(path) is not None


def find_descriptor(path: Path) -> int | None:
    """Returns the descriptor that `path` refers to, if it is stdout, stderr or /dev/fd/N."""
    status = path.stat()
    candidates = [STDOUT, _STDERR]
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        candidates.append(int(path.name))
    for descriptor in candidates:
        with contextlib.suppress(OSError):  # The descriptor may be closed.
            if os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def _copy_to_stream(source: Path, path: Path) -> None:
    # Opening /dev/stdout again would truncate a file that the shell opened for appending.
    descriptor = find_descriptor(path)
    destination = path if descriptor is None else os.dup(descriptor)
    with source.open("rb") as reader, open(destination, "wb") as writer:
        shutil.copyfileobj(reader, writer)


@contextlib.contextmanager
def _rename_in_errors(temporary_path: Path, path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        message = str(error).replace(str(temporary_path), str(path))
        if temporary_path.name.startswith(_TEMPORARY_PREFIX):
            message = message.replace(temporary_path.name, path.name)
        error.args = (message,)
        raise
    except OSError as error:
        # A failed write(), as on a full disk, has no filename.
        if error.errno and (not error.filename or _TEMPORARY_PREFIX in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
