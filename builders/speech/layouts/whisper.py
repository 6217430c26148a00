"""A recogniser's segments, as JSON or as a table: those of Whisper and its ports, and of services that diarize."""

import math
import re
from collections.abc import Iterator, Mapping, Set
from itertools import islice
from statistics import median
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.cue import TO_THE_END, Cue
from polycorpus.builders.formats.tables.delimited import SEPARATORS, Header, parse_cells, read_cells
from polycorpus.builders.formats.tables.rows import object_row
from polycorpus.builders.formats.tables.table import RawRecord, by_column_name, source_records
from polycorpus.builders.speech.layouts.timed_lines import seconds_of
from polycorpus.builders.speech.transcripts.conventions import UNSPACED
from polycorpus.builders.speech.transcripts.labels import sure_label
from polycorpus.builders.speech.transcripts.rate import is_too_fast
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

SEGMENT_TABLE_SUFFIXES = (".tsv", ".csv", ".jsonl")

# Of insanely-fast-whisper, Whisper, whisper.cpp, transformers, AssemblyAI and Deepgram, FunASR, NeMo, AWS, YouTube,
# Bilibili.
_LISTS = (
    *("speakers", "segments", "transcription", "chunks", "utterances", "sentence_info", "sentences", "audio_segments"),
    *("events", "body"),
)
_STARTS = ("start", "start_time", "starttime", "begin", "begin_time", "start_ms", "start_timestamp", "from")
_ENDS = ("end", "end_time", "endtime", "stop", "end_ms", "end_timestamp", "to")
_TEXTS = (*TEXT_COLUMNS, "segs", "content", "words")
_SPEAKERS = ("speaker", "speaker_id", "speaker_name", "speaker_label", "spk")
_LOOSE_TEXTS = ("segment", "utterance", "dialogue", "subtitle", "speech")  # these may also hold an id
_UNIT = re.compile(r"_?[(\[](?:(ms)|s|secs?|seconds)[)\]]$")  # as in `Start (s)`
_TIME = re.compile(r"\d[\d:]*(?:\.\d+)?")
# The columns of tables with no header, by which of their cells are times: whisper.cpp's, diarizers', and
# whisper-timestamped's.
_HEADERLESS = {
    (True, True, False): ["start", "end", "text"],
    (True, True, False, False): ["start", "end", "speaker", "text"],
    (False, True, True, False): ["speaker", "start", "end", "text"],
    (False, True, True): ["text", "start", "end"],
}
_ROWS_TRIED = 20
_SHORTEST_IN_MS = 100  # a usual segment lasts more milliseconds than this, and fewer seconds


def segments_of(values: list[Any]) -> tuple[list[Any], str] | None:
    """Return the segments and the language, if a JSON file's values are a recogniser's. A bare list will do."""
    if not (values and isinstance(values[0], Mapping)):
        return None
    top = by_column_name(values[0])
    for name in ("result", "results"):
        if isinstance(top.get(name), Mapping):
            top = by_column_name(top[name]) | top
    language = str(top.get("language") or top.get("language_code") or "").strip()
    for name in _LISTS:
        listed = top.get(name)
        if isinstance(listed, list) and any(map(_is_segment, listed[:20])):
            return listed, language
    for name in ("segments", "transcription", "chunks"):
        if isinstance(top.get(name), list):  # its segments are malformed, which is reported
            return top[name], language
    # One object with times of other names describes a whole clip, and tells where it was cut from.
    is_bare = _is_segment(values[0]) if len(values) > 1 else top.keys() >= {"start", "end", "text"}
    return (values, "") if is_bare and top.keys().isdisjoint(AUDIO_COLUMNS) else None


