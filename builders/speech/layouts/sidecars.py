"""Audio whose transcript is a file of its own: text, JSON as in WebDataset shards, or cues with times.

DailyTalk names its clips `{turn}_{speaker}_d{dialogue}`.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, starmap
from typing import Any

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.speech.cues import Cue, cue_turns
from polycorpus.builders.speech.layouts.subtitles import has_times, may_have_times, read_cues
from polycorpus.builders.speech.layouts.table import COLUMNS, speaker_of
from polycorpus.builders.speech.layouts.timit import is_timit, timit_cells
from polycorpus.builders.speech.layouts.vctk import vctk_speaker
from polycorpus.builders.speech.layouts.whisper import segment_cues, segments_of
from polycorpus.builders.speech.pairs import Pair, Sidecar, dailytalk_turn
from polycorpus.builders.speech.recordings import recording_parts
from polycorpus.builders.speech.spans import stated_seconds
from polycorpus.builders.speech.subtitle_languages import SubtitleLanguages
from polycorpus.builders.speech.turns import Clip, Conversation, Turn, as_record, clips_of, with_cells
from polycorpus.errors import BadRecord, TransientError
from polycorpus.reports import Question, Skip

SIDECAR_COLUMNS = {role: COLUMNS[role] for role in ("audio", "text", "speaker", "language", "duration", "id")}
_MAX_JSON_BYTES = 2**27  # a day of speech with the time of each word
_HTK_LABEL = re.compile(r"\s*\d[\d.]* +\d[\d.]* +\S+ *\n\s*\d[\d.]* +\d")


@dataclass
class Pairs:
    pairs: list[Pair]
    languages: SubtitleLanguages = SubtitleLanguages()
    manifests: Sequence[Source] = ()  # the clips that these name are left to them

    def read(self) -> Iterator[Record | Skip]:
        return chain.from_iterable(starmap(self._entries, self._conversations()))

    def sample(self, names: object) -> Iterator[Record | Skip]:
        """For a survey: every conversation, but one plain sentence of each speaker and folder."""
        seen: set[tuple[str, str] | None] = set()
        for key, turns in self._conversations():
            if (likeness := _likeness(*turns[0])) is None or likeness not in seen:
                for entry in self._entries(key, turns):
                    seen.update([likeness] if isinstance(entry, Record) else ())
                    yield entry

    def _entries(self, key: str, turns: list[tuple[str, Pair]]) -> Iterator[Record | Skip]:
        try:
            yield from _read(key, turns, self.languages)
        except BadRecord as error:
            yield as_skip(error, key)

    def _conversations(self) -> Iterator[tuple[str, list[tuple[str, Pair]]]]:
        """Each with its key, and the speakers that its files' names tell. A dialogue comes at its first file."""
        records = (entry for manifest in self.manifests for entry in manifest.read() if isinstance(entry, Record))
        named = {clip.file.path for record in records for clip in clips_of(record) if clip.file}
        pairs = [pair for pair in self.pairs if not (pair.audio and pair.audio.path in named)] if named else self.pairs
        dialogues = cache(partial(_dialogues, pairs))  # a pass over all the pairs, which most corpora never need
        for pair in pairs:
            if (place := _place_in_dialogue(pair)) is None:
                yield pair.name, [("", pair)]
            elif turns := dialogues().pop(place[0], None):
                yield place[0], turns


def _place_in_dialogue(pair: Pair) -> tuple[str, int, str] | None:
    """The dialogue's key, the turn's number and its speaker."""
    turn = dailytalk_turn(pair.name)
    return turn and (posixpath.join(posixpath.dirname(pair.name), f"d{turn[3]}"), int(turn[1]), turn[2])


def _dialogues(pairs: list[Pair]) -> dict[str, list[tuple[str, Pair]]]:
    placed = [(place, pair) for pair in pairs if (place := _place_in_dialogue(pair))]
    dialogues: dict[str, list[tuple[str, Pair]]] = {}
    for (key, _, speaker), pair in sorted(placed, key=lambda each: each[0][1]):
        dialogues.setdefault(key, []).append((speaker, pair))
    return dialogues


def _likeness(speaker: str, pair: Pair) -> tuple[str, str] | None:
    """All that a survey learns from a clip with a plain sentence. None where it may be anything else."""
    audio, sidecars = pair
    if speaker or not (audio and sidecars) or sidecars[0].file.suffix not in (".txt", ".lab") or is_timit(audio):
        return None
    if (content := sidecars[0].file.quick_bytes()) is None or may_have_times(content):
        return None
    return audio.name.rpartition("/")[0], vctk_speaker(audio)


