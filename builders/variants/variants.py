"""`./builders/variants`: variants, each in its window of the reference genome."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal

from datasets import Value
from datasets.features.features import FeatureType

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File, is_url
from polycorpus.builders.corpus.layouts import Layout
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.dna.deduplicator import variant_deduplicator
from polycorpus.builders.dna.labels import Label, Labels, label_key
from polycorpus.builders.dna.layouts.base import RecordIds, Rows, first_row, has_transform, until_broken
from polycorpus.builders.dna.options import MAX_WINDOW_SIZE, WINDOW_SIZE
from polycorpus.builders.dna.survey import are_compared, has_split_column
from polycorpus.builders.dna.windows import block_at, block_group
from polycorpus.builders.engine.near.sketches import Deduplicator
from polycorpus.builders.engine.scan import Scan
from polycorpus.builders.formats.downloads import download, is_web_url
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows
from polycorpus.builders.options import Options, WebOptions
from polycorpus.builders.variants.alleles import (
    VARIANT_COLUMNS,
    Variant,
    by_allele,
    check_alleles,
    has_value,
    variant_of,
)
from polycorpus.builders.variants.layouts.table import VariantTable, read_variant_table
from polycorpus.builders.variants.layouts.vcf import VCFFile, read_vcf
from polycorpus.builders.variants.reference import OUTSIDE, Reference
from polycorpus.errors import BadRecord, CorpusError, InvalidRecord, OptionError
from polycorpus.options import option
from polycorpus.protocol import Row
from polycorpus.reports import Question, Skip
from polycorpus.rows.dna import NO_LABEL, checked_letters, chromosome_key

_ID_COLUMNS = ("variant_id", "id", "rsid")
_ASSEMBLY_COLUMNS = ("assembly", "ncbi_build", "genome_build")
_SURVEYED_ROWS = 1000  # of a table, to see how its labels are written
_MISMATCH = "REF mismatch"
_LIKELY_CAUSES = "a wrong assembly (such as hg19 for hg38), or 0-based positions where pos must be 1-based"


@dataclass(frozen=True, kw_only=True)
class VariantOptions(Options):
    genome: str | None = option(None, "the reference genome (FASTA, 2bit or GenBank): a path or a URL", is_path=True)
    window_size: int = option(WINDOW_SIZE, "bases around each variant; even", minimum=2, maximum=MAX_WINDOW_SIZE)
    label_column: str | None = option(None, "the column or INFO key of the labels (default: `label`, if there is one)")
    label_values: dict[str, float] | None = option(None, "the number for each label that is a word")
    label_type: Literal["number"] | None = option(None, "say that each label is one number, such as 0,5 or 007")
    unlabelled: bool = option(False, "also read files that lack the label column, as rows without a label")
    where: dict[str, Any] | Callable[[Mapping[str, Any]], Any] | None = option(
        None, "keep the rows whose columns have these values (one, or a list)"
    )
    indels: bool = option(False, "read indels and longer substitutions too, which only a causal model scores")
    subset: str | None = option(
        None, "keep the variants that this table or VCF lists too: a path or a URL", is_path=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.genome:
            raise OptionError("Variants need their reference: give genome=, the path or URL of a FASTA or 2bit file.")
        if self.window_size % 2:
            raise OptionError(f"window_size must be even, with REF at index window_size / 2, not {self.window_size}.")


class Variants(CorpusBuilder):
    KIND = "variants"
    READS = "VCF files, and tables with the columns chrom, pos, ref and alt"
    SUFFIXES = (".vcf", *TABLE_SUFFIXES)
    COLUMNS = {**VARIANT_COLUMNS, "label": ("label",), "variant_id": _ID_COLUMNS}
    PLAIN_COLUMNS = ("chrom", "pos", "ref", "alt", "seq")
    OPTIONS = VariantOptions
    CHUNK_RECORDS = 256
    DUPLICATES_WITHIN_SOURCE = False
    SCANS_FOR_QUESTIONS = False

    @classmethod
    def reads_row(cls, row: Mapping[str, Any]) -> bool:
        return "seq" not in row

    def configure(self) -> None:
        options = self.options
        self.named: dict[str, File] = {}  # by option
        for name, location in (("genome", options.genome), ("subset", options.subset)):
            if location and not is_web_url(location):  # a URL is fetched by the build, so a cache hit needs no network
                self.named[name] = self.files.named_by_option(name, location)
        self.compares_rows = are_compared(self._unnamed([f for files in self.files_by_split.values() for f in files]))
        self.labels = Labels(options.label_column or "label", options.label_values, options.label_type)
        self.where: dict[str, list[Any]] = {}
        if isinstance(options.where, dict):
            for name, values in options.where.items():
                is_several = isinstance(values, list | tuple | set | frozenset | range)
                self.where[column_name(name)] = list(values) if is_several else [values]
        self.wanted_columns = {*self.labels.named, *self.where, *_ID_COLUMNS, *_ASSEMBLY_COLUMNS}
        self._has_checked_a_table = False
        self._lists_splits = False

    # From files to records.

    def layouts(self) -> Sequence[Layout]:
        return [VariantTable(self._table_source), VCFFile(self._source)]

    def sources(self, files: list[File]) -> Iterable[Source]:
        return super().sources(self._unnamed(files))

    def _unnamed(self, files: list[File]) -> list[File]:
        """Return the files without the genome and the subset, which may lie among them."""
        named = {file.path for file in self.named.values()}
        return [file for file in files if file.path not in named]

    def _table_source(self, file: File) -> Source:
        is_later_shard = self.is_stream and is_url(file.stored) and self._has_checked_a_table
        if not is_later_shard:
            rows = read_variant_table(file, self.wanted_columns)
            row = first_row(rows)
            self._has_checked_a_table = True
            if row is not None:
                self.labels.observe_table(file, row)
                self._lists_splits |= has_split_column(row)
                if row.is_text and self.labels.cells(row) is not None:
                    self._observe_notation([row, *islice(until_broken(file, lambda _: rows), _SURVEYED_ROWS)])
        return self._source(file)

    def _observe_notation(self, rows: Iterable[TableRow | Skip]) -> None:
        for row in rows:
            if isinstance(row, TableRow):
                self.labels.observe_notation(self.labels.cells(row))

    def _source(self, file: File) -> Source:
        roles = {**self.COLUMNS, "label": self.labels.named, **{f"where {name}": (name,) for name in self.where}}
        named = tuple(self.named.values())
        return Source(file.name, partial(self._read, file), roles, named, joins_tables=has_transform(file))

    def _read(self, file: File) -> Iterator[Record | Skip]:
        ids = RecordIds(file)
        for row in until_broken(file, self._checked_rows):
            if isinstance(row, Skip):
                yield row
                continue
            *first, last = by_allele(row)
            yield from map_rows(first, partial(self._record, ids, continued=True))
            yield from map_rows([last], partial(self._record, ids))

    def _checked_rows(self, file: File) -> Rows:
        """Yield a file's rows, and raise at its end if none had a column that an option names."""
        unseen = dict.fromkeys(self.where.keys() - {"chrom"}, "where")
        if self.options.label_column and not self.options.unlabelled:
            unseen |= dict.fromkeys(self.labels.named, "label_column")
        has_rows = False
        assemblies: set[str] = set()
        for row in _read_rows(file, self.wanted_columns):
            if isinstance(row, TableRow):
                has_rows = True
                if unseen:
                    unseen = {name: option for name, option in unseen.items() if name not in row.header}
                if not row.cells.keys().isdisjoint(_ASSEMBLY_COLUMNS):
                    yield from self._assembly_questions(row, assemblies)
            yield row
        if unseen and has_rows:
            name = min(unseen)
            raise OptionError(f"{unseen[name]}: {file.name} has no column or INFO key {name!r}.")

    def _assembly_questions(self, row: TableRow, seen: set[str]) -> Iterator[Question]:
        """Ask which assembly is meant, where a table mixes them: a quarter of the other's REF bases match by chance."""
        column = first_present(_ASSEMBLY_COLUMNS, row.cells) or ""
        assembly = str(row.get(column) or "")
        if assembly.lower() in NO_LABEL or assembly in seen or column in self.where or callable(self.options.where):
            return
        seen.add(assembly)
        if len(seen) == 2:
            fix = f'it has {" and ".join(sorted(seen))}; name that of genome=, as in where={{"{column}": "{assembly}"}}'
            yield Question(row.place, "variants on several assemblies", fix)

    def _record(self, ids: RecordIds, row: TableRow, continued: bool = False) -> Record[TableRow]:
        """Return a row's record. The row is parsed in a worker, and here only if its split depends on its position."""
        group = ""
        if self.options.validation_fraction:
            variant = variant_of(row)
            group = block_group(variant.chrom, block_at(variant.pos))
        identity = self._identity(row) if self.compares_rows else None
        weight = self.options.window_size
        return Record(ids.of(row), row.place, group, row, identity=identity, weight=weight, continued=continued)

    def _identity(self, row: TableRow) -> str:
        """Return text that is the same for a variant in a VCF, a CSV file and Parquet."""
        chrom, *site = (row.text(*names).upper() for names in VARIANT_COLUMNS.values())
        return " ".join([chromosome_key(chrom), *site, label_key(self.labels.cells(row))])

    def survey(self, records: Scan) -> None:
        if self._lists_splits and self.compares_rows and not self.is_stream:
            deque(records, maxlen=0)  # or the engine reads once for the splits, and again for the held-out variants
        self.labels.finish()
        for question in self.labels.questions('pass label_type="number" if each is one, or else label_values='):
            self.ask(*question)
        self.subset = self._read_subset() if self.options.subset else None
        self.reference = Reference(self._named_file("genome"), self.files.scratch)

    def _read_subset(self) -> set[tuple[str, int, str, str]]:
        keys: set[tuple[str, int, str, str]] = set()
        for row in _read_rows(self._named_file("subset"), set()):
            if isinstance(row, Skip):
                raise BadRecord(row.reason, f"{row.detail} (in the subset)", row.source)
            keys.update(variant_of(each).key for each in by_allele(row))
        return keys

    # From records to rows.

    def columns(self) -> dict[str, FeatureType]:
        types = {"chrom": "string", "pos": "int32", "ref": "string", "alt": "string", "label": "float64"}
        return {name: Value(dtype) for name, dtype in {**types, "seq": "string", "variant_id": "string"}.items()}

    def convert(self, record: Record[TableRow]) -> Iterator[Row | Skip]:
        row = record.content
        variant = variant_of(row)
        if not all(has_value(row, column, values) for column, values in self.where.items()):
            yield Skip(record.source, "left out by where", fault=False)
        elif self.subset is not None and variant.key not in self.subset:
            yield Skip(record.source, "not in the subset", fault=False)
        else:
            yield {
                "id": f"{record.id}:{variant.alt}",
                **variant._asdict(),
                "seq": self._window(variant),
                "label": self._label(row),
                "variant_id": row.text(first_present(_ID_COLUMNS, row.cells) or "") or None,
            }

    def _label(self, row: TableRow) -> Label:
        label = self.labels.read(self.labels.cells(row))
        if isinstance(label, list):
            raise InvalidRecord("several labels", "a variant has one; choose it with label_column or a transform")
        return label

    def _window(self, variant: Variant) -> str:
        """Return the bases around a variant, once its alleles are checked against them."""
        chrom, pos, ref, _ = variant
        size = self.options.window_size
        centre = size // 2
        check_alleles(variant, centre if self.options.indels else None)
        window = self.reference.window(chrom, pos, size)
        found = window[centre : centre + len(ref)]
        if found != ref:
            detail = f"{chrom}:{pos} is {found[:20]} in {self.reference.name}, not {ref[:20]}"
            raise BadRecord(_MISMATCH, f"{detail}; check for {_LIKELY_CAUSES}")
        checked_letters(window)
        return window

    @classmethod
    def _row_deduplicator(cls, near: bool) -> Deduplicator:
        return variant_deduplicator()

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:
        wrong = reasons.get(_MISMATCH, 0) + reasons.get(OUTSIDE, 0)
        if wrong > kept:
            raise CorpusError(
                f"REF mismatch: {wrong} of {wrong + kept} variants do not match {self.reference.name}. "
                f"The likely cause is {_LIKELY_CAUSES}."
            )

    def _named_file(self, name: str) -> File:
        return self.named.get(name) or download(getattr(self.options, name), self.files.scratch, WebOptions())


def _read_rows(file: File, wanted: Set[str]) -> Rows:
    read = read_variant_table if file.suffix in VariantTable.SUFFIXES else read_vcf
    return read(file, wanted)
