"""CSV and its relatives as people save them: any common separator, a title above the header, bare quotes."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import islice
from typing import NamedTuple

from polycorpus._errors import BadRecord

SEPARATORS = (",", "\t", ";", "|")
HEADER_SEARCH_LINES = 50
MAX_CELL_LINES = 1000


class Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]
    all_quoted: bool


def column_name(name: object) -> str:
    """ "File Name" and "file-name" are both `file_name`."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lstrip("#").strip().lower())


def find_header(lines: Iterable[str], is_header: Callable[[Set[str]], bool]) -> Header | None:
    for number, line in enumerate(islice(lines, HEADER_SEARCH_LINES), 1):
        # The likeliest separator first, for the sake of tables that need only one column.
        for separator in sorted(SEPARATORS, key=line.count, reverse=True):
            columns = [column_name(cell) for cell in _parse(line, separator) or line.split(separator)]
            if is_header(set(columns)):
                while not columns[-1]:
                    columns.pop()
                if twice := next((name for name in columns if name and columns.count(name) > 1), None):
                    raise BadRecord("ambiguous header", f"line {number} has two columns named {twice!r}")
                return Header(number, separator, columns, line.startswith('"'))
    return None


def read_cells(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row below the header. Empty rows and trailing empty cells are left out."""
    separator, width = header.separator, len(header.columns)
    numbered = islice(enumerate(lines, 1), header.line, None)
    ahead: deque[tuple[int, str]] = deque()
    while entry := (ahead.popleft() if ahead else next(numbered, None)):
        number, line = entry
        cells: list[str] | None = None
        if '"' in line:
            cells = _parse(line, separator)
            if cells is None and line.count('"') % 2:
                ahead.extend(islice(numbered, MAX_CELL_LINES - len(ahead)))
                cells = _parse_across_lines(line, ahead, header)
            elif cells is not None and _quotes_are_text(line, cells, header):
                cells = None
        cells = [cell.strip() for cell in cells or line.split(separator)]
        while cells and not cells[-1] and (len(cells) > width or not any(cells)):
            cells.pop()
        if cells:
            yield number, cells


def _parse(text: str, separator: str) -> list[str] | None:
    """The cells of well-quoted text; None where its quotes cannot be CSV's."""
    try:
        return next(csv.reader([text.rstrip() + "\n"], delimiter=separator, strict=True, skipinitialspace=True), [])
    except csv.Error:
        return None


def _quotes_are_text(line: str, cells: list[str], header: Header) -> bool:
    # Tab and pipe files (Common Voice, LJSpeech) are mostly written with no quoting, so there "Hello" is speech in
    # quotes. A writer that quotes does so for every cell, or for one that holds a quote or the separator.
    if header.separator in ",;" or header.all_quoted or line.startswith('"'):
        return False
    return '""' not in line and not any(header.separator in cell for cell in cells)


def _parse_across_lines(line: str, ahead: deque[tuple[int, str]], header: Header) -> list[str] | None:
    """A row with a line break inside a quoted cell, taken off `ahead`; None if its opening quote is just text."""
    width = len(header.columns)
    for count, (_, more) in enumerate(ahead, 1):
        line += more
        is_a_row = header.separator in "\t|" and more.count(header.separator) >= max(width - 1, 1)
        if is_a_row and not line.startswith('"'):
            return None
        if more.count('"') % 2:
            cells = _parse(line, header.separator)
            if cells is not None and not any(cells[width:]):
                for _ in range(count):
                    ahead.popleft()
                return cells
            if line.count('"') % 2 == 0:
                return None
    return None
