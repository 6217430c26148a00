"""The labels of source rows as numbers, and the names that go with them."""

import math
import re
import unicodedata
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from datasets import ClassLabel, List, Value
from datasets.features.features import FeatureType

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.classes import BACKGROUND, MOST_CLASSES, names_of_values, stored_feature
from polycorpus.builders.dna.notation import CHOOSE_A_TYPE, LabelType, Notation, listed_numbers
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, InvalidRecord, OptionError
from polycorpus.rows.classes import named_targets, target_feature
from polycorpus.rows.dna import LABEL_COLUMNS, NO_CLASS, NO_LABEL, is_unclear_label, parsed_label, plain_number

OTHER_LABEL_COLUMNS = ("class", "target", "y")
_BETWEEN_CLASSES = re.compile("[,;|]")
_INTERVAL = re.compile(r"\[[^,\[]+,[^,]+[\])]")  # as pandas and R name the bins of a number
_PRINTED_ARRAY = re.compile(r"\[[\[\s]*[-\d][^\s,]*[\s,]|(array|tensor)\(|\{.*\}$")
_MEASURE = re.compile(r"[-+]?(?:\d+(?:[.,]\d+)? ?%|\d+\.\d+ ?[^\W\d]{1,4})")
_SHORTEST_TRACK, _TRACK_LETTERS = 20, 6  # its length, and the most letters that it is written in
_cached_number = lru_cache(maxsize=1024)(plain_number)  # most columns have few different cells

Label = float | list[float] | list[list[float]] | str | None


class NotANumber(InvalidRecord):
    """A label is a word."""


class Misfit(NamedTuple):
    """The arguments of `CorpusBuilder.misfit`, after the place."""

    what: str
    fix: str = ""


