"""Common Voice: `clips/`, and tables that overlap. Those that are to be read are ordinary tables of turns.

`train.tsv`, `dev.tsv` and `test.tsv` are parts of `validated.tsv`. Its other clips repeat their speakers and sentences,
so they would leak the held-out ones. `invalidated.tsv` was voted down, and `other.tsv` has too few votes.
"""

import posixpath
from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.table import read_table
from polycorpus.builders.speech.turns import base_name
from polycorpus.errors import BadRecord, TransientError

_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
_REJECTED = ("invalidated.tsv", "other.tsv")
_ABOUT = ("reported.tsv", "clip_durations.tsv", "times.txt", "validated_sentences.tsv", "unvalidated_sentences.tsv")


def passed_over(listed: Iterable[File], *, official_splits: bool) -> set[File]:
    """The tables that are not to be read."""
    folders: dict[str, dict[str, File]] = {}
    for file in listed:
        if (name := base_name(file).lower()) in (*_SPLITS, "validated.tsv", *_REJECTED, *_ABOUT):
            folders.setdefault(posixpath.dirname(file.path), {})[name] = file
    unread: set[File] = set()
    for tables in folders.values():
        filled = {name for name, file in tables.items() if name not in _ABOUT and _has_clips(file)}
        if filled:
            has_splits = not filled.isdisjoint(_SPLITS) and (official_splits or "validated.tsv" not in filled)
            unread.update(
                file for name, file in tables.items() if name not in (_SPLITS if has_splits else ["validated.tsv"])
            )
    return unread


def _has_clips(file: File) -> bool:
    try:
        return any(read_table(file, lambda names: not names.isdisjoint({"client_id", "up_votes"})))
    except TransientError:
        raise
    except BadRecord:  # it is some other table, or its reader reports it
        return False
