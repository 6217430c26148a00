"""Making a record of a MIDI file, whatever the layout."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.spans import END, START
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.midi.columns import ConditionColumns, condition_cells
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord
from polycorpus.media.midi import Piece
from polycorpus.reports import Question

_ONSETS_PER_BEAT = 12
_BLOCK_BYTES = 2**16


class MidiContent(NamedTuple):
    midi: bytes | File
    conditions: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class MidiSource(Source):
    """A source that can say what its pieces are conditioned on without reading their MIDI."""

    descriptions: Callable[[], Iterator[TableRow]]
    is_in_memory: bool  # whether `descriptions` opens no file


@dataclass
class MidiReader:
    """Reads files within the size limit, and gives each record its identity and its group."""

    max_size: int
    groups_by_notes: bool  # files of the same notes share a group, which costs a parse
    conditions: ConditionColumns
    _identities: dict[str, str] = field(default_factory=dict)  # by path, since a build passes over the files again
    _groups: dict[str, str] = field(default_factory=dict)  # by identity

    @property
    def condition_keys(self) -> set[str]:
        return {key for keys in self.conditions.values() for key in keys}

    def record(self, record_id: str, source: str, midi: bytes | File, row: TableRow) -> Record[MidiContent]:
        if isinstance(midi, File) and midi.path in self._identities:
            identity, weight = self._identities[midi.path], midi.size
        else:
            content = self.content(midi)
            identity, weight = digest_bytes(content), len(content)
            if isinstance(midi, File):
                self._identities[midi.path] = identity
            if self.groups_by_notes and identity not in self._groups:
                self._groups[identity] = _notes_digest(content) or identity
            midi = content
        group = self._groups.get(identity, identity)
        conditions = condition_cells(row, self.conditions)
        return Record(record_id, source, group, MidiContent(midi, conditions), identity=identity, weight=weight)

    def content(self, midi: bytes | File) -> bytes:
        if isinstance(midi, bytes):
            self._check_size(len(midi))
            return midi
        self._check_size(midi.size)
        with midi.open_decompressed() as stream:
            content = bytearray()
            while block := stream.read(_BLOCK_BYTES):  # a .gz may hold far more than its size
                content += block
                self._check_size(len(content))
        return bytes(content)

    def _check_size(self, size: int) -> None:
        if size > self.max_size:
            raise BadRecord("file too large", f"over max_file_size={self.max_size}")


def time_questions(row: TableRow) -> Iterator[Question]:
    """Ask about a row that has a start and an end, unless they may be those of a recording that it names too."""
    keys = [first_present(names, row.header) for names in (START, END)]
    names = tuple(row.header[key] for key in keys if key is not None)
    if len(names) == 2 and not any("audio" in key for key in row.header):
        fix = f"pieces are not cut by time: cut the files, or pass keep_columns={json.dumps(names)} to read them whole"
        yield Question(row.place, "times that are not read", fix, columns=names)


def _notes_digest(content: bytes) -> str | None:
    """Return a digest that ignores names, instruments, dynamics, tempo, tracks and resolution."""
    try:
        piece = Piece.from_bytes(content)
    except BadRecord:
        return None  # `convert` reports it
    ticks = piece.score.ticks_per_quarter
    onsets = (2 * _ONSETS_PER_BEAT * piece.notes.time + ticks) // (2 * ticks)
    return digest_bytes(np.sort(onsets * 128 + piece.notes.pitch).astype("<i8"))
