"""The labels of a table's rows, as numbers, and the names that go with them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from datasets import ClassLabel, List, Value

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.classes import BACKGROUND, MOST_CLASSES, distinct_words, names_of_values, stored_feature
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, OptionError
from polycorpus.rows.classes import named_targets, target_feature

LABEL_COLUMNS = ("label", "labels")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_NO_WORD = ("", ".", "na", "n/a", "nan", "null")  # among words, "none" is a class like any other
_NO_LABEL = (*_NO_WORD, "none")


class Labels:
    """`label_column` and `label_values`. Several columns, or a cell that is a list, give each row a list.

    With `background`, other rows get the label 0.
    """

    def __init__(
        self, columns: list[str] | str | None, values: Mapping[str, float] | None, *, background: bool = False
    ) -> None:
        given = [columns] if isinstance(columns, str) else list(columns or ())
        self.named = [column_name(name) for name in given]
        self.numbers = {word.lower(): number for word, number in values.items()} if values else None
        self.several = len(self.named) > 1
        self.bins = 0  # where a cell is a list of lists, as `./builders/regions` stores signal: the length of those
        self._background = background
        self._classes = names_of_values(values, background=background) if values else []
        self._targets = [name for name in given if self.several or column_name(name) not in LABEL_COLUMNS]
        self._word_numbers: dict[str, int] | None = None
        self._stored: dict[str, Any] = {}  # the features that the tables state, by path
        self._has_lists, self._has_numbers, self._word = False, False, ""  # among the first rows
        self._word_column = ""

    @property
    def roles(self) -> dict[str, tuple[str, ...]]:
        return {f"label {name}": (name,) for name in self.named} or {"label": LABEL_COLUMNS}

    @property
    def are_words(self) -> bool:
        """Whether each row has one word, which `number_words` makes a class."""
        return bool(self._word) and not (self._has_numbers or self.several or self.numbers)

    @property
    def feature(self) -> ClassLabel | Value | List:
        if self._is_text:
            return Value("string")
        if self._are_classes:
            return ClassLabel(names=self._classes)
        targets = [] if self._has_lists else self._targets
        if not self.numbers:
            targets = named_targets(self._stated)[0] or targets
        return target_feature("float64", targets, several=self.several, bins=self.bins)

    @property
    def _is_text(self) -> bool:
        """Labels that nobody asked for and that are no numbers cost no row."""
        is_unasked = bool(self._word) and not (self.named or self.numbers)
        return self._word_numbers is None and (self.are_words or is_unasked)

    @property
    def _are_classes(self) -> bool:
        return bool(self._classes) and not self.several

    @property
    def _stated(self) -> Any:
        """The feature that all the tables state, if they agree."""
        first, *others = self._stored.values() or [None]
        return first if all(other == first for other in others) else None

    def is_in(self, row: TableRow) -> bool:
        return all(name in row.header for name in self._names(row))

    def learn(self, row: TableRow, file: File) -> None:
        """Learn the labels' shape from one of a table's first rows."""
        for cell in (self._cell(row, name) for name in self._names(row)):
            self._has_lists |= isinstance(cell, list)
            self.bins = len(cell[0]) if cell and isinstance(cell, list) and isinstance(cell[0], list) else self.bins
        self.several |= self._has_lists
        try:
            self._has_numbers |= any(number is not None for number in self._numbers(row))
        except BadRecord as error:
            self._word = f"{row.place}: {error.detail}"
            self._word_column = self._names(row)[0]
        if file.path not in self._stored and self.is_in(row) and len(self.named) < 2 and not self.numbers:
            self._stored[file.path] = stored_feature(file, row.header[self._names(row)[0]])
            self._classes = list(self._stated.names) if isinstance(self._stated, ClassLabel) else []

    def number_words(self, labels: Iterable[Any]) -> None:
        """Make a class of each word among `labels`, which are what `of` has given for all the rows."""
        words = distinct_words(label.strip() for label in labels if label and label.strip().lower() not in _NO_WORD)
        if words is None and self.named:
            raise OptionError(f"label_column: `{self.named[0]}` has over {MOST_CLASSES:,} words, too many for classes.")
        if words:
            self._classes = [BACKGROUND, *(word for word in words if word.lower() != BACKGROUND)]
            self._classes = self._classes if self._background else words
            self._word_numbers = {word.lower(): number for number, word in enumerate(self._classes)}

    def questions(self) -> Iterator[tuple[str, str, str]]:
        if self._is_text and self._has_numbers:
            fix = f'to skip the rows with words, pass label_column="{self._word_column}"'
            yield "label", "labels that are not all numbers", f"{self._word}, with each other class; {fix}"

    def of(self, row: TableRow) -> float | list[float] | list[list[float]] | str | None:
        """Return the row's label: None where it is missing, or one of several is."""
        if self._word_numbers is not None:
            return self._word_numbers.get(row.text(*self._names(row)).lower())
        if self._is_text:
            return None if (cell := row.get(*self._names(row))) is None else str(cell)
        numbers = self._numbers(row)
        if len(numbers) > 1 and not self.several:
            raise BadRecord("several labels", "only one is expected here; choose it with label_column")
        known = [number for number in numbers if number is not None]
        if not known or len(known) < len(numbers):
            return None
        if self.bins:
            return [known[first : first + self.bins] for first in range(0, len(known), self.bins)]
        if self._are_classes:
            return int(known[0]) if known[0] >= 0 else None  # a `ClassLabel` marks a missing label with -1
        return known if self.several else known[0]

    def unknown_word(self, row: TableRow) -> str | None:
        """Return the row's label if it is a word that has no class."""
        word = row.text(*self._names(row)) if self._word_numbers is not None else ""
        return None if word.lower() in _NO_WORD or word.lower() in (self._word_numbers or ()) else word

    def _names(self, row: TableRow) -> list[str]:
        return self.named or [next((name for name in LABEL_COLUMNS if name in row.cells), "label")]

    def _cell(self, row: TableRow, name: str) -> Any:
        cell = row.get(name)
        if isinstance(cell, str) and cell.startswith("["):  # as pandas writes a list
            try:
                return json.loads(cell)
            except ValueError:
                pass
        return cell

    def _numbers(self, row: TableRow) -> list[float | None]:
        numbers = []
        for name in self._names(row):
            cell = self._cell(row, name)
            if self.bins and cell is not None:
                if not isinstance(cell, list) or any(
                    not isinstance(each, list) or len(each) != self.bins for each in cell
                ):
                    raise BadRecord("malformed record", f"`{name}` must hold lists of {self.bins} numbers, as above")
                cell = [each for bins in cell for each in bins]
            rows = [replace(row, cells={name: each}) for each in cell] if isinstance(cell, list) else [row]
            numbers += [number_of(each, name, self.numbers) for each in rows]
        return numbers


def number_of(row: TableRow, column: str, numbers: Mapping[str, float] | None = None) -> float | None:
    text = row.text(column)
    if numbers is not None and text.lower() in numbers:
        return numbers[text.lower()]
    if text.lower() in _NO_LABEL:
        return None
    if numbers is not None:
        raise BadRecord("label not in label_values", f"{column}={text!r}")
    try:
        if "\N{MINUS SIGN}" in text:
            row = replace(row, cells={column: text.replace("\N{MINUS SIGN}", "-")})
        return _TRUTH[text.lower()] if text.lower() in _TRUTH else row.number(column)
    except BadRecord as error:
        if error.reason != "not a number":
            raise
        raise BadRecord("label is not a number", f"{column}={text!r}; give it one in label_values") from error
