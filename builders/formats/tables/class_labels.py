"""The cells of a `ClassLabel` column, which a table stores as numbers and a reader of text wants as names."""

from collections.abc import Mapping
from typing import Any

from datasets import ClassLabel


class ClassNumber(int):
    """A class's number, which reads as its name and equals both. A missing label, -1, has the name "".

    >>> cell = ClassNumber(1, "pos")
    >>> f"{cell}", cell == "pos", cell == 1, cell != "neg"
    ('pos', True, True, True)
    """

    name: str

    def __new__(cls, number: int, name: str = "") -> "ClassNumber":
        cell = super().__new__(cls, number)
        cell.name = name
        return cell

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str) and (other == self.name or self.name.isdigit()):
            return other == self.name
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


class ClassNumbers(list[Any]):
    """The cell of a column that lists classes. Its type spares a search through every other list."""


CLASS_CELLS = (ClassNumber, ClassNumbers)
Classes = dict[int, ClassNumber]


def column_classes(features: Mapping[str, Any]) -> dict[str, Classes]:
    """Return the classes of each column that holds one, or a list of them."""
    found = {}
    for column, feature in features.items():
        item = getattr(feature, "feature", feature)
        if isinstance(item, ClassLabel):
            found[column] = {number: ClassNumber(number, name) for number, name in enumerate(item.names)}
    return found


def with_classes(cell: Any, classes: Classes) -> Any:
    """Return a stored cell with numbers that know their names."""
    if isinstance(cell, list):
        return ClassNumbers(with_classes(each, classes) for each in cell)
    if type(cell) is not int:
        return cell
    return classes[cell] if cell in classes else ClassNumber(cell)


def as_names(cell: Any) -> Any:
    """Return a cell with any class as its name, or as None where the label is missing."""
    if isinstance(cell, ClassNumbers):
        return [name for name in map(as_names, cell) if name is not None]
    if isinstance(cell, ClassNumber):
        return cell.name or None
    return cell


def as_numbers(cell: Any) -> Any:
    """Return a cell as its table stores it."""
    if isinstance(cell, ClassNumbers):
        return [as_numbers(each) for each in cell]
    return int(cell) if isinstance(cell, ClassNumber) else cell
