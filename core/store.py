"""Costly results, such as a clip's codes, kept by content and processor so that no build computes them twice.

They lie in one SQLite file, each committed as soon as it is made. A connection lasts for one chunk of records, so
none is open at a fork. The journal is a rollback journal, since WAL cannot serve several machines.
"""

import sqlite3
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from errno import EDQUOT, EFBIG, ENOSPC
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

from polycorpus.digest import digest_bytes
from polycorpus.errors import CorpusError, CorpusWarning

FOLDER = "results"
_FILE = "results-1.sqlite3"  # the number is the format's version
_TABLE = "CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, checksum TEXT, value BLOB)"
_WAIT_SECONDS = 60.0  # for another build's write to end
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)  # a quota or a size limit gives the second
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _described(value: np.ndarray | str | int) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.shape, digest_bytes(np.ascontiguousarray(value))
    return value


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT, EFBIG)


@contextmanager
def disk_full_errors(cache_root: Path) -> Iterator[None]:
    """Say what to do when a write inside the block finds the disk full."""
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise CorpusError(
            f"No space left on the disk of the cache, {cache_root} ({error.strerror}). Free some (`polycorpus cache` "
            "shows what it holds) and load again: what was encoded or downloaded so far is kept."
        ) from error


class Store:
    """The results of one processor, which is given by its fingerprint."""

    def __init__(self, scratch: Path, processor: str) -> None:
        self.scratch = scratch
        self.processor = processor
        self.path = scratch / FOLDER / _FILE
        self.usable = True
        self._database: sqlite3.Connection | None = None
        self._lock = RLock()  # a codec's threads share the connection

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.scratch, self.processor)

    def close(self) -> None:
        """Close the database. The next statement opens it again."""
        with self._lock:
            if self._database is not None:
                self._database.close()
                self._database = None

    def remembered(
        self, make: Callable[[], bytes], inputs: Sequence[np.ndarray | str | int], scope: str | None
    ) -> bytes:
        """Return the stored result for these inputs, or else make and store it."""
        key = self.key(inputs, scope)
        value = self.get(key)
        if value is None:
            value = make()
            self.put(key, value)
        return value

    def key(self, inputs: Sequence[np.ndarray | str | int], scope: str | None) -> str:
        return digest_bytes(ascii([scope or self.processor, *map(_described, inputs)]).encode())

    def get(self, key: str) -> bytes | None:
        found = self._run("SELECT checksum, value FROM results WHERE key = ?", key)
        return found[1] if found and isinstance(found[1], bytes) and found[0] == _checksum(key, found[1]) else None

    def put(self, key: str, value: bytes) -> None:
        self._run("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", key, _checksum(key, value), value)

    def _run(self, statement: str, *values: Any) -> Any:
        """Return the first row of the answer. Short of a full disk, a store that fails costs only time."""
        if not self.usable:
            return None
        try:
            with self._lock:
                return next(iter(self._opened().execute(statement, values).fetchall()), None)
        except (sqlite3.Error, OSError) as error:
            self.close()
            code = getattr(error, "sqlite_errorcode", 0)
            if code in _NO_ROOM or is_disk_full(error):
                raise OSError(ENOSPC, str(error)) from error
            if code & 0xFF in _DAMAGED:
                self.path.unlink(missing_ok=True)
                message = f"{self.path} was damaged ({error}), and starts anew."
            else:
                self.usable = False
                message = f"Cannot use {self.path} ({error}), so the next build will encode everything again."
            warnings.warn(message, CorpusWarning, stacklevel=2)
            return None

    def _opened(self) -> sqlite3.Connection:
        if self._database is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(self.path, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            # The journal alone survives a killed process. What a power cut damages fails its checksum.
            # Making and removing its file would take most of each commit's time.
            self._database.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST; {_TABLE}")
        return self._database


def _checksum(key: str, value: bytes) -> str:
    return digest_bytes((key + digest_bytes(value)).encode())
