"""Finding the sketches whose content is held out: the same, cut from the same recording, or near."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from polycorpus.builders.engine.near.index import Index, best_match
from polycorpus.builders.engine.near.sketch_table import SketchTable
from polycorpus.builders.engine.near.sketches import Deduplicator

SAME, NEAR = "also held out", "near a held-out row"


class Leak(NamedTuple):
    sketch: int
    held_out: int  # the sketch that it repeats
    reason: str
    relation: str  # goes in front of the name of that one


def find_leaks(
    sketches: SketchTable, deduplicator: Deduplicator, asking: np.ndarray, held: np.ndarray, held_for_near: np.ndarray
) -> Iterator[Leak]:
    """Yield the leaks, the surest first. One sketch may come more than once.

    Args:
        sketches: The table that the three arrays index.
        deduplicator: The kind's.
        asking: The sketches that give way.
        held: Those whose content they must not have.
        held_for_near: Those to which they must not even be near.
    """
    yield from _identical(sketches.numbers, asking, held)
    if deduplicator.overlap_is_leak:
        yield from _overlapping(sketches.numbers, asking, held)
    if deduplicator.compare is not None and len(held_for_near):
        index = Index(sketches, deduplicator.compare, sketches.numbers["exact"])
        for sketch, matches in index.matches(np.append(held_for_near, asking), among=len(held_for_near)):
            yield Leak(sketch, best_match(matches, list(matches)), NEAR, "like")


def _sharing(values: np.ndarray, asking: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return those of each side whose value the other side has too. 0 is no value."""
    asking = asking[np.isin(values[asking], values[held]) & (values[asking] > 0)]
    return asking, held[np.isin(values[held], values[asking])]


def _identical(numbers: np.ndarray, asking: np.ndarray, held: np.ndarray) -> Iterator[Leak]:
    """Yield the same content, but for one file about which the two sides ask different things."""
    asking, held = _sharing(numbers["content"], asking, held)
    fields = numbers[["content", "file", "asks"]]
    by_question: dict[tuple[int, int], int] = {}
    by_file: dict[int, dict[int, int]] = defaultdict(dict)
    for sketch, (content, file, asks) in zip(held.tolist(), fields[held].tolist(), strict=True):
        by_question.setdefault((content, asks), sketch)
        by_file[content].setdefault(file, sketch)
    for sketch, (content, file, asks) in zip(asking.tolist(), fields[asking].tolist(), strict=True):
        files = by_file[content]
        original = by_question.get((content, asks))
        if original is None and not (file and file in files):
            original = next(iter(files.values()))
        if original is not None:
            yield Leak(sketch, original, SAME, "the same as")


def _overlapping(numbers: np.ndarray, asking: np.ndarray, held: np.ndarray) -> Iterator[Leak]:
    """Yield the spans that share at least half of the shorter with a held-out span of their locus."""
    asking, held = _sharing(numbers["locus"], asking, held)
    fields = numbers[["locus", "start", "end"]]
    spans: dict[int, list[tuple[int, int, int]]] = defaultdict(list)
    for sketch, (locus, start, end) in zip(held.tolist(), fields[held].tolist(), strict=True):
        spans[locus].append((start, end, sketch))
    reaches = {}  # for each span, the latest end among it and those before it
    for locus, own in spans.items():
        own.sort()
        reaches[locus] = list(accumulate((end for _, end, _ in own), max))
    for sketch, (locus, start, end) in zip(asking.tolist(), fields[asking].tolist(), strict=True):
        own = spans[locus]
        for place in range(bisect_left(reaches[locus], start), bisect_left(own, (end,))):
            their_start, their_end, other = own[place]
            shared = min(end, their_end) - max(start, their_start)
            if shared > 0 and 2 * shared >= min(end - start, their_end - their_start):
                yield Leak(sketch, other, SAME, "overlaps")
                break
