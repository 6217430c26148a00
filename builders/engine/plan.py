"""Which records are read, and which split each goes to."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.splits import OfficialSplits
from polycorpus.builders.engine.replay import Recording
from polycorpus.builders.engine.selection import Selection
from polycorpus.builders.engine.usage import UsageTracker
from polycorpus.builders.formats.tables.table import NOT_THIS_TABLE
from polycorpus.builders.options import Options
from polycorpus.digest import hash_text
from polycorpus.errors import OptionError
from polycorpus.evaluation import Tier, is_held_out, split_tier
from polycorpus.reports import Doubt, Skip

_VALIDATION_NAMES = {"validation", "valid", "val", "dev"}
# How much of the later splits may wait in memory, to spare a manifest one pass for each split.
_WAITING_ENTRIES = 200_000
_WAITING_BYTES = 2**28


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

    sources: dict[str, list[Source]]  # with official splits, one source may serve several
    all_sources: list[Source]  # each once, in the corpus's order
    official: OfficialSplits | None
    named_splits: tuple[str, ...]
    options: Options
    selection: Selection
    usage: UsageTracker
    as_given: bool  # whether the user, and not the corpus, has named the splits
    arrange: Callable[[Iterator[SplitAssignment]], Iterator[SplitAssignment]] = iter
    held_out_splits: dict[str, str] | None = None  # by a record's identity, if the scan has read to the end

    def __post_init__(self) -> None:
        self.recording: Recording[SplitAssignment] = Recording()
        self._plain_folders = self.official.plain_folders() if self.official else set()
        if self.official and self.official.doubt:
            self.usage.doubt(self.official.doubt)
        if self.options.validation_fraction:
            self._check_train_can_be_divided()

    def _check_train_can_be_divided(self) -> None:
        given = set(self.sources) if self.as_given else set()
        taken = (given.union(self.named_splits) & _VALIDATION_NAMES) | ({"validation"} & self._plain_folders)
        if taken or "train" not in self.sources:
            has = f"already has a {min(taken)} split" if taken else "has no train split"
            raise OptionError(f"validation_fraction divides the train split, but this corpus {has}: leave it out.")

    @property
    def names(self) -> list[str]:
        drawn = ["validation"] if self.options.validation_fraction else []
        usual = {"train": 0, "validation": 1}
        return sorted(dict.fromkeys([*self.sources, *drawn, *self.named_splits]), key=lambda name: usual.get(name, 2))

    @property
    def tiers(self) -> list[Tier]:
        """How firmly each of `names` is held out."""
        drawn = "validation" if self.options.validation_fraction else None
        return [split_tier(name, is_drawn=name == drawn) for name in self.names]

    def feeding(self, split: str) -> list[str]:
        """Return the given splits whose records can end up in `split`."""
        if split in self.named_splits:
            return list(self.sources)
        return [split if split in self.sources else "train"]

    def everything(self) -> Iterator[SplitAssignment]:
        """Yield the entries of all the splits. Those of one split come in the corpus's order."""
        recorded = self.recording.take()
        if recorded is not None:
            return recorded
        shares_sources = sum(map(len, self.sources.values())) > len(self.all_sources)
        if not shares_sources:
            return chain.from_iterable(map(self._place_split, self.sources))
        if self.arrange is iter and not self.options.limit:
            return self._place_in_one_pass()
        return self._place_split_by_split()

    def everything_recorded(self) -> Iterator[SplitAssignment]:
        """Yield `everything`. If all of it is read, and it is small, the next pass takes it from memory."""
        kept: deque[SplitAssignment] = deque()
        count = weight = 0
        for placed in self.everything():
            count += 1
            weight += placed.entry.weight if isinstance(placed.entry, Record) else 0
            if count <= _WAITING_ENTRIES and weight <= _WAITING_BYTES:
                kept.append(placed)
            else:
                kept.clear()
            yield placed
        if len(kept) == count:
            self.recording.items = kept

    def place(self, given: str, source_numbers: range) -> Iterator[SplitAssignment]:
        """Yield the entries that some sources have for one given split."""
        return self.arrange(self._place(given, source_numbers))

    def source_of(self, placed: SplitAssignment) -> Source:
        return self.sources[placed.given_split][placed.source_number]

    def unused(self) -> dict[str, str]:
        looked_at = self.selection.looked_at | set(self.official.columns.values() if self.official else ())
        return self.usage.unused(self.all_sources, looked_at, is_whole=not self.options.limit)

    def _place(self, given: str, source_numbers: range) -> Iterator[SplitAssignment]:
        remaining = self.options.limit
        for number in source_numbers:
            source = self.sources[given][number]
            for split, found in self._read(source, given):
                entry = self._selected(found, given, source) if split == given else None
                if entry is None:
                    continue
                yield self._placed(entry, given, number)
                if remaining is not None and _counts_for_limit(entry):
                    remaining -= 1
                    if not remaining:
                        return

    def _place_split(self, given: str) -> Iterator[SplitAssignment]:
        return self.place(given, range(len(self.sources[given])))

    def _place_in_one_pass(self) -> Iterator[SplitAssignment]:
        """Yield the entries in the corpus's order, whatever their splits, and not yet arranged."""
        numbers = {(given, id(each)): n for given, sources in self.sources.items() for n, each in enumerate(sources)}
        remaining = dict.fromkeys(self.sources, self.options.limit or math.inf)
        for source in self.all_sources:
            served = [given for given in self.sources if (given, id(source)) in numbers]
            if not any(remaining[given] for given in served):
                continue
            for given, found in self._read(source, "train"):
                entry = self._selected(found, given, source) if remaining[given] else None
                if entry is None:
                    continue
                yield self._placed(entry, given, numbers.get((given, id(source)), -1))
                if self.options.limit and _counts_for_limit(entry):
                    remaining[given] -= 1
                    if not any(remaining[given] for given in served):
                        break

    def _place_split_by_split(self) -> Iterator[SplitAssignment]:
        """Yield one arranged split after another. The later ones wait in memory, or are read again if too large."""
        first, *later = self.sources
        waiting: dict[str, list[SplitAssignment]] = {given: [] for given in later}

        def first_split() -> Iterator[SplitAssignment]:
            count = weight = 0
            for placed in self._place_in_one_pass():
                if placed.given_split == first:
                    yield placed
                elif waiting:
                    waiting[placed.given_split].append(placed)
                    count += 1
                    weight += placed.entry.weight if isinstance(placed.entry, Record) else 0
                    if count > _WAITING_ENTRIES or weight > _WAITING_BYTES:
                        waiting.clear()

        entries = first_split()
        yield from self.arrange(entries)
        deque(entries, maxlen=0)  # an arranger may stop before the end
        for given in later:
            if given in waiting:
                yield from self.arrange(iter(waiting.pop(given)))
            else:
                yield from self._place_split(given)

    def _read(self, source: Source, given: str) -> Iterator[tuple[str, Record | Skip]]:
        """Yield a source's entries, each with its official split, or else with `given`."""
        if self.official is None:
            return zip(repeat(given), source.read())
        return self.official.entries(source, strays_are_faults=bool(self._plain_folders))

    def _selected(self, entry: Record | Skip, given: str, source: Source) -> Record | Skip | None:
        """Account for an entry, and return what goes on in its place: None for a doubt or a note."""
        if isinstance(entry, Record):
            self.usage.read(source, entry)
            may_leak = given == "train" and self.official and self.options.check_leaks is not False
            if may_leak and entry.identity and entry.identity in self._held_out():
                detail = f"it is kept in {self._held_out()[entry.identity]}"
                return Skip(entry.source, "also held out", detail, fault=False)
            return self.selection.apply(entry)
        if isinstance(entry, Doubt):
            self.usage.doubt(entry)
            return None
        if entry.reason == NOT_THIS_TABLE and is_note(entry.source):
            return None
        self.usage.skipped(entry)
        return entry

    def _held_out(self) -> dict[str, str]:
        """Return the official split of each held-out record, by its identity. A corpus may list it for training too."""
        if self.held_out_splits is None:
            sources = {id(each): each for name, own in self.sources.items() if is_held_out(name) for each in own}
            entries = (pair for source in sources.values() for pair in self._read(source, "train"))
            self.held_out_splits = {
                entry.identity: given
                for given, entry in entries
                if isinstance(entry, Record) and entry.identity and is_held_out(given)
            }
        return self.held_out_splits

    def _placed(self, entry: Record | Skip, given: str, number: int) -> SplitAssignment:
        if isinstance(entry, Record):
            if entry.split:
                return SplitAssignment(entry, entry.split, given, number)
            if given == "train" and self.options.validation_fraction:
                draw = group_draw(entry.group, self.options.seed)
                split = "validation" if draw < self.options.validation_fraction else "train"
                return SplitAssignment(entry, split, given, number, draw)
        return SplitAssignment(entry, given, given, number)


def _counts_for_limit(entry: Record | Skip) -> bool:
    """Return whether an entry is a whole source record, and not a part of one or what an option left out."""
    return not entry.continued if isinstance(entry, Record) else entry.fault
