"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments`, `utt2spk` and `utt2lang`."""

import math
import posixpath
import re
from collections.abc import Iterator
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.librispeech import keyed_lines
from polycorpus.builders.speech.recordings import recording_parts
from polycorpus.builders.speech.turns import Clip, Conversation, Turn, base_name, utterance
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

Lines = dict[str, tuple[str, str]]  # by its first word: each line's place, and the rest of it


def is_kaldi(file: File) -> bool:
    return base_name(file).lower() == "wav.scp"


def kaldi_source(scp: File, finder: ClipFinder) -> Source:
    folder = posixpath.dirname(scp.path)
    names = ("text", "segments", "utt2spk", "utt2lang")
    tables = {name: file for name in names if (file := finder.files.find(f"{folder}/{name}"))}
    return Source(scp.name, partial(_read, scp, tables, finder), files=list(tables.values()))


def _read(scp: File, tables: dict[str, File], finder: ClipFinder) -> Iterator[Record | Skip]:
    if "text" not in tables:
        yield Skip(scp.name, "no transcript", "a Kaldi folder needs a file named `text`")
        return
    read: dict[str, Lines] = {"wav.scp": {}, "segments": {}, "utt2spk": {}, "utt2lang": {}, "text": {}}
    for name, file in {"wav.scp": scp, **tables}.items():
        for place, key, rest in keyed_lines(file):
            if (first := read[name].setdefault(key, (place, rest)))[1] != rest:
                raise BadRecord("Kaldi id with two meanings", f"{key} is also at {first[0]}; remove one", place)
    utterances = read["segments" if "segments" in tables else "wav.scp"]
    for id, (place, _) in read["text"].items():
        if id not in utterances:
            yield Skip(place, "missing file", f"{id} is not in {'segments' if 'segments' in tables else 'wav.scp'}")

    def row_of(id: str) -> TableRow:
        columns = {"speaker": "utt2spk", "text": "text", "language": "utt2lang"}
        cells = {column: read[name].get(id, ("", ""))[1] for column, name in columns.items()}
        return TableRow(read["text"].get(id, utterances[id])[0], {"id": id, **cells}, is_text=True)

    by_recording: dict[str, list[str]] = {}
    for id, (_, rest) in utterances.items():
        by_recording.setdefault("".join(rest.split()[:1]) if "segments" in tables else id, []).append(id)
    for recording, ids in by_recording.items():
        try:
            clip = _clip(recording, read["wav.scp"], scp, finder)
        except BadRecord as error:
            yield as_skip(error, utterances[ids[0]][0])
            continue
        if "segments" not in tables:
            yield utterance(clip, row_of(recording), scp, recording)
            continue
        by_language: dict[str, list[tuple[TableRow, Turn]]] = {}
        for id in ids:
            row = row_of(id)
            by_language.setdefault(row.text("language"), []).append((row, _segment(clip, row, *utterances[id])))
        for language, spoken in by_language.items():
            spoken.sort(key=lambda pair: pair[1].clip.start if pair[1].clip else 0)
            talk, own = (
                Conversation([turn for _, turn in spoken], scp, language),
                f".{language}" * (len(by_language) > 1),
            )
            yield from recording_parts(talk, [row for row, _ in spoken], recording + own, ())


def _clip(recording: str, recordings: Lines, scp: File, finder: ClipFinder) -> Clip:
    if recording not in recordings:
        raise BadRecord("missing file", f"{recording!r} is not in wav.scp")
    place, path = recordings[recording]
    if path.endswith("|"):
        raise BadRecord("Kaldi command refused", "commands are never run; put the audio file's path there", place)
    if re.search(r"\.ark:\d+$", path):
        raise BadRecord("audio in a Kaldi archive", "write it to files with wav-copy", place)
    return finder.at(path, scp)


def _segment(whole: Clip, row: TableRow, place: str, line: str) -> Turn:
    """`line` has the recording, the start, the end (-1 for that of the file), and perhaps a channel."""
    clip = Clip(whole.name, whole.file, reference=whole.reference)
    turn = Turn(row.text("speaker"), row.text("text"), clip, place=place)
    try:
        _, first, last, *channel = line.split()
        start, end = float(first), float(last)
        if not (0 <= start < math.inf and (end == -1 or start < end < math.inf)):
            raise ValueError
        clip.start, clip.end, clip.channels = start, None if end == -1 else end, tuple(map(_channel, channel)) or None
    except ValueError:
        turn.skip = Skip(place, "impossible segment", f"{line[:80]!r} is not a recording, a start and a later end")
    if not turn.text:
        turn.skip = turn.skip or Skip(place, "no transcript", f"`text` has none for {row.text('id')}")
    return turn


def _channel(cell: str) -> int:
    if not cell.isdigit():
        raise ValueError
    return int(cell)
