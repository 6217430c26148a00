"""The times and the channel of a clip, where they stand inside another cell of its row."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.builders.speech.cells import parsed
from polycorpus.builders.speech.turns import with_cells
from polycorpus.errors import InvalidRecord
from polycorpus.reports import Question
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

# These may hold the times as an object or as a pair, and the next ones as an object among other facts.
_RANGE_COLUMNS = ("segment", "span", "time", "times", "timing", "timestamp", "timestamps", "interval", "time_range")
_ABOUT_COLUMNS = ("metadata", "meta", "info", "custom", "json", "clip", "audio_info", "audio_metadata")
HOLDERS = (*_RANGE_COLUMNS, *_ABOUT_COLUMNS)
_HOLDERS = frozenset(HOLDERS)
_SPAN_KEYS = frozenset((*spans.START, *spans.END, *spans.DURATION, *spans.CHANNEL))
_PATH_KEYS = ("path", *AUDIO_COLUMNS, "url", "src")
_SAMPLE_RANGE = re.compile(r"(.+\.(?:wav|flac|ogg|mp3)):(\d+):(\d+)", re.IGNORECASE)  # fairseq's offset and length
_MEDIA_FRAGMENT = re.compile(r"(.+)#t=(?:npt:)?([\d.:]+),([\d.:]+)")
_FEWEST_SAMPLES = 100  # a shorter range was surely given in seconds


def unnested(row: TableRow) -> TableRow:
    """Return the row with its clip's nested times and channel as cells of its own.

    Raises:
        InvalidRecord: The audio cell has other times than the row.
    """
    audio = row.get(*AUDIO_COLUMNS)
    inner = {} if _is_plain_path(audio) else _audio_span(audio, is_speechbrain="wav" in row.cells)
    if inner:
        own, nested = spans.written_range(row), spans.written_range(TableRow(row.place, inner))
        if any(None not in pair and pair[0] != pair[1] for pair in zip(own, nested, strict=True)):
            detail = f"the row has {own} and its audio has {nested}; choose with transform="
            raise InvalidRecord("two time ranges for one clip", detail, row.place)
        row = with_cells(row, **inner)
    for cells in held_spans(row).values():
        row = with_cells(row, **cells)
    return row


def _is_plain_path(cell: Any) -> bool:
    return type(cell) is str and cell[-4:].lower() in (".wav", ".mp3", "flac")


def held_spans(row: TableRow) -> dict[str, dict[str, Any]]:
    """Return the times and the channel that other cells than the audio's hold and the row lacks, by their column."""
    text = row.get(*TEXT_COLUMNS)
    has_nested_text = isinstance(text, Mapping) or (type(text) is str and text.startswith("{"))
    holders = [key for key in row.cells if key in _HOLDERS and isinstance(parsed(row.cells[key]), list | Mapping)]
    if not (has_nested_text or holders):
        return {}
    lacking = {key for names in (spans.START, spans.CHANNEL) if row.get(*names) is None for key in names}
    held = {}
    for column in (*TEXT_COLUMNS, *holders):
        cells = _span_in(row.get(column), may_be_pair=column in _RANGE_COLUMNS)
        if lacking.isdisjoint(spans.START) or cells.keys().isdisjoint((*spans.START, *spans.END)):
            cells = {key: cell for key, cell in cells.items() if key in spans.CHANNEL}
        if lacking.isdisjoint(spans.CHANNEL):
            cells = {key: cell for key, cell in cells.items() if key not in spans.CHANNEL}
        if cells:
            held[column] = cells
            lacking -= {key for names in (spans.START, spans.CHANNEL) if cells.keys() & names for key in names}
    return held


def audio_cell(cell: Any) -> Any:
    """Return a clip's path, its bytes, or an object with `path` and perhaps `bytes` or `array`, without any times."""
    if _is_plain_path(cell):
        return cell
    cell = _one_clip(cell)
    if isinstance(cell, str):
        timed = cell[-1:].isdigit() and (_SAMPLE_RANGE.fullmatch(cell) or _MEDIA_FRAGMENT.fullmatch(cell))
        return timed[1] if timed else cell
    if isinstance(cell, Mapping) and not cell.get("path"):
        return {**cell, "path": TableRow("", by_column_name(cell)).get(*_PATH_KEYS)}
    return cell


def nested_questions(row: TableRow) -> Iterator[Question]:
    """Ask about an object in a cell that seems to hold the clip's times, under names that are not read."""
    for key, cell in row.cells.items():
        value = parsed(cell)
        if isinstance(value, Mapping):
            roles = spans.time_like_keys(_flattened(value))
            if len(roles) == 2 or (roles and key in AUDIO_COLUMNS):
                name = row.header[key]
                fix = f"{name!r} has {' and '.join(roles.values())}; return them as `start` and `end`, in seconds, "
                fix += f"with transform=; if they are not about this file, pass keep_columns={json.dumps([name])}"
                yield Question(row.place, "nested times that are not read", fix, columns=(name,))


def _one_clip(cell: Any) -> Any:
    cell = parsed(cell)
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell


def _audio_span(cell: Any, *, is_speechbrain: bool) -> dict[str, Any]:
    cell = _one_clip(cell)
    if isinstance(cell, str):
        samples, fragment = _SAMPLE_RANGE.fullmatch(cell), _MEDIA_FRAGMENT.fullmatch(cell)
        if samples:
            return {"start_sample": int(samples[2]), "end_sample": int(samples[2]) + int(samples[3])}
        return {"start": fragment[2], "end": fragment[3]} if fragment else {}
    if not isinstance(cell, Mapping) or cell.keys() <= {"bytes", "path"}:
        return {}
    cells = _span_in(cell)
    start, stop = cells.get("start", 0), cells.get("stop")
    if is_speechbrain and "file" in cell and type(start) is type(stop) is int and stop - start > _FEWEST_SAMPLES:
        others = {key: value for key, value in cells.items() if key not in ("start", "stop")}
        return others | {"start_sample": start, "end_sample": stop}
    return cells


def _span_in(cell: Any, *, may_be_pair: bool = False) -> dict[str, Any]:
    """Return the times and the channel in an object, or in the objects that it holds for them."""
    value = parsed(cell)
    if may_be_pair and isinstance(value, list) and len(value) == 2 and all(type(n) in (int, float) for n in value):
        return {"start": value[0], "end": value[1]}
    if not isinstance(value, Mapping):
        return {}
    cells: dict[str, Any] = {}
    for key, inner in by_column_name(value).items():
        if key in _SPAN_KEYS and inner is not None:  # Arrow pads an object with the keys of other rows
            cells[key] = inner
        elif key in _HOLDERS:
            cells = _span_in(inner, may_be_pair=key in _RANGE_COLUMNS) | cells
    return cells


def _flattened(value: Mapping[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, inner in by_column_name(value).items():
        cells |= _flattened(inner) if isinstance(inner, Mapping) else {key: inner}
    return cells
