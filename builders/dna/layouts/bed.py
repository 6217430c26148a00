"""BED files and ENCODE's peak files, as table rows. Coordinates are 0-based and half-open."""

import re
from collections.abc import Iterator, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.conventions import REGION_COLUMNS, as_bed, is_region_header
from polycorpus.builders.dna.coordinates import parse_position
from polycorpus.builders.formats.tables.columns import Columns, first_present
from polycorpus.builders.formats.tables.delimited import column_name, parse_cells
from polycorpus.builders.formats.tables.table import TableRow, map_rows
from polycorpus.reports import Invalid, Skip

BED_SUFFIXES = (".bed", ".narrowpeak", ".broadpeak", ".regionpeak")
_BED6 = ("chrom", "start", "end", "name", "score", "strand")
_BED12 = (*_BED6, "thickStart", "thickEnd", "itemRgb", "blockCount", "blockSizes", "blockStarts")
_PEAKS = (*_BED6, "signalValue", "pValue", "qValue", "peak")
_SEACR = (*_BED6[:3], "totalSignal", "maxSignal", "maxSignalRegion")
_INTERVAL_LIST = ("seqnames", "start", "end", "strand", "name")  # Picard's, which counts from 1 as R does
_SPLIT_NAMES = ("train", "valid", "val", "validation", "test")
_SEACR_STRETCH = re.compile(r".+:\d+-\d+")
_LOOKS_LIKE_A_REGION = re.compile(r'[\s",;|]*[^\s,;|:"]+[\s,;|:"]+-?\d|[^\t;]*[\t;][^\t;]*[\t;]\s*\d+\s*([\t;]|$)')
_HEADER = re.compile(r"(chr\w*|seq_?(names?|id)|contig) (chrom_?)?start (chrom_?)?(end|stop)")
_BED_PLACES = (0, 1, 2)
_COORDINATES_WITHIN = 6  # columns
_REMARK = re.compile(r"#|(track|browser)([\s,;]|$)")
_PEAK_CELLS = re.compile(r"([-+\d.e]+ |inf |nan? ){3}-?\d+", re.IGNORECASE)


def read_bed(file: File) -> Iterator[TableRow | Skip]:
    """Yield a row for each region. A header, or a list given as `columns=`, names the columns after the third.

    A header may also put the coordinates elsewhere, as HOMER's does, or show that they count from 1, as MACS's does.
    """
    naming = file.columns or Columns()
    header = _listed_header(naming)
    places = _BED_PLACES  # of the chromosome, the start and the end
    has_titles = has_begun = False
    for number, line in enumerate(file.lines(), 1):
        text, place = line.lstrip(' \t",;|'), f"{file.name}:{number}"
        if line.startswith(("@HD\t", "@SQ\t", "@PG\t")):
            header, has_titles = _INTERVAL_LIST, True
            continue
        is_remark = not text.strip() or bool(_REMARK.match(text))
        cells = None if is_remark else _region_cells(text, places)
        if not (cells or is_remark or has_begun) and _region_cells(text, _BED_PLACES):  # the header was a sentence
            header, places, has_titles = (), _BED_PLACES, False
            cells = _region_cells(text, places)
        if cells:
            has_begun = True
            names = header or _column_names(file, cells)
            names += tuple(f"column_{index + 1}" for index in range(len(names), len(cells)))
            spelling = naming.spelling(names[: len(cells)])
            row = TableRow(place, dict(zip(spelling, cells, strict=True)), spelling=spelling, is_text=True)
            if has_titles:
                yield from map_rows([row], as_bed)
            else:
                yield row
            continue
        titles = next(filter(_is_header, _readings(text)), None)
        if titles:
            if not header or (places != _BED_PLACES and not has_begun):
                header, places = _titled_columns(titles)
                has_titles = True
        elif not is_remark and (has_begun or _LOOKS_LIKE_A_REGION.match(line)):  # else a title
            detail = f"expected a chromosome, a start and an end in plain digits, found {line.strip()[:80]!r}"
            yield Invalid(place, "malformed BED line", detail)


def _titled_columns(titles: list[str]) -> tuple[tuple[str, ...], tuple[int, int, int]]:
    """Return the names of the columns under a header, and the places of the chromosome, the start and the end."""
    keys = {column_name(title): number for number, title in enumerate(titles)}
    if not _starts_as_bed(titles):
        chrom, start, end = (keys[first_present(names, keys) or ""] for names in REGION_COLUMNS.values())
        return tuple(titles), (chrom, start, end)
    chromosome = "seqnames" if "seqnames" in keys else "chrom"  # R's name tells that the table counts from 1
    return (chromosome, *_BED6[1:3], *titles[3:]), _BED_PLACES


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


def _region_cells(line: str, places: tuple[int, int, int]) -> list[str] | None:
    """Return the line's cells, if a start and an end are at these places."""
    for cells in _readings(line):
        if len(cells) > max(places):
            start, end = parse_position(cells[places[1]]), parse_position(cells[places[2]])
            if start is not None and end is not None and start <= end:
                return cells
    return None


def _starts_as_bed(cells: list[str]) -> bool:
    return bool(_HEADER.fullmatch(" ".join(map(column_name, cells[:3]))))


def _is_header(cells: list[str]) -> bool:
    return _starts_as_bed(cells) or is_region_header(map(column_name, cells[:_COORDINATES_WITHIN]))


def _column_names(file: File, cells: list[str]) -> tuple[str, ...]:
    if file.suffix == ".broadpeak":
        return _PEAKS[:-1]
    if re.search("(narrow|region)peak", file.name.rpartition("/")[2].lower()) or _is_narrow_peak(cells):
        return _PEAKS
    if len(cells) == len(_SEACR) and _SEACR_STRETCH.fullmatch(cells[-1]):
        return _SEACR
    if len(cells) == 4 and cells[3].lower() in _SPLIT_NAMES:  # as in Basenji's and Enformer's sequences.bed
        return (*_BED6[:3], "split")
    if len(cells) < 6 or cells[5] not in ("+", "-", "."):  # many files leave out the name or the score
        for place in (3, 4):
            if cells[place : place + 1] in (["+"], ["-"]):
                return (*_BED6[:place], "strand")
    return _BED12


def _is_narrow_peak(cells: list[str]) -> bool:
    """ENCODE ships narrowPeak files as .bed.gz, and IDR adds columns to them. Plain BED never has ten columns."""
    if len(cells) < len(_PEAKS) or not _PEAK_CELLS.fullmatch(" ".join(cells[6:10])):
        return False
    is_bed12 = len(cells) >= len(_BED12) and all(cell.isdigit() for cell in cells[6:8])
    return not (is_bed12 and cells[9] == str(len(cells[10].rstrip(",").split(","))))
