"""Telling whether a folder of the cache still holds what was written to it.

The seal lists each file's size, times and checksum. A check costs one `stat` a file: only a file whose times have
moved, as in a copied cache, is read again.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import xxhash

from polycorpus.digest import digest_bytes

_SEAL = "seal.json"


def write_manifest(folder: Path) -> None:
    """Mark the files now in `folder` as whole. Files that are added later are no part of it."""
    paths = [path for path in folder.iterdir() if path.name != _SEAL]
    write_checked(folder / _SEAL, {path.name: [_status(path), checksum(path)] for path in paths})


def is_intact(folder: Path) -> bool:
    """Return whether the files that `write_manifest` listed are all there, and unchanged."""
    sealed = read_checked(folder / _SEAL)
    if sealed is None:
        return False
    moved = {}
    try:
        for name, (status, expected) in sealed.items():
            path = os.path.join(folder, name)
            now = _status(path)
            if now != status:
                if now[0] != status[0] or checksum(path) != expected:
                    return False
                moved[name] = [now, expected]
    except OSError:
        return False
    if moved:
        with suppress(OSError):  # which only costs the next check the same time
            write_checked(folder / _SEAL, sealed | moved)
    return True


def sealed_checksums(folder: Path) -> dict[str, str]:
    return {name: expected for name, (_, expected) in (read_checked(folder / _SEAL) or {}).items()}


def checksum(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def write_checked(path: Path, value: Any) -> None:
    """Write JSON that holds its own checksum, all at once."""
    content = json.dumps(value).encode()
    partial = path.with_name(f".{uuid4().hex}")
    try:
        partial.write_bytes(b'["%s",%s]' % (digest_bytes(content).encode(), content))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_checked(path: Path) -> Any:
    """Return what `write_checked` wrote; None if it is gone or damaged."""
    try:
        head, _, rest = path.read_bytes().partition(b",")
    except OSError:
        return None
    return json.loads(rest[:-1]) if head == b'["%s"' % digest_bytes(rest[:-1]).encode() else None


def _status(path: str | Path) -> list[int]:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]  # no program can set the last one back
