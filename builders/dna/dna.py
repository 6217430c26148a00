"""`./builders/dna`: genomes as windows, and tables of sequences."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from datasets import Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.dna.assemblies import RepeatedGenomes
from polycorpus.builders.dna.coordinates import MAX_BASES
from polycorpus.builders.dna.deduplicator import sequence_deduplicator
from polycorpus.builders.dna.labels import Labels, label_key
from polycorpus.builders.dna.layouts.base import RecordIds, first_row, has_transform, until_broken
from polycorpus.builders.dna.layouts.genome_file import GenomeFile, GenomeSequence, read_genome_sequences
from polycorpus.builders.dna.layouts.genomes import GENOME_SUFFIXES
from polycorpus.builders.dna.layouts.table import (
    COLUMNS,
    SequenceTable,
    TableSequence,
    parse_sequence,
    read_sequence_rows,
)
from polycorpus.builders.dna.layouts.text import TEXT_SUFFIX, TextFile
from polycorpus.builders.dna.options import EVERY, WINDOW_SIZE, DNABuilderOptions, check_held_out, files_named, split_of
from polycorpus.builders.dna.spans import Span, clipped, read_spans
from polycorpus.builders.dna.survey import (
    ChromosomeNames,
    LetterCase,
    TableBlocks,
    are_compared,
    has_split_column,
    has_uppercase_base,
    rival_genomes,
    second_sequence_column,
)
from polycorpus.builders.dna.windows import (
    Stretch,
    Tiling,
    block_at,
    block_group,
    block_size,
    overlap_skip,
    too_many_n,
    window_rows,
)
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, InvalidRecord, OptionError
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.dna import LABEL_COLUMNS, checked_letters, chromosome_key, refuse_protein, reverse_complement

_WEIGHT_OF_A_BASE = 4  # bytes: the letter on its way to a worker and back, and its token
_MEMORY_PER_BYTE = 3  # of a table, once it is parsed
_STREAM_SURVEY_RECORDS = 100


class Content(NamedTuple):
    """What a worker needs to make a record's rows."""

    bases: Stretch | TableSequence
    label: TableRow | None = None  # the label cells
    spans: list[Span] | None = None  # the parts of a table's row that `regions=` keeps


class RegionsFile(NamedTuple):
    """The `regions=` of some files."""

    bed: File
    spans: dict[str, list[Span]]  # by `chromosome_key`
    first: File  # of the files that it cuts; this one reports `unknown`
    unknown: list[Skip]


