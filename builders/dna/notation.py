"""How a column writes its labels, where one cell cannot tell: `0,1` may be two flags or a tenth."""

import re
from typing import Literal

from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.rows.dna import is_unclear_label, plain_number, separated_numbers

LabelType = Literal["number", "numbers", "class", "classes"]
LABEL_TYPE_HELP = "what a label cell holds, where the load cannot tell: one number, several, one class or several"
CHOOSE_A_TYPE = (
    'pass label_type="number" (a comma marks decimals), "numbers" (a list of them), "class" (each text is one class) '
    'or "classes" (a cell lists the classes that apply)'
)
_CELLS_KEPT = 1000  # different ones, of each sort
_PAIR = re.compile(r"([-+\N{MINUS SIGN}]?\d+),(\d+(?:[eE][-+]?\d+)?)")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FLAG_PAIRS = {"0,0", "0,1", "1,0", "1,1"}


class Notation:
    """Learns from all the cells of a column whether those like `0,1` and `0101` are numbers or lists.

    Attributes:
        type: The user's `label_type`, or after `finish` what the cells show. None if they show nothing.
        has_decimal_commas: Whether the cells prove that a comma marks decimals, and so never thousands.
    """

    def __init__(self, given: LabelType | None) -> None:
        self.type = given
        self.has_decimal_commas = False
        self._plain: set[str] = set()  # cells that are surely one number
        self._others: dict[str, str] = {}  # cells of digits that are not, each with its place
        self._is_semicolon_table = False

    def observe(self, text: str, row: TableRow) -> bool:
        """Note a cell, and return whether it has numbers that cannot be read before `finish`."""
        if self.type is not None or text in self._plain:
            return False
        if plain_number(text) is not None:
            if len(self._plain) < _CELLS_KEPT:
                self._plain.add(text)
            return False
        if not is_unclear_label(text) and separated_numbers(text) is None:
            return False
        self._is_semicolon_table |= row.decimal_comma
        if len(self._others) < _CELLS_KEPT:
            self._others.setdefault(text, row.place)
        return True

    def is_known_number(self, cell: object) -> bool:
        """Return whether a cell is a text that was observed before, and is surely one number."""
        return type(cell) is str and cell in self._plain

    def finish(self) -> None:
        if self.type is not None or not self._others:
            return
        if self._are_lists():
            self.type = "numbers"
        elif self._are_decimals():
            self.type, self.has_decimal_commas = "number", True

    def unclear_cell(self) -> str | None:
        """Return an example for the question to ask, if the cells have not settled the type."""
        if self.type is not None or not self._others:
            return None
        text, place = next(iter(self._others.items()))
        return f"{place} has {text[:40]!r}"

    def _are_lists(self) -> bool:
        cells = [*self._plain, *self._others]
        lengths = {len(listed_numbers(text)) for text in cells}
        if len(lengths) > 1:
            return False
        if all(not text.strip("01") for text in cells):
            return min(lengths) > 2
        if not all(map(is_unclear_label, self._others)):
            return True
        has_second_flag = any(text.endswith("1") for text in cells)  # 1,0 and 0,0 alone may be 1.0 and 0.0
        return _FLAG_PAIRS.issuperset(cells) and has_second_flag and not self._is_semicolon_table

    def _are_decimals(self) -> bool:
        pairs = [match for match in map(_PAIR.fullmatch, self._others) if match]
        if len(pairs) < len(self._others):
            return False
        if self._is_semicolon_table:  # as spreadsheets save it where a comma marks decimals
            return bool(self._plain) or not {"0,1", "1,0"} <= self._others.keys() <= _FLAG_PAIRS
        if any(text.startswith(("-", "\N{MINUS SIGN}")) for text in (*self._plain, *self._others)):
            return True
        parts = [match.groups() for match in pairs if not _THOUSANDS.fullmatch(match[0])]
        if any(len(fraction) > 3 or (len(fraction) > 1 and fraction[0] == "0") for _, fraction in parts):
            return True
        return 2 * sum(len(whole) == 1 < len(fraction) for whole, fraction in parts) >= len(pairs)


def listed_numbers(text: str) -> list[str]:
    """Return the numbers of a cell that is known to list some. Without a separator, each digit is one.

    >>> [listed_numbers(text) for text in ("0,1", "0101", "0.5 2", "0.5")]
    [['0', '1'], ['0', '1', '0', '1'], ['0.5', '2'], ['0.5']]
    """
    return list(text) if text.isdigit() else separated_numbers(text) or [text]
