"""JSON that is no flat table, as records with one clip or segment each.

SpeechBrain   {"id": {"wav": ..., "words": ...}, ...}
GigaSpeech    {"audios": [{"path": ..., "segments": [{"begin_time": ..., "end_time": ..., "text_tn": ...}]}]}
a dictionary  {"a.wav": "its text", ...}
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.json_members import Member, read_members
from polycorpus.builders.formats.tables.json_values import read_json
from polycorpus.builders.formats.tables.table import RawRecord, by_column_name
from polycorpus.builders.speech.cells import parsed
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.reports import Invalid, Skip
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

Records = Iterator[RawRecord | Skip]
LARGE_JSON_BYTES = 2**24  # such a file is first taken for one object, which is read a member at a time
SEGMENT_COLUMNS = ("segments", "sentences", "utterances", "chunks", "turns")
_OF_THE_WHOLE = frozenset(("id", *TEXT_COLUMNS, *spans.START, *spans.END, *spans.DURATION))
_TIME_KEYS = frozenset((*spans.START, "timestamp", "timestamps"))


def json_line_records(file: File) -> Records:
    """Yield the records of JSON Lines under another suffix, such as WeNet's `data.list`."""
    for entry in read_json(file):
        yield entry if isinstance(entry, Skip) else _record(*entry)


def member_records(file: File) -> Records:
    """Yield the records in one large object: the items of its lists, or else its values, each with its key as `id`."""
    shared: dict[str, Any] = {}
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif member.is_item:
            if isinstance(member.value, Mapping):
                yield RawRecord(member.place, {**shared, **_split_of(member), **member.value})
        elif isinstance(member.value, str) and member.key.lower() in LANGUAGE_COLUMNS:
            shared[member.key] = member.value
        elif _is_keyed(member.value):  # such as {"train": {"id": {...}}}
            for key, value in member.value.items():
                yield RawRecord(f"{member.place}/{key}", {"id": key, **shared, **_split_of(member), **value})
        elif isinstance(member.value, Mapping) and _may_be_a_record(member.value):
            yield RawRecord(member.place, {"id": member.key, **shared, **member.value})


def dictionary_records(file: File) -> Records:
    """Yield the records of an object that maps each clip to its text."""
    listed = None
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif not member.is_item:
            yield RawRecord(member.place, {"audio": member.key, "text": member.value})
        elif member.key != listed:
            listed = member.key
            yield Invalid(f"{file.name}#{listed}", "transcript that is not text", "it is a list")


def has_segments(cells: Mapping[str, Any]) -> bool:
    """Return whether a record has its text only in a list of segments with times."""
    return _segments_in(_zipped(by_column_name(cells))) is not None


def segment_records(records: Iterable[RawRecord | Skip]) -> Records:
    """Yield a record for each of a recording's segments, and any other record as it is."""
    for record in records:
        cells = {} if isinstance(record, Skip) else _zipped(by_column_name(record.cells))
        found = _segments_in(cells)
        if isinstance(record, Skip) or found is None:
            yield record
            continue
        column, segments = found
        if any(cells.get(name) not in (None, "", 0, "0") for name in spans.START):
            fix = "they may count from its start or from the file's; return them with transform="
            yield Invalid(record.place, "segments inside a segment", fix)
            continue
        shared = {key: cell for key, cell in cells.items() if key != column and key not in _OF_THE_WHOLE}
        for number, segment in enumerate(segments, 1):
            place = f"{record.place}/{number}"
            own = _segment_cells(segment) if isinstance(segment, Mapping) else {}
            if _TIME_KEYS.isdisjoint(own):
                yield Invalid(place, "segment without times", "its text would get the whole recording")
            else:
                yield RawRecord(place, shared | own)


def _segments_in(cells: Mapping[str, Any]) -> tuple[str, list[Any]] | None:
    """Return the column that lists segments with times, and its list. A text for the whole recording comes first."""
    for column in (*TEXT_COLUMNS, *SEGMENT_COLUMNS):
        cell = _as_items(parsed(cells.get(column)))
        if isinstance(cell, str) and cell.strip() and column in TEXT_COLUMNS:
            return None
        first = by_column_name(cell[0]) if isinstance(cell, list) and cell and isinstance(cell[0], Mapping) else {}
        if not _TIME_KEYS.isdisjoint(first):
            return column, cell
    return None


def _zipped(cells: dict[str, Any]) -> dict[str, Any]:
    """Return a record's cells, with its lists of texts, starts and ends made into one list of `segments`."""
    starts = next((cells[name] for name in spans.START if name in cells), None)
    if not isinstance(starts, list):
        return cells
    lists = {key: cell for key, cell in cells.items() if isinstance(cell, list) and len(cell) == len(starts)}
    if lists.keys().isdisjoint(TEXT_COLUMNS):
        return cells
    return {key: cell for key, cell in cells.items() if key not in lists} | {"segments": _as_items(lists)}


def _as_items(cell: Any) -> Any:
    """Return a list of objects for an object of equally long lists, as `datasets` may store one, and else the cell."""
    if not isinstance(cell, Mapping) or not all(isinstance(each, list) for each in cell.values()):
        return cell
    if len({len(each) for each in cell.values()}) != 1:
        return cell
    return [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]


def _segment_cells(segment: Mapping[str, Any]) -> dict[str, Any]:
    """Return a segment's own cells. Its `id` counts only within the recording, but GigaSpeech's `sid` is unique."""
    cells = {key: cell for key, cell in by_column_name(segment).items() if cell is not None and key != "id"}
    if isinstance(cells.get("sid"), str):
        cells["id"] = cells.pop("sid")
    if isinstance(cells.get("subsets"), list):  # such as {XL} and {DEV}, or M and TEST_NET
        held_out = [str(name).strip("{}") for name in cells["subsets"] if is_held_out(name)]
        cells["split"] = held_out[0] if held_out else "train"
    return cells


def _record(place: str, value: Any) -> RawRecord | Skip:
    if isinstance(value, Mapping):
        return RawRecord(place, value)
    return Skip(place, "malformed record", f"expected an object, found {type(value).__name__}")


def _is_keyed(value: Any) -> bool:
    if not (isinstance(value, Mapping) and value) or not by_column_name(value).keys().isdisjoint(AUDIO_COLUMNS):
        return False
    return all(isinstance(each, Mapping) for each in value.values())


def _may_be_a_record(value: Mapping[str, Any]) -> bool:
    """Return whether an object may be about one clip, unlike a document's `info`."""
    keys = by_column_name(value).keys()
    return not keys.isdisjoint((*AUDIO_COLUMNS, *TEXT_COLUMNS, *SEGMENT_COLUMNS, "words", "source", "messages"))


def _split_of(member: Member) -> dict[str, str]:
    return {"split": member.key} if split_role(member.key) else {}
