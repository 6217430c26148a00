"""`where=`, `keep_columns=` and `group_by=`: what users ask of the source records, before any costly work."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from polycorpus.builders.corpus.groups import linked_groups
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.engine.kept import KeptColumn, typed
from polycorpus.builders.engine.scan import Observer
from polycorpus.builders.formats.tables.class_labels import as_numbers
from polycorpus.builders.formats.tables.columns import Roles, first_present
from polycorpus.builders.formats.tables.delimited import column_name
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.options import Options
from polycorpus.errors import OptionError
from polycorpus.reports import Skip
from polycorpus.rows.literals import as_collection

_NAMES_SHOWN = 100
# Several times quicker than `replace`, which would take a tenth of a build of short records.
_FOR_WORKERS = operator.attrgetter(
    "id", "source", "group", "content", "place", "split", "identity", "weight", "continued"
)


def _without_sources(record: Record) -> Record:
    light = Record(*_FOR_WORKERS(record))
    light.kept = record.kept
    return light


def _comparison(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    def method(cell: "TextCell", other: Any) -> bool:
        if not isinstance(other, Real):
            return compare(str(cell), other) if isinstance(other, str) else NotImplemented
        value = typed(str(cell), cell.decimal_comma, padded=True)
        return compare(value, other) if isinstance(value, Real) else compare is operator.ne

    return method


class TextCell(str):
    """A cell of a CSV file. It is text, and compares with a number as the number that it spells.

    >>> TextCell("4.50") > 4, TextCell("007") == 7, TextCell("007") == "007", TextCell("") < 4
    (True, True, True, False)
    """

    decimal_comma = False
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


class SourceRecord(Mapping[str, Any]):
    """A row as the user's options see it: by its columns' own names in any letter case, or by ours."""

    def __init__(self, record: Record, row: TableRow, roles: Roles, looked_at: set[str]) -> None:
        self._row, self._roles, self._looked_at = row, roles, looked_at
        self._facts = {"id": record.id, "source": record.source}

    def key(self, name: str) -> str | None:
        name, header = column_name(name), self._row.header
        spelled = (key for key, own in header.items() if column_name(own) == name)
        if column_name(header.get(name, "")) == name:
            return name
        return next(spelled, None) or first_present((name, *self._roles.get(name, ())), header)

    def __getitem__(self, name: str) -> Any:
        key = self.key(name)
        if key is None:
            return self._facts[name]
        self._looked_at.add(key)
        cell = self._row.cells.get(key, "" if self._row.is_text else None)
        if self._row.is_text and isinstance(cell, str):
            cell = TextCell(cell)
            cell.decimal_comma = self._row.decimal_comma
        return cell

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self._row.header.values(), *self._facts]))

    def __len__(self) -> int:
        return len(list(iter(self)))


class Selection:
    def __init__(self, options: Options, roles: Roles, *, own_where: bool) -> None:
        """With `own_where`, the builder applies a dict of values itself."""
        self.roles, self.keep = roles, options.keep_columns
        self.where = None if own_where and not callable(options.where) else options.where
        self.group_by = options.group_by
        self.kept: dict[str, KeptColumn] = {}
        self.groups: dict[str, str] = {}
        self.looked_at: set[str] = set()  # the columns that these options have read
        keeps = [self.keep] if isinstance(self.keep, str) else self.keep if isinstance(self.keep, list) else []
        self.named = dict.fromkeys(keeps, "keep_columns")
        self.named |= dict.fromkeys(self.where if isinstance(self.where, dict) else (), "where")
        self.named |= {self.group_by: "group_by"} if self.group_by else {}
        self._keeps, self._renames = keeps, options.columns if isinstance(options.columns, dict) else {}

    @property
    def wanted(self) -> frozenset[str] | None:
        """The columns that a table must give beyond its layout's; None for all."""
        if self.keep is True or callable(self.where):
            return None
        names = {column_name(name) for name in self.named}
        return frozenset(names.union(*(self.roles.get(name, ()) for name in names)))

    def observers(self, taken: Iterable[str]) -> list[Observer]:
        """Return what these options need to see of the scan, if anything. `taken` are the rows' own columns."""
        self._missing = self.named | dict.fromkeys(self._renames.values(), "columns")
        self._taken = set(taken)
        self._seen: dict[str, None] = {}  # the first columns, for a message
        self._links: set[tuple[str, ...]] = set()
        return [self._observe] if self._missing or self.keep else []

    def _observe(self, source: Source, record: Record) -> bool:
        """Look for the columns that the options name, and learn the kept types and the linked groups."""
        views = self._views(record)
        if self._missing:
            if len(self._seen) < _NAMES_SHOWN:
                self._seen |= dict.fromkeys(name for view in views for name in view)
            self._missing = {name: by for name, by in self._missing.items() if not any(name in view for view in views)}
        kept_names = self._all(record, source, self._taken) if self.keep is True else self._keeps
        for name in kept_names:
            shown = f"source_{name}" if name in self._taken else name
            self.kept.setdefault(name, KeptColumn(shown)).observe([view.get(name) for view in views])
        if self.group_by:
            values = self._group_values(views)
            if len(values) > 1:
                self._links.add(tuple(values))
        return bool(self._missing or self.keep or self.group_by)

    def finish_scan(self) -> None:
        """Raise if no record has a column that an option names, and join the groups that records link."""
        if self._missing and self._seen:
            name, option = next(iter(self._missing.items()))
            known = ", ".join(self._seen)
            raise OptionError(f"{option} names the column {name!r}, which no record has. They have: {known}.")
        if self._links:
            self.groups = linked_groups(map(list, self._links))
            self._links = set()

    def apply(self, record: Record) -> Record | Skip:
        """Return the record without its source rows, which no worker needs; or a skip if `where` leaves it out."""
        if record.kept:
            record.kept = {name: as_numbers(cell) for name, cell in record.kept.items()}
        if not (self.where or self.kept or self.group_by):
            if record.rows or record.files:
                return _without_sources(record)
            return record
        views = self._views(record)
        if self.where and not all(map(self._matches, views)):
            place = "" if record.place == record.source else record.place
            return Skip(record.source, "left out by where", place, fault=False)
        kept = {each.name: each.cell([view.get(name) for view in views]) for name, each in self.kept.items()}
        kept |= record.kept or {}
        values = self._group_values(views) if self.group_by else []
        group = self.groups.get(values[0], values[0]) if values else record.group
        return replace(record, rows=(), files=(), kept=kept or None, group=group)

    def _views(self, record: Record) -> list[SourceRecord]:
        return [SourceRecord(record, row, self.roles, self.looked_at) for row in record.rows or [TableRow("", {})]]

    def _group_values(self, views: list[SourceRecord]) -> list[str]:
        cells = (as_numbers(view.get(self.group_by or "")) for view in views)
        every = (each for cell in cells for each in (cell if isinstance(cell, list) else [cell]))
        return sorted({str(each).strip().casefold() for each in every if each is not None} - {""})

    def _all(self, record: Record, source: Source, taken: set[str]) -> Iterator[str]:
        """Yield every column, but for those that our own columns hold already: the media, the messages, the id."""
        for row in record.rows:
            read = {first_present(names, row.header) for names in (source.columns or self.roles).values()}
            for key, name in row.header.items():
                is_bulky = isinstance(row.cells.get(key), bytes | list | dict)
                if not (key in read and (is_bulky or name in taken or row.cells.get(key) is None)):
                    yield name

    def _matches(self, view: SourceRecord) -> bool:
        if callable(self.where):
            try:
                return bool(self.where(view))
            except KeyError as error:
                raise OptionError(f"where reads the column {error}, but {view['id']} has {', '.join(view)}.") from error
        assert self.where
        return all(_is_among(view.get(name), wanted) for name, wanted in self.where.items())


def _is_among(cell: Any, wanted: Any) -> bool:
    """Return whether a cell, or any value that it lists, is wanted. "19" in JSON is 19, as in a CSV file."""
    values = list(wanted) if isinstance(wanted, list | tuple | set | frozenset | range) else [wanted]
    listed = as_collection(cell)
    items = [cell, *listed] if isinstance(listed, list) else [cell]
    cells = [TextCell(each) if type(each) is str else each for each in items]
    spelled = [TextCell(each) if isinstance(each, str) else each for each in values]
    return any(each == value or (value is None and each == "") for each in cells for value in spelled)
