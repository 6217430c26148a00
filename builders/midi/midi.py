"""`./builders/midi`: whole pieces, or their tokens in windows."""

from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from datasets import List, Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import MAX_FILE_BYTES, File
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.near.sketches import Deduplicator, Sketch, number_of
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow
from polycorpus.builders.midi.columns import COLUMNS, FILE_COLUMNS, MIDI_SUFFIXES, condition_cells, condition_columns
from polycorpus.builders.midi.layouts.files import Entry, Reader
from polycorpus.builders.midi.layouts.tables import TEST_FLAG, Catalogue
from polycorpus.builders.midi.likeness import compare_tunes, tune_sketch
from polycorpus.builders.midi.timeout import time_limit
from polycorpus.builders.options import NearOptions
from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.midi import MAX_FILE_SIZE, Piece
from polycorpus.options import option
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.conditions import condition_values

_OWN_COLUMNS = {"id", "source", "split", "midi", "duration", "num_notes", "programs", "offset", "length", "encoding"}
_QUICK_BYTES = 2**17  # such a file is parsed, and tokenized by MidiTok, within seconds whatever it holds
_PEDAL_CURE = "MidiProcessor(sustain=True) lengthens the notes that it holds; sustain=False drops it without a word"


@dataclass(frozen=True, kw_only=True)
class MidiOptions(NearOptions):
    window: int | None = option(None, "cut pieces at bar lines into rows of at most so many tokens", minimum=4)
    min_tokens: int = option(20, "with a processor, skip pieces of fewer tokens", minimum=0)
    max_file_size: int = option(MAX_FILE_SIZE, "skip files of more bytes", minimum=1, maximum=MAX_FILE_BYTES)
    timeout: float | None = option(60.0, "skip a file that takes more seconds than this", minimum=1e-6)