class Labels:
    """Learns from a corpus whether its labels are numbers, lists or words, and then reads each row's label.

    A builder calls `observe` for each row of its survey, then `finish`, and then `read`. All take a row's `cells`.

    Args:
        columns: `label_column`. Several columns, or a cell that is a list, give each row a list.
        values: `label_values`.
        label_type: `label_type`.
        background: Whether class 0 is kept for rows that are drawn from the rest of the genome.
    """

    def __init__(
        self,
        columns: list[str] | str | None,
        values: Mapping[str, float] | None,
        label_type: LabelType | None = None,
        *,
        background: bool = False,
    ) -> None:
        given = [columns] if isinstance(columns, str) else list(columns or ())
        self.named = [column_name(name) for name in given]
        self.values = {_word_key(word): number for word, number in values.items()} if values else None
        self.is_present = False  # whether any row has the label columns
        self._usual_columns: tuple[str, ...] = LABEL_COLUMNS
        self._background = background
        self._classes = names_of_values(values, background=background) if values else []
        self._targets = [name for name in given if len(given) > 1 or column_name(name) not in LABEL_COLUMNS]
        self._stored: dict[str, FeatureType | None] = {}  # the feature that each table states, by its name
        self.notation = Notation(label_type)
        self._has_lists = label_type == "numbers"
        self._lists_classes = label_type == "classes"  # whether a cell names all the classes that apply to its row
        self._is_class_text = label_type in ("class", "classes")  # whether digits name classes too
        if self._is_class_text and (values or len(given) > 1):
            raise OptionError(f"label_type={label_type!r} numbers the classes of one column, without label_values.")
        self._has_separators = False  # whether a cell lists its classes in another way than with spaces
        self._splits_at_spaces = False
        self._bins = 0  # the length of the inner lists, where a cell is a list of lists
        self._has_numbers = False
        self._first_word = ""  # where it is and what it says, for a message
        self._word_column = ""
        self._spellings: dict[str, str] = {}  # of each word, by its `_word_key`
        self._word_numbers: dict[str, int] | None = None  # once the words are classes

    @property
    def roles(self) -> dict[str, tuple[str, ...]]:
        return {f"label {name}": (name,) for name in self.named} or {"label": self._usual_columns}

    @property
    def is_asked_for(self) -> bool:
        return bool(self.named or self.values)

    def cells(self, row: TableRow) -> TableRow | None:
        """Return a row with only the label cells, which is cheap to send to a worker. None if it lacks the columns."""
        header = row.header
        names = self.named or [name for name in self._usual_columns if name in header][:1]
        if not names or any(name not in header for name in names):
            return None
        if self.notation.type == "class":
            return TableRow(row.place, {name: row.get(name) for name in names})
        return TableRow(row.place, {name: parsed_label(row.get(name)) for name in names}, row.decimal_comma)

    # The survey.

    def find_column(self, first_row: TableRow, kept: Container[str]) -> None:
        """In a table without labels, take a `class`, or a `target` or `y` of numbers, that the user has not `kept`."""
        if self.cells(first_row) is not None or self.named:
            return
        for name in OTHER_LABEL_COLUMNS:
            is_label = name == "class" or plain_number(str(first_row.get(name)).strip()) is not None
            if is_label and name in first_row.header and name not in kept:
                self._usual_columns += (name,)
                return

    def observe_table(self, file: File, first_row: TableRow) -> None:
        """Note the feature that a Parquet file states for its label column, such as the names of a `ClassLabel`."""
        cells = self.cells(first_row)
        if cells is not None and len(cells.cells) == 1 and not self.values:
            (name,) = cells.cells
            self._stored[file.name] = stored_feature(file, first_row.header[name])

    def has_stated_type(self, file: File) -> bool:
        """Return whether a table says that its labels are single numbers, so that its rows have nothing to add."""
        feature = self._stored.get(file.name)
        if isinstance(feature, Value):
            return feature.dtype.startswith(("int", "uint", "bool", "float"))
        return isinstance(feature, ClassLabel)

    def observe(self, cells: TableRow | None) -> None:
        """Learn from one row's labels."""
        if cells is None:
            return
        self.is_present = True
        if self._has_numbers and all(map(self.notation.is_known_number, cells.cells.values())):
            return
        is_unsettled = self.observe_notation(cells)
        for cell in cells.cells.values():
            if isinstance(cell, list):
                self._has_lists = True
                self._bins = self._bins or _bins_of(cell)
        if is_unsettled:
            self._has_numbers = True
        elif not self.values and self._holds_words(cells):
            self._observe_words(cells)

    def observe_notation(self, cells: TableRow | None) -> bool:
        """Learn how one row's numbers are written, and return whether they cannot be read before `finish`."""
        is_unsettled = False
        if cells is not None and not self.values:
            for cell in cells.cells.values():
                if isinstance(cell, str):
                    is_unsettled |= self.notation.observe(cell.strip(), cells)
        return is_unsettled

    def _holds_words(self, cells: TableRow) -> bool:
        """Return whether a row's label may be words, and note the first word and any number."""
        try:
            if self._is_class_text:
                raise NotANumber("label is not a number")
            numbers = self._numbers(cells)
        except NotANumber as error:
            if not self._first_word:
                self._first_word = f"{cells.place}: {error.detail}"
                self._word_column = next(iter(cells.cells))
            if len(cells.cells) == 1 and isinstance(cells.get(*cells.cells), list) and not self._bins:
                self._lists_classes = True
            return True
        except BadRecord:  # the row is reported when it is read
            return False
        has_numbers = any(number is not None for number in numbers)
        self._has_numbers |= has_numbers
        return not has_numbers

    def _observe_words(self, cells: TableRow) -> None:
        if self.notation.type == "classes" and not self._has_separators:
            cell = cells.get(*cells.cells)
            self._has_separators = isinstance(cell, list) or bool(_BETWEEN_CLASSES.search(str(cell)))
        self._add_spellings(self._words(cells))

    def _add_spellings(self, words: list[str]) -> None:
        for word in words:
            if len(self._spellings) <= MOST_CLASSES:
                key = _word_key(word)
                self._spellings[key] = min(word, self._spellings.get(key, word))

    def _words(self, cells: TableRow) -> list[str]:
        """Return the classes that a row names."""
        cell = cells.get(*cells.cells)
        items = [cell]
        if isinstance(cell, list):
            items = cell if self._lists_classes else []
        elif isinstance(cell, str) and self.notation.type == "classes":
            items = cell.split() if self._splits_at_spaces else _BETWEEN_CLASSES.split(cell)
        return [word for word in map(_word_of, items) if word]

    @property
    def may_be_words(self) -> bool:
        """Whether every label so far is one word. Each is then a class, so a survey must see them all."""
        return bool(self._spellings) and not self._has_numbers and (self._lists_classes or not self._are_several)

    def finish(self, *, numbers_words: bool = True) -> None:
        """Choose the classes. Without `numbers_words`, words stay text."""
        self.notation.finish()
        self._has_lists |= self.notation.type == "numbers" and self.is_present
        stated = self._stated_feature()
        if isinstance(stated, ClassLabel):
            self._classes = list(stated.names)
        if not (numbers_words and self._first_word and self.may_be_words):
            return
        if len(self._spellings) > MOST_CLASSES:
            if self.named:
                raise OptionError(
                    f"label_column: `{self.named[0]}` has over {MOST_CLASSES:,} words, too many for classes."
                )
            return
        if self.notation.type == "classes" and not self._has_separators:
            cells, self._spellings, self._splits_at_spaces = self._spellings.values(), {}, True
            self._add_spellings([word for cell in cells for word in cell.split() if _word_of(word)])
        self._classes = [self._spellings[key] for key in sorted(self._spellings)]
        if self._background and not self._lists_classes:
            self._classes = [BACKGROUND, *(word for word in self._classes if word.lower() != BACKGROUND)]
        self._word_numbers = {_word_key(word): number for number, word in enumerate(self._classes)}

    def questions(self, type_fix: str = CHOOSE_A_TYPE) -> Iterator[tuple[str, str, str]]:
        """Yield the arguments of `CorpusBuilder.ask` for labels that can be read in two ways."""
        unclear = self.notation.unclear_cell() or self._joined_classes()
        if unclear:
            yield "label", "labels that may be one value or several", f"{unclear}; {type_fix}"
        measure = self._measure_among_classes()
        if measure:
            fix = 'make numbers of them with transform=; to make each text a class, pass label_type="class"'
            yield "label", "labels that seem to be no classes", f"{measure}; {fix}"
        if self._are_text and self._has_numbers:
            fix = f'to skip the rows with words, pass label_column="{self._word_column}"'
            fix += '; to make each text a class, pass label_type="class"'
            yield "label", "labels that are not all numbers", f"{self._first_word}, with each other class; {fix}"
        tables = {tuple(each.names): name for name, each in self._stored.items() if isinstance(each, ClassLabel)}
        if len(tables) > 1:
            fix = "cast their label columns to one ClassLabel, or say what each number is with label_values"
            yield " and ".join(tables.values()), "tables that number their classes differently", fix

    def _measure_among_classes(self) -> str | None:
        """Return an example if most classes are numbers with a unit, or have a letter for each base."""
        if self._word_numbers is None or self.notation.type or self._lists_classes:
            return None
        words = list(self._spellings.values())
        measures = [word for word in words if _MEASURE.fullmatch(word)]
        if 2 * len(measures) > len(words):
            return f"{measures[0]!r} is a number with a unit"
        tracks = [word for word in words if len(word) >= _SHORTEST_TRACK and len(set(word)) <= _TRACK_LETTERS]
        if 2 * len(tracks) > len(words):
            return f"{tracks[0][:40]!r} may have a letter for each base"
        return None

    def _joined_classes(self) -> str | None:
        """Return an example of a class whose name lists other classes."""
        if self._word_numbers is None or self.notation.type or self._lists_classes:
            return None
        for key, word in self._spellings.items():
            parts = [part.strip() for part in _BETWEEN_CLASSES.split(key)]
            if len(parts) == 1:
                parts = key.split()
            if len(parts) > 1 and all(part in self._spellings for part in parts):
                return f"{word!r} lists other classes"
        return None

    # The rows.

    def feature(self) -> ClassLabel | Value | List:
        if self._are_text:
            return Value("string")
        if self._lists_classes and self._word_numbers is not None:
            return target_feature("float64", self._classes, several=True)
        if self._are_classes:
            return ClassLabel(names=self._classes)
        stated_targets, _ = named_targets(self._stated_feature())
        targets = stated_targets or ([] if self._has_lists else self._targets)
        return target_feature("float64", targets, several=self._are_several, bins=self._bins)

    def read(self, cells: TableRow | None) -> Label:
        """Return a row's label. It is None where the label is missing, or one of several is."""
        if cells is None:
            return None
        cell = cells.get(*cells.cells)
        if self._word_numbers is not None or self._are_text:
            return self._read_words(cells, cell)
        if self.notation.is_known_number(cell) and not (self._are_several or self._classes):
            return _cached_number(cell)
        numbers = self._numbers(cells)
        if len(numbers) > 1 and not self._are_several:
            raise InvalidRecord("several labels", "only one is expected here; choose it with label_column")
        known = [number for number in numbers if number is not None]
        if not known or len(known) < len(numbers):
            return None
        if self._bins:
            return [known[first : first + self._bins] for first in range(0, len(known), self._bins)]
        if self._are_classes:
            return int(known[0]) if known[0] >= 0 else None  # a `ClassLabel` marks a missing label with -1
        return known if self._are_several else known[0]

    def _read_words(self, cells: TableRow, cell: Any) -> Label:
        if cell is None:
            return None
        _refuse_structure(cell)
        if isinstance(cell, list) and (self._word_numbers is None or not self._lists_classes):
            raise InvalidRecord("several labels", 'pass label_type="classes" and label_column=, or label_values=')
        if self._word_numbers is None:
            return str(cell)
        numbers = [self._word_numbers.get(_word_key(word)) for word in self._words(cells)]
        if self._lists_classes and (numbers or isinstance(cell, list)):
            return [float(number in numbers) for number in range(len(self._classes))]
        return numbers[0] if numbers else None

    def misfit(self, cells: TableRow | None) -> Misfit | None:
        """Return what in a row's labels would have changed the column, had the survey seen that row."""
        if cells is None or cells.get(*cells.cells) is None or self._are_text:
            return None
        if not self.is_present:
            return Misfit("a label")
        for cell in cells.cells.values():
            if isinstance(cell, list) and (not self._has_lists or (_bins_of(cell) and not self._bins)):
                return Misfit("a list of labels")
        if self._word_numbers is not None:
            new = [word for word in self._words(cells) if _word_key(word) not in self._word_numbers]
            return Misfit(f"the class {new[0]!r}", "pass label_values=") if new else None
        if self.values or (self.named and self._has_numbers):  # a build skips the rows with other words too
            return None
        try:
            self._numbers(cells)
        except NotANumber:
            return Misfit(f"the class {cells.get(*cells.cells)!r}", "pass label_values=")
        return None

    @property
    def _are_several(self) -> bool:
        return self._has_lists or self._lists_classes or len(self.named) > 1

    @property
    def _are_text(self) -> bool:
        """Whether the labels stay text. Words that nobody asked for, and that cannot be classes, cost no row."""
        if self._word_numbers is not None or not self._first_word:
            return False
        return self.may_be_words or not self.is_asked_for

    @property
    def _are_classes(self) -> bool:
        return bool(self._classes) and not self._are_several

    def _stated_feature(self) -> FeatureType | None:
        """Return the feature that all the tables state, if they agree."""
        features = list(self._stored.values())
        if features and all(feature == features[0] for feature in features):
            return features[0]
        return None

    def _numbers(self, cells: TableRow) -> list[float | None]:
        """Return all of a row's labels as one flat list."""
        numbers = []
        for name, cell in cells.cells.items():
            if self._bins and cell is not None:
                cell = self._flattened(name, cell)
            if isinstance(cell, str) and self.notation.type == "numbers":
                cell = listed_numbers(cell.strip())
            if isinstance(cell, list):
                numbers += [number_of(replace(cells, cells={name: each}), name, self.values) for each in cell]
            elif self.notation.type == "number" and isinstance(cell, str) and is_unclear_label(cell.strip()):
                text = cell.strip().replace("\N{MINUS SIGN}", "-")
                is_decimal = cells.decimal_comma or self.notation.has_decimal_commas
                numbers.append(TableRow(cells.place, {name: text}, is_decimal).number(name))
            else:
                numbers.append(number_of(cells, name, self.values))
        return numbers

    def _flattened(self, name: str, cell: Any) -> list[Any]:
        if isinstance(cell, list) and all(isinstance(bins, list) and len(bins) == self._bins for bins in cell):
            return [each for bins in cell for each in bins]
        raise BadRecord("malformed record", f"`{name}` must hold lists of {self._bins} numbers, as in the other rows")


