"""An output directory whose content is hidden until it is complete."""

import contextlib
import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from tfdomains import atomic, outputs
from tfdomains.data.annotations.file_tree import make_key
from tfdomains.errors import InputError
from tfinvauto.augmentation import plan

STAGING_NAME = ".incomplete"
_PACKED_MANIFESTS_NAME = ".tfdomains-outputs.json"
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini")


class StagedDirectory:
    """Files are written to `staging`, which is inside `path` because that may be a mount point.

    Between jobs, the manifests of `outputs` are packed into one file at the top, because many
    data loaders take every entry of an image directory for an image.

    Args:
        path: The output directory.
        names: The relative paths of all files that it is to hold.
    """

    def __init__(self, path: Path, names: Collection[str]) -> None:
        self.path, self.staging = path, path / STAGING_NAME
        self._names = names
        self._directories = {str(PurePosixPath(name).parent) for name in names}
        self._entries = {name.partition("/")[0] for name in names}

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """Locks the directory. Raises `InputError` if it is in use, or holds other files."""
        self._check_other_files()
        with atomic.lock_directory(self.path, f"Another process is writing to {self.path}."):
            atomic.remove_temporary_files(self.staging)
            self._unpack_manifests()
            try:
                yield
            finally:
                self._pack_manifests()

    def locate_file(self, name: str) -> Path:
        """Returns the current path of a file: the published one, or else the staged one."""
        path = self.path / name
        return path if os.path.lexists(path) else self.staging / name

    def retract_files(self) -> None:
        """Moves a previous result to `staging`, starting with the files at the top."""
        self._move_entries(self.path, self.staging, files_first=True)

    def publish_files(self) -> None:
        """Moves the result out of `staging`, ending with the files at the top."""
        self._move_entries(self.staging, self.path, files_first=False)

    def _move_entries(self, source: Path, destination: Path, files_first: bool) -> None:
        self._pack_manifests()
        destination.mkdir(exist_ok=True)
        paths = [source / name for name in sorted(self._entries) if (source / name).exists()]
        for path in sorted(paths, key=Path.is_file, reverse=files_first):
            path.rename(destination / path.name)
        self._unpack_manifests()

    def _check_other_files(self) -> None:
        """Any other image or label would silently become part of the data set."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"`output={self.path}` is a file, and must be a directory.")
        keys = set(map(make_key, self._names))
        for root in self.path, self.staging:
            for directory, children, files in root.walk():
                children[:] = [name for name in children if not name.startswith(".")]
                for name in files:
                    is_ignored = name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES
                    key = make_key((directory / name).relative_to(root).as_posix())
                    if not (is_ignored or plan.is_cache_file(name) or key in keys):
                        raise InputError(
                            f"{directory / name} is not part of the data set that this `input` "
                            "and `count` give: use a new or empty directory as `output`."
                        )

    def _read_packed_manifests(self) -> dict[str, list[str]]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads((self.path / _PACKED_MANIFESTS_NAME).read_bytes()))
        return {}

    def _list_manifests(self) -> Iterator[tuple[str, Path]]:
        for root in self.path, self.staging:
            for name in self._directories:
                if (root / name).is_dir():
                    yield name, root / name / outputs.MANIFEST_NAME

    def _unpack_manifests(self) -> None:
        packed = self._read_packed_manifests()
        for name, path in self._list_manifests():
            if name in packed:
                with path.open("a") as file:  # A killed job may have left newer records.
                    file.writelines(f"\n{line}" for line in packed[name])

    def _pack_manifests(self) -> None:
        packed = self._read_packed_manifests()
        manifests = [(name, path) for name, path in self._list_manifests() if path.exists()]
        for name, path in manifests:
            packed[name] = sorted({*packed.get(name, ()), *path.read_text().splitlines()} - {""})
        if manifests:
            atomic.write_text(self.path / _PACKED_MANIFESTS_NAME, json.dumps(packed))
        for _, path in manifests:
            path.unlink()
        with contextlib.suppress(OSError):  # It is empty only once everything is published.
            self.staging.rmdir()
