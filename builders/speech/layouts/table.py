"""Tables with a turn in each row, or a conversation's `messages`: CSV, TSV, JSON, JSON Lines, Parquet."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from datasets import Value

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.builders.formats.tables.parquet import read_features
from polycorpus.builders.formats.tables.rows import SiblingIds, with_path_columns
from polycorpus.builders.formats.tables.table import TableRow, read_table
from polycorpus.builders.speech import spans
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.columns import COLUMNS, LANGUAGE_COLUMNS, MESSAGE_COLUMNS, is_speech_table, speaker_of
from polycorpus.builders.speech.layouts.headers import MANIFEST_SUFFIXES
from polycorpus.builders.speech.layouts.messages import message_questions, messages_record
from polycorpus.builders.speech.layouts.sidecars import Sidecars
from polycorpus.builders.speech.rewriting import TurnRow, is_rewritten
from polycorpus.builders.speech.speakers import is_like_a_speaker
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record, clips_of
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.reports import Question, Skip
from polycorpus.rows.marks import TURN_MARKS, is_trained, read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

_ROWS_ASKED = 100  # about unread times; later, only rows with half of a time range are
_MEDIA_COLUMNS = {*AUDIO_COLUMNS, "audios"}


class SpeechTables(ManifestLayout):
    SUFFIXES = MANIFEST_SUFFIXES
    NEEDS = (
        "a speech table needs a header with `messages`, or `text` and one of file_name, path, audio, audio_file; "
        'or say which is which, as in columns={"text": "its name"}; '
        'with no header, pass columns=["audio", "text"]'
    )

    def __init__(self, finder: ClipFinder, sidecars: Sidecars) -> None:
        self.finder, self.sidecars = finder, sidecars

    def candidates(self, files: Unclaimed) -> list[File]:
        if len(files.given) == 1:  # a file that is given alone needs no suffix
            return files.with_suffix("", *self.SUFFIXES)
        return super().candidates(files)

    def source(self, corpus: Corpus, file: File) -> Source:
        # A table with no text would take the clips from the transcripts that lie beside them.
        table = TableReader(file, self.finder, needs_text=self.finder.needs_text or self.sidecars.has_transcripts)
        return Source(file.name, table.read, table.columns_read(), skim=partial(table.read, skim=True))


@dataclass
class TableIndex:
    """What a row can mean only in the light of the table's other rows."""

    turn_counts: Counter[str] = field(default_factory=Counter)  # by conversation
    cut_files: set[str] = field(default_factory=set)  # the paths for which some row has a start
    channels: dict[str, int] = field(default_factory=dict)  # by the cell of the `channel` column


