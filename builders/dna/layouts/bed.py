"""BED files and ENCODE's peak files, as table rows. Coordinates are 0-based and half-open."""

import re
from collections.abc import Iterator, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.coordinates import parse_position
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.delimited import column_name, parse_cells
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.reports import Skip

BED_SUFFIXES = (".bed", ".narrowpeak", ".broadpeak", ".regionpeak")
_BED6 = ("chrom", "start", "end", "name", "score", "strand")
_BED12 = (*_BED6, "thickStart", "thickEnd", "itemRgb", "blockCount", "blockSizes", "blockStarts")
_PEAKS = (*_BED6, "signalValue", "pValue", "qValue", "peak")
_LOOKS_LIKE_A_REGION = re.compile(r'[\s",;|]*[^\s,;|:"]+[\s,;|:"]+-?\d|[^\t;]*[\t;][^\t;]*[\t;]\s*\d+\s*([\t;]|$)')
_HEADER = re.compile(r"(chr\w*|seq_?(names?|id)|contig) (chrom_?)?start (chrom_?)?(end|stop)")
_REMARK = re.compile(r"#|(track|browser)([\s,;]|$)")
_PEAK_CELLS = re.compile(r"([-+\d.e]+ |inf ){3}-?\d+", re.IGNORECASE)


def read_bed(file: File) -> Iterator[TableRow | Skip]:
    """Yield a row for each region. A header, or a list given as `columns=`, names the columns after the third."""
    naming = file.columns or Columns()
    header = _listed_header(naming)
    has_begun = False
    for number, line in enumerate(file.lines(), 1):
        text, place = line.lstrip(' \t",;|'), f"{file.name}:{number}"
        is_remark = not text.strip() or bool(_REMARK.match(text))
        cells = None if is_remark else next(filter(_is_region, _readings(text)), None)
        if cells:
            has_begun = True
            names = header or _column_names(file, cells)
            names += tuple(f"column_{index + 1}" for index in range(len(names), len(cells)))
            spelling = naming.spelling(names[: len(cells)])
            yield TableRow(place, dict(zip(spelling, cells, strict=True)), spelling=spelling, is_text=True)
            continue
        titles = next(filter(_is_header, _readings(text)), None)
        if titles:
            header = header or (*_BED6[:3], *titles[3:])
        elif not is_remark and (has_begun or _LOOKS_LIKE_A_REGION.match(line)):  # else a title
            detail = f"expected a chromosome, a start and an end in plain digits, found {line.strip()[:80]!r}"
            yield Skip(place, "malformed BED line", detail)


def _listed_header(naming: Columns) -> tuple[str, ...]:
    """Return the names that a list in `columns=` gives, if they begin as BED's do."""
    if naming.given is None or isinstance(naming.given, Mapping):
        return ()
    names = tuple(name or "" for name in naming.given)
    return names if names[:3] == _BED6[:3] else ()


def _readings(line: str) -> Iterator[list[str]]:
    """Yield the cells by each separator. The coordinates tell which is meant, since a name may hold any other."""
    for separator in ("\t", None, ";", ",", "|"):
        quoted = parse_cells(line, separator) if separator and '"' in line else None
        cells = [cell.strip(' \t"\n') for cell in quoted or line.split(separator)]
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) >= 3:
            yield cells


def _is_region(cells: list[str]) -> bool:
    start, end = map(parse_position, cells[1:3])
    return start is not None and end is not None and start <= end


def _is_header(cells: list[str]) -> bool:
    return bool(_HEADER.fullmatch(" ".join(map(column_name, cells[:3]))))


def _column_names(file: File, cells: list[str]) -> tuple[str, ...]:
    # ENCODE ships narrowPeak files as .bed.gz. Plain BED never has ten columns.
    if file.suffix == ".broadpeak":
        return _PEAKS[:-1]
    named = re.search("(narrow|region)peak", file.name.rpartition("/")[2].lower())
    return _PEAKS if named or _PEAK_CELLS.fullmatch(" ".join(cells[6:])) else _BED12
