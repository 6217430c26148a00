"""Which records are read, and which split each goes to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.splits import OfficialSplits
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.engine.usage import UsageTracker
from polycorpus.builders.formats.tables.table import NOT_THIS_TABLE
from polycorpus.builders.options import Options
from polycorpus.digest import hash_text
from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.reports import Doubt, Skip


class SplitAssignment(NamedTuple):
    """A record, or a skip, on its way to a split."""

    entry: Record | Skip
    split: str
    given_split: str
    source_number: int
    draw: float | None = None  # its group's number in [0, 1), where that chose the split


def group_draw(group: str, seed: int) -> float:
    return (hash_text(f"{seed}:{group}") >> 11) / 2**53


@dataclass
class SplitPlan:
    """The sources of each split that the user or the corpus gave, and the options that divide them further."""

    sources: dict[str, list[Source]]
    official: OfficialSplits | None
    named_splits: tuple[str, ...]
    options: Options
    selection: Selection
    usage: UsageTracker
    as_given: bool  # whether the user, and not the corpus, has named the splits
    arrange: Callable[[Iterator[SplitAssignment]], Iterator[SplitAssignment]] = iter

    def __post_init__(self) -> None:
        self._plain_folders = self.official.plain_folders() if self.official else set()
        if self.official and self.official.doubt:
            self.usage.doubt(self.official.doubt)
        if self.options.validation_fraction:
            taken = {*self.named_splits, *(self.sources if self.as_given else ())} & {
                "validation",
                "valid",
                "val",
                "dev",
            }
            taken |= {"validation"} & self._plain_folders
            if taken or "train" not in self.sources:
                has = f"already has a {min(taken)} split" if taken else "has no train split"
                raise OptionError(f"validation_fraction divides the train split, but this corpus {has}: leave it out.")

    @property
    def names(self) -> list[str]:
        drawn = ["validation"] if self.options.validation_fraction else []
        usual = {"train": 0, "validation": 1}
        return sorted(dict.fromkeys([*self.sources, *drawn, *self.named_splits]), key=lambda name: usual.get(name, 2))

    def feeding(self, split: str) -> list[str]:
        """The given splits whose records can end up in `split`."""
        if split in self.named_splits:
            return list(self.sources)
        return [split if split in self.sources else "train"]

    def everything(self) -> Iterator[SplitAssignment]:
        return chain.from_iterable(self.place(given, range(len(sources))) for given, sources in self.sources.items())

    def place(self, given: str, source_numbers: range) -> Iterator[SplitAssignment]:
        return self.arrange(self._place(given, source_numbers))

    def _place(self, given: str, source_numbers: range) -> Iterator[SplitAssignment]:
        remaining = self.options.limit
        for number in source_numbers:
            for entry in self._entries(given, self.sources[given][number]):
                yield self._placed(entry, given, number)
                # A note on what an option left out is not a source record.
                if remaining is not None and (not entry.continued if isinstance(entry, Record) else entry.fault):
                    remaining -= 1
                    if not remaining:
                        return

    def source_of(self, placed: SplitAssignment) -> Source:
        return self.sources[placed.given_split][placed.source_number]

    def unused(self) -> dict[str, str]:
        looked_at = self.selection.looked_at | set(self.official.columns.values() if self.official else ())
        sources = [source for sources in self.sources.values() for source in sources]
        return self.usage.unused(sources, looked_at, is_whole=not self.options.limit)

    def _read(self, given: str, source: Source) -> Iterator[Record | Skip]:
        if self.official is None:
            return iter(source.read())
        return self.official.entries(given, source, strays_are_faults=bool(self._plain_folders))

    def _entries(self, given: str, source: Source) -> Iterator[Record | Skip]:
        held_out = self._held_out if given == "train" else {}
        for entry in self._read(given, source):
            if isinstance(entry, Record):
                self.usage.read(source, entry)
                if entry.identity in held_out:
                    yield Skip(entry.source, "also held out", f"it is kept in {held_out[entry.identity]}", fault=False)
                else:
                    yield self.selection.apply(entry)
            elif isinstance(entry, Doubt):
                self.usage.doubt(entry)
            elif not (entry.reason == NOT_THIS_TABLE and is_note(entry.source)):
                self.usage.skipped(entry)
                yield entry

    @cached_property
    def _held_out(self) -> dict[str | None, str]:
        """The official split of each held-out record, by its identity. A corpus may list it for training too."""
        splits = [name for name in self.sources if is_held_out(name)] if self.official else []
        entries = ((entry, name) for name in splits for each in self.sources[name] for entry in self._read(name, each))
        return {entry.identity: name for entry, name in entries if isinstance(entry, Record) and entry.identity}

    def _placed(self, entry: Record | Skip, given: str, number: int) -> SplitAssignment:
        if isinstance(entry, Record):
            if entry.split:
                return SplitAssignment(entry, entry.split, given, number)
            if given == "train" and self.options.validation_fraction:
                draw = group_draw(entry.group, self.options.seed)
                split = "validation" if draw < self.options.validation_fraction else "train"
                return SplitAssignment(entry, split, given, number, draw)
        return SplitAssignment(entry, given, given, number)
