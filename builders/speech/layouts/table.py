"""Tables with a turn in each row, or a conversation's `messages`: CSV, TSV, JSON, JSON Lines, Parquet."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from datasets import Value

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.columns import SPLIT_HINTS, Columns, first_present
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.builders.formats.tables.parquet import read_features
from polycorpus.builders.formats.tables.rows import SiblingIds, with_path_columns
from polycorpus.builders.formats.tables.table import (
    RawRecord,
    TableRow,
    by_column_name,
    read_records,
    read_table,
    source_records,
)
from polycorpus.builders.speech.cells import transcript_of
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.columns import COLUMNS, LANGUAGE_COLUMNS, MESSAGE_COLUMNS, is_speech_table, speaker_of
from polycorpus.builders.speech.layouts.documents import has_segments, segment_records
from polycorpus.builders.speech.layouts.headers import MANIFEST_SUFFIXES, with_columns
from polycorpus.builders.speech.layouts.messages import message_questions, messages_record
from polycorpus.builders.speech.nesting import HOLDERS, audio_cell, held_spans, nested_questions, unnested
from polycorpus.builders.speech.rewriting import TurnRow, is_rewritten
from polycorpus.builders.speech.speakers import is_like_a_speaker
from polycorpus.builders.speech.transcripts.validation import survey_key
from polycorpus.builders.speech.turns import Clip, Conversation, SpeechTurn, as_record, clips_of
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.media.audio import encode_wav, read_audio
from polycorpus.reports import Question, Skip
from polycorpus.rows.languages import language_code
from polycorpus.rows.marks import TURN_MARKS, is_trained, read_flag
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

_ROWS_ASKED = 100  # about unread times; later, only rows with half of a time range are
_MEDIA_COLUMNS = {*AUDIO_COLUMNS, "audios"}
_START_KEYS = frozenset(spans.START)
_SEGMENT_ID_COLUMNS = ("sid", "segment_id")
_FILE_KEYS = {"bytes", "path", "array", "sampling_rate"}
_ANSWER_COLUMNS = ("answer", "answers", "response", "output")
_QUESTION_COLUMNS = ("question", "instruction", "prompt", "query")
_RIVAL_TEXT_COLUMNS = ("transcription", "transcript", "sentence", "label", "target")
ReadRecords = Callable[[File], Iterator[RawRecord | Skip]]


class SpeechTables(ManifestLayout):
    SUFFIXES = MANIFEST_SUFFIXES
    NEEDS = (
        "a speech table needs a header with `messages`, or `text` and one of file_name, path, audio, audio_file; "
        'or say which is which, as in columns={"text": "its name"}; '
        'with no header, pass columns=["audio", "text"]'
    )

    def __init__(self, finder: ClipFinder, *, validates: bool) -> None:
        self.finder, self.validates = finder, validates

    def candidates(self, files: Unclaimed) -> list[File]:
        if len(files.given) == 1:  # a file that is given alone needs no suffix
            return files.with_suffix("", *self.SUFFIXES)
        return super().candidates(files)

    def source(self, corpus: Corpus, file: File) -> Source:
        table = TableReader(file, self.finder, self.validates)
        if has_segments(table.first.cells) and not (file.columns and file.columns.transformer):
            table = TableReader(file, self.finder, self.validates, _segments)
        id_column = self._cut_clip_column(table.first, file)
        if id_column:
            table = TableReader(with_columns(file, {"audio": id_column}), self.finder, self.validates)
        return table.source()

    def _cut_clip_column(self, row: TableRow, file: File) -> str | None:
        """Return the column of ids, if those name clips that were cut from recordings which are not there."""
        column, path = first_present(_SEGMENT_ID_COLUMNS, row.header), row.get(*AUDIO_COLUMNS)
        if column is None or not isinstance(path, str) or is_rewritten(self.finder):
            return None
        whole_row = next((each for each in source_records(file) if isinstance(each, RawRecord)), None)
        id = whole_row and by_column_name(whole_row.cells).get(column)
        return column if self.finder.names_clip(id, file) and not self.finder.names_clip(path, file) else None


class ParsedTable(ManifestLayout):
    """A table in a format of its own. A subclass defines `accepts` and `records`."""

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def accepts(self, file: File) -> bool:
        raise NotImplementedError

    @staticmethod
    def records(file: File) -> Iterator[RawRecord | Skip]:
        raise NotImplementedError

    def source(self, corpus: Corpus, file: File) -> Source | None:
        return TableReader(file, self.finder, records=self.records).source() if self.accepts(file) else None


@dataclass
class TableIndex:
    """What a row can mean only in the light of the table's other rows."""

    turn_counts: Counter[str] = field(default_factory=Counter)  # by conversation
    cut_files: set[str] = field(default_factory=set)  # the paths for which some row has a start
    channels: dict[str, int] = field(default_factory=dict)  # by the cell that names one