def _read(key: str, entries: list[tuple[str, Pair]], languages: SubtitleLanguages) -> Iterator[Record | Skip]:
    turns, rows, files = [], [], list[File]()
    for speaker, (audio, sidecars) in entries:
        if audio is None:
            raise BadRecord("missing file", "no audio of its name is among the files given", sidecars[0].file.name)
        if not sidecars:
            cure = 'add a .txt or .srt of the same name, or a table; one with no header needs columns=["audio", "text"]'
            raise BadRecord("no transcript", cure, audio.name)
        sidecars = languages.choose(sidecars, audio)
        row, text = TableRow(sidecars[0].file.name, {}), None
        for number, (file, tag) in enumerate(sidecars):
            content = _content(file)
            if (timed := _cues(file, content)) and not speaker:
                yield from _recording(audio, file, timed[0], timed[1] or tag, sidecars[number + 1 :])
                return
            if isinstance(content, str):
                text, files = _sentence(content, file), [*files, file]
                break
            if len(content) == 1 and isinstance(content[0], Mapping):
                row, files = object_row(content[0], file.name, file), [*files, file]
        cells = {
            "speaker": speaker or speaker_of(row) or vctk_speaker(audio),
            "text": text or row.text(*COLUMNS["text"]),
        }
        cells |= timit_cells(audio, cells["text"])
        if not cells["text"]:
            is_misnamed = row.cells and text is None and row.cells.keys().isdisjoint(COLUMNS["text"])
            found = f'has {", ".join(row.header.values())}; pass columns={{"text": ...}}' if is_misnamed else "is empty"
            raise BadRecord("no transcript", f"{files[-1].name if files else row.place} {found}", audio.name)
        turns.append(Turn(cells["speaker"], cells["text"], Clip(audio.name, audio, stated=stated_seconds(row))))
        rows.append(with_cells(row, **cells))
    talk = Conversation(turns, None, rows[0].text(*COLUMNS["language"]))
    yield as_record(talk, rows, key, key if entries[0][0] else stem(key), key, files)


def _content(file: File) -> str | list[Any]:
    if file.suffix != ".json":
        return file.read_text()
    file.check_size(_MAX_JSON_BYTES)
    return read_document(file)


def _cues(file: File, content: str | list[Any]) -> tuple[list[Cue], str] | None:
    """With their language, if the file has times."""
    if isinstance(content, str):
        return (read_cues(content, file.name), "") if file.suffix in (".srt", ".vtt") or has_times(content) else None
    found = segments_of(content)
    return found and (segment_cues(found[0], file.name), found[1])


def _sentence(text: str, file: File) -> str:
    if _HTK_LABEL.match(text):
        raise BadRecord("transcript that holds times", "it is an alignment; give the words alone, or SRT", file.name)
    return " ".join(filter(None, map(str.strip, text.splitlines())))


def _recording(
    audio: File, file: File, cues: list[Cue], language: str, others: list[Sidecar]
) -> Iterator[Record | Skip]:
    turns, questions = cue_turns(cues, audio)
    if not turns:
        raise BadRecord("no transcript", f"{file.name} has no cues", audio.name)
    yield from questions
    for other, _ in others:
        if _differs(other, turns, audio):
            cure = f'{file.name} has other words; remove one, or choose, as in transcript_suffix="{other.suffix}"'
            yield Question(other.name, "transcripts of one recording that differ", cure)
    cells = ({"speaker": turn.speaker, "text": turn.text, "language": language} for turn in turns)
    rows = [TableRow(turn.place, each) for turn, each in zip(turns, cells, strict=True)]
    talk = Conversation(turns, None, language, has_own_speakers=True)
    yield from recording_parts(talk, rows, stem(audio.name), [file])


def _differs(file: File, turns: list[Turn], audio: File) -> bool:
    """A recogniser writes several formats, and people correct one of them."""
    try:
        content = _content(file)
        if timed := _cues(file, content):
            cues = timed[0]
        elif isinstance(content, str):
            cues = [Cue("", 9 * n, 9 * n + 1, [line]) for n, line in enumerate(content.splitlines())]
        else:
            return False
    except TransientError:
        raise
    except BadRecord:
        return False
    return _letters(cue_turns(cues, audio)[0]) != _letters(turns)


def _letters(turns: list[Turn]) -> str:
    return re.sub(r"\W+", "", "".join(turn.text for turn in turns)).casefold()
