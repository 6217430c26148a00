"""Common Voice: `clips/`, and tables that overlap. Those that are to be read are ordinary tables of turns.

`train.tsv`, `dev.tsv` and `test.tsv` are parts of `validated.tsv`. Its other clips repeat their speakers and sentences,
so they would leak the held-out ones. `invalidated.tsv` was voted down, and `other.tsv` has too few votes.
"""

import posixpath
from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.table import read_table
from polycorpus.builders.speech.layouts.headers import as_written
from polycorpus.builders.speech.turns import base_name
from polycorpus.errors import BadRecord, TransientError

_SPLITS = ("train.tsv", "dev.tsv", "test.tsv")
_REJECTED = ("invalidated.tsv", "other.tsv")
_ABOUT = ("reported.tsv", "clip_durations.tsv", "times.txt", "validated_sentences.tsv", "unvalidated_sentences.tsv")


class CommonVoice:
    """Keeps the tables that are not to be read from the other layouts."""

    def __init__(self, *, official_splits: bool) -> None:
        self.official_splits = official_splits

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        if len(files.given) == 1:  # a table that the user gives alone is read, whatever its name
            return
        folders: dict[str, dict[str, File]] = {}
        for file in files.with_suffix(".tsv", ".txt"):
            name = base_name(file).lower()
            if name.startswith("ss-reported-audios-"):  # Spontaneous Speech has left these clips out of its table
                files.take([file])
            elif name in (*_SPLITS, "validated.tsv", *_REJECTED, *_ABOUT):
                folders.setdefault(posixpath.dirname(file.path), {})[name] = file
        for tables in folders.values():
            filled = {name for name, file in tables.items() if name not in _ABOUT and _has_clips(file)}
            if not filled:
                continue
            has_splits = not filled.isdisjoint(_SPLITS) and (self.official_splits or "validated.tsv" not in filled)
            wanted = _SPLITS if has_splits else ("validated.tsv",)
            files.take(file for name, file in tables.items() if name not in wanted)

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterable[Source]:
        return ()


def _has_clips(file: File) -> bool:
    try:
        return any(read_table(as_written(file), lambda names: not names.isdisjoint({"client_id", "up_votes"})))
    except TransientError:
        raise
    except BadRecord:  # it is some other table, or its reader reports it
        return False