class TableReader:
    """Reads one table. Raises `NotThisTable` unless it has the columns of speech.

    Args:
        manifest: The table.
        finder: Finds its clips.
        validates: The builder's `validate_clips`.
        records: Parses the file, if it is no ordinary table.
        may_lack_text: Whether it needs no text column where the finder needs no text.
    """

    def __init__(
        self,
        manifest: File,
        finder: ClipFinder,
        validates: bool = True,
        records: ReadRecords | None = None,
        *,
        may_lack_text: bool = False,
    ) -> None:
        self.manifest, self.finder, self._validates, self._records = manifest, finder, validates, records
        self._needs_text = finder.needs_text or not may_lack_text
        self._path_keys = finder.corpus.path_columns
        self._last_embedded: Clip | None = None
        rows = self._table({*TEXT_COLUMNS, "messages", *HOLDERS, *spans.START, *spans.END}, alone=True, by_path=False)
        self.first = next((row for row in rows if isinstance(row, TableRow)), TableRow("", {}))
        self.header = {*self.first.header, *self._path_keys}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"first": TableRow("", {}), "_last_embedded": None}

    def source(self) -> Source:
        """Return the table's source. Only its own records can show the splits of a table that needs parsing."""
        is_parsed = self._records is not None
        has_split = not self.header.isdisjoint(SPLIT_HINTS) or is_rewritten(self.finder)
        return Source(
            self.manifest.name,
            self.read,
            self.columns_read(),
            joins_tables=is_parsed,
            may_have_split_column=has_split or not is_parsed,
            skim=partial(self.read, skim=True),
        )

    def columns_read(self) -> dict[str, Sequence[str]]:
        """Return the columns that have an effect in this table."""
        header = self.header
        if "messages" in header:
            names = (*MESSAGE_COLUMNS, "conversation_id", "id", "speaker", "text", "kto_tag")
            return {"language": LANGUAGE_COLUMNS, **{name: (name,) for name in names}}
        idle = MESSAGE_COLUMNS.keys() - {"training_mask"}
        if not header.isdisjoint(spans.CHANNEL) and not self._index.channels:
            idle.add("channel")
        if not (header.isdisjoint(spans.START) or header.isdisjoint(spans.END)):
            idle.add("duration")
        columns: dict[str, Sequence[str]] = {role: names for role, names in COLUMNS.items() if role not in idle}
        columns |= {name: (name,) for name in held_spans(self.first) if name in HOLDERS}
        if "conversation_id" in header:
            return columns | {name: (name,) for name in TURN_MARKS}
        del columns["turn"]
        return columns

    def read(self, *, skim: bool = False) -> Iterator[Record | Skip]:
        """Yield the records. A conversation comes at its last row, so only unfinished ones are held in memory.

        With `skim`, yield only one single turn of each speaker, folder and language, and no embedded audio. The rows
        that name the same whole file come too, since their texts may differ.
        """
        is_silent = skim and self._embeds_audio
        unfinished: dict[str, list[tuple[int, TableRow]]] = {}
        seen: set[tuple[object, ...]] = set()
        siblings = SiblingIds()
        paths: list[str] = []
        last_header = None
        for number, row in enumerate(self._rows(without_audio=is_silent)):
            if isinstance(row, Skip):
                yield row
                continue
            key = _conversation_key(row)
            likeness = None
            if skim and not (key or row.get("messages")):
                likeness = _likeness(row)
                paths.append(_whole_path(row))
            if likeness in seen:
                continue
            yield from _questions(row, is_new=number < _ROWS_ASKED or row.spelling is not last_header)
            last_header = row.spelling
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
        repeated = {path for path, count in Counter(paths).items() if path and count > 1}
        for number, row in enumerate(self._rows(without_audio=is_silent) if repeated else ()):
            if isinstance(row, TableRow) and _whole_path(row) in repeated and not _conversation_key(row):
                yield self._entry([(number, row)], "", is_silent)

    def _is_header(self, names: Set[str]) -> bool:
        return is_speech_table({*names, *self._path_keys}, needs_text=self._needs_text)

    def _rows(self, *, without_audio: bool) -> Iterator[TableRow | Skip]:
        """Yield the rows. The paths of a conversation's clips are in its messages, so `path_pattern=` comes later."""
        columns = None
        if without_audio:
            small = {name for names in COLUMNS.values() for name in names} - _MEDIA_COLUMNS
            columns = {*small, *HOLDERS, *filter(is_like_a_speaker, self.header)}
        return self._table(columns, by_path="messages" not in self.header)

    def _table(self, columns: Set[str] | None, *, alone: bool = False, by_path: bool) -> Iterator[TableRow | Skip]:
        if self._records is None:
            return read_table(self.manifest, self._is_header, columns=columns, alone=alone, by_path=by_path)
        return read_records(self._records(self.manifest), self.manifest, self._is_header, by_path=by_path)

    def _entry(self, rows: list[tuple[int, TableRow]], key: str, is_silent: bool) -> Record | Skip:
        first = rows[0][1]
        try:
            if first.get("messages"):
                clip_of = partial(self._part_clip, is_silent=is_silent)
                needs_text = self.finder.needs_text
                return messages_record(first, self.manifest, clip_of, needs_text=needs_text, validates=self._validates)
            spoken = _in_order([self._turn(number, row, key, len(rows), is_silent) for number, row in rows])
            language = first.text(*LANGUAGE_COLUMNS).strip("<|>")  # SenseVoice writes <|en|>
            talk = Conversation([each.turn for each in spoken], self.manifest, language)
            return as_record(talk, [each.row for each in spoken], first.place, key or first.text("id"), key)
        except BadRecord as error:
            return as_skip(error, first.place)

    def _turn(self, number: int, row: TableRow, key: str, turns: int, is_silent: bool) -> TurnRow:
        """Return a row's turn. A fault raises `BadRecord` if the turn is alone, and otherwise becomes its `skip`."""
        row = unnested(row)
        clip = self._clip(row.get(*AUDIO_COLUMNS), row, is_silent)
        if self._path_keys and "messages" in self.header:
            row = with_path_columns(row, self.manifest.name if clip.content else clip.name, self.manifest.columns)
        turn = SpeechTurn(speaker_of(row), "", clip, place=row.place, row_number=number)
        sample_rate = _any_rate if is_silent else self.finder.sample_rate
        try:
            spans.read_span(clip, row, is_cut_elsewhere=self._is_cut_elsewhere(row), sample_rate=sample_rate)
            self._read_channel(clip, row)
            turn.trained = read_flag(row.get("training_mask"), "training_mask") is not False
            if key and not is_trained(row.cells):
                turn.trained = False
            turn.text = transcript_of(row)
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
        part = unnested(TableRow(part.place, part.cells | {"audio": cell}))
        sample_rate = _any_rate if is_silent else self.finder.sample_rate
        spans.read_span(clip, part, is_cut_elsewhere=False, sample_rate=sample_rate)
        if part.get(*spans.CHANNEL) is not None:
            channel = str(part.get(*spans.CHANNEL)).strip()
            numbers = spans.channel_numbers([channel] if spans.written_channel(channel) is None else [channel, "0"])
            if numbers:
                clip.channels = (numbers[channel],)
        return clip

    def _clip(self, cell: Any, row: TableRow, is_silent: bool) -> Clip:
        cell = audio_cell(cell)
        content = cell.get("bytes") if isinstance(cell, Mapping) else cell
        path = cell.get("path") if isinstance(cell, Mapping) else cell
        if isinstance(content, bytes):
            return self._embedded(content, path)
        clip = self.finder.by_path(path, self.manifest) if isinstance(path, str) and path.strip() else None
        if isinstance(cell, Mapping) and cell.get("array") and not (clip and clip.file):  # decoded, and then exported
            return self._embedded(_as_wav(cell), ".wav")
        if clip:
            return clip
        if is_silent:
            return Clip(self.manifest.name, content=b"")
        raise BadRecord("no audio", "expected a path, or embedded bytes", row.place)

    def _embedded(self, content: bytes, path: object) -> Clip:
        """Return a clip that is named by its content, since embedded names repeat ("audio.wav") or are missing."""
        last = self._last_embedded
        if last and last.content is content:  # another segment of one recording
            return Clip(last.name, content=content)
        suffix = "." + path.rpartition(".")[2] if isinstance(path, str) and "." in path[-6:] else ""
        self._last_embedded = Clip(digest_bytes(content)[:16] + suffix, content=content)
        return self._last_embedded

    def _is_cut_elsewhere(self, row: TableRow) -> bool:
        """Return whether a row with a duration and no start names a file that other rows cut."""
        may_have_starts = self.manifest.suffix in JSON_SUFFIXES or not row.header.keys().isdisjoint(spans.START)
        if not may_have_starts or row.get(*spans.START) is not None or row.get(*spans.DURATION) is None:
            return False
        path = row.get(*AUDIO_COLUMNS)
        return isinstance(path, str) and path in self._index.cut_files

    def _read_channel(self, clip: Clip, row: TableRow) -> None:
        if row.get(*spans.CHANNEL) is None:
            return
        cell, channels = str(row.get(*spans.CHANNEL)), self._index.channels
        if cell in channels:
            number = spans.written_channel(cell)
            if number is not None and first_present(spans.CHANNEL, row.cells) in spans.CHANNELS_FROM_0:
                clip.channels = (number,)
                return
            clip.channels = (channels[cell],)
            if number not in (None, channels[cell]):
                clip.last_channel = max(channels.values()) + 1

    @cached_property
    def _embeds_audio(self) -> bool:
        """Whether the table holds its audio itself, and can be read without it."""
        if self.manifest.suffix != ".parquet" or is_rewritten(self.finder) or self._records:
            return False
        features = read_features(self.manifest)
        keys = (self.manifest.columns or Columns()).spelling(tuple(features))
        media = [feature for key, feature in zip(keys, features.values(), strict=True) if key in _MEDIA_COLUMNS]
        if any(isinstance(feature, dict) and not feature.keys() <= _FILE_KEYS for feature in media):
            return False  # it may have times or a channel too
        return any(not (isinstance(feature, Value) and "string" in feature.dtype) for feature in media)

    @cached_property
    def _index(self) -> TableIndex:
        """One pass over a few columns, made only for a table with conversations, channels or rows without a start."""
        columns = {"conversation_id", "messages", *spans.CHANNEL, *spans.START, *HOLDERS}
        if not self._embeds_audio:
            columns.update(AUDIO_COLUMNS)
        index = TableIndex()
        channels: dict[str, None] = {}
        for row in self._table(columns, alone=True, by_path="messages" not in self.header):
            if isinstance(row, Skip):
                continue
            index.turn_counts[_conversation_key(row)] += 1
            path = row.get(*AUDIO_COLUMNS)
            if isinstance(path, str) and row.get(*spans.START) is not None:
                index.cut_files.add(path)
            with suppress(BadRecord):  # reading the row reports it
                channel = unnested(row).get(*spans.CHANNEL)
                if channel is not None:
                    channels[str(channel)] = None
        index.channels = spans.channel_numbers(channels)
        return index


