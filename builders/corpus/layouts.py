"""The one loop that tries a builder's layouts on the files of a split."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source


class Layout(Protocol):
    def claim(self, corpus: Corpus, files: list[File]) -> Iterable[Source]: ...


def claim_sources(corpus: Corpus, files: Sequence[File], layouts: Sequence[Layout]) -> list[Source]:
    return [source for layout in layouts for source in layout.claim(corpus, list(files))]


def explain_no_layout(corpus: Corpus, files: Sequence[File]) -> str:
    return ""
