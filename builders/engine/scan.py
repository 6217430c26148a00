"""The one pass over a corpus before its first row is made."""

from collections.abc import Callable, Iterable, Iterator
from itertools import repeat

from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.split_finder import SplitFinder
from polycorpus.builders.engine.usage import UsageTracker
from polycorpus.evaluation import is_held_out
from polycorpus.reports import Doubt

Observer = Callable[[Source, Record], bool]  # returns whether it needs to see more records


class Scan(Iterator[Record]):
    """The records of all the splits, before `where` and `exclude` leave any out.

    It reads only as far as it is asked to. The engine's observers see each record that the builder's survey takes,
    and `finish` then reads on for those that need more.
    """

    def __init__(self, records: Iterable[tuple[Source, Record]], observers: Iterable[Observer] = ()) -> None:
        self.source: Source | None = None  # of the latest record
        self.is_complete = False  # whether the last record has been read
        self._records = iter(records)
        self._observers = list(observers)

    def __next__(self) -> Record:
        try:
            source, record = next(self._records)
        except StopIteration:
            self.is_complete = True
            raise
        self.source = source
        if self._observers:
            self._observers = [observer for observer in self._observers if observer(source, record)]
        return record

    def finish(self) -> None:
        """Read on until no observer needs more."""
        while self._observers and not self.is_complete:
            next(self, None)


def source_records(
    sources: Iterable[Source], finder: SplitFinder | None, usage: UsageTracker | None, held_out_marks: dict[str, str]
) -> Iterator[tuple[Source, Record]]:
    """Yield every record for the scan, before any option leaves it out.

    On the way, `finder` sees the marks of the official splits, any `usage` gets the readers' questions, and
    `held_out_marks` gets the mark of each held-out record, by its identity.
    """
    for source in sources:
        entries = zip(repeat(""), source.read()) if finder is None else finder.entries(source)
        for mark, entry in entries:
            if isinstance(entry, Doubt):
                if usage is not None:
                    usage.doubt(entry)
            elif isinstance(entry, Record):
                if mark and entry.identity and is_held_out(mark):
                    held_out_marks[entry.identity] = mark
                yield source, entry


def skimmed_records(sources: Iterable[Source]) -> Iterator[tuple[Source, Record]]:
    """Yield what the sources offer a survey in place of all their records."""
    for source in sources:
        for entry in (source.skim or source.read)():
            if isinstance(entry, Record):
                yield source, entry
