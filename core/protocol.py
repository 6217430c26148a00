"""What a builder may ask of a processor. `CorpusProcessor` says what each part means."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa
from datasets import List, Value

from polycorpus.rows.checksums import CHECKSUMS_COLUMN
from polycorpus.store import Store

Row = dict[str, Any]
STAMP_COLUMN = "encoding"


@runtime_checkable
class RowProcessor(Protocol):
    kinds: ClassVar[tuple[str, ...]]
    batch_size: ClassVar[int]

    def features(self) -> dict[str, Any]: ...
    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> Sequence[Any]: ...
    def cut_row(self, row: Row, max_length: int) -> Iterable[Row]: ...
    def models(self) -> list[Any]: ...
    def on_accelerator(self) -> bool: ...
    def is_customised(self) -> bool: ...
    def stamp(self) -> str: ...
    def fingerprint(self) -> str: ...
    def remembering_in(self, store: Store) -> AbstractContextManager[None]: ...


class LengthLimits(NamedTuple):
    """What holds for a speech processor's rows unless the user gives a `max_length`."""

    row: int | None = None  # a longer row is cut with `cut_row`
    turn: int | None = None  # the model cannot take a longer turn


def length_limits(processor: RowProcessor | None) -> LengthLimits:
    return getattr(processor, "length_limits", LengthLimits())


def speech_task(processor: RowProcessor | None) -> tuple[str, bool]:
    """Return the spoken language that a processor was given, and whether it wants English translations."""
    return getattr(processor, "language", None) or "", getattr(processor, "task", None) == "translate"


def recogniser_tags(processor: RowProcessor | None) -> Sequence[str] | None:
    """Return the tags, such as [noise], that a recogniser's vocabulary has. Return None for any other processor."""
    return getattr(processor, "event_tags", None)


def processed_features(processor: RowProcessor) -> dict[str, Any]:
    """Return all the columns that processing adds."""
    own = {"length": Value("int32"), STAMP_COLUMN: Value("string"), CHECKSUMS_COLUMN: Value("string")}
    return processor.features() | own


def holds_numbers(feature: Any) -> bool:
    """Return whether to serve a column as NumPy arrays, which are far quicker to fetch than lists."""
    if isinstance(feature, Mapping):
        return any(map(holds_numbers, feature.values()))
    inner = feature.feature if isinstance(feature, List) else None
    return isinstance(inner, Value) and inner.dtype.startswith(("int", "uint", "float", "bool"))


class TableRows(Sequence[Row]):
    """Rows that stay an Arrow table until one is asked for, so that millions of short ones need never be dicts."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @staticmethod
    def table_of(rows: Sequence[Any]) -> pa.Table | None:
        """Return the table, or None once the rows have been handed out, since they may have been changed."""
        return rows._table if isinstance(rows, TableRows) and "_rows" not in vars(rows) else None

    @cached_property
    def _rows(self) -> list[Row]:
        return self._table.to_pylist()

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]
