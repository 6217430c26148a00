"""Tables with a turn in each row, or a conversation's `messages`: CSV, TSV, JSON, JSON Lines, Parquet."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.builders.speech import spans
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.messages import MESSAGE_COLUMNS, message_questions, messages_record
from polycorpus.builders.speech.speakers import is_like_a_speaker
from polycorpus.builders.speech.turns import Clip, Conversation, Turn, as_record, clips_of
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.marks import TURN_MARKS, is_trained, read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, SPEAKER_COLUMNS, TEXT_COLUMNS

_NAMES = (*(name for name in SPEAKER_COLUMNS if name != "source"), "client_id", "spk", "spk_id")
COLUMNS = {
    "audio": AUDIO_COLUMNS,
    "text": TEXT_COLUMNS,
    "speaker": (*_NAMES, "source"),
    "language": ("language", "locale", "lang"),
    "start": spans.START,
    "end": spans.END,
    "duration": spans.DURATION,
    "channel": ("channel",),
    "conversation_id": ("conversation_id",),
    "turn": ("turn", "turn_id", "turn_index"),
    "id": ("id",),
    **MESSAGE_COLUMNS,
}
_ROWS_ASKED = 100  # about unread times; later, only rows with half of a time range are


def is_speech_table(columns: Set[str]) -> bool:
    return "messages" in columns or not (columns.isdisjoint(AUDIO_COLUMNS) or columns.isdisjoint(TEXT_COLUMNS))


def speaker_of(row: TableRow) -> str:
    """Sesame's data has the speaker in `source`."""
    speaker = row.get("source") if row.cells.keys().isdisjoint(_NAMES) else row.get(*_NAMES)
    return "" if speaker is None else str(speaker).strip()