class TableReader:
    """Reads one table. Raises `NotThisTable` unless it has the columns of speech."""

    def __init__(self, manifest: File, finder: ClipFinder, *, needs_text: bool) -> None:
        self.manifest, self.finder, self._needs_text = manifest, finder, needs_text
        self._path_keys = finder.corpus.path_columns
        rows = read_table(manifest, self._is_header, columns={*TEXT_COLUMNS, "messages"}, alone=True, by_path=False)
        first = next((row for row in rows if isinstance(row, TableRow)), TableRow("", {}))
        self.header = {*first.header, *self._path_keys}

    def columns_read(self) -> dict[str, Sequence[str]]:
        """Return the columns that have an effect in this table."""
        header = self.header
        if "messages" in header:
            names = (*MESSAGE_COLUMNS, "conversation_id", "id", "speaker", "text", "kto_tag")
            return {"language": LANGUAGE_COLUMNS, **{name: (name,) for name in names}}
        idle = MESSAGE_COLUMNS.keys() - {"training_mask"}
        if "channel" in header and not self._index.channels:
            idle.add("channel")
        if not (header.isdisjoint(spans.START) or header.isdisjoint(spans.END)):
            idle.add("duration")
        columns: dict[str, Sequence[str]] = {role: names for role, names in COLUMNS.items() if role not in idle}
        if "conversation_id" in header:
            return columns | {name: (name,) for name in TURN_MARKS}
        del columns["turn"]
        return columns

    def read(self, *, skim: bool = False) -> Iterator[Record | Skip]:
        """Yield the records. A conversation comes at its last row, so only unfinished ones are held in memory.

        With `skim`, yield only one single turn of each speaker, folder and language, and no embedded audio.
        """
        is_silent = skim and self._embeds_audio
        unfinished: dict[str, list[tuple[int, TableRow]]] = {}
        seen: set[tuple[object, ...]] = set()
        siblings = SiblingIds()
        for number, row in enumerate(self._rows(without_audio=is_silent)):
            if isinstance(row, Skip):
                yield row
                continue
            key = _conversation_key(row)
            likeness = _likeness(row) if skim and not (key or row.get("messages")) else None
            if likeness in seen:
                continue
            yield from _questions(row, number)
            rows = [(number, row)]
            if key:
                unfinished.setdefault(key, []).extend(rows)
                if len(unfinished[key]) < self._index.turn_counts[key]:
                    continue
                rows = unfinished.pop(key)
            entry = self._entry(rows, key, is_silent)
            if isinstance(entry, Record):
                entry.id = siblings.distinct(entry.id, row.place)
                if likeness is not None and not any(clip.reference for clip in clips_of(entry)):
                    seen.add(likeness)
            yield entry

    def _is_header(self, names: Set[str]) -> bool:
        return is_speech_table({*names, *self._path_keys}, needs_text=self._needs_text)

    def _rows(self, *, without_audio: bool) -> Iterator[TableRow | Skip]:
        """Yield the rows. The paths of a conversation's clips are in its messages, so `path_pattern=` comes later."""
        columns = None
        if without_audio:
            small = {name for names in COLUMNS.values() for name in names} - _MEDIA_COLUMNS
            columns = {*small, *filter(is_like_a_speaker, self.header)}
        return read_table(self.manifest, self._is_header, columns=columns, by_path="messages" not in self.header)

    def _entry(self, rows: list[tuple[int, TableRow]], key: str, is_silent: bool) -> Record | Skip:
        first = rows[0][1]
        try:
            if first.get("messages"):
                clip_of = partial(self._part_clip, is_silent=is_silent)
                return messages_record(first, self.manifest, clip_of, needs_text=self.finder.needs_text)
            spoken = _in_order([self._turn(number, row, key, len(rows), is_silent) for number, row in rows])
            talk = Conversation([each.turn for each in spoken], self.manifest, first.text(*LANGUAGE_COLUMNS))
            return as_record(talk, [each.row for each in spoken], first.place, key or first.text("id"), key)
        except BadRecord as error:
            return as_skip(error, first.place)

    def _turn(self, number: int, row: TableRow, key: str, turns: int, is_silent: bool) -> TurnRow:
        """Return a row's turn. A fault raises `BadRecord` if the turn is alone, and otherwise becomes its `skip`."""
        clip = self._clip(row.get(*AUDIO_COLUMNS), row, is_silent)
        if self._path_keys and "messages" in self.header:
            row = with_path_columns(row, self.manifest.name if clip.content else clip.name, self.manifest.columns)
        turn = SpeechTurn(speaker_of(row), "", clip, place=row.place, row_number=number)
        try:
            spans.read_span(clip, row, is_cut_elsewhere=self._is_cut_elsewhere(row))
            self._read_channel(clip, row)
            turn.trained = read_flag(row.get("training_mask"), "training_mask") is not False
            if key and not is_trained(row.cells):
                turn.trained = False
            turn.text = row.text(*TEXT_COLUMNS)
            if not turn.text and self.finder.needs_text:
                raise BadRecord("no transcript", f"its text is empty at {row.place}", "" if clip.content else clip.name)
        except BadRecord as error:
            if turns == 1:
                raise
            turn.skip = as_skip(error, row.place)
        return TurnRow(turn, row)

    def _part_clip(self, cell: Any, part: TableRow, *, is_silent: bool) -> Clip:
        """Return the clip for the audio part of a message, whose channels count from 0."""
        clip = self._clip(cell, part, is_silent)
        spans.read_span(clip, part, is_cut_elsewhere=False)
        channel = part.text("channel")
        if channel:
            numbers = spans.channel_numbers([channel, "0"] if channel.isdigit() else [channel])
            if numbers:
                clip.channels = (numbers[channel],)
        return clip

    def _clip(self, cell: Any, row: TableRow, is_silent: bool) -> Clip:
        content = cell.get("bytes") if isinstance(cell, Mapping) else cell
        path = cell.get("path") if isinstance(cell, Mapping) else cell
        if isinstance(content, bytes):
            # Embedded names repeat ("audio.wav") or are missing, so the content names the recording.
            suffix = "." + path.rpartition(".")[2] if isinstance(path, str) and "." in path[-6:] else ""
            return Clip(digest_bytes(content)[:16] + suffix, content=content)
        if isinstance(path, str) and path.strip():
            return self.finder.by_path(path, self.manifest)
        if is_silent:
            return Clip(self.manifest.name, content=b"")
        raise BadRecord("no audio", "expected a path, or embedded bytes", row.place)

    def _is_cut_elsewhere(self, row: TableRow) -> bool:
        """Return whether a row with a duration and no start names a file that other rows cut."""
        may_have_starts = self.manifest.suffix in JSON_SUFFIXES or not row.header.keys().isdisjoint(spans.START)
        if not may_have_starts or row.get(*spans.START) is not None or row.get(*spans.DURATION) is None:
            return False
        path = row.get(*AUDIO_COLUMNS)
        return isinstance(path, str) and path in self._index.cut_files

    def _read_channel(self, clip: Clip, row: TableRow) -> None:
        if row.get("channel") is None:
            return
        cell, channels = str(row.get("channel")), self._index.channels
        if cell in channels:
            clip.channels = (channels[cell],)
            if cell[0].isdigit() and channels[cell] != float(cell):
                clip.last_channel = max(channels.values()) + 1

    @cached_property
    def _embeds_audio(self) -> bool:
        """Whether the table holds its audio itself, and can be read without it."""
        if self.manifest.suffix != ".parquet" or is_rewritten(self.finder):
            return False
        features = read_features(self.manifest)
        keys = (self.manifest.columns or Columns()).spelling(tuple(features))
        media = [feature for key, feature in zip(keys, features.values(), strict=True) if key in _MEDIA_COLUMNS]
        return any(not (isinstance(feature, Value) and "string" in feature.dtype) for feature in media)

    @cached_property
    def _index(self) -> TableIndex:
        """One pass over a few columns, made only for a table with conversations, channels or rows without a start."""
        columns = {"conversation_id", "messages", "channel", *spans.START}
        if not self._embeds_audio:
            columns.update(AUDIO_COLUMNS)
        index = TableIndex()
        channels: dict[str, None] = {}
        by_path = "messages" not in self.header
        for row in read_table(self.manifest, self._is_header, columns=columns, alone=True, by_path=by_path):
            if isinstance(row, Skip):
                continue
            index.turn_counts[_conversation_key(row)] += 1
            path = row.get(*AUDIO_COLUMNS)
            if isinstance(path, str) and row.get(*spans.START) is not None:
                index.cut_files.add(path)
            if row.get("channel") is not None:
                channels[str(row.get("channel"))] = None
        index.channels = spans.channel_numbers(channels)
        return index


