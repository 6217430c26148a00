"""Control tokens: one for each value of a column that pieces are conditioned on."""

import difflib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from polycorpus.digest import digest
from polycorpus.errors import BadRecord, OptionError
from polycorpus.rows.conditions import condition_values

MAX_VALUES = 4096  # of one column
_UNSTATED = ""
Values = dict[str, list[str]]  # by column


class Controls:
    """Numbers the control tokens from 0, column by column. Each column's first stands for a piece with no value.

    Values that later corpora add come after all of those, so no token's number ever changes.
    """

    def __init__(self, given: Sequence[str] | Mapping[str, Sequence[Any]]) -> None:
        if isinstance(given, str) or not isinstance(given, Sequence | Mapping) or not all(map(_is_name, given)):
            raise OptionError(f"condition_on takes a list of columns, or a dict of their values, not {given!r}.")
        listed = {name: condition_values(given[name]) if isinstance(given, Mapping) else [] for name in given}
        self.values: Values = {name: list(dict.fromkeys(values)) for name, values in listed.items()}
        _check_counts(self.values)
        self.open_columns = [name for name, values in self.values.items() if not values]  # corpora give their values
        self.first: Values = dict(self.values)  # the values that were listed, or that the first corpus gave
        self.added: list[list[list[str]]] = []  # for each later corpus that had new values: pairs of column and value

    def learn(self, found: Mapping[str, Iterable[str]]) -> None:
        """Give a token to each new value that a corpus has in the open columns."""
        new = {name: sorted(set(found.get(name, ())).difference(self.values[name])) for name in self.open_columns}
        if not all(self.first.values()):
            values = self.values | {name: self.values[name] + values for name, values in new.items()}
            _check_counts(values)
            self.values = values
            self.first = dict(values)
        elif any(new.values()):
            self.add([[name, value] for name, values in new.items() for value in values])

    def add(self, pairs: Sequence[Sequence[str]]) -> None:
        """Add a token for each pair of column and value, after all the others."""
        values = {name: list(known) for name, known in self.values.items()}
        for name, value in pairs:
            values[name].append(value)
        _check_counts(values)
        self.values = values
        self.added.append([list(pair) for pair in pairs])
        vars(self).pop("tokens", None)

    def digests(self) -> list[str]:
        """Return a digest of the tokens as they were before each addition, and last of the tokens as they are."""
        return [digest(list(self.first.items()), *self.added[:count]) for count in range(len(self.added) + 1)]

    @cached_property
    def tokens(self) -> dict[tuple[str, str], int]:
        """The number of each (column, value)."""
        unknown = [name for name, values in self.values.items() if not values]
        if unknown:
            raise OptionError(
                f"The values of `{unknown[0]}` are not known yet. Load a corpus with this processor first, "
                f"or list them: condition_on={{{unknown[0]!r}: [...]}}."
            )
        tokens = [(name, value) for name, values in self.first.items() for value in (_UNSTATED, *values)]
        tokens += [(name, value) for pairs in self.added for name, value in pairs]
        return {token: number for number, token in enumerate(tokens)}

    def encode(self, cells: Mapping[str, Any]) -> list[int]:
        """Return the numbers of a row's control tokens. A cell that lists several values gives a token for each."""
        tokens = [(name, value) for name in self.values for value in condition_values(cells.get(name)) or [_UNSTATED]]
        for name, value in (token for token in tokens if token not in self.tokens):
            nearest = ", ".join(map(repr, difflib.get_close_matches(value, self.values[name], cutoff=0)))
            detail = f"{name}={value!r} is not among the processor's condition_on, whose nearest are {nearest}"
            raise BadRecord("value without a control token", detail)
        return [self.tokens[token] for token in dict.fromkeys(tokens)]


def _check_counts(columns: Values) -> None:
    for name, values in columns.items():
        if len(values) > MAX_VALUES:
            takes = f"condition_on gives each value a token, so a column may have at most {MAX_VALUES:,}"
            raise OptionError(f"{takes}. `{name}` has {len(values):,}.")


def _is_name(name: object) -> bool:
    return isinstance(name, str) and bool(name)