class Midi(CorpusBuilder):
    KIND = "midi"
    READS = ".mid, .midi and .kar files, tables that name them, or Parquet with their bytes in a `midi` column"
    SUFFIXES = (*MIDI_SUFFIXES, *TABLE_SUFFIXES)
    COLUMNS = COLUMNS
    PLAIN_COLUMNS = ("midi", "duration", "num_notes", "programs")
    OPTIONS = MidiOptions
    options: MidiOptions

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        cells = (row.get(name) for name in FILE_COLUMNS)
        return any(isinstance(cell.get("bytes") if isinstance(cell, dict) else cell, bytes) for cell in cells)

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: MidiOptions, processor: RowProcessor | None) -> bool:
        return all(getattr(processor, "condition_on", {}).values())

    def configure(self) -> None:
        if self.processor is None and self.options.window:
            raise OptionError("window counts tokens, so it needs a processor.")
        if self.processor is None and self.options.min_tokens > MidiOptions.min_tokens:
            raise OptionError("min_tokens counts tokens, so it needs a processor.")
        self._takes_pieces = self.processor is not None and not self.processor.is_customised()
        maker = type(getattr(self.processor, "tokenizer", None)).__module__
        self._is_stock = self._takes_pieces and maker.startswith("miditok.")
        known: dict[str, list[str]] = getattr(self.processor, "condition_on", {})
        if taken := _OWN_COLUMNS.intersection(known):
            raise OptionError(f"condition_on cannot take `{min(taken)}`, which rows have: rename the table's column.")
        by_notes = self.options.validation_fraction > 0
        self.reader = Reader(self.options.max_file_size, by_notes, condition_columns(known))
        self._layouts: dict[tuple[str, ...], tuple[Catalogue, list[File]]] = {}
        self._listed: set[str] = set()  # the conditions that have several values in a cell
        if self.processor and getattr(self.processor, "open_conditions", None):
            self.processor.add_conditions(self._condition_values(known))  # type: ignore[attr-defined]
            self.processor_changed()

    def sources(self, files: list[File]) -> list[Source]:
        catalogue, embedding = self._layout(files)
        read = {"midi": FILE_COLUMNS, **self.reader.conditions}
        sources = [Source(each.name, partial(self.reader.embedded, each), read | {"id": ("id",)}) for each in embedding]
        if catalogue.pieces or catalogue.notes:
            tells_splits = any(catalogue.marks.values())
            if not catalogue.rows or (tells_splits and self.options.official_splits):
                read |= {"split": SPLIT_COLUMNS, TEST_FLAG: (TEST_FLAG,)}
            sources.append(Source("", partial(self.reader.loose, catalogue), read, catalogue.used, tells_splits))
        return sources

    def _layout(self, files: list[File]) -> tuple[Catalogue, list[File]]:
        """Also the tables that hold the files' bytes. Beside MIDI files, such a table is taken for a copy of them."""
        if (key := tuple(file.path for file in files)) not in self._layouts:
            pieces = [file for file in files if file.suffix not in TABLE_SUFFIXES]
            embedding = [file for file in files if self.reader.embeds_midi(file)]
            tables = [file for file in files if file.suffix in TABLE_SUFFIXES and file not in embedding]
            if embedding and not pieces:  # what else a Hub dataset holds is not about its rows
                tables = [file for file in tables if file.suffix == ".parquet"]
            wanted = set().union(*self.reader.conditions.values())
            catalogue = Catalogue(pieces, tables, self.files, wanted, by_name=self.splits_named_by == "nobody")
            self._layouts[key] = catalogue, [] if pieces else embedding
        return self._layouts[key]

    def _described(self) -> Iterator[TableRow]:
        """What tables say of every piece in every split, whatever `where` and `limit` leave out."""
        for catalogue, embedding in map(self._layout, self.files_by_split.values()):
            yield from map(catalogue.row, catalogue.pieces.values())
            yield from (row for each in embedding for row in self.reader.table_rows(each) if isinstance(row, TableRow))

    def _condition_values(self, known: dict[str, list[str]]) -> dict[str, set[str]]:
        """Return this corpus's values of each condition. `known` holds those that the processor has already."""
        found: dict[str, set[str]] = {name: set() for name in known}
        columns: dict[str, None] = {}
        for row in self._described():
            columns |= dict.fromkeys(row.header.values() if len(columns) < 100 else ())
            for name, cell in condition_cells(row, self.reader.conditions).items():
                with suppress(BadRecord):  # `convert` reports it
                    found[name].update(condition_values(cell))
        if lacking := [name for name in known if not known[name] and not found[name]]:
            has = (
                f"Its tables have: {', '.join(columns)}"
                if len(columns) > 1
                else "No table that names its files was read"
            )
            raise OptionError(f"condition_on names `{lacking[0]}`, of which this corpus gives no value. {has}.")
        return found

    def survey(self, records: Iterator[Record]) -> None:
        for row in self._described() if self.reader.conditions else ():
            cells = condition_cells(row, self.reader.conditions)
            self._listed.update(name for name, cell in cells.items() if isinstance(cell, list))

    def columns(self) -> dict[str, Any]:
        text = Value("string")
        shared = {"programs": List(Value("int8"))}
        shared |= {name: List(text) if name in self._listed else text for name in self.reader.conditions}
        if self.options.window:
            return {"offset": Value("int32"), **shared}
        return {"midi": Value("binary"), "duration": Value("float32"), "num_notes": Value("int32"), **shared}

    def _piece(self, record: Record[Entry]) -> tuple[bytes, Piece]:
        content = self.reader.content(record.content.midi)
        with time_limit(self.options.timeout, may_hang=len(content) > _QUICK_BYTES):
            piece = Piece.from_bytes(content)
        if not len(piece.notes.time):
            raise BadRecord("no notes")
        return content, piece

    def deduplicator(self) -> Deduplicator:
        return Deduplicator(self._sketches, compare_tunes)

    def _sketches(self, record: Record[Entry]) -> Iterator[Sketch]:
        values = {name: condition_values(cell) for name, cell in record.content.conditions.items()}
        yield tune_sketch(record.source, self._piece(record)[1], number_of(digest(values)))

    def convert(self, record: Record[Entry]) -> Iterator[Row]:
        content, piece = self._piece(record)
        count = len(piece.notes.time)
        facts = {"num_notes": count, "duration": piece.seconds(), "programs": piece.played_programs()}
        values = {name: condition_values(cell) for name, cell in record.content.conditions.items()}
        conditions = {name: each if name in self._listed else "".join(each) or None for name, each in values.items()}
        row = {"midi": piece if self._takes_pieces else content, **facts, **conditions}
        yield row | {"_content": content} if self.processor else row

    def encode(self, rows: Sequence[Row]) -> Sequence[Any]:
        may_hang = not self._is_stock or any(len(row["_content"]) > _QUICK_BYTES for row in rows)
        with time_limit(self.options.timeout and self.options.timeout * len(rows), may_hang=may_hang):
            return super().encode(rows)

    def finish(self, record: Record[Entry], row: Row) -> Iterator[Row | Skip]:
        if row.get("notes_left_out") == row["num_notes"]:
            raise BadRecord("no notes that the tokenizer covers", row["left_out"][0].detail)
        if row.get("_pedal_left_out"):
            yield Skip(record.source, "sustain pedal left out", _PEDAL_CURE, fault=False)
        if row["length"] < self.options.min_tokens:
            detail = f"{row['length']}, under min_tokens={self.options.min_tokens}"
            yield Skip(record.source, "too few tokens", detail, fault=False)
        elif self.processor is None or not (window := self.options.window):
            yield row | {"midi": row["_content"]}
        else:
            offset = 0
            for number, piece in enumerate(self.processor.cut_row(row, window)):
                if piece["length"] > window:
                    raise BadRecord("row longer than window", f"{type(self.processor).__name__}.cut_row did not cut it")
                yield {"offset": offset} | piece | {"id": f"{row['id']}#{number}"}
                offset += piece["length"]