def _is_segment(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    cells = by_column_name(value)
    span = cells.get("offsets") or cells.get("timestamp")
    has_span = isinstance(span, Mapping) or (
        isinstance(span, list) and len(span) == 2 and not isinstance(span[0], list)
    )
    return _has_segment_columns(cells.keys()) or (has_span and "text" in cells) or cells.keys() >= {"tstartms", "segs"}


def _has_segment_columns(names: Set[str]) -> bool:
    return not any(names.isdisjoint(wanted) for wanted in (_STARTS, (*_ENDS, "duration"), _TEXTS))


def is_segment_table(file: File) -> bool:
    """Return whether a table has times and text but names no audio, and so belongs to the recording of its name."""
    if file.columns and file.columns.transformer:  # the function gets the table's own rows, and names the audio
        return False
    try:
        first = next((record for record in _table_records(file) if isinstance(record, RawRecord)), None)
    except TransientError:
        raise
    except BadRecord:
        return False
    if first is None:
        return False
    names = _table_cells(first, file).keys()
    return _has_segment_columns(names) and names.isdisjoint(AUDIO_COLUMNS)


def table_cues(file: File) -> list[Cue]:
    """Return the cues of a table of segments."""
    cues = []
    for record in _table_records(file):
        if isinstance(record, Skip):
            cues.append(Cue(record.source, math.nan, math.nan, skip=record))
        else:
            cues.append(_cue(_table_cells(record, file), record.place))
    return _in_seconds(cues)


def _table_records(file: File) -> Iterator[RawRecord | Skip]:
    is_named = file.suffix == ".jsonl" or bool(file.columns and isinstance(file.columns.given, list))
    header = None if is_named else _implied_header(file)
    if header is None:
        yield from source_records(file)
        return
    for number, cells in read_cells(file.lines(), header):
        place = f"{file.name}:{number}"
        if len(cells) > len(header.columns):
            yield Skip(place, "row with too many cells", f"the others are {', '.join(header.columns)}")
        else:
            yield RawRecord(place, dict(zip(header.columns, cells, strict=False)), is_text=True)


def _implied_header(file: File) -> Header | None:
    """Return the columns of a table that opens with a start, an end and words, and has sentences in most rows."""
    lines = [line for line in islice(file.lines(), _ROWS_TRIED) if line.strip()]
    for separator in SEPARATORS if lines else ():
        first = [cell.strip() for cell in parse_cells(lines[0], separator) or ()]
        columns = _HEADERLESS.get(tuple(bool(_TIME.fullmatch(cell)) for cell in first))
        if columns is None or any(cell.lower().endswith(MEDIA_SUFFIXES) for cell in first):
            continue
        header = Header(0, separator, columns, all_quoted=False)
        texts = [dict(zip(columns, cells, strict=False)).get("text") for _, cells in read_cells(lines, header)]
        if 2 * sum(map(_holds_words, texts)) >= len(texts):
            return header
    return None


def _table_cells(record: RawRecord, file: File) -> dict[str, Any]:
    """Return a row's cells, without the units in their names, and with its `text` if that has a looser name."""
    cells = object_row(record.cells, record.place, file).cells
    cells = {_UNIT.sub(lambda unit: "_ms" if unit[1] else "", name): cell for name, cell in cells.items()}
    loose = _first(cells, _LOOSE_TEXTS)
    if cells.keys().isdisjoint(_TEXTS) and isinstance(loose, str) and not re.fullmatch(r"[\w.-]*\d[\w.-]*", loose):
        cells["text"] = loose
    return cells


def _holds_words(cell: str | None) -> bool:
    """Return whether a cell holds several words, unlike a speaker's label or the name of a class."""
    return bool(cell and (" " in cell or UNSPACED.search(cell)) and not sure_label(f"{cell}:"))


def segment_cues(segments: list[Any], name: str) -> list[Cue]:
    """Return the cues of the segments in a JSON file."""
    cues = []
    for number, segment in enumerate(segments, 1):
        cells = by_column_name(segment) if isinstance(segment, Mapping) else {}
        is_layout = "tstartms" in cells and (
            "segs" not in cells or cells.get("aappend")
        )  # YouTube's windows and breaks
        if not is_layout:
            cues.append(_cue(cells, f"{name}#{number}", is_last=number == len(segments)))
    return _in_seconds(cues)


def _cue(cells: Mapping[str, Any], place: str, *, is_last: bool = False) -> Cue:
    cue = Cue(place, math.nan, math.nan)
    try:
        start, end = _span(cells)
        text = _first(cells, _TEXTS)
        cue.lines = ("".join(part["utf8"] for part in text) if "segs" in cells else text).strip().split("\n")
        cue.start = _seconds(start)
        cue.end = TO_THE_END if end is None and is_last else _seconds(end)  # transformers may leave the last one open
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        cue.leave_out("malformed cue", "a segment needs a `start`, an `end` and a `text`", fault=True)
    speaker = _first(cells, _SPEAKERS)
    cue.speaker = "" if speaker is None else str(speaker).strip()
    return cue


def _span(cells: Mapping[str, Any]) -> tuple[Any, Any]:
    if "offsets" in cells:
        return cells["offsets"]["from"] / 1000, cells["offsets"]["to"] / 1000
    if isinstance(cells.get("timestamps"), Mapping):
        return cells["timestamps"]["from"], cells["timestamps"]["to"]
    if "tstartms" in cells:
        return cells["tstartms"] / 1000, (cells["tstartms"] + cells["ddurationms"]) / 1000
    if "start_ms" in cells:
        return float(cells["start_ms"]) / 1000, float(cells["end_ms"]) / 1000
    if cells.keys().isdisjoint(_STARTS):
        start, end = cells["timestamp"]
        return start, end
    start = _first(cells, _STARTS)
    if cells.keys().isdisjoint(_ENDS) and "duration" in cells:
        return start, round(_seconds(start) + _seconds(cells["duration"]), 6)
    return start, _first(cells, _ENDS)


def _first(cells: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    return next((cells[name] for name in names if cells.get(name) is not None), None)


def _seconds(time: Any) -> float:
    return seconds_of(time.removesuffix("s")) if isinstance(time, str) else float(time)


def _in_seconds(cues: list[Cue]) -> list[Cue]:
    """Return the cues in seconds. Whisper's tables and some services count whole milliseconds, and do not say so."""
    timed = [cue for cue in cues if not cue.skip and 0 <= cue.start <= cue.end < TO_THE_END]
    if not timed or not all(cue.start.is_integer() and cue.end.is_integer() for cue in timed):
        return cues
    lengths = [cue.end - cue.start for cue in timed]
    text = " ".join(line for cue in timed for line in cue.lines)
    if median(lengths) >= _SHORTEST_IN_MS and not is_too_fast(text, sum(lengths) / 1000):
        for cue in cues:
            cue.start /= 1000
            cue.end = cue.end if cue.end == TO_THE_END else cue.end / 1000
    return cues