@dataclass
class Table:
    manifest: File
    finder: ClipFinder
    is_skimmed: bool = False  # whether to leave out the audio that Parquet embeds

    def source(self) -> Source:
        """A column counts as read only where it has an effect."""
        header = self.header.keys()
        if "messages" in header:
            names = (*MESSAGE_COLUMNS, "conversation_id", "id", "speaker", "text", "kto_tag")
            return Source(self.manifest.name, self.read, {"language": COLUMNS["language"]} | {n: (n,) for n in names})
        idle = {
            **dict.fromkeys(MESSAGE_COLUMNS.keys() - {"training_mask"}, True),
            "channel": "channel" in header and not self._channels,
            "duration": not (header.isdisjoint(spans.START) or header.isdisjoint(spans.END)),
            "turn": "conversation_id" not in header,
        }
        marks = {name: (name,) for name in TURN_MARKS if "conversation_id" in header}
        return Source(self.manifest.name, self.read, {k: v for k, v in COLUMNS.items() if not idle.get(k)} | marks)

    def read(self) -> Iterator[Record | Skip]:
        """A conversation is yielded at its last row, so only unfinished ones are held in memory."""
        unfinished: dict[str, list[TableRow]] = {}
        for number, row in enumerate(self._whole_rows()):
            if isinstance(row, Skip):
                yield row
                continue
            if row.get("messages"):
                yield from message_questions(row)
            elif number < _ROWS_ASKED or (row.get(*spans.START[:3]) is None) != (row.get(*spans.END[:2]) is None):
                yield from spans.span_questions(row)
            rows = [row]
            if key := _conversation_key(row):
                unfinished.setdefault(key, []).append(row)
                if len(unfinished[key]) < self._turn_counts[key]:
                    continue
                rows = unfinished.pop(key)
            try:
                language = rows[0].text(*COLUMNS["language"])
                talk = Conversation([], self.manifest, language)
                yield messages_record(row, talk, self._clip) if row.get("messages") else self._record(rows, key, talk)
            except BadRecord as error:
                yield as_skip(error, rows[0].place)

    def sample(self, names: dict[str, int | None]) -> Iterator[Record | Skip]:
        """For a survey: every conversation, but one single turn of each speaker, folder and language.

        It adds the speakers to `names` as the rows stand, which is the order of their numbers.
        """
        has_conversations = "messages" in self.header
        seen: set[tuple[object, ...]] = set()
        for row in () if has_conversations else self._whole_rows():
            if isinstance(row, Skip):
                continue
            if not (messages := row.get("messages")):
                names.setdefault(speaker := speaker_of(row))
            if messages or row.get("conversation_id") is not None:
                has_conversations = True
            elif (likeness := _likeness(row, speaker)) not in seen:
                with suppress(BadRecord):
                    record = self._record([row], "", Conversation([], self.manifest, row.text(*COLUMNS["language"])))
                    seen.update(likeness for clip in clips_of(record) if not clip.reference)
                    yield record
        yield from self.read() if has_conversations else ()

    def _whole_rows(self) -> Iterator[TableRow | Skip]:
        small = {name for role, names in COLUMNS.items() if role not in ("audio", "audios") for name in names}
        columns = {*small, *filter(is_like_a_speaker, self.header)} if self.is_skimmed else None
        return read_table(self.manifest, is_speech_table, columns=columns)

    def _record(self, rows: list[TableRow], key: str, talk: Conversation) -> Record:
        """Turns go by a `turn` column, else by their time in one recording, else as the rows stand."""
        spoken, before = [], 0.0
        for row in rows:
            clip = self._audio(row.get(*AUDIO_COLUMNS), row)
            turn = Turn(speaker_of(row), "", clip, place=row.place)
            try:
                self._cut(clip, row)
                turn.trained = read_flag(row.get("training_mask"), "training_mask") is not False
                turn.trained &= not key or is_trained(row.cells)
                if not (text := row.text(*TEXT_COLUMNS)):
                    raise BadRecord(
                        "no transcript", f"its text is empty at {row.place}", clip.name * (not clip.content)
                    )
                turn.text = text
            except BadRecord as error:
                if len(rows) == 1:
                    raise
                turn.skip = as_skip(error, row.place)
            before = before if turn.skip and not clip.is_segment else clip.start  # unusable times keep their place
            spoken.append((row, turn, before))
        if len(rows) > 1 and all(row.get(*COLUMNS["turn"]) is not None for row in rows):
            spoken.sort(key=lambda each: each[0].number(*COLUMNS["turn"]) or 0)
        elif len({turn.clip.name for _, turn, _ in spoken if turn.clip}) == 1:
            spoken.sort(key=lambda each: each[2])
        talk.turns = [turn for _, turn, _ in spoken]
        return as_record(talk, [row for row, _, _ in spoken], rows[0].place, key or rows[0].text("id"), key)

    def _clip(self, cell: Any, part: TableRow) -> Clip:
        spans.read_span(clip := self._audio(cell, part), part, is_cut_elsewhere=False)
        if (channel := part.text("channel")) and (numbers := spans.channel_numbers([channel, "0" * channel.isdigit()])):
            clip.channels = (numbers[channel],)
        return clip

    def _audio(self, cell: Any, row: TableRow) -> Clip:
        content = cell.get("bytes") if isinstance(cell, Mapping) else cell
        path = cell.get("path") if isinstance(cell, Mapping) else cell
        if isinstance(content, bytes):
            # Embedded names repeat ("audio.wav") or are missing, so the content names the recording.
            suffix = "." + path.rpartition(".")[2] if isinstance(path, str) and "." in path[-6:] else ""
            return Clip(digest_bytes(content)[:16] + suffix, content=content)
        if isinstance(path, str) and path.strip():
            return self.finder.by_path(path, self.manifest)
        if self.is_skimmed:
            return Clip(self.manifest.name, content=b"")
        raise BadRecord("no audio", "expected a path, or embedded bytes", row.place)

    def _cut(self, clip: Clip, row: TableRow) -> None:
        may_be_cut = self.manifest.suffix in JSON_SUFFIXES or not row.header.keys().isdisjoint(spans.START)
        is_cut = may_be_cut and row.get(*spans.START) is None and row.get(*spans.DURATION) is not None
        is_cut = is_cut and isinstance(path := row.get(*AUDIO_COLUMNS), str) and path in self._cut_files
        spans.read_span(clip, row, is_cut_elsewhere=is_cut)
        if (
            row.get("channel") is not None
            and (number := self._channels.get(cell := str(row.get("channel")))) is not None
        ):
            clip.channels = (number,)
            if cell[0].isdigit() and number != float(cell):
                clip.last_channel = max(self._channels.values()) + 1

    def _rows(self, *columns: str) -> Iterator[TableRow]:
        rows = read_table(self.manifest, is_speech_table, columns=set(columns), alone=True)
        return (row for row in rows if isinstance(row, TableRow))

    @cached_property
    def header(self) -> Mapping[str, str]:
        return next((row.header for row in self._rows(*TEXT_COLUMNS, "messages")), {})

    @cached_property
    def _turn_counts(self) -> Counter[str]:
        return Counter(map(_conversation_key, self._rows("conversation_id", "messages")))

    @cached_property
    def _cut_files(self) -> set[str]:
        rows = self._rows(*AUDIO_COLUMNS, *spans.START)
        paths = (row.get(*AUDIO_COLUMNS) for row in rows if row.get(*spans.START) is not None)
        return {path for path in paths if isinstance(path, str)}

    @cached_property
    def _channels(self) -> dict[str, int]:
        return spans.channel_numbers(
            str(row.get("channel")) for row in self._rows("channel") if row.get("channel") is not None
        )


def _likeness(row: TableRow, speaker: str) -> tuple[object, ...]:
    """All that a survey learns from a single turn. A diarizer's labels are in doubt for each recording."""
    audio = row.get(*AUDIO_COLUMNS)
    path = str((audio.get("path") if isinstance(audio, dict) else audio if isinstance(audio, str) else "") or "")
    where = path if speaker.startswith("SPEAKER_") else path.replace("\\", "/").rpartition("/")[0]
    voices = () if speaker else tuple(str(cell) for key, cell in row.cells.items() if is_like_a_speaker(key))
    return speaker, where, voices, row.get(*COLUMNS["language"]) is None


def _conversation_key(row: TableRow) -> str:
    key = row.get("conversation_id")
    return "" if key is None or row.get("messages") else str(key)