def _segments(file: File) -> Iterator[RawRecord | Skip]:
    return segment_records(source_records(file))


def _any_rate(clip: Clip) -> int:
    """Stand in for the rate of audio that a survey leaves unread."""
    return 16_000


def _as_wav(cell: Mapping[str, Any]) -> bytes:
    try:
        return encode_wav(read_audio(cell))
    except (TypeError, ValueError) as error:
        raise BadRecord("unreadable audio", "its `array` must hold numbers, and its `sampling_rate` be one") from error


def _questions(row: TableRow, *, is_new: bool) -> Iterator[Question]:
    """Ask about a row's unread cells. `is_new` where it is among the first rows, or has other keys than the last."""
    if row.get("messages"):
        yield from message_questions(row)
    elif is_new or (row.get(*spans.START[:3]) is None) != (row.get(*spans.END[:2]) is None):
        with suppress(BadRecord):  # reading the row reports it
            whole = unnested(row)
            yield from spans.span_questions(whole, held_spans(row))
            if whole.get(*spans.START) is None:
                yield from nested_questions(row)
        yield from _answer_questions(row)
        yield from _translation_questions(row)
        yield from _rival_text_questions(row)


def _answer_questions(row: TableRow) -> Iterator[Question]:
    """Ask about a `text` beside an answer and no question, since the text may then be a question about the clip."""
    answer = first_present(_ANSWER_COLUMNS, row.header)
    if answer is None or _is_text_chosen(row) or row.get(answer) == row.get("text"):
        return
    if not first_present(_QUESTION_COLUMNS, row.header):
        name = row.header[answer]
        fix = f'name the column of spoken words: columns={{"text": "text"}} or columns={{"text": "{name}"}}'
        yield Question(row.place, "text that may be a question about its clip", fix, columns=(name,), role="text")