class DNA(CorpusBuilder):
    KIND = "dna"
    READS = "FASTA, 2bit and GenBank files, and tables with a `seq` column"
    SUFFIXES = (*GENOME_SUFFIXES, *TABLE_SUFFIXES, TEXT_SUFFIX)
    COLUMNS = {**COLUMNS, "label": LABEL_COLUMNS}
    PLAIN_COLUMNS = ("chrom", "start", "end", "seq")
    OPTIONS = DNABuilderOptions
    options: DNABuilderOptions
    CHUNK_RECORDS = 256
    DUPLICATES_WITHIN_SOURCE = False
    SCANS_FOR_QUESTIONS = False

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: DNABuilderOptions, processor: RowProcessor | None) -> bool:
        return not (options.held_out() or options.regions)

    def configure(self) -> None:
        options = self.options
        if options.whole_records and (options.window_size or options.step or options.regions):
            raise OptionError(
                "whole_records keeps records whole, so it goes with none of window_size, step and regions."
            )
        window = options.window_size or WINDOW_SIZE
        self.tiling = Tiling(window, options.step or window)
        beds = {EVERY: options.regions} if isinstance(options.regions, str) else options.regions or {}
        self.beds = {name: self.files.named_by_option("regions", bed) for name, bed in beds.items() if bed}
        self.labels = Labels(options.label_column, options.label_values, options.label_type)
        self.tables: dict[str, File] = {}  # by name
        self.genomes: list[File] = []
        self.regions: dict[str, RegionsFile] = {}  # by the path of the file that they cut
        self.chromosomes = ChromosomeNames(self._sequences)
        self.letter_case = LetterCase(self._sequences)
        self.table_blocks = TableBlocks()
        self._needs_scan = False  # whether later records may tell what each file's first row does not
        self._is_surveyed = False
        self._may_misfit = False  # whether there are records that the survey could not see
        listed = [file for files in self.files_by_split.values() for file in files]
        tables = [file for file in listed if file.suffix in TABLE_SUFFIXES or file.suffix == TEXT_SUFFIX]
        is_one_table_a_split = all(len(files) <= 1 for files in self.files_by_split.values())
        self.compares_rows = are_compared(tables) and not (is_one_table_a_split and self.splits_named_by == "user")

    def named_splits(self) -> tuple[str, ...]:
        return self.options.held_out_splits()

    # From files to records.

    def layouts(self) -> Sequence[Layout]:
        text = TextFile(self._table_source, self._genome_source, are_named=self.splits_named_by in ("list", "user"))
        return [RepeatedGenomes(), SequenceTable(self._table_source), GenomeFile(self._genome_source), text]

    def sources(self, files: list[File]) -> Iterable[Source]:
        beds = {bed.path for bed in self.beds.values()}
        return super().sources([file for file in files if file.path not in beds])

    def _table_source(self, file: File) -> Source:
        is_later_shard = self.is_stream and is_url(file.stored) and bool(self.tables)  # there may be thousands
        if not is_later_shard:
            self._observe_first_row(file, first_row(read_sequence_rows(file, self.labels)))
        self.tables[file.name] = file
        roles = COLUMNS | self.labels.roles
        size = None if self.beds or file.content_size is None else _MEMORY_PER_BYTE * file.content_size
        read = partial(self._read_table, file)
        return Source(file.name, read, roles, tuple(self.beds.values()), content_bytes=size)

    def _genome_source(self, file: File) -> Source:
        self.genomes.append(file)
        is_transformed = has_transform(file)
        if is_transformed:
            self._needs_scan = True
        else:
            with suppress(BadRecord):  # a path that does not match the pattern is reported when the file is read
                self.labels.observe(self.labels.cells(self.files.path_row(file)))
        roles = COLUMNS | self.labels.roles
        read = partial(self._read_genome, file)
        return Source(file.name, read, roles, tuple(self.beds.values()), joins_tables=is_transformed)

    def _sequences(self, file: File) -> Iterator[tuple[str | None, str]]:
        """Yield the name and the bases of each readable sequence, without making records."""
        entries: Iterator[TableSequence | GenomeSequence | Skip]
        if file.name in self.tables:
            entries = map_rows(self._table_rows(file), parse_sequence)
        else:
            entries = until_broken(file, read_genome_sequences)
        for entry in entries:
            if not isinstance(entry, Skip):
                yield entry.name, entry.sequence
            del entry  # or two chromosomes are in memory while the next is read

    def _table_rows(self, file: File) -> Iterator[TableRow | Skip]:
        return until_broken(file, partial(read_sequence_rows, labels=self.labels))

    def _read_table(self, file: File) -> Iterator[Record | Skip]:
        yield from self._unknown_regions(file)
        held_out = self.options.held_out_of(file)
        ids = RecordIds(file, reads_ids=True)

        def record_of(row: TableRow) -> Record[Content]:
            entry = parse_sequence(row)
            if self._is_surveyed:
                entry = self._with_letter_case(file, entry, row.place)
            label = self.labels.cells(row)
            return Record(
                id=ids.of(row),
                source=row.place,
                group=self._table_group(entry),
                content=Content(entry, label, self._spans(file, entry.name)),
                split=split_of(held_out, entry.name),
                identity=self._table_identity(entry, label, row) if self.compares_rows else None,
                weight=len(entry.sequence),
            )

        yield from map_rows(self._table_rows(file), record_of)

    def _with_letter_case(self, file: File, entry: TableSequence, place: str) -> TableSequence:
        if not self.letter_case.is_unmasked(file, entry.sequence):
            return entry
        if has_uppercase_base(entry.sequence):
            raise self.misfit(place, "uppercase bases")
        return entry._replace(sequence=entry.sequence.upper())

    def _table_group(self, entry: TableSequence) -> str:
        if not self.options.validation_fraction:
            return ""
        if entry.is_located and entry.name:
            return block_group(entry.name, block_at(entry.start))
        letters = entry.sequence.upper().encode("ascii", "replace")
        return digest_bytes(min(letters, reverse_complement(letters)))  # tables often hold both strands

    def _table_identity(self, entry: TableSequence, label: TableRow | None, row: TableRow) -> str:
        """Return a digest that is the same before and after the survey."""
        parts = [str(entry.name), str(entry.start), entry.sequence.upper(), label_key(label)]
        if self.options.keep_columns:
            parts += sorted(f"{name}={cell}" for name, cell in row.cells.items() if name not in SPLIT_COLUMNS)
        return digest_bytes("\0".join(parts).encode(errors="replace"))

    def _read_genome(self, file: File) -> Iterator[Record | Skip]:
        yield from self._unknown_regions(file)
        held_out = self.options.held_out_of(file)
        identities: set[str] = set()
        for entry in until_broken(file, read_genome_sequences):
            if isinstance(entry, Skip):
                yield entry
                continue
            if self.letter_case.is_unmasked(file, entry.sequence):
                entry = entry._replace(sequence=entry.sequence.upper())
            split = split_of(held_out, entry.name)
            if self._stays_whole(entry):
                yield self._whole_record(file, entry, split)
            else:
                yield from self._genome_records(file, entry, split, identities)
            del entry  # or two chromosomes are in memory while the next is read

    def _stays_whole(self, entry: GenomeSequence) -> bool:
        limit = self.options.whole_records
        return len(entry.sequence) > 0 and (limit is True or len(entry.sequence) <= limit)

    def _whole_record(self, file: File, entry: GenomeSequence, split: str | None) -> Record[Content]:
        """Return a record of a genome file as if it were a table's row. In the only file, its name is its id."""
        name, sequence, row = entry
        bases = TableSequence(name, 0, len(sequence), False, sequence)
        return Record(
            id=row.place if len(self.genomes) > 1 else row.place.removeprefix(f"{file.name}:"),
            source=row.place,
            group=self._table_group(bases),
            content=Content(bases, self.labels.cells(row)),
            place=row.place,
            split=split,
            weight=len(sequence),
            rows=(row,),
        )

    def _genome_records(
        self, file: File, entry: GenomeSequence, split: str | None, identities: set[str]
    ) -> Iterator[Record | Skip]:
        """Yield a record for each piece of a chromosome, and one to end it. `identities` are the file's so far."""
        name, sequence, row = entry
        tiling, spans, label = self.tiling, self._spans(file, name), self.labels.cells(row)
        whole = Record(row.place, file.name, name, Content(Stretch(name, 0, "", [], [])), row.place, split, rows=(row,))
        block = block_size(len(sequence), tiling.window)
        apart = self.options.validation_fraction > 0 and not split
        for piece in tiling.pieces(whole.id, clipped(spans, 0, len(sequence)), block, apart=apart):
            stretch = tiling.stretch(name, sequence, 0, piece)
            identity = None
            if piece.starts:
                identity = self._stretch_identity(stretch, label)
                if identity in identities:
                    yield Skip(file.name, "duplicate", f"{name} is in it twice", fault=False)
                    continue
                identities.add(identity)
            weight = len(piece.starts) * max(tiling.window, tiling.step) * _WEIGHT_OF_A_BASE
            group, content = block_group(name, piece.block), Content(stretch, label)
            yield replace(whole, group=group, content=content, identity=identity, weight=weight, continued=True)
        detail = f"it has {len(sequence)} bases; are the regions from another assembly?"
        beyond = [f"{whole.id}:{start}-{end}" for start, end in spans or () if end > len(sequence)]
        skips = [Skip(place, "region past the chromosome's end", detail) for place in beyond]
        yield replace(whole, content=Content(Stretch(name, 0, "", [], skips)))

    def _stretch_identity(self, stretch: Stretch, label: TableRow | None) -> str:
        """Return text that is the same for a chromosome's copy in another file, with or without its soft mask."""
        name, letters = stretch.name, stretch.sequence
        if len(self.genomes) > 1:
            name, letters = chromosome_key(name), letters.upper()
        return f"{name}:{stretch.offset}:{digest_bytes(letters.encode())}{label_key(label)}"

    def _spans(self, file: File, chromosome: str | None) -> list[Span] | None:
        """Return the parts of a chromosome that `regions=` keeps, or None to keep all of it."""
        regions = self.regions.get(file.path)
        return None if regions is None else regions.spans.get(chromosome_key(chromosome), [])

    def _unknown_regions(self, file: File) -> Iterator[Record]:
        regions = self.regions.get(file.path)
        if regions and regions.first is file and regions.unknown:
            content = Content(Stretch(None, 0, "", [], regions.unknown))
            yield Record(file.name, regions.bed.name, "", content, continued=True)

    # The survey.

    def _observe_first_row(self, file: File, row: TableRow | None) -> None:
        """Learn from a table's first row, and note whether the others can add anything."""
        if row is None:
            self._needs_scan = True
            return
        kept = self.options.keep_columns
        kept = [kept] if isinstance(kept, str) else kept
        self.labels.find_column(row, kept if isinstance(kept, list) else [])
        self.labels.observe_table(file, row)
        label = self.labels.cells(row)
        self.labels.observe(label)
        second = second_sequence_column(row)
        if second and label is not None:
            fix = f'pairs are not read: join them with transform=, or pass keep_columns=["{second}"]'
            self.ask(row.place, f"the label may be that of a pair with the sequence in {second!r}", fix, (second,))
        with suppress(BadRecord):
            self._observe_row(file, parse_sequence(row))
        columns_vary = file.suffix in JSON_SUFFIXES or has_transform(file)
        labels_vary = label is not None and not self.labels.has_stated_type(file)
        may_be_located = self.options.validation_fraction and "start" in row.header
        lists_splits = self.compares_rows and has_split_column(row)
        if columns_vary or labels_vary or may_be_located or lists_splits or not self.letter_case.is_known(file):
            self._needs_scan = True

    def _observe_row(self, file: File, entry: TableSequence) -> None:
        self.letter_case.observe(file, entry.sequence)
        if self.beds or self.options.validation_chroms or self.options.test_chroms:
            self.chromosomes.observe(file, entry.name)
        if self.options.validation_fraction:
            self.table_blocks.observe(entry)

    def survey(self, records: Scan) -> None:
        # A stream of remote tables may never end, so its words become classes only if the user has named the column.
        is_remote_stream = self.is_stream and any(is_url(file.stored) for file in self.tables.values())
        numbers_words = bool(self.labels.named) or not is_remote_stream
        if self._needs_scan:
            self._scan(records, numbers_words)
        self._may_misfit = self.is_sample or (self.is_stream and not records.is_complete)
        if records.is_complete and not self.options.limit:
            for file in self.tables.values():
                self.chromosomes.mark_complete(file)
                self.letter_case.mark_complete(file)

        if self.labels.is_asked_for and not (self.labels.is_present or self.options.unlabelled):
            wanted = " and ".join(map(repr, self.labels.named or ["label"]))
            raise OptionError(f"label_column: no table of sequences has {wanted}.")
        self.labels.finish(numbers_words=numbers_words)
        for question in self.labels.questions():
            self.ask(*question)

        files = [*self.genomes, *self.tables.values()]
        for name, held_out in self.options.held_out().items():
            named = files_named("validation_chroms or test_chroms", name, files)
            check_held_out(held_out, *self.chromosomes.missing(named, held_out))
        for name, bed in self.beds.items():
            self._survey_regions(bed, files_named("regions", name, files))
        self._is_surveyed = True

    def _survey_changed_records(self) -> bool:
        return bool(self.beds) or not all(map(self.letter_case.stays_as_it_is, self.tables.values()))

    def _scan(self, records: Scan, numbers_words: bool) -> None:
        """Observe all the records. A stream stops early, unless its classes or its splits depend on the rest."""
        for count, record in enumerate(records, 1):
            content: Content = record.content
            self.labels.observe(content.label)
            if isinstance(content.bases, TableSequence) and records.source and records.source.name in self.tables:
                self._observe_row(self.tables[records.source.name], content.bases)
            if self.is_stream and not self.is_sample and count >= _STREAM_SURVEY_RECORDS:
                needs_classes = numbers_words and self.labels.may_be_words
                if not (needs_classes or self.table_blocks):
                    return

    def _survey_regions(self, bed: File, files: list[File]) -> None:
        spans = read_spans(bed)
        missing, known = self.chromosomes.missing(files, spans)
        unknown = [Skip(f"{bed.name}:{key}", "regions on an unknown chromosome", known) for key in sorted(missing)]
        for file in files:
            if file.path in self.regions:
                raise OptionError(f"regions has two entries for {file.name}.")
            self.regions[file.path] = RegionsFile(bed, spans, files[0], unknown)
        rivals = rival_genomes([file for file in files if file.name not in self.tables], spans, self._sequences)
        if rivals:
            fix = 'all would be cut alike. Give each its own, as in regions={"human.fa": "human.bed"}'
            self.ask(bed.name, "one file of regions for several genomes", f"{rivals}, and {fix}")

    # From records to rows.

    def columns(self) -> dict[str, FeatureType]:
        columns = {"chrom": Value("string"), "start": Value("int32"), "end": Value("int32"), "seq": Value("string")}
        if self.labels.is_present:
            columns["label"] = self.labels.feature()
        return columns

    def convert(self, record: Record[Content]) -> Iterator[Row | pa.Table | Skip]:
        bases = record.content.bases
        if self._may_misfit:
            self._check_fits(record)
        label = {"label": self.labels.read(record.content.label)} if self.labels.is_present else {}
        if isinstance(bases, Stretch):
            yield from self._windows(bases, record.id, label)
        elif self.table_blocks and not record.split and self.table_blocks.overlaps_next(bases):
            yield overlap_skip(record.source)
        elif self.options.window_size or self.options.step or self.beds:
            yield from self._table_windows(record, bases, label)
        else:
            skip = too_many_n(bases.sequence, self.options.max_n_fraction, record.source)
            if skip:
                yield skip
                return
            checked_letters(bases.sequence)
            yield {"chrom": bases.name, "start": bases.start, "end": bases.end, "seq": bases.sequence, **label}

    def _check_fits(self, record: Record[Content]) -> None:
        """Stop at a record that would have changed the survey's result."""
        bases, label, _ = record.content
        place = record.place or record.source
        misfit = self.labels.misfit(label)
        if misfit:
            raise self.misfit(place, *misfit)
        if self.options.validation_fraction and isinstance(bases, TableSequence) and bases.is_located:
            raise self.misfit(place, "coordinates")

    def _table_windows(self, record: Record[Content], row: TableSequence, label: Row) -> Iterator[pa.Table | Skip]:
        refuse_protein(row.sequence)
        if _lies_along(label.get("label"), row.sequence) and len(row.sequence) > self.tiling.window:
            raise InvalidRecord(
                "label along the sequence", "it fits no window; leave out window_size to keep rows whole"
            )
        forward = _other_strand(row.sequence) if row.is_reverse else row.sequence
        spans = clipped(record.content.spans, row.start, row.start + len(row.sequence))
        if not spans:
            yield Skip(record.source, "outside the regions", fault=False)
        for piece in self.tiling.pieces(record.source, spans, MAX_BASES, apart=False):
            for result in self._windows(self.tiling.stretch(row.name, forward, row.start, piece), record.id, label):
                if row.is_reverse and not isinstance(result, Skip):
                    sequences = pa.array(map(_other_strand, result["seq"].to_pylist()))
                    result = result.set_column(result.column_names.index("seq"), "seq", sequences)
                yield result

    def _windows(self, stretch: Stretch, record_id: str, label: Row) -> Iterator[pa.Table | Skip]:
        for result in window_rows(stretch, record_id, self.tiling.window, self.options.max_n_fraction):
            if label and not isinstance(result, Skip):
                result = result.append_column("label", pa.array([label["label"]] * len(result)))
            yield result

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return sequence_deduplicator(near)


def _other_strand(sequence: str) -> str:
    return reverse_complement(sequence.encode("ascii", "replace")).decode()


def _lies_along(label: object, sequence: str) -> bool:
    """Return whether a label has a value for each base, or bins for each track."""
    return isinstance(label, list) and (len(label) == len(sequence) or isinstance(label[0], list))
