"""A long recording as records of bounded length."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS
from polycorpus.builders.speech.rewriting import TurnRow
from polycorpus.builders.speech.turns import Clip, Conversation, as_record

PART_SECONDS = 300  # a part is held in memory, decoded, and is one worker's task


def recording_records(
    spoken: Sequence[TurnRow], talk: Conversation, id: str, files: Sequence[File] = ()
) -> Iterator[Record]:
    """Yield the records for a recording's turns, one series for each language. `talk` has all but its turns."""
    by_language: dict[str, list[TurnRow]] = {}
    for each in spoken:
        by_language.setdefault(each.row.text(*LANGUAGE_COLUMNS), []).append(each)
    for language, own in by_language.items():
        own.sort(key=lambda each: each.turn.clip.start if each.turn.clip else 0)
        whole = replace(talk, turns=[each.turn for each in own], language=language)
        own_id = f"{id}.{language}" if len(by_language) > 1 else id
        yield from _parts(whole, [each.row for each in own], own_id, files)


def _parts(talk: Conversation, rows: Sequence[TableRow], id: str, files: Sequence[File]) -> Iterator[Record]:
    """Yield a recording in parts that end at long pauses. Its turns are in time order, each with a row."""
    clips = [cast(Clip, turn.clip) for turn in talk.turns]
    ends = [
        clip.start if clip.end is None or turn.skip else clip.end for turn, clip in zip(talk.turns, clips, strict=True)
    ]
    first = 0
    while first < len(clips):
        stop = first + 1
        while stop < len(clips) and ends[stop] - clips[first].start <= PART_SECONDS:
            stop += 1
        if stop < len(clips):
            late = range(stop, stop - 1 - (stop - first) // 4, -1)
            stop = max(late, key=lambda number: round(clips[number].start - ends[number - 1], 2))
        own = id if (first, stop) == (0, len(clips)) else f"{id}@{clips[first].start:g}"
        part = replace(talk, turns=talk.turns[first:stop])
        yield as_record(part, rows[first:stop], part.turns[0].place, own, files=files)
        first = stop