def label_key(cells: TableRow | None) -> str:
    """Return text that is equal for equal labels in any format. It needs no survey, so it suits a record's identity.

    >>> [label_key(TableRow("", {"label": cell})) for cell in (1, "1.0", "TRUE", [1, "0"], " Exon", "NA")]
    ['1.0', '1.0', '1.0', '1.0,0.0', 'exon', '']
    """
    return "" if cells is None else _cell_key(list(cells.cells.values()))


def number_of(row: TableRow, column: str, values: Mapping[str, float] | None = None) -> float | None:
    """Return a cell as a number, or None if it is missing. `values` has the number of each word, by its key."""
    cell = row.get(column)
    if values is None and type(cell) is int:  # the commonest case
        return float(cell)
    number = _cached_number(cell) if values is None and type(cell) is str else None
    if number is not None:
        return number
    _refuse_structure(cell)
    if values is None and type(cell) is float and math.isfinite(cell):
        return cell
    text = "" if cell is None else str(cell).strip()
    word = _word_key(text)
    if values is not None and word in values:
        return values[word]
    if word in NO_LABEL:
        return None
    if values is not None:
        raise BadRecord("label not in label_values", f"{column}={text!r}")
    number = plain_number(word.replace(",", ".") if row.decimal_comma else word)
    if number is None:
        raise NotANumber("label is not a number", f"{column}={text[:80]!r}; give it one in label_values")
    return number


