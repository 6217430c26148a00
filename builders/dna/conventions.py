"""Tables of regions as other programs write them: their names for the columns, and whether they count from 1."""

from collections.abc import Iterable

from polycorpus.builders.dna.coordinates import CHROMOSOME_COLUMNS, coordinate, parse_position
from polycorpus.builders.formats.tables.columns import first_present
from polycorpus.builders.formats.tables.table import TableRow

_ONE_BASED_STARTS = ("start_position", "gene_start_(bp)")  # of BioMart's tables
REGION_COLUMNS = {
    "chrom": (*CHROMOSOME_COLUMNS, "seqnames", "contig", "region", "chromosome_name", "chromosome/scaffold_name"),
    "start": ("start", "chromstart", "chrom_start", *_ONE_BASED_STARTS),
    "end": ("end", "chromend", "chrom_end", "stop", "end_position", "gene_end_(bp)"),
}
_SHIFT = " shift"  # the key of a cell that says what was taken off the start; no column's key has a space
_HOMER_IDS = ("peakid", "name_(cmd")
_HOMER_STRANDS = {"0": "+", "1": "-"}


def is_region_header(names: Iterable[str]) -> bool:
    found = set(names)
    return all(not found.isdisjoint(aliases) for aliases in REGION_COLUMNS.values())


def as_bed(row: TableRow) -> TableRow:
    """Give a row the cells `chrom`, `start` and `end`, counted as in BED, and return it. Raises `BadRecord`."""
    cells = row.cells
    is_biomart = first_present(REGION_COLUMNS["start"], row.header) in _ONE_BASED_STARTS
    for name, aliases in REGION_COLUMNS.items():
        if name not in cells:
            cells[name] = cells.get(first_present(aliases, cells) or name)
    is_homer = _starts_with(row, _HOMER_IDS)
    if is_homer and row.text("strand") in _HOMER_STRANDS:
        cells["strand"] = _HOMER_STRANDS[row.text("strand")]
    # R's GRanges have `seqnames`, MACS's tables `abs_summit`, and featureCounts' annotations `GeneID`.
    is_one_based = is_homer or "seqnames" in cells or "abs_summit" in cells or _starts_with(row, ("geneid",))
    is_one_based = is_one_based or is_biomart
    has_length = "width" in cells or ("length" in cells and "input_ids" not in cells)  # processed rows count tokens
    if not (is_one_based or has_length):
        return row
    start, end = coordinate(row, "start"), coordinate(row, "end")
    if not start or end is None:
        return row
    length = parse_position(row.text("width", "length"))
    if length == end - start + 1 or (is_one_based and length != end - start):
        cells["start"] = str(start - 1) if row.is_text else start - 1
        cells[_SHIFT] = 1
    return row


def first_position(row: TableRow) -> int:
    """Return 1 if the row's file counts from 1, and else 0."""
    return row.cells.get(_SHIFT, 0)


def _starts_with(row: TableRow, ids: tuple[str, ...]) -> bool:
    """Return whether the file has the columns chr and strand, and a first column that is one of these ids."""
    return "chr" in row.cells and "strand" in row.cells and next(iter(row.header)).startswith(ids)
