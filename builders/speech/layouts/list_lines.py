"""The lines of a list with no header, in which a quoted cell may hold line breaks."""

import re
from collections import deque
from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.delimited import Line, parse_cells

_MOST_LINES = 100  # of one row
_SEPARATOR = re.compile(r"[|\t,;]")
_CLIP_NAME = re.compile(r"[^,;]*\.[A-Za-z]\w{2,3}[,;]|[^\s,;]*[A-Za-z_]\d+[,;]")


def list_lines(file: File) -> Iterator[Line]:
    """Yield the numbered lines. A row whose quoted cell spans several comes as one, with spaces for the breaks."""
    numbered = enumerate(file.lines(), 1)
    ahead: deque[Line] = deque()
    while entry := (ahead.popleft() if ahead else next(numbered, None)):
        number, line = entry
        if '"' in line and line.count('"') % 2:
            line = _whole_row(line, ahead, numbered)
        yield number, line


def _whole_row(line: str, ahead: deque[Line], numbered: Iterator[Line]) -> str:
    """Return the row that a line with an open quote begins, or the line if its quote is only text.

    The lines that are read from `numbered` and are no part of the row stay in `ahead`.
    """
    mark = _SEPARATOR.search(line)
    if mark is None or parse_cells(line.rstrip() + '"', mark[0]) is None:
        return line
    separator, row = mark[0], line.rstrip()
    for count in range(_MOST_LINES):
        if count == len(ahead):
            ahead.extend(filter(None, [next(numbered, None)]))
        if count == len(ahead) or _begins_row(ahead[count][1], separator):
            break
        row = f"{row} {ahead[count][1].strip()}".rstrip()
        if row.count('"') % 2:
            continue
        cells = parse_cells(row, separator)
        if cells is None:
            break
        for _ in range(count + 1):
            ahead.popleft()
        return row if separator in ",;" else separator.join(cells)  # the readers of those take quotes for text
    return line


def _begins_row(line: str, separator: str) -> bool:
    """Return whether a line names a clip. Speech may open a quote in one transcript and close it in a later one."""
    unquoted = line.partition('"')[0]
    return separator in unquoted if separator in "|\t" else bool(_CLIP_NAME.match(unquoted))
