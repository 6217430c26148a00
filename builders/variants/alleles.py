"""The variants of a VCF file or a table."""

import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.labels import number_of
from polycorpus.builders.dna.layouts.table import CHROMOSOME_COLUMNS, coordinate
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, TableRow, read_table
from polycorpus.builders.variants.layouts.vcf import PerAllele, read_vcf
from polycorpus.errors import BadRecord, OptionError
from polycorpus.reports import Skip
from polycorpus.rows.dna import BASES, chromosome_key

NEEDED = {"chrom": CHROMOSOME_COLUMNS, "pos": ("pos", "position"), "ref": ("ref",), "alt": ("alt",)}
_BETWEEN_VALUES = re.compile(r"\s*[,|;&]\s*")  # of VCF's lists, of ClinVar's, of FILTER, and of VEP's consequences


class Variant(NamedTuple):
    chrom: str
    pos: int  # 1-based
    ref: str
    alt: str

    @property
    def key(self) -> tuple[str, int, str, str]:
        return chromosome_key(self.chrom), self.pos, self.ref, self.alt


def read_rows(file: File, wanted: Set[str], required: Mapping[str, str]) -> Iterator[TableRow | Skip]:
    """With the `wanted` columns. `required` has those that some row must have, each with the option that names it."""
    if file.suffix in (*TABLE_SUFFIXES, ".txt"):
        columns = {*wanted, *(name for names in NEEDED.values() for name in names)}
        rows = read_table(file, lambda found: all(found & set(names) for names in NEEDED.values()), columns=columns)
    else:
        rows = read_vcf(file, wanted)
    unseen, any_row = set(required), False
    for row in rows:
        if isinstance(row, TableRow):
            unseen, any_row = unseen and unseen - row.header.keys(), True
        yield row
    if unseen and any_row:
        raise OptionError(f"{required[min(unseen)]}: {file.name} has no column or INFO key {min(unseen)!r}.")


def by_allele(row: TableRow) -> list[TableRow]:
    """A row for each ALT allele, with its own cells."""
    alts = row.get("alt")
    if isinstance(alts, str) and "," in alts:
        alts = alts.split(",")
    if not isinstance(alts, list) or not alts:
        return [row]

    def own(cell: object, index: int) -> object:
        return (cell[index] if len(cell) == len(alts) else None) if isinstance(cell, PerAllele) else cell

    each = ({name: own(cell, index) for name, cell in row.cells.items()} for index in range(len(alts)))
    return [replace(row, cells=cells | {"alt": alt}) for cells, alt in zip(each, alts, strict=True)]


def variant_of(row: TableRow) -> Variant:
    chrom, pos = row.text(*NEEDED["chrom"]), coordinate(row, *NEEDED["pos"])
    ref, alt = row.text("ref").upper(), row.text("alt").upper()
    if not chrom or pos is None or not ref or not alt:
        raise BadRecord("malformed record", "it needs a chrom, a pos, a ref and an alt", row.place)
    return Variant(chrom, pos, ref, alt)


def check_alleles(variant: Variant, longest: int | None) -> None:
    """`longest` is the most bases in an allele, where indels are wanted."""
    ref, alt = variant.ref, variant.alt
    change, plain = f"{ref[:20]}>{alt[:20]} at {variant.chrom}:{variant.pos}", set(ref + alt) <= set(BASES)
    if plain and ref != alt and max(len(ref), len(alt)) <= (longest or 1):
        return
    if "-" in (ref, alt):
        raise BadRecord(
            "indel", f"{change}; to read it with indels=True, write it as VCF does, with the base before it"
        )
    if plain and ref != alt and longest:
        raise BadRecord("allele longer than half a window", f"{change}; a larger window_size holds it")
    reason = "indel" if len(ref) != len(alt) and (ref + alt).isalpha() else "not a single-base substitution"
    cure = (
        "indels=True reads it, for causal models" if plain and ref != alt else "alleles must differ, in A, C, G and T"
    )
    raise BadRecord(reason, f"{change}; {cure}")


def has_value(row: TableRow, column: str, values: list[Any]) -> bool:
    """Whether the cell, or one of the several values in it, is one of `values`. "1" and "TRUE" equal 1 and True."""
    if column in CHROMOSOME_COLUMNS:
        return chromosome_key(row.text(*CHROMOSOME_COLUMNS)) in map(chromosome_key, values)
    cell = row.get(column)
    if isinstance(cell, str) and not (row.decimal_comma and cell.replace(",", "", 1).lstrip("-").isdigit()):
        cell = [cell, *parts] if len(parts := _BETWEEN_VALUES.split(cell)) > 1 else cell
    rows = [replace(row, cells={column: each}) for each in cell] if isinstance(cell, list) else [row]
    return any(_equals(each, column, value) for each in rows for value in values)


def _equals(row: TableRow, column: str, value: Any) -> bool:
    try:
        if row.text(column) == value if isinstance(value, str) else row.get(column) == value:
            return True
        return isinstance(value, int | float) and number_of(row, column) == value
    except BadRecord:
        return False
