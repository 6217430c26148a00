"""`./builders/variants`: variants, each in its window of the reference genome."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from datasets import Value

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.dna.labels import Labels
from polycorpus.builders.dna.layouts.table import until_broken
from polycorpus.builders.dna.options import MAX_WINDOW_SIZE, WINDOW_SIZE
from polycorpus.builders.dna.survey import are_compared
from polycorpus.builders.dna.windows import block_at, block_group
from polycorpus.builders.formats.downloads import download, is_web_url
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, map_rows
from polycorpus.builders.options import Options, WebOptions
from polycorpus.builders.variants.alleles import NEEDED, by_allele, check_alleles, has_value, read_rows, variant_of
from polycorpus.builders.variants.reference import OUTSIDE, Reference
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.options import option
from polycorpus.protocol import Row
from polycorpus.reports import Skip
from polycorpus.rows.dna import checked_letters, chromosome_key

_ID_COLUMNS = ("variant_id", "id", "rsid")
_MISMATCH = "REF mismatch"
_LIKELY_CAUSES = "a wrong assembly (such as hg19 for hg38), or 0-based positions where pos must be 1-based"


@dataclass(frozen=True, kw_only=True)
class VariantOptions(Options):
    genome: str | None = option(None, "the reference genome (FASTA, 2bit or GenBank): a path or a URL", is_path=True)
    window_size: int = option(WINDOW_SIZE, "bases around each variant; even", minimum=2, maximum=MAX_WINDOW_SIZE)
    label_column: str | None = option(None, "the column or INFO key of the labels (default: `label`, if there is one)")
    label_values: dict[str, float] | None = option(None, "the number for each label that is a word")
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
    COLUMNS = {**NEEDED, "label": ("label",), "variant_id": _ID_COLUMNS}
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
        named = {name: location for name in ("genome", "subset") if (location := getattr(options, name))}
        # A web URL is fetched by the build alone, so a cache hit needs no network.
        self.named = {name: self.files.named_by_option(name, at) for name, at in named.items() if not is_web_url(at)}
        self.inputs: list[File] = []
        self.compares_rows = False
        self.labels = Labels(options.label_column or "label", options.label_values)
        self.where = {
            column_name(name): list(values) if isinstance(values, list | tuple | set | frozenset) else [values]
            for name, values in (options.where if isinstance(options.where, dict) else {}).items()
        }

    def sources(self, files: list[File]) -> Iterable[Source]:
        named = tuple(self.named.values())
        files = [file for file in files if file.path not in {each.path for each in named}]
        self.inputs += files
        read = {**self.COLUMNS, "label": self.labels.named, **{f"where {name}": (name,) for name in self.where}}
        return [Source(file.name, partial(self.read, file), read, named) for file in files]

    def survey(self, records: Iterator[Record]) -> None:
        self.subset: set[tuple[str, int, str, str]] = set()
        for row in read_rows(self._named_file("subset"), set(), {}) if self.options.subset else ():
            if isinstance(row, Skip):
                raise BadRecord(row.reason, f"{row.detail} (in the subset)", row.source)
            self.subset.update(variant_of(each).key for each in by_allele(row))
        self.compares_rows = are_compared(self.inputs)
        self.reference = Reference(self._named_file("genome"), self.files.scratch)

    def columns(self) -> dict[str, Any]:
        types = {"chrom": "string", "pos": "int32", "ref": "string", "alt": "string", "label": "float64"}
        return {name: Value(dtype) for name, dtype in {**types, "seq": "string", "variant_id": "string"}.items()}

    def convert(self, record: Record[TableRow]) -> Iterator[Row | Skip]:
        row, size = record.content, self.options.window_size
        chrom, pos, ref, alt = variant = variant_of(row)
        if not all(has_value(row, column, values) for column, values in self.where.items()):
            yield Skip(record.source, "left out by where", fault=False)
        elif self.options.subset and variant.key not in self.subset:
            yield Skip(record.source, "not in the subset", fault=False)
        else:
            check_alleles(variant, size // 2 if self.options.indels else None)
            window = self.reference.window(chrom, pos, size)
            if (found := window[size // 2 :][: len(ref)]) != ref:
                detail = f"{chrom}:{pos} is {found[:20]} in {self.reference.name}, not {ref[:20]}"
                raise BadRecord(_MISMATCH, f"{detail}; check for {_LIKELY_CAUSES}")
            checked_letters(window)
            given = {
                "label": self.labels.of(row),
                "variant_id": row.text(first_present(_ID_COLUMNS, row.cells) or "") or None,
            }
            yield {"id": f"{record.id}:{alt}", **variant._asdict(), "seq": window, **given}

    def review(self, kept: int, reasons: Mapping[str, int]) -> None:
        wrong = reasons.get(_MISMATCH, 0) + reasons.get(OUTSIDE, 0)
        if wrong > kept:
            raise CorpusError(
                f"REF mismatch: {wrong} of {wrong + kept} variants do not match {self.reference.name}. "
                f"The likely cause is {_LIKELY_CAUSES}."
            )

    def _named_file(self, name: str) -> File:
        return self.named.get(name) or download(getattr(self.options, name), self.files.scratch, WebOptions())

    def read(self, file: File) -> Iterator[Record | Skip]:
        required = dict.fromkeys(self.where.keys() - {"chrom"}, "where")
        required |= dict.fromkeys(self.labels.named if self.options.label_column else (), "label_column")
        wanted = {*self.labels.named, *self.where, *_ID_COLUMNS}
        for row in until_broken(file, lambda file: read_rows(file, wanted, required)):
            if isinstance(row, Skip):
                yield row
                continue
            *first, last = by_allele(row)
            yield from map_rows(first, partial(self._record, continued=True))
            yield from map_rows([last], self._record)

    def _record(self, row: TableRow, continued: bool = False) -> Record[TableRow]:
        """The row is parsed in a worker; here only if a split needs its place."""
        group = ""
        if self.options.validation_fraction:
            variant = variant_of(row)
            group = block_group(variant.chrom, block_at(variant.pos))
        identity, weight = self._identity(row) if self.compares_rows else None, self.options.window_size
        return Record(row.place, row.place, group, row, identity=identity, weight=weight, continued=continued)

    def _identity(self, row: TableRow) -> str:
        """The same in a VCF, a CSV file and Parquet."""
        chrom, *site = (row.text(*names).upper() for names in NEEDED.values())
        label = str(row.get(*self.labels.named)).lower().removesuffix(".0")
        return " ".join([chromosome_key(chrom), *site, {"true": "1", "false": "0"}.get(label, label)])
