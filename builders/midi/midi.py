"""`./builders/midi`: whole pieces, or their tokens in windows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from datasets import List, Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import MAX_FILE_BYTES, File
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.corpus.split_lists import LIST_SUFFIX
from polycorpus.builders.engine.encode import Output
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.midi.columns import COLUMNS, MIDI_SUFFIXES, condition_cells, condition_columns
from polycorpus.builders.midi.layouts.embedded import EmbeddedLayout, midi_in
from polycorpus.builders.midi.layouts.files import FilesLayout
from polycorpus.builders.midi.near_duplicates import PIECE_KEY, tune_deduplicator
from polycorpus.builders.midi.records import MidiContent, MidiReader, MidiSource
from polycorpus.builders.midi.timeout import time_limit
from polycorpus.builders.midi.versions import refuse_divided_versions
from polycorpus.builders.options import NearOptions
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.midi import MAX_FILE_SIZE, Piece
from polycorpus.options import option
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.conditions import condition_values

_OWN_COLUMNS = {"id", "source", "split", "midi", "duration", "num_notes", "programs", "offset", "length", "encoding"}
_QUICK_BYTES = 2**17  # such a file is parsed, and tokenized by MidiTok, within seconds whatever it holds
_PEDAL_FIX = "MidiProcessor(sustain=True) lengthens the notes that it holds; sustain=False drops it without a word"
_SURVEYED_IN_A_STREAM = 100
_COLUMNS_SHOWN = 100


@dataclass(frozen=True, kw_only=True)
class MidiOptions(NearOptions):
    window: int | None = option(None, "cut pieces at bar lines into rows of at most so many tokens", minimum=4)
    min_tokens: int = option(20, "with a processor, skip pieces of fewer tokens", minimum=0)
    max_file_size: int = option(MAX_FILE_SIZE, "skip files of more bytes", minimum=1, maximum=MAX_FILE_BYTES)
    timeout: float | None = option(60.0, "skip a file that takes more seconds than this", minimum=1e-6)


class Midi(CorpusBuilder):
    KIND = "midi"
    READS = ".mid, .midi and .kar files, tables that name them, or Parquet with their bytes in a `midi` column"
    SUFFIXES = (*MIDI_SUFFIXES, *TABLE_SUFFIXES, LIST_SUFFIX)
    COLUMNS = COLUMNS
    PLAIN_COLUMNS = ("midi", "duration", "num_notes", "programs")
    PROCESSORS_READ_TABLES = True
    OPTIONS = MidiOptions
    options: MidiOptions

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        """A `Score` or a `PrettyMIDI` goes to the processor as it is: a file cannot hold all overlapping notes."""
        return midi_in(row) is not None

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: MidiOptions, processor: RowProcessor | None) -> bool:
        return not getattr(processor, "open_conditions", None)

    def configure(self) -> None:
        if self.processor is None and self.options.window:
            raise OptionError("window counts tokens, so it needs a processor.")
        if self.processor is None and self.options.min_tokens > MidiOptions.min_tokens:
            raise OptionError("min_tokens counts tokens, so it needs a processor.")
        self._takes_pieces = self.processor is not None and not self.processor.is_customised()
        tokenizer_module = type(getattr(self.processor, "tokenizer", None)).__module__
        self._is_stock = self._takes_pieces and tokenizer_module.startswith("miditok.")
        known: dict[str, list[str]] = getattr(self.processor, "condition_on", {})
        taken = _OWN_COLUMNS.intersection(known)
        if taken:
            raise OptionError(f"condition_on cannot take `{min(taken)}`, which rows have: rename the table's column.")
        groups_by_notes = self.options.validation_fraction > 0
        self.reader = MidiReader(self.options.max_file_size, groups_by_notes, condition_columns(known))
        self._sources: dict[tuple[str, ...], list[Source]] = {}
        self._list_conditions: set[str] = set()  # those that have several values in a cell
        self._needs_survey = bool(known)
        if self.processor is not None and getattr(self.processor, "open_conditions", None):
            self.processor.add_conditions(self._condition_values(known))  # type: ignore[attr-defined]
            self.processor_changed()
            self._needs_survey = False

    def layouts(self) -> list[Layout]:
        by_name = self.splits_named_by == "nobody"
        files = FilesLayout(self.reader, self.ask, by_name, self.options.official_splits, self.options.group_by)
        return [EmbeddedLayout(self.reader), files]

    def sources(self, files: list[File]) -> list[Source]:
        """Keep the sources, since `configure` may need them first."""
        key = tuple(file.path for file in files)
        if key not in self._sources:
            self._sources[key] = list(super().sources(files))
        return self._sources[key]

    def _midi_sources(self) -> list[MidiSource]:
        sources = (source for files in self.files_by_split.values() for source in self.sources(files))
        return [source for source in sources if isinstance(source, MidiSource)]

    def _condition_values(self, known: dict[str, list[str]]) -> dict[str, set[str]]:
        """Return the whole corpus's values of each condition. `known` holds those that the processor has already.

        They are part of the cache key, so they are needed before the scan, which a cached load never makes.
        """
        found: dict[str, set[str]] = {name: set() for name in known}
        columns: dict[str, None] = {}
        for source in self._midi_sources():
            for row in source.descriptions():
                if len(columns) < _COLUMNS_SHOWN:
                    columns |= dict.fromkeys(row.header.values())
                cells = condition_cells(row, self.reader.conditions)
                self._note_lists([cells])
                for name, cell in cells.items():
                    with suppress(BadRecord):  # `convert` reports it
                        found[name].update(condition_values(cell))
        lacking = [name for name in known if not known[name] and not found[name]]
        if lacking:
            has = f"Its tables have: {', '.join(columns)}" if columns else "No table that names its files was read"
            raise OptionError(f"condition_on names `{lacking[0]}`, of which this corpus gives no value. {has}.")
        return found

    def survey(self, records: Scan) -> None:
        """Find the conditions whose cells are lists."""
        if not self._needs_survey:
            return
        sources = self._midi_sources()
        for source in sources:
            if source.is_in_memory:
                self._note_lists(condition_cells(row, self.reader.conditions) for row in source.descriptions())
        if not all(source.is_in_memory for source in sources):
            surveyed = islice(records, _SURVEYED_IN_A_STREAM if self.is_stream else None)
            self._note_lists(record.content.conditions for record in surveyed)

    def _note_lists(self, conditions: Iterable[Mapping[str, Any]]) -> None:
        for cells in conditions:
            self._list_conditions.update(name for name, cell in cells.items() if isinstance(cell, list))

    def columns(self) -> dict[str, FeatureType]:
        text = Value("string")
        shared = {"programs": List(Value("int8"))}
        shared |= {name: List(text) if name in self._list_conditions else text for name in self.reader.conditions}
        if self.options.window:
            return {"offset": Value("int32"), **shared}
        return {"midi": Value("binary"), "duration": Value("float32"), "num_notes": Value("int32"), **shared}

    def _piece(self, record: Record[MidiContent]) -> tuple[bytes, Piece]:
        content = self.reader.content(record.content.midi)
        with time_limit(self.options.timeout, may_hang=len(content) > _QUICK_BYTES):
            piece = Piece.from_bytes(content)
        if not len(piece.notes.time):
            raise BadRecord("no notes")
        return content, piece

    def deduplicator(self) -> Deduplicator:
        deduplicator = tune_deduplicator(self.options.compares_near, list(self.reader.conditions))
        if self.options.compares_near:
            return deduplicator._replace(review_draw=refuse_divided_versions)
        return deduplicator

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return tune_deduplicator(near)

    def convert(self, record: Record[MidiContent]) -> Iterator[Row]:
        content, piece = self._piece(record)
        row = {
            "midi": piece if self._takes_pieces else content,
            "num_notes": len(piece.notes.time),
            "duration": piece.seconds(),
            "programs": piece.played_programs(),
            PIECE_KEY: piece,
            **self._conditions(record),
        }
        if self.processor is not None:
            row["_content"] = content
        yield row

    def _conditions(self, record: Record[MidiContent]) -> Row:
        """Return the record's cell for each condition, in the type of its column."""
        cells: Row = {}
        for name, cell in record.content.conditions.items():
            values = condition_values(cell)
            if name in self._list_conditions:
                cells[name] = values
            elif len(values) > 1:
                raise self.misfit(record.place or record.source, f"a list of values in `{name}`")
            else:
                cells[name] = values[0] if values else None
        return cells

    def encode(self, rows: Sequence[Row]) -> Sequence[Output]:
        may_hang = not self._is_stock or any(len(row["_content"]) > _QUICK_BYTES for row in rows)
        seconds = None if self.options.timeout is None else self.options.timeout * len(rows)
        with time_limit(seconds, may_hang=may_hang):
            return super().encode(rows)

    def finish(self, record: Record[MidiContent], row: Row) -> Iterator[Row | Skip]:
        if row.get("notes_left_out") == row["num_notes"]:
            raise BadRecord("no notes that the tokenizer covers", row["left_out"][0].detail)
        if row.get("_pedal_left_out"):
            yield Skip(record.source, "sustain pedal left out", _PEDAL_FIX, fault=False)
        if row["length"] < self.options.min_tokens:
            detail = f"{row['length']}, under min_tokens={self.options.min_tokens}"
            yield Skip(record.source, "too few tokens", detail, fault=False)
        elif self.options.window:
            yield from self._windows(row, self.options.window)
        else:
            yield row | {"midi": row["_content"]}

    def _windows(self, row: Row, window: int) -> Iterator[Row]:
        assert self.processor is not None
        offset = 0
        for number, part in enumerate(self.processor.cut_row(row, window)):
            if part["length"] > window:
                raise BadRecord("row longer than window", f"{type(self.processor).__name__}.cut_row did not cut it")
            yield {"offset": offset} | part | {"id": f"{row['id']}#{number}"}
            offset += part["length"]
