"""Copies of input files that the cache keeps in a handier form, such as an unpacked tar or a genome's bases."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.stamps import local_stamp, read_hash, remembered_hash
from polycorpus.digest import digest
from polycorpus.errors import TransientError
from polycorpus.seal import is_intact, write_manifest


def kept_copy(file: File, parent: Path, fill: Callable[[Path], None], version: int = 1) -> Path:
    """Return the folder that holds the copy. It is named after a local file's content, and made anew if damaged.

    Args:
        file: The original.
        parent: The folder for this sort of copy, directly inside the scratch folder.
        fill: Writes the copy into an empty folder.
        version: The version of the copy's format.
    """
    stamp = _stored_stamp(file)
    content = None if stamp is None else remembered_hash(file.stored, stamp, parent.parent)
    folder = parent / digest(version, file.member, content or [file.path, file.stamp])
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if is_intact(folder):
            return folder
        partial = folder.with_suffix(".part")  # a running build may be reading the old copy
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            fill(partial)
            if content and local_stamp(file.stored) != stamp and read_hash(file.stored) != content:
                raise TransientError("file changed while it was read", "load again once it is written", file.name)
            write_manifest(partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def _stored_stamp(file: File) -> str | None:
    """Return the stamp of the local file that holds this one: itself, its archive, or its copy in the cache."""
    if is_url(file.stored):
        return None
    return file.stamp if file.stored == file.path else local_stamp(file.stored)
