"""The pipeline on rows in memory. It adds one promise to a build's: the rows keep their own columns, ids and splits."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from datasets import Audio, Dataset, Features, Image, IterableDataset, List
from datasets.features.features import get_nested_type

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.inputs import Inputs
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.convert import FirstCopies, OutcomeFilter
from polycorpus.builders.engine.encode import Encoder
from polycorpus.builders.engine.exclusion import Exclusion
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.plan import SplitPlan
from polycorpus.builders.engine.questions import ValidationTally
from polycorpus.builders.formats.tables.columns import (
    Columns,
    first_present,
)
from polycorpus.builders.formats.tables.memory import MemoryRows, MemoryTable, RowData, media_feature
from polycorpus.builders.formats.tables.table import AllLeftOut
from polycorpus.builders.in_memory.plain_rows import PlainRows, Reencoder, carried_sketches, made_columns
from polycorpus.builders.in_memory.row_ids import content_ids, row_numbers
from polycorpus.builders.in_memory.split_marks import SplitMarks
from polycorpus.builders.in_memory.stream_rows import StreamRows
from polycorpus.builders.options import Options
from polycorpus.builders.pipeline import SHARED_COLUMNS, Pipeline
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.options import options_of, parse_options
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor, holds_numbers
from polycorpus.reports import Skip
from polycorpus.rows.cells import column_values
from polycorpus.rows.checksums import add_row_checksums
from polycorpus.rows.latents import TENSORS

SURVEYED_ROWS = 100  # of a stream, which are held in memory together with their media
_SOUND_COLUMNS = ("audio", "audios")  # a build leaves these out, unless the processor stores them
_READING_OPTIONS = {"columns", "transform", "path_pattern"}
_SHARED_OPTIONS = {field.name for field, _ in options_of(Options)} - _READING_OPTIONS
_OTHER_ARGUMENTS = ("processor", "kind", "num_proc")


class _RowForm(NamedTuple):
    """How the rows of a list or a stream are given back. It is worked out once, and used for every batch."""

    names: list[str]
    schema: pa.Schema  # of the columns that the pipeline makes
    arrays: set[str]
    images: Features | None  # those to decode


class MemoryPipeline(Pipeline):
    """Runs a builder on the splits of a `Dataset`, a stream or a list.

    Args:
        kind_class: The builder of the rows' kind. Rows that its layouts need not read go through `PlainRows` instead.
        processor: Encodes the rows.
        given: The builder's options.
        splits: The rows of each split.
        cache_root: Where costly results are kept.
        features: Those of the rows, if `splits` cannot tell.
        sample_rate: Of bare samples, if not the processor's.
    """

    def __init__(
        self,
        kind_class: type[CorpusBuilder],
        processor: RowProcessor | None,
        given: Mapping[str, Any],
        splits: Mapping[str, RowData],
        cache_root: Path,
        *,
        features: Features | None = None,
        sample_rate: int | None = None,
    ) -> None:
        self.kind_class, self._cache_root = kind_class, cache_root
        self._data = dict(splits)
        self._rows = {split: _memory_rows(data, features) for split, data in splits.items()}
        for rows in self._rows.values():
            rows.sound_columns = {*kind_class.COLUMNS.get("audio", ()), *_SOUND_COLUMNS}
            rows.tensor_columns = set(TENSORS)
            rows.sample_rate = sample_rate or getattr(processor, "sample_rate", None)
        self._sample = next((rows for rows in self._rows.values() if not _is_empty(rows.data)), None)
        self._first = self._sample.first_row() if self._sample else {}
        self._own: dict[str, dict[str, str]] = {}  # by split: the key of each column that is carried, by its name
        self._numbers: Sequence[int] | None = None  # of a stream's present batch
        self.sharded: set[str] = set()  # the streams whose batches are numbered within a reader's own shards
        self._content_ids: list[str] = []  # of the present batch of such a stream, once a row has needed one
        self._next_numbers: dict[str, int] = {}  # where each stream's last batch ended
        self.tally = ValidationTally()  # of a list's rows
        self._tallies = {split: ValidationTally() for split in splits}  # of a stream's rows so far
        self._first_copies: dict[str, FirstCopies] = {split: {} for split in splits}  # likewise

        if given and given.keys() - {field.name for field, _ in options_of(kind_class.OPTIONS)}:
            parse_options(kind_class.OPTIONS, given, _OTHER_ARGUMENTS)  # raises, and names all the options
        given = {name: value for name, value in given.items() if value is not None}
        if self._uses_layouts(given):
            super().__init__(kind_class, processor, self._with_media_column(given))
        else:
            super().__init__(PlainRows, processor, given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for split, rows in self._rows.items():
            rows.data = self._data[split]

    def reads_rows_alone(self) -> bool:
        """Return whether the rows can be read a batch at a time, once the first have been surveyed."""
        options = self.options
        if options.limit or options.validation_fraction or options.group_by or options.keep_columns:
            return False
        if options.near_mode or options.check_leaks or self._marks.are_official:
            return False
        first = self._first
        if options.transform is not None:  # the layouts see its columns
            made = options.transform(dict(first))
            if not isinstance(made, Mapping):
                return False
            first = dict(made)
        keys = self.table_columns().spelling(tuple(first)).keys()
        return self.builder_class.reads_rows_alone(keys, options, self.processor)

    def start(self) -> None:
        """Make and configure the builder."""
        root = Path(os.getcwd()).as_posix().rstrip("/")
        columns = self.table_columns()
        files = Corpus(root or "/", self.builder_class.SUFFIXES, {}, self._cache_root, columns)
        by_split: dict[str, list[File]] = {}
        for split, rows in self._rows.items():
            table = MemoryTable(split, f"{root}/{split}.parquet", 0, "memory", "", columns=columns, rows=rows)
            files.listed[table.path] = table
            by_split[split] = [] if _is_empty(rows.data) else [table]
        self.open(Inputs(files, by_split, "list" if self._marks.are_official else "user"))

    def excluded_ids(self) -> frozenset[str]:
        """Return the ids that `exclude` lists, which can be known before `start`."""
        if not self.options.exclude:
            return frozenset()
        files = Corpus(Path(os.getcwd()).as_posix(), self.builder_class.SUFFIXES, {}, self._cache_root)
        return Exclusion.from_option(self.options.exclude, files).ids

    def check_excluded_numbers(self, lengths: Mapping[str, int | None]) -> None:
        """Refuse a number in `exclude` that names a row in several splits. A length of None is not known."""
        numbers = row_numbers(self.excluded_ids()) if len(lengths) > 1 else []
        if not numbers:
            return
        long_enough = {split for split, length in lengths.items() if length is None or length > numbers[0]}
        splits = [split for split in self.splits_without_ids() if split in long_enough]
        if len(splits) > 1:
            raise OptionError(
                f"exclude lists row {numbers[0]}, but rows without an id are numbered within each split, so "
                f"{' and '.join(splits)} each have one. Give the rows an `id` column, or process one split at a time."
            )

    def splits_without_ids(self) -> list[str]:
        """Return the splits whose first row has no id."""
        splits = []
        for split, rows in self._rows.items():
            keys = self.table_columns().spelling(tuple(rows.names))
            first = dict(zip(keys, rows.first_row().values(), strict=True))
            if first.get("id") is None and not _is_empty(rows.data):
                splits.append(split)
        return splits

    def table_columns(self) -> Columns:
        transform = self.options.transform
        if transform is not None:
            transform = partial(_keeping_shared_columns, transform)
        return dataclasses.replace(super().table_columns(), wanted=None, transform=transform)

    def features(self) -> Features:
        """Return the builder's columns, and those of the rows' own whose types are known."""
        made = self._built_columns()
        own: dict[str, Any] = {}
        for split, names in self._own.items():
            known = self._rows[split].features or {}
            own |= {name: _undecoded(known[name]) for name in names if name in known and name not in self._dropped()}
        if self.builder_class is PlainRows:  # the columns stay in their order
            return Features({name: made[name] for name in SHARED_COLUMNS} | own | made)
        return Features(made | own)

    def column_names(self) -> list[str]:
        """Return the names of all the stored columns, once `job` has scanned the rows."""
        return self._row_form.names

    @cached_property
    def _row_form(self) -> _RowForm:
        made, dropped = self._built_columns(), self._dropped()
        own = [name for names in self._own.values() for name in names if name not in dropped]
        in_order = self.features() if own else made
        images = {name: each for name, each in made.items() if isinstance(media_feature(each), Image)}
        return _RowForm(
            names=list(dict.fromkeys([*in_order, *own])),
            schema=pa.schema(get_nested_type(made)),
            arrays={name for name in self.array_columns() if holds_numbers(made[name])},
            images=Features(images) if images and not self.builder.is_batch else None,
        )

    def loose_rows(self, split: str | None = None) -> tuple[list[Row], list[Skip]]:
        """Return the rows of one given split, or of all, as dicts; and the skips."""
        job = self.job
        if split is None:
            outcome_filter = OutcomeFilter(job, self.tally)
        else:
            outcome_filter = OutcomeFilter(job, self._tallies[split], self._first_copies[split])
        kept: list[Row] = []
        skips: list[Skip] = []
        plan = job.plan
        entries = plan.everything() if split is None else plan.place(split, range(len(plan.sources[split])))
        for chunk in job.chunks(entries):
            pieces, outcomes = job.run(chunk)
            rows = self._typed([row for piece in pieces for row in _as_dicts(piece)])
            for outcome, start in outcome_filter.judge(outcomes):
                kept += rows[start : start + outcome.rows]
                skips += outcome.skips
        if self._numbers is not None:
            skips = [self._renumbered_skip(skip) for skip in skips]
        return kept, skips

    def process_batch(
        self, split: str, rows: Sequence[Row], numbers: Sequence[int], *, is_last: bool
    ) -> tuple[list[Row], list[Skip]]:
        """Return `loose_rows` for the next rows of a stream, which stand in for the first ones that were surveyed."""
        table = self._rows[split]
        for name in {name for row in rows for name, cell in row.items() if cell is not None} - set(table.names):
            raise self.builder.misfit(f"A row from {split}#{numbers[0] + 1} on", f"the column {name!r}")
        self._data[split] = table.data = rows
        table.files.clear()
        self._numbers = numbers
        self._content_ids = []
        follows_last_batch = numbers[0] == self._next_numbers.get(split)
        self._next_numbers[split] = numbers[-1] + 1
        if not follows_last_batch:  # a new pass, or a resumed one, whose rows are no duplicates of themselves
            self._tallies[split] = ValidationTally()
            self._first_copies[split] = {}
        copies = self._first_copies[split]
        known = len(copies)
        try:
            done = self.loose_rows(split)
        except CorpusError as error:
            self._renumber_error(error)
            raise
        for key in list(islice(reversed(copies), len(copies) - known)):  # a place holds only within its batch
            copies[key] = (copies[key][0], self._renumbered(copies[key][1]).replace(f"{split}#", "row "))
        if is_last:
            self._tallies[split].check()
        return done

    def sample_rows(self) -> list[Row]:
        """Return the rows of the first split that has any, as the layouts get them."""
        batches = self._sample.batches(list) if self._sample else ()
        return [row for batch in batches for row in batch.to_pylist()]

    # What differs from a build.

    def _find_sources(self, files: list[File]) -> list[Source]:
        if not files:
            return []
        split = files[0].name
        sources = super()._find_sources(files)
        if self._marks.are_official:  # the table is no file, so only its records can show their marks
            sources = [dataclasses.replace(source, joins_tables=True) for source in sources]
        return [dataclasses.replace(source, read=partial(self._read, split, source)) for source in sources]

    def _may_reuse_records(self) -> bool:
        """Return False, since a record is given its row's own columns only after the scan."""
        return False

    def _scan(self, plan: SplitPlan) -> SplitPlan:
        given = plan.sources
        plan = super()._scan(plan)
        for split, own_sources in given.items():
            self._own[split] = self._own_columns(split, own_sources)
            self._rows[split].as_they_are = set(self._own[split])
        return plan

    def _named_splits(self) -> tuple[str, ...]:
        """Where train is divided, its rows that are marked as held out get the splits that they name."""
        named = super()._named_splits()
        if "train" not in self._rows or self._marks.are_official or not (named or self.options.validation_fraction):
            return named
        return tuple(dict.fromkeys([*named, *self._marks.held_out()]))

    def _review(self, kept: int, reasons: Mapping[str, int]) -> None:
        super()._review(kept, reasons)
        if reasons and not kept:
            reason = max(reasons, key=reasons.__getitem__)
            raise CorpusError(f"No row could be processed. The commonest reason ({reasons[reason]} rows): {reason}.")

    def _deduplicator(self) -> Deduplicator:
        if self.builder_class is not PlainRows:
            return super()._deduplicator()
        of_kind = self.kind_class._row_deduplicator(near=self.options.validation_fraction > 0)
        return of_kind._replace(sketch=partial(carried_sketches, of_kind))

    def _encoder(self) -> Encoder | None:
        builder = self.builder
        if builder.processor is not None and self.builder_class is PlainRows:
            return Reencoder(builder.processor, builder.processor.stamp(), builder.encode, builder.finish)
        return super()._encoder()

    def _read(self, split: str, source: Source) -> Iterator[Record | Skip]:
        try:
            for entry in source.read():
                if isinstance(entry, Record) and entry.rows:
                    self._carry(split, entry)
                yield entry
        except AllLeftOut as error:  # true of one batch of a stream, but not of the stream
            for number in range(1, len(self._data[split]) + 1):
                yield Skip(f"{split}#{number}", error.reason, fault=False)

    def _carry(self, split: str, record: Record) -> None:
        """Give a record the id, source, split and own columns of the row that it came from."""
        row = record.rows[0]
        kept = {name: row.cells.get(key) for name, key in self._own.get(split, {}).items()}
        if len(record.rows) > 1:
            for name, key in self._own.get(split, {}).items():
                if any(other.cells.get(key) != kept[name] for other in record.rows if other.place != row.place):
                    kept[name] = None  # no one value stands for a conversation
        if row.get("id") is None and all(other.place == row.place for other in record.rows):
            record.id = self._row_id(split, row.place.removeprefix(f"{split}#"))
        if isinstance(row.cells.get("source"), str):
            kept["source"] = row.cells["source"]
            if self.builder_class is PlainRows and kept["source"]:
                record.source = kept["source"]
        elif self._numbers is not None:
            kept["source"] = self._renumbered(record.source)
        mark = self._marks.split_of(row.cells)
        is_overruled = self._marks.are_official or (is_held_out(split) and not is_held_out(mark))
        if mark and record.split is None and not is_overruled:
            is_divided = split == "train" and (self.options.validation_fraction or self.builder.named_splits())
            if not is_divided:
                kept["split"] = mark
            elif is_held_out(mark):
                record.split = mark
        record.kept = kept

    def _row_id(self, split: str, position: str) -> str:
        """Return the id for a row's position in its table, which counts from 1 and may go on with a part's number."""
        match = re.match(r"\d+", position)
        if match is None:
            return position
        index = int(match[0]) - 1
        if split in self.sharded and self._numbers is not None:
            self._content_ids = self._content_ids or content_ids(self._rows[split])
            return self._content_ids[index] + position[match.end() :]
        number = index if self._numbers is None else self._numbers[index]
        return f"{number}{position[match.end() :]}"

    def _renumbered(self, text: str) -> str:
        """Return a text with the places in a stream's batch as places in the stream."""
        place = rf"\b({'|'.join(map(re.escape, self._rows))})#(\d+)"
        first = self._numbers[0] if self._numbers else 0
        return re.sub(place, lambda match: f"{match[1]}#{first + int(match[2])}", text)

    def _renumbered_skip(self, skip: Skip) -> Skip:
        return dataclasses.replace(skip, source=self._renumbered(skip.source), detail=self._renumbered(skip.detail))

    def _renumber_error(self, error: CorpusError) -> None:
        error.args = tuple(self._renumbered(each) if isinstance(each, str) else each for each in error.args)
        if isinstance(error, BadRecord):
            error.source, error.detail = self._renumbered(error.source), self._renumbered(error.detail)

    @cached_property
    def _marks(self) -> SplitMarks:
        """The splits that rows are marked with. Our own rows keep their `split`, which is no official one."""
        train = self._rows.get("train")
        names = set(train.names if train is not None else ())
        are_ours = STAMP_COLUMN in names or {*SHARED_COLUMNS, *self.kind_class.PLAIN_COLUMNS} <= names
        seeks_official = list(self._rows) == ["train"] and self.options.official_splits and not are_ours
        surveyed = SURVEYED_ROWS if isinstance(self._data.get("train"), IterableDataset) else None
        return SplitMarks(train, self.table_columns(), seeks_official=seeks_official, surveyed=surveyed)

    # Which columns are read, and which are carried.

    def _uses_layouts(self, given: Mapping[str, Any]) -> bool:
        kind = self.kind_class
        needing = sorted(given.keys() - _SHARED_OPTIONS)
        is_processed = self._first.get(STAMP_COLUMN) is not None and "length" in self._first
        if needing and is_processed:
            raise OptionError(f"{needing[0]} applies to plain rows: load these rows without a processor.")
        if needing and ".parquet" not in kind.SUFFIXES:
            raise OptionError(f"./builders/{kind.KIND} reads no tables, so give {needing[0]} to load_dataset instead.")
        if self._sample is None or is_processed:
            return False
        return bool(needing) or kind.reads_row(self._renamed_first(self._with_media_column(given)))

    def _renamed_first(self, given: Mapping[str, Any]) -> Row:
        keys = Columns(self.kind_class.COLUMNS, given.get("columns")).spelling(tuple(self._first))
        return dict(zip(keys, self._first.values(), strict=True))

    def _with_media_column(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Have the builder read a column of sound or pictures under any name, if the rows have no other."""
        roles, renames = self.kind_class.COLUMNS, given.get("columns") or {}
        role = next(iter(roles), None)
        if role not in ("audio", "image") or not isinstance(renames, dict) or given.get("transform"):
            return given
        known = {name for names in roles.values() for name in names}
        row = self._renamed_first(given)
        names = dict(zip(row, self._first, strict=True))
        wanted = Audio if role == "audio" else Image
        media = [key for key in row if self._holds_media(names[key], wanted)]
        is_numbered = any(re.fullmatch(rf"{role}_?\d+", key) for key in media)
        if not media or is_numbered or known.intersection(media) or first_present(roles[role], row) == role:
            return given
        if len(media) > 1:
            listed = ", ".join(repr(names[key]) for key in media)
            fix = f'columns={{"{role}": "{names[media[0]]}"}}'
            raise OptionError(f"The columns {listed} could each hold the {role}. Choose one, as in {fix}.")
        return {**given, "columns": {**renames, role: names[media[0]]}}

    def _holds_media(self, name: str, wanted: type) -> bool:
        features = self._sample.features if self._sample else None
        if features and name in features:
            return isinstance(media_feature(features[name]), wanted)
        cell = self._first[name]
        cell = cell[0] if isinstance(cell, list) and cell else cell
        return isinstance(cell, dict) and cell.keys() == {"bytes", "path"}

    def _own_columns(self, split: str, sources: list[Source]) -> dict[str, str]:
        """Return the key of each column that no layout reads and that the rows do not get anew, by its name."""
        names = self._rows[split].names
        spelling = self.table_columns().spelling(tuple(names))
        keys = dict(zip(names, spelling, strict=True))
        if self.builder_class is PlainRows:
            return {name: key for name, key in keys.items() if name not in SHARED_COLUMNS}
        if self.options.transform is not None:
            return {}
        roles = (aliases for source in sources for aliases in (source.columns or self.builder.COLUMNS).values())
        read = {first_present(aliases, spelling) for aliases in roles}
        taken = {*self._built_columns(), *self.builder.PLAIN_COLUMNS}
        return {name: key for name, key in keys.items() if key not in read and name not in taken}

    def _dropped(self) -> set[str]:
        """Return the columns that reach the processor, but are not stored."""
        if self.builder_class is not PlainRows or self.processor is None:
            return set()
        has_sound = not {"speech", "music"}.isdisjoint(self.processor.kinds)
        return {*made_columns(self._first), *(_SOUND_COLUMNS if has_sound else ())}

    def _typed(self, rows: list[Row]) -> list[Row]:
        """Return the rows with only their stored columns, and the new ones as Arrow would give them back."""
        form = self._row_form
        try:
            table = pa.Table.from_pylist(rows, form.schema)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
            raise OptionError(f"A processed row does not fit the features that were declared: {error}") from error
        for name in form.schema.names:
            cells = column_values(table[name]) if name in form.arrays else table[name].to_pylist()
            for row, cell in zip(rows, cells, strict=True):
                row[name] = cell
        if form.images:
            rows = [row | form.images.decode_example({name: row[name] for name in form.images}) for row in rows]
        return [add_row_checksums({name: row.get(name) for name in form.names}) for row in rows]


def _memory_rows(data: RowData, features: Features | None) -> MemoryRows:
    if isinstance(data, Sequence):
        return MemoryRows(data, list(dict.fromkeys(name for row in data for name in row)), features)
    features = data.features or features
    assert features is not None
    rows_class = StreamRows if isinstance(data, IterableDataset) else MemoryRows
    return rows_class(data, list(features), features)


def _is_empty(data: RowData) -> bool:
    return isinstance(data, Dataset | Sequence) and not len(data)


def _as_dicts(piece: Row | pa.Table) -> Iterable[Row]:
    return [piece] if isinstance(piece, dict) else piece.to_pylist()


def _undecoded(feature: Any) -> Any:
    """Processed rows leave decoding to the collator."""
    if isinstance(feature, List):
        return dataclasses.replace(feature, feature=_undecoded(feature.feature))
    return dataclasses.replace(feature, decode=False) if isinstance(feature, Audio | Image) else feature


def _keeping_shared_columns(transform: Callable[[Row], Any], record: Row) -> Any:
    """Run the user's transform, and give its results the record's id, source and split unless they have their own."""
    shared = {name: record[name] for name in SHARED_COLUMNS if name in record}
    result = transform(record)
    if isinstance(result, Mapping):
        return {**shared, **result}
    if not isinstance(result, list | tuple | Iterator):
        return result
    parts = list(result)
    for number, part in enumerate(parts):
        if isinstance(part, Mapping):
            numbered = {"id": f"{shared['id']}#{number}"} if len(parts) > 1 and shared.get("id") is not None else {}
            parts[number] = {**shared, **numbered, **part}
    return parts
