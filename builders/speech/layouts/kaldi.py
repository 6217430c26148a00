"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments`, `utt2spk` and `utt2lang`."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.lists import keyed_lines
from polycorpus.builders.speech.recordings import recording_records
from polycorpus.builders.speech.rewriting import TurnRow, rewrite_conversation, row_turn, turn_source, utterances
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, base_name
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_TEXT_FILES = ("text", "text.txt", "trans.txt")
Lines = dict[str, tuple[str, str]]  # by its first word: each line's place, and the rest of it


class Kaldi(ManifestLayout):
    SUFFIXES = (".scp",)

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if not re.fullmatch(r"(?:.+[_.-])?wav\.scp", base_name(file).lower()):
            return None
        prefix = file.path[: -len("wav.scp")]  # FunASR has train_wav.scp and train_text.txt
        found = {name: corpus.find(prefix + name) for name in ("segments", "utt2spk", "utt2lang")}
        found["text"] = next(filter(None, (corpus.find(prefix + name) for name in _TEXT_FILES)), None)
        if found["text"] is None and not prefix.endswith("/"):  # some other list, such as spk1_wav.scp
            return None
        tables = {name: table for name, table in found.items() if table}
        return turn_source(
            self.finder, file.name, partial(_read, file, tables, self.finder), files=list(tables.values())
        )


def _read(scp: File, tables: dict[str, File], finder: ClipFinder) -> Iterator[Record | Skip]:
    if "text" not in tables and finder.needs_text:
        yield Skip(scp.name, "no transcript", "a Kaldi folder needs a file named `text`")
        return
    lines = {name: _lines(tables.get(name)) for name in ("segments", "utt2spk", "utt2lang", "text")}
    recordings = _lines(scp)
    has_segments = "segments" in tables
    spoken = lines["segments"] if has_segments else recordings
    for id, (place, _) in lines["text"].items():
        if id not in spoken:
            yield Skip(place, "missing file", f"{id} is not in {'segments' if has_segments else 'wav.scp'}")

    def row_of(id: str) -> TableRow:
        columns = {"speaker": "utt2spk", "text": "text", "language": "utt2lang"}
        cells = {column: lines[name].get(id, ("", ""))[1] for column, name in columns.items()}
        place = lines["text"].get(id, spoken[id])[0]
        return TableRow(place, {"id": id, **cells}, is_text=True)

    by_recording: dict[str, list[str]] = {}
    for id, (_, rest) in spoken.items():
        recording = "".join(rest.split()[:1]) if has_segments else id
        by_recording.setdefault(recording, []).append(id)
    for recording, ids in by_recording.items():
        try:
            clip = _clip(recording, recordings, scp, finder)
        except BadRecord as error:
            yield as_skip(error, spoken[ids[0]][0])
            continue
        if not has_segments:
            row = row_of(recording)
            yield from utterances(row_turn(row, clip), row, scp, finder, id=recording)
            continue
        turns: list[TurnRow] = []
        for id in ids:
            row = row_of(id)
            turns.append(TurnRow(_segment(clip, row, *spoken[id], needs_text=finder.needs_text), row))
        yield from recording_records(rewrite_conversation(turns, scp, finder), Conversation([], scp), recording)


def _lines(file: File | None) -> Lines:
    lines: Lines = {}
    if file is None:
        return lines
    for place, key, rest in keyed_lines(file):
        first_place, first_rest = lines.setdefault(key, (place, rest))
        if first_rest != rest:
            raise BadRecord("Kaldi id with two meanings", f"{key} is also at {first_place}; remove one", place)
    return lines


def _clip(recording: str, recordings: Lines, scp: File, finder: ClipFinder) -> Clip:
    if recording not in recordings:
        raise BadRecord("missing file", f"{recording!r} is not in wav.scp")
    place, path = recordings[recording]
    if path.endswith("|"):
        clip = finder.by_command(path, scp)
        if clip is None:
            fix = "it does more than decode a file, and commands are never run; put the audio file's path there"
            raise BadRecord("Kaldi command refused", fix, place)
        return clip
    if re.search(r"\.ark:\d+$", path):
        raise BadRecord("audio in a Kaldi archive", "write it to files with wav-copy", place)
    return finder.at(path, scp)


def _segment(whole: Clip, row: TableRow, place: str, line: str, *, needs_text: bool) -> SpeechTurn:
    """Return the turn for a line with the recording, the start, the end (-1: the file's), and perhaps a channel."""
    clip = replace(whole)
    turn = SpeechTurn(row.text("speaker"), row.text("text"), clip, place=place)
    try:
        _, first, last, *channel = line.split()
        start, end = float(first), float(last)
        if not (0 <= start < math.inf and (end == -1 or start < end < math.inf)):
            raise ValueError
        channels = tuple(map(_channel, channel)) or None
        clip.channels = whole.channels or channels  # a command that chooses a channel leaves only that one
        clip.start = whole.start + start
        clip.end = whole.end if end == -1 else min(whole.start + end, whole.end or math.inf)
        if clip.end is not None and clip.end <= clip.start:
            raise ValueError
    except ValueError:
        turn.skip = Skip(place, "impossible segment", f"{line[:80]!r} is not a recording, a start and a later end")
    if needs_text and not turn.text:
        turn.skip = turn.skip or Skip(place, "no transcript", f"`text` has none for {row.text('id')}")
    return turn


def _channel(cell: str) -> int:
    if not cell.isdigit():
        raise ValueError
    return int(cell)
