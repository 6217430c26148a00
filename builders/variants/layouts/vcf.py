"""VCF files as table rows. Only the eight fixed columns are read; INFO's keys count as columns too."""

import re
from collections.abc import Callable, Iterator, Set
from urllib.parse import unquote

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.layouts.base import Rows, has_transform, with_user_columns
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.variants.alleles import PerAllele, by_allele
from polycorpus.builders.variants.layouts.table import VariantTable
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_COLUMNS = ("CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER")
_DECLARATION = re.compile(r'"?##INFO=<ID=([^,]+),\s*Number=([^,]+),')
_MAX_UNDECLARED = 500


class VCFFile(ManifestLayout):
    """A VCF file. One of an unknown suffix, which the user has named, is taken for one too."""

    def __init__(self, make_source: Callable[[File], Source]) -> None:
        self._make_source = make_source

    def candidates(self, files: Unclaimed) -> list[File]:
        return [file for file in files if file.suffix not in VariantTable.SUFFIXES]

    def source(self, corpus: Corpus, file: File) -> Source:
        return self._make_source(file)


class _Header:
    """The file's columns so far, under `columns=`."""

    def __init__(self, naming: Columns, wanted: Set[str]) -> None:
        self.naming = naming
        self.wanted: Set[str] | None = None  # all the keys
        if naming.wanted is not None and naming.transformer is None:
            self.wanted = {*wanted, *naming.wanted}
        self.numbers: dict[str, str] = {}  # by INFO key, as declared
        self.spelling: dict[str, str] = {}
        self.undeclared = 0

    def add(self, name: str, number: str = ".") -> None:
        self.numbers[name], self.spelling = number, {}

    def row(self, place: str, fields: list[str]) -> TableRow:
        entries = "".join(fields[7:]).split(";")
        info = {name: value if equals else True for name, equals, value in (each.partition("=") for each in entries)}
        for name in [name for name in info if name not in self.numbers and name not in ("", ".")]:
            self.undeclared += 1
            if self.undeclared > _MAX_UNDECLARED:
                raise BadRecord(
                    "too many INFO keys", f"over {_MAX_UNDECLARED} have no ##INFO line to declare them", place
                )
            self.add(name)
        if not self.spelling:
            self.spelling = self.naming.spelling((*_COLUMNS, *self.numbers))
            keys = list(self.spelling)[len(_COLUMNS) :]
            pairs = zip(self.numbers, keys, strict=True)
            self.read = {name: key for name, key in pairs if self.wanted is None or key in self.wanted}
        cells: dict[str, object] = dict(zip(self.spelling, fields[:7], strict=False))
        cells |= {key: None for key in ("id", "qual") if cells.get(key) == "."}
        for name, key in self.read.items():
            cells[key] = _cell(info.get(name), self.numbers[name], "," in fields[4])
        return TableRow(place, cells, spelling=self.spelling, is_text=True)


def read_vcf(file: File, wanted: Set[str]) -> Rows:
    """Yield a row for each line; `transform=` gets a record for each allele.

    Args:
        file: The VCF file.
        wanted: The INFO keys to read, by `column_name`, beyond those of the user's options.
    """
    rows = _read_lines(file, wanted)
    if has_transform(file):
        rows = _split_alleles(rows)
    return with_user_columns(rows, file)


def _split_alleles(rows: Rows) -> Rows:
    for row in rows:
        if isinstance(row, Skip):
            yield row
        else:
            yield from by_allele(row)


def _read_lines(file: File, wanted: Set[str]) -> Iterator[TableRow | Skip]:
    header = _Header(file.columns or Columns(), wanted)
    for number, line in enumerate(file.lines(), 1):
        line = line.strip()
        if line.startswith(("#", '"#')) or not line:
            declared = _DECLARATION.match(line)
            if declared:
                header.add(*declared.groups())
            continue
        if line.startswith("BCF\2"):
            raise BadRecord("BCF file", "convert it with `bcftools view`", file.name)
        # A spreadsheet puts quotes around a cell with a comma.
        fields = [field.strip().strip('"') for field in line.split("\t" if "\t" in line else None, 8)[:8]]
        if len(fields) < 5:
            detail = f"expected CHROM, POS, ID, REF and ALT between tabs, found {line[:60]!r}"
            yield Skip(f"{file.name}:{number}", "malformed VCF line", detail)
        elif fields[1].lower() != "pos":
            yield header.row(f"{file.name}:{number}", fields)


def _cell(value: str | bool | None, number: str, several_alleles: bool) -> object:
    if not isinstance(value, str):
        return bool(value) if number == "0" else value
    if number not in ("A", "R"):
        return None if value == "." else unquote(value)
    values = ["" if each == "." else unquote(each) for each in value.split(",")]
    if number == "R":
        del values[0]  # REF's
    if several_alleles:
        return PerAllele(values)
    return values[0] if len(values) == 1 else None
