"""A recogniser's JSON: Whisper's and WhisperX's `segments`, whisper.cpp's `transcription`, transformers' `chunks`."""

import math
from collections.abc import Mapping
from typing import Any

from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.builders.speech.cues import Cue
from polycorpus.rows.speech import AUDIO_COLUMNS

_LISTS = ("segments", "transcription", "chunks")


def segments_of(values: list[Any]) -> tuple[list[Any], str] | None:
    """Return the segments and the language, if a JSON file's values are a recogniser's. A bare list will do."""
    if not (values and isinstance(values[0], Mapping)):
        return None
    top = by_column_name(values[0])
    name = next((name for name in _LISTS if isinstance(top.get(name), list)), None)
    if name:
        result = top["result"] if isinstance(top.get("result"), Mapping) else top
        return top[name], str(result.get("language") or "").strip()
    return (values, "") if {"start", "end", "text"} <= top.keys() and top.keys().isdisjoint(AUDIO_COLUMNS) else None


def segment_cues(segments: list[Any], name: str) -> list[Cue]:
    cues = []
    for number, segment in enumerate(segments, 1):
        cue = Cue(f"{name}#{number}", math.nan, math.nan)
        cues.append(cue)
        try:
            segment = by_column_name(segment)
            if "offsets" in segment:
                span = segment["offsets"]["from"] / 1000, segment["offsets"]["to"] / 1000
            else:
                span = segment.get("timestamp") or (segment["start"], segment["end"])
            cue.start, cue.end = map(float, span)
            cue.lines = [segment["text"].strip()]
            cue.speaker = "" if segment.get("speaker") is None else str(segment["speaker"])
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            cue.leave_out("malformed cue", "a segment needs a `start`, an `end` and a `text`", fault=True)
    return cues
