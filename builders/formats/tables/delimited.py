"""CSV and its relatives as people save them: any common separator, a title above the header, bare quotes."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from polycorpus.errors import BadRecord

SEPARATORS = (",", "\t", ";", "|")
HEADER_SEARCH_LINES = 50
MAX_COLUMNS = 100_000
MAX_QUOTED_CHARACTERS = 2**24  # how far below its line a quote may close
_HEADER_CHARACTERS = 2**22  # of a line, that are searched for the columns
_GAPS = re.compile(r"[\s-]+")
_LEADING_FILE_NAME = re.compile(r'[^",;\t|\n]+(\.[A-Za-z]\w{1,3}[,;\t|])')

Line = tuple[int, str]  # with its number


class Header(NamedTuple):
    line: int
    separator: str
    columns: list[str]
    all_quoted: bool


def column_name(name: object) -> str:
    """Return a column's key: "File Name" and "file-name" are both `file_name`."""
    return _GAPS.sub("_", str(name).strip().lstrip("#").strip().lower())


def find_header(lines: Iterable[str], is_header: Callable[[Set[str]], bool]) -> Header | None:
    for number, line in enumerate(islice(lines, HEADER_SEARCH_LINES), 1):
        start = line[:_HEADER_CHARACTERS]
        # The likeliest separator first, for the sake of tables that need only one column.
        for separator in sorted(SEPARATORS, key=start.count, reverse=True):
            text = start.rstrip(separator + " \n")
            cells = parse_cells(text, separator) or text.split(separator, MAX_COLUMNS)
            names = {cell: column_name(cell) for cell in set(cells[:MAX_COLUMNS])}
            if is_header(set(names.values())):
                if len(cells) > MAX_COLUMNS or line[_HEADER_CHARACTERS:].strip(separator + " \n"):
                    limits = f"{MAX_COLUMNS:,} columns or {_HEADER_CHARACTERS:,} characters"
                    raise BadRecord("too many columns", f"line {number} is over the limit of {limits}")
                columns = [names[cell] for cell in cells]
                while not columns[-1]:
                    columns.pop()
                repeated = [name for name, count in Counter(columns).items() if name and count > 1]
                if repeated:
                    raise BadRecord("ambiguous header", f"line {number} has two columns named {repeated[0]!r}")
                return Header(number, separator, columns, line.startswith('"'))
    return None


def find_any_header(lines: Sequence[str]) -> Header | None:
    """Return the header of a table whose column names we do not know: the first line that is as wide as most.

    >>> find_any_header(["My clips\\n", "Datei;Satz\\n", "a.wav;ja, gut\\n"]).columns
    ['datei', 'satz']
    """
    starts = [line[:_HEADER_CHARACTERS] for line in lines]
    widths: Counter[tuple[str, int]] = Counter()  # how many lines each separator cuts into so many cells
    for separator in SEPARATORS:
        for start in starts:
            text = start.rstrip(separator + " \n")
            width = len(parse_cells(text, separator) or text.split(separator, MAX_COLUMNS))
            if width > 1:
                widths[separator, width] += 1
    width = 1
    if widths:
        (separator, usual_width), _ = widths.most_common(1)[0]
        if 2 * sum(separator in start for start in starts) > sum(bool(start.strip()) for start in starts):
            width = usual_width
    return find_header(lines, lambda names: len(names) >= width and any(names))


def own_names(lines: Sequence[str], header: Header) -> tuple[str, ...]:
    """Return the column names as the file spells them."""
    line = lines[header.line - 1] if header.line else ""
    names = (parse_cells(line, header.separator) or line.split(header.separator))[: len(header.columns)]
    if [column_name(name) for name in names] != header.columns:
        names = header.columns
    return tuple(names)


def read_cells(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row below the header, less empty rows and trailing empty cells."""
    separator, width = header.separator, len(header.columns)
    numbered = islice(enumerate(lines, 1), header.line, None)
    ahead: deque[Line] = deque()
    while entry := (ahead.popleft() if ahead else next(numbered, None)):
        number, line = entry
        cells: list[str] | None = None
        if len(line) > MAX_COLUMNS and line.count(separator) >= MAX_COLUMNS:
            line = line.rstrip(separator + " \n") + separator * (width - 1)
        if '"' in line:
            cells = parse_cells(line, separator)
            if cells is None and line.count('"') % 2:
                cells, taken = _parse_across_lines(line, chain(_drained(ahead), numbered), header)
                if cells is None:
                    ahead.extendleft(reversed(taken))
            elif cells is not None and _quotes_are_text(line, cells, header):
                cells = None
        cells = [cell.strip() for cell in cells or line.split(separator, MAX_COLUMNS)]
        while cells and not cells[-1] and (len(cells) > width or not any(cells)):
            cells.pop()
        if cells:
            yield number, cells


def parse_cells(text: str, separator: str) -> list[str] | None:
    """Return the cells of well-quoted text, or None where its quotes cannot be CSV's."""
    row, cell = _patterns(separator)
    text = text.rstrip()
    if not text:
        return []
    if not row.fullmatch(text):
        return None
    return [bare or quoted.replace('""', '"') for quoted, bare in cell.findall(separator + text)]


@cache
def _patterns(separator: str) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """A row, and one cell of it. The csv module takes long cells only if told so for the whole process."""
    mark = re.escape(separator)
    quoted, bare = '[^"]*+(?:""[^"]*+)*+', f'(?!")[^{mark}\\n]*+'
    cell = f' *+(?:"{quoted}"|{bare})'
    row = f"{cell}(?:{mark}{cell}){{0,{2 * MAX_COLUMNS}}}+"
    return re.compile(row), re.compile(f'{mark} *+(?:"({quoted})"|({bare}))')


def _quotes_are_text(line: str, cells: list[str], header: Header) -> bool:
    # Tab and pipe files (Common Voice, LJSpeech) are mostly written with no quoting, so there "Hello" is speech in
    # quotes. A writer that quotes does so for every cell, or for one that holds a quote or the separator.
    if header.separator in ",;" or header.all_quoted or line.startswith('"'):
        return False
    return '""' not in line and not any(header.separator in cell for cell in cells)


def _drained(lines: deque[Line]) -> Iterator[Line]:
    while lines:
        yield lines.popleft()


def _parse_across_lines(line: str, below: Iterator[Line], header: Header) -> tuple[list[str] | None, list[Line]]:
    """A row with a line break inside a quoted cell, or None if its opening quote is just text; and the lines read.

    It stops at the next line with an unpaired quote, so stray quotes cost each line one more look at most.
    """
    taken: list[Line] = []
    length = 0
    for number, more in below:
        taken.append((number, more))
        length += len(more)
        if length > MAX_QUOTED_CHARACTERS or _is_a_row(more, line, header):
            break
        if more.count('"') % 2:
            cells = parse_cells(line + "".join(text for _, text in taken), header.separator)
            return None if cells is None or any(cells[len(header.columns) :]) else cells, taken
    return None, taken


def _is_a_row(line: str, opening: str, header: Header) -> bool:
    """Speech may open a quote in one transcript and close it in a later one, in a file that nothing has quoted."""
    if opening.startswith('"') or line.count(header.separator) < max(len(header.columns) - 1, 1):
        return False
    above, here = _LEADING_FILE_NAME.match(opening), _LEADING_FILE_NAME.match(line)
    return header.separator in "\t|" or bool(above and here and above[1] == here[1])
