"""The one shape into which every speech layout is read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.spans import AudioSpan
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.digest import digest
from polycorpus.reports import Skip

_BYTES_A_CHARACTER = 16  # a record has several objects for each short line of its file


@dataclass(slots=True)
class Clip(AudioSpan):
    """Audio that is not yet read: a listed `file`, a manifest's `reference`, or `content` embedded in one."""

    file: File | None = None
    content: bytes | None = None
    reference: str = ""  # a web URL, or a path that led nowhere
    ambiguity: str = ""  # which files fit the reference equally well
    channels: tuple[int, ...] | None = None
    last_channel: int = 0  # its table's highest, where none is 0 and so they were taken to count from 1
    may_be_mono: bool = False  # its channel may be that of the recording which it was cut from
    origin: float | None = None  # for a clip that was cut already: where it began in its recording


@dataclass(slots=True)
class SpeechTurn:
    """What one speaker says, with the clip in which it is heard."""

    speaker: str  # "" where the layout names none
    text: str
    clip: Clip | None
    trained: bool = True
    place: str = ""
    skip: Skip | None = None  # why it is left out
    number: int | None = None  # the speaker's, where the source gives it beside the name
    fragments: Sequence["SpeechTurn"] = ()  # the cues that it was joined from
    row_number: int | None = None  # in its table, whose order is that of the speakers' numbers
    is_renamed: bool = False  # `transform=` or `path_pattern=` gave the speaker, so the name holds in every recording
    fails_validation: bool = False  # `skip` comes from `validate_clips`


@dataclass(slots=True)
class Conversation:
    """The content of a speech record."""

    turns: list[SpeechTurn]
    manifest: File | None = None
    language: str = ""
    has_own_speakers: bool = False  # its names mean nothing in another recording
    is_joined: bool = False  # from records that have nothing to do with each other

    @property
    def is_one_recording(self) -> bool:
        clips = [turn.clip for turn in self.turns if turn.clip]
        return not self.is_joined and len({clip.name for clip in clips}) == 1 and any(c.is_segment for c in clips)


def as_record(
    talk: Conversation, rows: Sequence[TableRow], place: str, id: str = "", group: str = "", files: Sequence[File] = ()
) -> Record[Conversation]:
    """Return a conversation as a record.

    A recording that is cut into segments stays on one side of a split, and so does a `group` of whole clips.
    """
    clips = [turn.clip for turn in talk.turns if turn.clip]
    first = clips[0] if clips else None
    has_file = first is not None and first.content is None
    source, default_id = place, place
    if first and has_file and len({clip.name for clip in clips}) == 1:
        source = first.name
        default_id = f"{stem(source)}@{first.start:g}" if first.is_segment else stem(source)
    id = id or default_id
    if first and (first.is_segment or not group):
        group = first.name
    spans = [
        (each.file.path if each.file else each.reference or each.name, each.start, each.channels) for each in clips
    ]
    # Embedded audio has no path, and the same bytes, such as a beep, may serve records that differ.
    identity = digest(spans, has_file or [turn.text for turn in talk.turns]) if clips else None
    weight = sum(len(clip.content or b"") or _file_weight(clip) for clip in clips)
    read = list(dict.fromkeys([*(clip.file for clip in clips if clip.file), *files]))
    return Record(id, source, group or id, talk, place, identity=identity, weight=weight, rows=rows, files=read)


def _file_weight(clip: Clip) -> int:
    if clip.end is not None:
        return int(min(max(clip.end - clip.start, 0), 2**20) * 2**17)
    return clip.file.size if clip.file else 0


def record_bytes(text_files: Iterable[File]) -> int | None:
    """Return about how much memory the records take that are read from these files, or None if that is not known."""
    total = 0
    for file in text_files:
        size = file.content_size
        if size is None:
            return None
        total += size
    return _BYTES_A_CHARACTER * total


def with_cells(row: TableRow, **cells: Any) -> TableRow:
    """Return the row with what a layout has worked out, so that `where=` and `group_by=` see it."""
    spelling = {**{name: name for name in cells}, **row.header}
    return replace(row, cells=row.cells | cells, spelling=spelling)


def clips_of(record: Record[Conversation]) -> Iterator[Clip]:
    return (turn.clip for turn in record.content.turns if turn.clip)


def base_name(file: File) -> str:
    return file.name.rpartition("/")[2]