def _refuse_structure(cell: Any) -> None:
    """Raise for a label that is an object, or a printed array that cannot be read back."""
    if isinstance(cell, dict | bytes):
        raise InvalidRecord("label is an object", f"{str(cell)[:80]}; pass a transform that takes the label out of it")
    if isinstance(cell, str) and _PRINTED_ARRAY.match(cell) and not _INTERVAL.fullmatch(cell):
        raise InvalidRecord("label is a broken list", f"{cell[:80]!r}; save the list whole, as JSON")


def _word_key(word: str) -> str:
    """Return what the spellings of one class share, whatever their letter case, spacing and form of accents."""
    return " ".join(unicodedata.normalize("NFC", word).lower().split())


def _cell_key(cell: Any) -> str:
    if isinstance(cell, list):
        return ",".join(map(_cell_key, cell))
    return "" if cell is None else _text_key(str(cell))


@lru_cache(maxsize=1024)
def _text_key(text: str) -> str:
    word = _word_key(text)
    if word in NO_CLASS:
        return ""
    number = plain_number(word)
    return word if number is None else repr(number)


def _bins_of(cell: list[Any]) -> int:
    return len(cell[0]) if cell and isinstance(cell[0], list) else 0


def _word_of(cell: Any) -> str:
    """Return a single label as text, or "" if it is missing or no single value."""
    if cell is None or isinstance(cell, list | dict | bytes):
        return ""
    word = str(cell).strip()
    return "" if word.lower() in NO_CLASS else word
