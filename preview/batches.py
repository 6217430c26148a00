"""One real batch of a split, drawn."""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from polycorpus.errors import CorpusError
from polycorpus.preview.figures import ROLE_NAMES, Figure, Text, strip_uri
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, View

SHOWN_SEQUENCES = 8


class Card(NamedTuple):
    name: str
    source: str
    length: int  # before the collator cut it
    counts: dict[str, int]  # by role
    strip: str
    figures: list[Figure]


class DrawnBatch(NamedTuple):
    split: str
    shapes: dict[str, list[int]]
    sequences: int
    cards: list[Card]


def draw_batch(split: str, rows: list[Row], view: View) -> DrawnBatch:
    """Collate the rows, and return a card for each of the batch's first sequences."""
    try:
        batch = view.collator(rows)
    except CorpusError as error:
        raise CorpusError(f"The rows of {split!r} collate one by one, but not together. {error}") from error
    sequences = view.sequences(batch)
    per_row = max(1, len(sequences) // len(rows))  # a variant gives up to four
    cards = []
    for index, sequence in enumerate(sequences[:SHOWN_SEQUENCES]):
        row, number = divmod(index, per_row)
        cards.append(_card(rows[row], sequence, number, view))
    shapes = {name: list(value.shape) for name, value in batch.items() if isinstance(value, torch.Tensor)}
    return DrawnBatch(split, shapes, len(sequences), cards)


def _card(row: Row, sequence: BatchSequence, number: int, view: View) -> Card:
    name = str(row.get("id") or "A row with no id")
    source = str(row.get("source") or "")
    counts = {role: sequence.count(code) for code, role in reversed(list(enumerate(ROLE_NAMES)))}
    figures = list(_figures(row, sequence, number, view))
    return Card(name, "" if source in name else source, view.length(row), counts, strip_uri(sequence.roles), figures)


def _figures(row: Row, sequence: BatchSequence, number: int, view: View) -> Iterator[Figure]:
    try:
        yield from view.figures(row, sequence, number)
    except CorpusError as error:
        yield Text("Not drawn", str(error))
