"""Paths and URLs as text. Each has forward slashes, and an archive counts as a folder."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from polycorpus.builders.corpus.file import is_url

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


def absolute(location: str | os.PathLike[str]) -> str:
    location = os.fspath(location).removeprefix("file://")
    if is_url(location):
        return location.rstrip("/")
    return Path(os.path.abspath(os.path.expanduser(location))).as_posix()


def is_absolute(path: str) -> bool:
    """Return whether the path is absolute on any system, such as the one that wrote a manifest."""
    return bool(_ABSOLUTE.match(path))


def join(folder: str, relative: str) -> str:
    scheme, separator, rest = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(rest, relative))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def parents(path: str) -> Iterator[str]:
    """Yield every folder above `path`, the nearest first."""
    folder = posixpath.dirname(path)
    while folder != path:
        yield folder
        path, folder = folder, posixpath.dirname(folder)


def folders_up_to(root: str, path: str) -> Iterator[str]:
    """Yield the folder of `path`, and then its parents as far as `root`."""
    folder = posixpath.dirname(path)
    yield folder
    while folder != root and is_within(folder, root):
        folder = posixpath.dirname(folder)
        yield folder


def as_path(reference: str) -> str:
    """Return the path that a manifest's cell spells, on whatever system it was written."""
    return reference.strip().replace("\\", "/").removeprefix("file://")
