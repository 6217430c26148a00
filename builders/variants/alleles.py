"""The variants of a VCF file or a table."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from polycorpus.builders.dna.coordinates import CHROMOSOME_COLUMNS, coordinate
from polycorpus.builders.dna.labels import number_of
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord
from polycorpus.rows.dna import BASES, chromosome_key
from polycorpus.rows.literals import as_literal

VARIANT_COLUMNS = {  # the names that end in "vcf" are those of ClinVar's variant_summary.txt
    "chrom": CHROMOSOME_COLUMNS,
    "pos": ("pos", "position", "positionvcf"),
    "ref": ("ref", "referenceallelevcf", "ref_allele", "reference_allele"),
    "alt": ("alt", "alternateallelevcf", "alt_allele", "alternate_allele"),
}
_BETWEEN_VALUES = re.compile(r"\s*[,|;&]\s*")  # of VCF's lists, of ClinVar's, of FILTER, and of VEP's consequences


class Variant(NamedTuple):
    chrom: str
    pos: int  # 1-based
    ref: str
    alt: str

    @property
    def key(self) -> tuple[str, int, str, str]:
        return chromosome_key(self.chrom), self.pos, self.ref, self.alt


class PerAllele(tuple[str, ...]):
    """A cell with one value for each of several ALT alleles."""


def by_allele(row: TableRow) -> list[TableRow]:
    """Return a row for each ALT allele, with its own cells."""
    alts = as_literal(row.get(*VARIANT_COLUMNS["alt"]))
    if isinstance(alts, str) and "," in alts:
        alts = alts.split(",")
    if not isinstance(alts, list) or not alts:
        return [row]

    def own(cell: object, index: int) -> object:
        if not isinstance(cell, PerAllele):
            return cell
        return cell[index] if len(cell) == len(alts) else None

    each = ({name: own(cell, index) for name, cell in row.cells.items()} for index in range(len(alts)))
    return [replace(row, cells=cells | {"alt": alt}) for cells, alt in zip(each, alts, strict=True)]


def variant_of(row: TableRow) -> Variant:
    chrom, pos = row.text(*VARIANT_COLUMNS["chrom"]), coordinate(row, *VARIANT_COLUMNS["pos"])
    ref, alt = row.text(*VARIANT_COLUMNS["ref"]).upper(), row.text(*VARIANT_COLUMNS["alt"]).upper()
    if not chrom or pos is None or not ref or not alt:
        raise BadRecord("malformed record", "it needs a chrom, a pos, a ref and an alt", row.place)
    return Variant(chrom, pos, ref, alt)


def check_alleles(variant: Variant, longest: int | None) -> None:
    """Raise `BadRecord` for a variant that cannot be scored. `longest` is an allele's limit, if indels are wanted."""
    ref, alt = variant.ref, variant.alt
    is_plain_change = ref != alt and set(ref + alt) <= set(BASES)
    if is_plain_change and max(len(ref), len(alt)) <= (longest or 1):
        return
    change = f"{ref[:20]}>{alt[:20]} at {variant.chrom}:{variant.pos}"
    if "-" in (ref, alt):
        fix = "to read it with indels=True, write it as VCF does, with the base before it"
        raise BadRecord("indel", f"{change}; {fix}")
    if is_plain_change and longest:
        raise BadRecord("allele longer than half a window", f"{change}; a larger window_size holds it")
    reason = "indel" if len(ref) != len(alt) and (ref + alt).isalpha() else "not a single-base substitution"
    fix = "indels=True reads it, for causal models" if is_plain_change else "alleles must differ, in A, C, G and T"
    raise BadRecord(reason, f"{change}; {fix}")


def has_value(row: TableRow, column: str, values: list[Any]) -> bool:
    """Return whether the cell, or one of the values in it, is among `values`. "1" and "TRUE" equal 1 and True."""
    if column in CHROMOSOME_COLUMNS:
        return chromosome_key(row.text(*CHROMOSOME_COLUMNS)) in map(chromosome_key, values)
    cell = as_literal(row.get(column))
    if isinstance(cell, str) and not (row.decimal_comma and cell.replace(",", "", 1).lstrip("-").isdigit()):
        parts = _BETWEEN_VALUES.split(cell)
        if len(parts) > 1:
            cell = [cell, *parts]
    rows = [replace(row, cells={column: each}) for each in cell] if isinstance(cell, list) else [row]
    return any(_equals(each, column, value) for each in rows for value in values)


def _equals(row: TableRow, column: str, value: Any) -> bool:
    try:
        if isinstance(value, str):
            return row.text(column) == value
        if row.get(column) == value:
            return True
        return isinstance(value, int | float) and number_of(row, column) == value
    except BadRecord:
        return False
