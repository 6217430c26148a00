"""The one pass over a corpus before its first row is made."""

from collections.abc import Callable, Iterable, Iterator

from polycorpus.builders.corpus.records import Record, Source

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
