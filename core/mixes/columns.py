"""The columns of a mix, and the changes that make each corpus's cells fit them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from datasets import ClassLabel, List, Value

from polycorpus.errors import OptionError
from polycorpus.protocol import Row

_BACKGROUND = "background"  # class 0 wherever a builder adds it


@dataclass
class JoinedColumns:
    """The features that hold the cells of every corpus.

    Args:
        features: By column.
        class_numbers: By corpus and column, the number in the mix of each of the corpus's own classes.
        listed: By corpus, the columns whose one value becomes a list, since another corpus has lists there.
    """

    features: dict[str, Any] = field(default_factory=dict)
    class_numbers: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    listed: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, corpora: Mapping[str, Mapping[str, Any]]) -> Self:
        """Join the features of the corpora, which are given by name."""
        joined = cls()
        for column in dict.fromkeys(column for features in corpora.values() for column in features):
            joined._add(column, {name: features[column] for name, features in corpora.items() if column in features})
        return joined

    def changed_columns(self, corpus: str) -> list[str]:
        """Return the columns in which a corpus has another feature than the mix."""
        return [*self.class_numbers.get(corpus, ()), *self.listed.get(corpus, ())]

    def renumber(self, table: pa.Table, corpus: str) -> pa.Table:
        """Return a corpus's rows with the class numbers of the mix."""
        for column, numbers in self.class_numbers.get(corpus, {}).items():
            own = table[column]
            known = pc.if_else(pc.greater_equal(own, 0), own, None)  # -1 marks a missing label
            renumbered = pc.coalesce(pc.take(pa.array(numbers, own.type), known), own)
            table = table.set_column(table.column_names.index(column), table.field(column), renumbered)
        return table

    def renumbered_cells(self, row: Row, corpus: str) -> Row:
        """Return the cells of one row that `renumber` would change."""
        columns = self.class_numbers.get(corpus, {})
        known = [column for column in columns if row[column] is not None and row[column] >= 0]
        return {column: columns[column][row[column]] for column in known}

    def listed_cells(self, row: Row, corpus: str) -> Row:
        """Return the cells of one row that become lists."""
        return {column: [] if row[column] is None else [row[column]] for column in self.listed.get(corpus, ())}

    def _add(self, column: str, features: Mapping[str, Any]) -> None:
        first_name, first = next(iter(features.items()))
        different = [name for name, feature in features.items() if feature != first]
        text = Value("string")
        if not different:
            self.features[column] = features[[*features][-1]]
        elif all(isinstance(feature, ClassLabel) for feature in features.values()):
            self._add_classes(column, {name: feature.names for name, feature in features.items()})
        elif all(feature in (text, List(text)) for feature in features.values()):
            self.features[column] = List(text)
            for name, feature in features.items():
                if feature == text:
                    self.listed.setdefault(name, []).append(column)
        else:
            other = different[0]
            raise OptionError(
                f"Cannot mix {first_name} and {other}: `{column}` is {first} in one and {features[other]} in the "
                "other. Cast or remove it."
            )

    def _add_classes(self, column: str, classes: Mapping[str, list[str]]) -> None:
        names, numbers = join_classes(list(classes.values()))
        self.features[column] = ClassLabel(names=names)
        for corpus, own in zip(classes, numbers, strict=True):
            self.class_numbers.setdefault(corpus, {})[column] = own


def join_classes(corpora: Sequence[list[str]]) -> tuple[list[str], list[list[int]]]:
    """Return the names of all the classes, and for each corpus the new number of each of its own.

    If one corpus has every class, its order stays. Otherwise the order is alphabetical, as in a build of all the rows.

    >>> join_classes([["exon", "Promoter"], ["enhancer", "promoter"]])
    (['enhancer', 'exon', 'Promoter'], [[1, 2], [0, 2]])
    """
    case_matters = any(len({name.lower() for name in names}) < len(names) for names in corpora)
    key_of = str if case_matters else str.lower
    spellings: dict[str, str] = {}
    for name in sorted(name for names in corpora for name in names):
        spellings.setdefault(key_of(name), name)
    longest = max(corpora, key=len)
    if len(longest) == len(spellings):
        joined = list(longest)
    else:
        joined = [spellings[key] for key in sorted(spellings)]
        if any(names[:1] == [_BACKGROUND] for names in corpora):
            joined.sort(key=lambda name: name.lower() != _BACKGROUND)
    numbers = {key_of(name): number for number, name in enumerate(joined)}
    return joined, [[numbers[key_of(name)] for name in names] for names in corpora]
