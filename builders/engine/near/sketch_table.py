"""The records and the sketches of a whole corpus, gathered a chunk at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from polycorpus.builders.engine.convert import Outcome
from polycorpus.builders.engine.near.sketches import NUMBERS, TOKENS, SketchBatch

# A record's split, the number of its source, its group's draw (NaN if no draw placed it), and its counts.
_RECORD = np.dtype([("split", "i2"), ("source", "i4"), ("draw", "f8"), ("rows", "i4"), ("sketches", "i4")])


@dataclass
class SketchTable:
    """Arrays have an entry for each sketch, in the corpus's order, unless they say otherwise."""

    split_names: list[str]
    records: np.ndarray  # of the type `_RECORD`
    sources: pa.ChunkedArray  # of the records
    places: pa.ChunkedArray  # of the records
    record: np.ndarray  # an index of `records`
    names: pa.ChunkedArray
    numbers: np.ndarray  # the fields of `Sketch` that are numbers
    stored: np.ndarray  # an index of the two below, which many sketches may share; -1 if it has no tokens
    tokens: np.ndarray  # [stored, TOKENS]
    details: np.ndarray  # [stored, bytes]


class SketchLog:
    """Collects the outcomes of records, with their sketches if they have any."""

    def __init__(self, split_names: list[str]) -> None:
        self._split_numbers = {name: number for number, name in enumerate(split_names)}
        self._records = [np.zeros(0, _RECORD)]
        self._numbers = [np.zeros(0, NUMBERS)]
        self._stored = [np.zeros(0, np.int64)]
        self._sources: list[pa.Array] = []
        self._places: list[pa.Array] = []
        self._names: list[pa.Array] = []
        self._tokens, self._details = bytearray(), bytearray()
        self._bulky: dict[int, int] = {}  # the stored sketches that have details, by `exact`

    def add(self, outcomes: Sequence[Outcome], batch: SketchBatch | None) -> None:
        """Add a chunk. A record that was found to be a duplicate displaces nothing, so its sketches match nothing."""
        counts = [0] * len(outcomes) if batch is None else batch.counts
        splits = self._split_numbers
        records = [
            (splits[each.split], each.source_number, np.nan if each.draw is None else each.draw, each.rows, count)
            for each, count in zip(outcomes, counts, strict=True)
        ]
        self._records.append(np.array(records, _RECORD))
        if batch is None:
            return
        numbers, are_duplicates = batch.numbers, [each.is_duplicate for each in outcomes]
        if any(are_duplicates):
            numbers = numbers.copy()
            numbers[np.repeat(are_duplicates, counts)] = 0
        self._numbers.append(numbers)
        self._sources.append(_texts([each.source for each in outcomes]))
        self._places.append(_texts(batch.places))
        self._names.append(_texts(batch.names))
        if any(batch.tokens):
            indexes = map(self._store, numbers["exact"].tolist(), batch.tokens, batch.details)
            self._stored.append(np.fromiter(indexes, np.int64, len(batch.tokens)))
        else:
            self._stored.append(np.full(len(batch.tokens), -1))

    def table(self) -> SketchTable:
        records = np.concatenate(self._records)
        tokens = np.frombuffer(self._tokens, np.uint32).reshape(-1, TOKENS)
        details = tokens.view(np.uint8)
        if self._details:
            details = np.frombuffer(self._details, np.uint8).reshape(len(tokens), -1)
        return SketchTable(
            split_names=list(self._split_numbers),
            records=records,
            sources=pa.chunked_array(self._sources, pa.string()),
            places=pa.chunked_array(self._places, pa.string()),
            record=np.repeat(np.arange(len(records)), records["sketches"]),
            names=pa.chunked_array(self._names, pa.string()),
            numbers=np.concatenate(self._numbers),
            stored=np.concatenate(self._stored),
            tokens=tokens,
            details=details,
        )

    def _store(self, exact: int, tokens: bytes, detail: bytes) -> int:
        if not (tokens and exact):
            return -1
        new = len(self._tokens) // len(tokens)
        index = self._bulky.setdefault(exact, new) if detail else new
        if index == new:
            self._tokens += tokens
            self._details += detail
        return index


def _texts(texts: list[str]) -> pa.Array:
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # a file name that is not UTF-8, whose record is skipped
        return pa.array([text.encode(errors="replace") for text in texts], pa.string())