def _translation_questions(row: TableRow) -> Iterator[Question]:
    """Ask about a `text` whose language is not the spoken one, as in NeMo's manifests for Canary."""
    spoken, written = row.get("source_lang"), row.get("target_lang")
    if spoken and written and language_code(spoken) != language_code(written) and not _is_text_chosen(row):
        fix = f"the clip is in {spoken} and the target in {written}; name the column to train on, as in "
        fix += 'columns={"text": "text"}'
        yield Question(row.place, "text that may be a translation", fix, columns=("target_lang",), role="text")


def _rival_text_questions(row: TableRow) -> Iterator[Question]:
    """Ask about a `text` beside another sentence with none of its words. One may be a prompt or a description."""
    for name in _RIVAL_TEXT_COLUMNS:
        texts = [cell for cell in (row.cells.get("text"), row.cells.get(name)) if isinstance(cell, str)]
        if len(texts) < 2 or _is_text_chosen(row):
            continue
        own, other = (set(re.findall("[a-z]+", text.lower())) if text.isascii() else set() for text in texts)
        if min(len(own), len(other)) > 2 and not (own & other) - {"the", "a"} and not re.search(r"\d", "".join(texts)):
            column = row.header[name]
            fix = f'name the column of spoken words: columns={{"text": "text"}} or columns={{"text": "{column}"}}'
            yield Question(row.place, "two columns that may be the transcript", fix, columns=(column,), role="text")


def _is_text_chosen(row: TableRow) -> bool:
    return row.header.get("text", "").lower() != "text" or "text" in row.from_transform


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
    audio = audio_cell(row.get(*AUDIO_COLUMNS))
    try:
        speaker = speaker_of(row)
    except BadRecord:
        return (row.place,)
    if isinstance(audio, dict):
        audio = audio.get("path")
    path = audio if isinstance(audio, str) else ""
    where = path if speaker.startswith("SPEAKER_") else path.replace("\\", "/").rpartition("/")[0]
    voices = () if speaker else tuple(str(cell) for key, cell in row.cells.items() if is_like_a_speaker(key))
    return speaker, where, voices, row.get(*LANGUAGE_COLUMNS) is None, survey_key(row.get(*TEXT_COLUMNS))


def _whole_path(row: TableRow) -> str:
    """Return the path that a row names, or "" if it has a start or names none."""
    path = row.get(*AUDIO_COLUMNS)
    return path if isinstance(path, str) and _START_KEYS.isdisjoint(row.cells) else ""


def _conversation_key(row: TableRow) -> str:
    key = row.get("conversation_id")
    return "" if key is None or row.get("messages") else str(key)
