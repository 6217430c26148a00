"""GFF3 and GTF files, as table rows. The files count from 1, and the rows from 0, half-open. Attributes are columns."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.coordinates import parse_position
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.reports import Skip

GFF_SUFFIXES = (".gff", ".gff3", ".gtf")
_COLUMNS = ("chrom", "source", "type", "start", "end", "score", "strand", "phase")
_ATTRIBUTE = re.compile(r'([^\s=;"]+)(?:=([^;]*)|\s+"([^"]*)"|\s+([^\s;]+))')  # GFF3's, then GTF's two
_A_FEATURE = re.compile(r"##gff-version|[^\t#]+\t[^\t]+\t[A-Za-z][^\t]*\t\d+\t\d+\t[^\t]+\t[-+.?]\t")


def is_gff(file: File) -> bool:
    return file.suffix in GFF_SUFFIXES or any(map(_A_FEATURE.match, islice(file.lines(), HEADER_SEARCH_LINES)))


def read_gff(file: File) -> Iterator[TableRow | Skip]:
    for number, line in enumerate(file.lines(), 1):
        line, place = line.strip(), f"{file.name}:{number}"
        if line.startswith(("##FASTA", ">")):  # the sequences follow
            return
        if not line or line.startswith(("#", '"#')):
            continue
        cells = [_unquoted(cell.strip()) for cell in line.split("\t" if "\t" in line else None, 8)]
        start, end = map(parse_position, cells[3:5]) if len(cells) >= 7 else (None, None)
        if start and end and start <= end:
            fixed = dict(zip(_COLUMNS, cells, strict=False)) | {"chrom": unquote(cells[0]), "start": str(start - 1)}
            fixed |= {"end": str(end), "score": cells[5].strip(".") and cells[5]}
            attributes = {
                key: each for key, each in _attributes("".join(cells[8:])).items() if key.lower() not in fixed
            }
            yield replace(object_row(fixed | attributes, place, file), is_text=True)
        elif [cell.lower() for cell in cells[3:5]] != ["start", "end"]:
            detail = f"expected nine columns, with a start from 1 and an end in plain digits, found {line[:80]!r}"
            yield Skip(place, "malformed GFF line", detail)


def _unquoted(cell: str) -> str:
    """Return a cell without the quotes that a spreadsheet adds."""
    return cell[1:-1].replace('""', '"') if cell.startswith('"') and cell.endswith('"') else cell


def _attributes(text: str) -> dict[str, str | list[str]]:
    """Return the attributes of either format. One that has several values is a list.

    >>> _attributes('gene_id "a;b"; level 2; tag "x"; tag "y";'), _attributes("ID=g%2C1;Parent=a,b")
    ({'gene_id': 'a;b', 'level': '2', 'tag': ['x', 'y']}, {'ID': 'g,1', 'Parent': ['a', 'b']})
    """
    values: dict[str, list[str]] = {}
    for key, escaped, quoted, bare in _ATTRIBUTE.findall(text):
        values.setdefault(key, []).extend(map(unquote, escaped.split(",")) if escaped else [quoted or bare])
    return {key: each if len(each) > 1 else each[0] for key, each in values.items()}
