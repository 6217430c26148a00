"""Finding the leaks between the corpora of a mix, whose rows are made already."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.convert import Outcome
from polycorpus.builders.engine.near.fragments import FragmentIndex
from polycorpus.builders.engine.near.leaks import SAME, find_leaks
from polycorpus.builders.engine.near.sketch_table import SketchLog
from polycorpus.builders.engine.near.sketches import Deduplicator, Sketch, SketchBatch
from polycorpus.errors import BadRecord, TransientError
from polycorpus.protocol import Row
from polycorpus.registry import builder_class
from polycorpus.reports import Skip

_CHUNK_ROWS = 256
_FRAGMENTED_ROWS = 64
Part = tuple[str, str]  # a corpus, and one of its splits


def leaked_rows(kind: str, parts: Mapping[Part, Iterable[Row]], near_in: set[Part]) -> dict[str, dict[int, Skip]]:
    """Return, by corpus and row number, the training rows whose content another corpus holds out.

    Args:
        kind: Of the corpora.
        parts: The rows of each. All splits but train are held out, and come first.
        near_in: The held-out parts to which no training row may even be near.
    """
    deduplicator = builder_class(kind)._row_deduplicator(bool(near_in))
    labels = [f"{corpus}/{split}" for corpus, split in parts]
    log = SketchLog(labels)
    overlaps = _Overlaps(deduplicator)
    overlapping: dict[str, dict[int, Skip]] = defaultdict(dict)
    for label, ((corpus, split), rows) in zip(labels, parts.items(), strict=True):
        rows = (
            overlaps.tried(corpus, rows, overlapping[corpus])
            if split == "train"
            else overlaps.held(corpus, split, rows)
        )
        sketched = ((str(row["id"]), _sketches(deduplicator, row)) for row in rows)
        while chunk := list(islice(sketched, _CHUNK_ROWS)):
            outcomes = [Outcome(id, label, label, 0, None, None, 1, []) for id, _ in chunk]
            log.add(outcomes, SketchBatch.of([own for _, own in chunk], [""] * len(chunk), deduplicator))
    table = log.table()
    table.numbers["file"] = 0  # no corpus shares a file with another on purpose
    keys, part_of = list(parts), table.records["split"][table.record]

    def sketches_in(wanted: Iterable[Part]) -> np.ndarray:
        return np.flatnonzero(np.isin(part_of, list(map(keys.index, wanted))))

    leaked: dict[str, dict[int, Skip]] = {}
    for corpus in (corpus for corpus, split in keys if split == "train"):
        held = {part for part in keys if part[0] != corpus and part[1] != "train"}
        first_row = int(np.searchsorted(table.records["split"], keys.index((corpus, "train"))))
        own = leaked[corpus] = {}
        asking = sketches_in([(corpus, "train")])
        for leak in find_leaks(table, deduplicator, asking, sketches_in(held), sketches_in(held & near_in)):
            record, original = int(table.record[leak.sketch]), int(table.record[leak.held_out])
            other, split = keys[part_of[leak.held_out]]
            detail = f"{leak.relation} {other}/{table.sources[original]}, which is kept in {split}"
            own.setdefault(record - first_row, Skip(f"{corpus}/{table.sources[record]}", leak.reason, detail, False))
        leaked[corpus] = overlapping[corpus] | own
    return leaked


class _Overlaps:
    """Compares the fragments of rows as they pass, if their kind has any."""

    def __init__(self, deduplicator: Deduplicator) -> None:
        self._fragments = deduplicator.fragments
        self._indexes: dict[Part, FragmentIndex] = defaultdict(FragmentIndex)

    def held(self, corpus: str, split: str, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield held-out rows, and note their fragments."""
        for chunk in self._chunks(rows):
            if self._fragments is not None:
                self._indexes[corpus, split].add([str(row["id"]) for row in chunk], self._fragments(chunk))
            yield from chunk

    def tried(self, corpus: str, rows: Iterable[Row], skips: dict[int, Skip]) -> Iterator[Row]:
        """Yield training rows, and add to `skips` those that overlap held-out rows, by their numbers."""
        first = 0
        for chunk in self._chunks(rows):
            skips.update((first + number, skip) for number, skip in self.skips(corpus, chunk).items())
            first += len(chunk)
            yield from chunk

    def skips(self, corpus: str, rows: list[Row]) -> dict[int, Skip]:
        """Return, by their numbers, the rows that overlap what another corpus holds out."""
        if self._fragments is None:
            return {}
        fragments = self._fragments(rows)
        skips = {}
        for (other, split), index in self._indexes.items():
            for number, id in index.overlaps(fragments) if other != corpus else ():
                detail = f"overlaps {other}/{id}, which is kept in {split}"
                skips[number] = Skip(f"{corpus}/{rows[number]['id']}", SAME, detail, fault=False)
        return skips

    def _chunks(self, rows: Iterable[Row]) -> Iterator[list[Row]]:
        """Yield lists of rows. Those of a kind without fragments may hold large media, and pass one by one."""
        remaining = iter(rows)
        while chunk := list(islice(remaining, 1 if self._fragments is None else _FRAGMENTED_ROWS)):
            yield chunk


class HeldOutContent:
    """The content of some held-out rows, against which a stream's training rows are tried one by one."""

    def __init__(self, kind: str) -> None:
        self._deduplicator = builder_class(kind)._row_deduplicator(False)
        self._known: dict[int, dict[str, str]] = {}  # by content and corpus: the detail of a skip
        self._overlaps = _Overlaps(self._deduplicator)

    def add(self, corpus: str, split: str, rows: Iterable[Row]) -> None:
        for row in self._overlaps.held(corpus, split, rows):
            detail = f"the same as {corpus}/{row['id']}, which is kept in {split}"
            for content in self._contents(row):
                self._known.setdefault(content, {}).setdefault(corpus, detail)

    def skip_for(self, corpus: str, row: Row) -> Skip | None:
        """Return why a training row is left out, if another corpus holds its content out."""
        for content in self._contents(row):
            for other, detail in self._known.get(content, {}).items():
                if other != corpus:
                    return Skip(f"{corpus}/{row['id']}", SAME, detail, fault=False)
        return self._overlaps.skips(corpus, [row]).get(0)

    def _contents(self, row: Row) -> Iterator[int]:
        return (sketch.content for sketch in _sketches(self._deduplicator, row) if sketch.content)


def _sketches(deduplicator: Deduplicator, row: Row) -> list[Sketch]:
    """Return a row's sketches. A row that cannot be read is left for its collator to refuse."""
    id = str(row["id"])
    try:
        return list(deduplicator.sketch(Record(id, id, "", None), [row]))
    except TransientError:
        raise
    except BadRecord:
        return []
