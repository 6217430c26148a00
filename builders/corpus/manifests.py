"""Folders of media whose text is in manifests or in a same-stem `.txt`: which file is which."""

import posixpath
from collections.abc import Callable, Iterable
from typing import TypeVar

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import transform_hint
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.formats.tables.table import NOT_THIS_TABLE, NotThisTable
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Skip

Layout = TypeVar("Layout")
Pair = tuple[File | None, File | None]  # media, text


def find_sidecars(media: Iterable[File], listed: Iterable[File]) -> dict[str, File]:
    """Each `.txt` that has the name of a media file, by the stem of its path."""
    stems = {stem(file.path) for file in media}
    return {stem(file.path): file for file in listed if file.suffix == ".txt" and stem(file.path) in stems}


def lone_texts(texts: Iterable[File], sidecars: dict[str, File]) -> list[File]:
    """Those that lie among sidecars, and so have probably lost their media."""
    folders = set(map(posixpath.dirname, sidecars))
    among = (file for file in texts if posixpath.dirname(file.path) in folders)
    return [file for file in among if stem(file.path) not in sidecars and not is_note(file)]


def find_manifests(
    candidates: Iterable[File], layout_of: Callable[[File], Layout], needs: str, *, required: bool
) -> tuple[dict[File, Layout], list[Skip]]:
    """The layout of each manifest, and the faults of the other candidates. With none that is `required`, it raises."""
    layouts: dict[File, Layout] = {}
    unread: list[Skip] = []
    candidates = list(candidates)
    for file in candidates:
        try:
            layouts[file] = layout_of(file)
        except NotThisTable as error:
            # A .txt or .json of another shape is more likely a note or some program's settings than a faulty manifest.
            if file.suffix != ".txt" and not is_note(file):
                unread.append(Skip(error.source, error.reason, f"{error.detail}; {needs}", file.suffix != ".json"))
        except TransientError:
            raise
        except BadRecord as error:
            if not (file.suffix == ".txt" and is_note(file)):
                unread.append(as_skip(error, file.name))
    if required and unread and not layouts:
        first = max(unread, key=lambda skip: skip.fault)
        lacks_columns = first.reason == NOT_THIS_TABLE
        hint = transform_hint([file for file in candidates if file.name == first.source and lacks_columns])
        raise BadRecord(first.reason, first.detail + hint, first.source)
    return layouts, [skip for skip in unread if skip.fault]
