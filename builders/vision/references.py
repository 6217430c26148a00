"""For prediction, a picture is one row, however many records caption it."""

from collections.abc import Iterator
from dataclasses import replace

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.plan import SplitAssignment
from polycorpus.builders.formats.archives.shards import HeldFile
from polycorpus.builders.vision.example import Example
from polycorpus.digest import digest

_WAITING_RECORDS = 1_000_000
_WAITING_BYTES = 2**28  # of embedded media


def join_captions(entries: Iterator[SplitAssignment]) -> Iterator[SplitAssignment]:
    """Yield the entries, with all of a manifest's captions of a picture as the references of its first record."""
    waiting: dict[object, SplitAssignment] = {}
    held_bytes = 0
    for number, placed in enumerate(entries):
        key = _caption_key(placed)
        if key is None and not waiting:
            yield placed
            continue
        if key in waiting:
            waiting[key] = _joined(waiting[key], placed)
            continue
        if held_bytes > _WAITING_BYTES or len(waiting) >= _WAITING_RECORDS:
            yield from waiting.values()
            waiting, held_bytes = {}, 0
        waiting[key or number] = placed
        held_bytes += _held_bytes(placed)
    yield from waiting.values()


def _caption_key(placed: SplitAssignment) -> str | None:
    """Return what the captions of one picture share, or None for any other entry."""
    if not isinstance(placed.entry, Record):
        return None
    example: Example = placed.entry.content
    if not example.is_caption or example.invalid:
        return None
    prompt = [message for message in example.conversations[0] if message["role"] != "assistant"]
    return digest(placed.split, placed.source_number, [each.key for each in example.media], prompt)


def _joined(first: SplitAssignment, later: SplitAssignment) -> SplitAssignment:
    assert isinstance(first.entry, Record) and isinstance(later.entry, Record)
    references = [[*first.entry.content.references[0], *later.entry.content.references[0]]]
    return first._replace(entry=replace(first.entry, content=first.entry.content._replace(references=references)))


def _held_bytes(placed: SplitAssignment) -> int:
    if not isinstance(placed.entry, Record):
        return 0
    return sum(each.weight for each in placed.entry.content.media if each.content or isinstance(each.file, HeldFile))
