"""What the layouts with a line for each clip share."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.rewriting import row_turn, turn_source, utterances
from polycorpus.builders.speech.turns import Clip
from polycorpus.reports import Skip


class ClipList(ManifestLayout):
    """A list whose lines begin with a clip's id. A subclass defines `accepts` and `read`."""

    SUFFIXES: ClassVar[tuple[str, ...]] = (".txt",)

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def accepts(self, file: File) -> bool:
        raise NotImplementedError

    def read(self, manifest: File) -> Iterator[Record | Skip]:
        raise NotImplementedError

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if not self.accepts(file):
            return None
        return turn_source(self.finder, file.name, partial(self.read, file), "original")

    def records(
        self, manifest: File, place: str, cells: dict[str, str], clip: Clip, *, id: str, group: str
    ) -> Iterator[Record | Skip]:
        """Yield the records of one line."""
        row = object_row(cells, place, manifest)
        row.is_text = True
        return utterances(row_turn(row, clip), row, manifest, self.finder, id=id, group=group)


def keyed_lines(file: File) -> Iterator[tuple[str, str, str]]:
    """Yield the place, the first word and the rest of each line that is not blank."""
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            key, *rest = line.strip().split(maxsplit=1)
            yield f"{file.name}:{number}", key, "".join(rest)
