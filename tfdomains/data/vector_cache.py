"""A per-user cache of float32 vectors, which runs and processes share."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import platformdirs

from tfdomains import console

_DIRECTORY_VARIABLE = "TFDOMAINS_CACHE_DIR"
_LOCK_TIMEOUT_SECONDS = 60
_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, value BLOB)"


class VectorCache:
    """Maps keys within `namespace` to vectors. A cache that cannot be used is only a warning."""

    def __init__(self, namespace: str) -> None:
        directory = os.environ.get(_DIRECTORY_VARIABLE) or platformdirs.user_cache_dir("tfdomains")
        self._path = Path(directory, "features.sqlite").expanduser()
        self._namespace, self._is_usable = namespace, True

    def read_vectors(self, keys: Iterable[str]) -> dict[str, np.ndarray]:
        """Returns the vectors of the keys that are present."""
        vectors, query = {}, "SELECT value FROM vectors WHERE key = ?"
        with self._disable_on_error(), self._connect() as connection:
            for key in keys:
                if row := connection.execute(query, [f"{self._namespace}/{key}"]).fetchone():
                    vectors[key] = np.frombuffer(row[0], "<f4")
        return vectors

    def write_vectors(self, vectors: Mapping[str, np.ndarray]) -> None:
        rows = [(f"{self._namespace}/{k}", v.astype("<f4").tobytes()) for k, v in vectors.items()]
        with self._disable_on_error(), self._connect() as connection:
            connection.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)

    @contextlib.contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        if self._is_usable:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        location = self._path if self._is_usable else ":memory:"
        connection = sqlite3.connect(location, timeout=_LOCK_TIMEOUT_SECONDS)
        with contextlib.closing(connection), connection:
            connection.execute(_SCHEMA)
            yield connection

    @contextlib.contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._is_usable = False
            console.log_warning(
                f"Features are not cached in {self._path}: {error}. Delete that file, or set "
                f"{_DIRECTORY_VARIABLE} to a writable directory."
            )
