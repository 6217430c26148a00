"""Telling whether a local file has changed, as git does: by its status first, and by its content where that differs.

A stamp holds the size, both times and the inode. No program can set the ctime back, so an equal stamp means equal
content. A different stamp may mean only a `touch`, a copy or a remount, and then the content's hash decides.
"""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from polycorpus.digest import digest, digest_bytes
from polycorpus.seal import read_checked, write_checked
from polycorpus.store import FOLDER

_SECOND = 10**9
_TICK = _SECOND // 50  # kernels stamp files from a clock that moves every 1 to 16 ms
_COARSE_TICK = 2 * _SECOND + _TICK  # of file systems that keep whole seconds, or even ones
_BLOCK = 2**20
_REMEMBERED_BYTES = 2**25  # from this size, a hash is kept for every build that needs it

SeenFiles = dict[str, tuple[str, str | None]]  # by path: the stamp, and the hash if the file was read whole
_listeners: dict[int, SeenFiles] = {}


def local_status(path: str) -> tuple[int, str] | None:
    """Return a regular file's size and stamp, or None if there is no such file.

    A second write within one tick of the file system's clock leaves the same stamp, which git calls "racily clean".
    So this waits for that tick to end: any write after the call gives another stamp.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    changed = status.st_ctime_ns
    tick = _TICK if changed % _SECOND else _COARSE_TICK
    age = time.time_ns() - changed
    if -tick < age < tick:
        time.sleep((tick - max(age, 0)) / _SECOND)
    return status.st_size, f"{status.st_size}:{status.st_mtime_ns}:{changed}:{status.st_ino}"


def local_stamp(path: str) -> str | None:
    status = local_status(path)
    return None if status is None else status[1]


def stamped_size(stamp: str) -> int:
    return int(stamp.partition(":")[0])


def without_inode(stamp: str) -> str:
    """Return the part of a stamp that a remount leaves alone."""
    return stamp.rpartition(":")[0]


def content_hash(path: str, stamp: str, scratch: Path) -> str | None:
    """Return the hash of a file that has this stamp, or None if it cannot be read."""
    return read_hash(path) if stamped_size(stamp) < _REMEMBERED_BYTES else remembered_hash(path, stamp, scratch)


def remembered_hash(path: str, stamp: str, scratch: Path) -> str | None:
    """Return `content_hash`, and keep it in the cache for as long as the file has this stamp."""
    record = scratch / FOLDER / "hashes" / digest(path)
    known = read_checked(record)
    if known and known["stamp"] == stamp:
        return str(known["hash"])
    before = local_stamp(path)
    found = read_hash(path)
    if found and local_stamp(path) == before:
        with suppress(OSError):  # which only costs the next load the same time
            record.parent.mkdir(parents=True, exist_ok=True)
            write_checked(record, {"stamp": stamp, "hash": found})
    return found


def read_hash(path: str) -> str | None:
    hasher = xxhash.xxh3_128()
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # `open` would double a small file's time
        try:
            while block := os.read(descriptor, _BLOCK):
                hasher.update(block)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return hasher.hexdigest()


@contextmanager
def noting_reads(seen: SeenFiles) -> Iterator[None]:
    """Note in `seen` the files that are opened inside the block, so that a build need not read them twice."""
    _listeners[id(seen)] = seen
    try:
        yield
    finally:
        del _listeners[id(seen)]


def note_read(path: str, stamp: str, content: bytes | None = None) -> None:
    """Tell `noting_reads` that a file was opened, or that all of it was read."""
    for seen in list(_listeners.values()):
        if content is not None:
            seen[path] = stamp, digest_bytes(content)
        elif path not in seen:
            seen[path] = stamp, None
