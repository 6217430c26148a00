"""`./builders/dna`: genomes as windows, and tables of sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa
from datasets import Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.dna import survey, windows
from polycorpus.builders.dna.labels import LABEL_COLUMNS, Labels
from polycorpus.builders.dna.layouts.genomes import GENOME_SUFFIXES, MAX_BASES, Chromosome
from polycorpus.builders.dna.layouts.table import COLUMNS, Listed
from polycorpus.builders.dna.likeness import sequence_likeness
from polycorpus.builders.dna.options import EVERY, WINDOW_SIZE, DNAOptions, files_named
from polycorpus.builders.dna.spans import Span, clipped, read_spans
from polycorpus.builders.dna.windows import Stretch, Tiling, block_at, block_group, block_size, window_rows
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow
from polycorpus.digest import digest, digest_bytes
from polycorpus.errors import BadRecord, OptionError
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip
from polycorpus.rows.dna import BASES, checked_letters, chromosome_key, refuse_protein, reverse_complement

_WEIGHT_OF_A_BASE = 4  # bytes: the letter on its way to a worker and back, and its token
TableContent = tuple[Listed, list[Span], Row]  # with the parts of it to cut windows from, and its label column


class DNA(CorpusBuilder):
    KIND = "dna"
    READS = "FASTA, 2bit and GenBank files, and tables with a `seq` column"
    SUFFIXES = (*GENOME_SUFFIXES, *TABLE_SUFFIXES)
    COLUMNS = {**COLUMNS, "label": LABEL_COLUMNS}
    PLAIN_COLUMNS = ("chrom", "start", "end", "seq")
    OPTIONS = DNAOptions
    options: DNAOptions
    CHUNK_RECORDS = 256
    DUPLICATES_WITHIN_SOURCE = False
    SCANS_FOR_QUESTIONS = False

    @classmethod
    def reads_rows_alone(cls, columns: Set[str], options: DNAOptions, processor: RowProcessor | None) -> bool:
        return not (options.held_out() or options.regions)

    def configure(self) -> None:
        options = self.options
        self.tiling = Tiling(window := options.window_size or WINDOW_SIZE, options.step or window)
        beds = {EVERY: options.regions} if isinstance(options.regions, str) else options.regions or {}
        self.beds = {name: self.files.named_by_option("regions", bed) for name, bed in beds.items() if bed}
        self.labels, self.labelled = Labels(options.label_column, options.label_values), False
        self.inputs: list[File] = []
        self.regions: dict[str, survey.Regions] = {}  # by the path of the file that they cut
        self.compares_rows = False

    def named_splits(self) -> tuple[str, ...]:
        return self.options.held_out_splits()

    def sources(self, files: list[File]) -> Iterable[Source]:
        files = [file for file in files if file.path not in {bed.path for bed in self.beds.values()}]
        self.inputs += files
        tables = [file for file in files if file.suffix in TABLE_SUFFIXES]
        for row, table in survey.first_rows(tables, self.labels.named):
            self.labels.learn(row, table)
            self.labelled |= self.labels.is_in(row)
        read, beds = COLUMNS | self.labels.roles, tuple(self.beds.values())
        return [Source(file.name, partial(self.read, file), read, beds) for file in files]

    def survey(self, records: Iterator[Record]) -> None:
        if not self.labelled and (self.labels.named or self.labels.numbers):
            wanted = " and ".join(map(repr, self.labels.named or ["label"]))
            raise OptionError(f"label_column: no table of sequences has {wanted}.")
        for question in self.labels.questions():
            self.ask(*question)
        for name, held_out in self.options.held_out().items():
            files = files_named("validation_chroms or test_chroms", name, self.inputs)
            survey.check_held_out(held_out, *survey.missing_chromosomes(files, held_out))
        for name, bed in self.beds.items():
            self._survey_regions(bed, files_named("regions", name, self.inputs))
        if self.labels.are_words:
            self._survey_words(records)
        self.table_blocks = survey.TableBlocks(self.inputs if self.options.validation_fraction else ())
        self.compares_rows = survey.are_compared([file for file in self.inputs if file.suffix in TABLE_SUFFIXES])

    def _survey_words(self, records: Iterator[Record]) -> None:
        """Read every label. A stream of remote tables may never end, so it is read only for labels that were named."""
        is_remote_stream = self.is_stream and any(is_url(file.stored) for file in self.inputs)
        if self.labels.named or not is_remote_stream:
            contents = (record.content for record in records if not isinstance(record.content, Stretch))
            self.labels.number_words(label["label"] for _, _, label in contents)

    def _survey_regions(self, bed: File, files: list[File]) -> None:
        spans = read_spans(bed)
        missing, known = survey.missing_chromosomes(files, spans)
        unknown = [Skip(f"{bed.name}:{key}", "regions on an unknown chromosome", known) for key in sorted(missing)]
        if twice := next((file for file in files if file.path in self.regions), None):
            raise OptionError(f"regions has two entries for {twice.name}.")
        self.regions |= {file.path: survey.Regions(bed, spans, files[0], unknown) for file in files}
        if rivals := survey.rival_genomes(files, spans):
            cure = 'all would be cut alike. Give each its own, as in regions={"human.fa": "human.bed"}'
            self.ask(bed.name, "one file of regions for several genomes", f"{rivals}, and {cure}")

    def columns(self) -> dict[str, Any]:
        columns = {"chrom": Value("string"), "start": Value("int32"), "end": Value("int32"), "seq": Value("string")}
        return columns | ({"label": self.labels.feature} if self.labelled else {})

    def convert(self, record: Record[Stretch | TableContent]) -> Iterator[Row | pa.Table | Skip]:
        if isinstance(record.content, Stretch):
            yield from self._windows(record.content, record.id, {"label": None} if self.labelled else {})
            return
        row, spans, label = record.content
        if self.table_blocks.overlaps_next(row) and not record.split:
            yield windows.overlap_skip(row.place)
        elif self.options.window_size or self.options.step or self.beds:
            refuse_protein(row.sequence)
            if not spans:
                yield Skip(row.place, "outside the regions", fault=False)
            for piece in self.tiling.pieces(row.place, spans, MAX_BASES, apart=False):
                yield from self._windows(
                    self.tiling.stretch(row.name, row.sequence, row.start, piece), record.id, label
                )
        elif skip := windows.too_many_n(row.sequence, self.options.max_n_fraction, row.place):
            yield skip
        else:
            checked_letters(row.sequence)
            yield {"chrom": row.name, "start": row.start, "end": row.end, "seq": row.sequence, **label}

    def deduplicator(self) -> Deduplicator:
        return sequence_likeness(self.convert)

    def _windows(self, stretch: Stretch, name: str, label: Row) -> Iterator[pa.Table | Skip]:
        for each in window_rows(stretch, name, self.tiling.window, self.options.max_n_fraction):
            if label and not isinstance(each, Skip):
                each = each.append_column("label", pa.array([label["label"]] * len(each)))
            yield each

    def read(self, file: File) -> Iterator[Record | Skip]:
        regions, held_out = self.regions.get(file.path), self.options.held_out_of(file)
        if regions and regions.first is file and regions.unknown:
            yield Record(file.name, regions.bed.name, "", Stretch(None, 0, "", [], regions.unknown), continued=True)
        names: Counter[str] = Counter()
        identities, is_unmasked = set[str](), None
        for entry in survey.read_entries(file, self.labels.named):
            if isinstance(entry, Skip):
                yield entry
                continue
            if is_unmasked is None and _has_any(entry.sequence, BASES + BASES.lower()):
                is_unmasked = not _has_any(entry.sequence, BASES) and self._is_all_lowercase(file)
            if is_unmasked:
                entry = entry._replace(sequence=entry.sequence.upper())
            split = held_out.get(chromosome_key(entry.name), (None,))[0] if held_out else None
            spans = regions.spans.get(chromosome_key(entry.name), []) if regions else None
            if isinstance(entry, Listed):
                yield self._table_record(entry, split, spans)
            else:
                names[entry.name] += 1
                label = f"{file.name}:{entry.name}" + (f"#{names[entry.name]}" if names[entry.name] > 1 else "")
                row = TableRow(label, {"chrom": entry.name})
                whole = Record(label, file.name, entry.name, None, label, split, rows=(row,))
                yield from self._genome_records(entry, whole, spans, identities)
            del entry  # or two chromosomes are in memory while the next is read

    def _is_all_lowercase(self, file: File) -> bool:
        """Return whether no base is uppercase. Such a file is not soft-masked, or every base would be a repeat."""
        entries = survey.read_entries(file, self.labels.named)
        return not any(_has_any(entry.sequence, BASES) for entry in entries if not isinstance(entry, Skip))

    def _genome_records(
        self, chromosome: Chromosome, whole: Record, spans: list[Span] | None, identities: set[str]
    ) -> Iterator[Record | Skip]:
        """`identities` are those of the file so far."""
        (name, sequence), tiling = chromosome, self.tiling
        size, apart = block_size(len(sequence), tiling.window), self.options.validation_fraction > 0 and not whole.split
        for piece in tiling.pieces(whole.id, clipped(spans, 0, len(sequence)), size, apart=apart):
            stretch = tiling.stretch(name, sequence, 0, piece)
            identity = f"{name}:{stretch.offset}:{digest_bytes(stretch.sequence.encode())}" if piece.starts else None
            if identity in identities:
                yield Skip(whole.source, "duplicate", f"{name} is in it twice", fault=False)
                continue
            identities.update([identity] if identity else ())
            weight = len(piece.starts) * max(tiling.window, tiling.step) * _WEIGHT_OF_A_BASE
            group = block_group(name, piece.block)
            yield replace(whole, group=group, content=stretch, identity=identity, weight=weight, continued=True)
        detail = f"it has {len(sequence)} bases; are the regions from another assembly?"
        beyond = [f"{whole.id}:{start}-{end}" for start, end in spans or () if end > len(sequence)]
        skips = [Skip(place, "region past the chromosome's end", detail) for place in beyond]
        yield replace(whole, content=Stretch(name, 0, "", [], skips))

    def _table_record(self, listed: Listed, split: str | None, spans: list[Span] | None) -> Record | Skip:
        try:
            label = {"label": self.labels.of(listed.row)} if self.labelled else {}
        except BadRecord as error:
            return as_skip(error, listed.place)
        word = self.labels.unknown_word(listed.row) if self.is_sample else None
        if word is not None:
            raise self.misfit(listed.place, f"the class {word!r}", "pass label_values=")
        group, identity = "", None
        if self.options.validation_fraction and listed.located and listed.name:
            group = block_group(listed.name, block_at(listed.start))
        elif self.options.validation_fraction:
            letters = listed.sequence.upper().encode("ascii", "replace")
            group = digest_bytes(min(letters, reverse_complement(letters)))  # tables often hold both strands
        if self.compares_rows:
            cells = listed.row.cells if self.options.keep_columns else {}
            kept = sorted(f"{name}={cell}" for name, cell in cells.items() if name not in SPLIT_COLUMNS)
            identity = digest(listed.name, listed.start, listed.sequence, label, kept)
        spans = clipped(spans, listed.start, listed.start + len(listed.sequence))
        content, weight = (listed._replace(row=None), spans, label), len(listed.sequence)
        return Record(listed.id, listed.place, group, content, "", split, identity, weight, rows=(listed.row,))


def _has_any(sequence: str, letters: str) -> bool:
    return any(letter in sequence for letter in letters)