def _questions(row: TableRow, number: int) -> Iterator[Question]:
    if row.get("messages"):
        yield from message_questions(row)
    elif number < _ROWS_ASKED or (row.get(*spans.START[:3]) is None) != (row.get(*spans.END[:2]) is None):
        yield from spans.span_questions(row)


def _in_order(spoken: list[TurnRow]) -> list[TurnRow]:
    """Return the turns by a `turn` column, or else by their time in one recording, or else as the rows stand."""
    if len(spoken) == 1:
        return spoken
    if all(each.row.get(*COLUMNS["turn"]) is not None for each in spoken):
        return sorted(spoken, key=lambda each: each.row.number(*COLUMNS["turn"]) or 0)
    if len({each.turn.clip.name for each in spoken if each.turn.clip}) > 1:
        return spoken
    timed, start = [], 0.0
    for each in spoken:
        clip = each.turn.clip
        if clip and (clip.is_segment or not each.turn.skip):  # a turn with unusable times keeps its place
            start = clip.start
        timed.append((start, each))
    return [each for _, each in sorted(timed, key=lambda pair: pair[0])]


def _likeness(row: TableRow) -> tuple[object, ...]:
    """Return all that a survey learns from a single turn. A diarizer's labels are in doubt for each recording."""
    speaker, audio = speaker_of(row), row.get(*AUDIO_COLUMNS)
    if isinstance(audio, dict):
        audio = audio.get("path")
    path = audio if isinstance(audio, str) else ""
    where = path if speaker.startswith("SPEAKER_") else path.replace("\\", "/").rpartition("/")[0]
    voices = () if speaker else tuple(str(cell) for key, cell in row.cells.items() if is_like_a_speaker(key))
    return speaker, where, voices, row.get(*LANGUAGE_COLUMNS) is None


def _conversation_key(row: TableRow) -> str:
    key = row.get("conversation_id")
    return "" if key is None or row.get("messages") else str(key)
