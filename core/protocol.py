"""What a builder may ask of a processor. `CorpusProcessor` says what each part means."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa
from datasets import List, Value

from polycorpus.errors import BadRecord, OptionError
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


def processed_features(processor: RowProcessor) -> dict[str, Any]:
    """All the columns that processing adds."""
    own = {"length": Value("int32"), STAMP_COLUMN: Value("string"), CHECKSUMS_COLUMN: Value("string")}
    return processor.features() | own


def holds_numbers(feature: Any) -> bool:
    """Whether to serve a column as NumPy arrays, which are far quicker to fetch than lists."""
    if isinstance(feature, Mapping):
        return any(map(holds_numbers, feature.values()))
    inner = feature.feature if isinstance(feature, List) else None
    return isinstance(inner, Value) and inner.dtype.startswith(("int", "uint", "float", "bool"))


def encode_each(encode: Callable[[Sequence[Row]], Sequence[Any]], rows: Sequence[Row], name: str) -> Sequence[Any]:
    """An output, or a `BadRecord`, for each row. `name` is the processor's."""
    try:
        outputs = encode(rows)
    except BadRecord as error:
        return [error] if len(rows) == 1 else [encode_each(encode, [row], name)[0] for row in rows]
    if not isinstance(outputs, Sequence) or len(outputs) != len(rows):
        raise TypeError(f"{name}.encode_rows must return a list, one entry for each row.")
    return outputs


def processed_rows(processor: RowProcessor, declared: Set[str], stamp: str, plain: Row, output: Any) -> list[Row]:
    """Return the rows of `whole_rows`, cut to the processor's own limit as a build cuts them."""
    rows, limit = whole_rows(processor, declared, stamp, plain, output), length_limits(processor).row
    if limit is None:
        return rows
    cut: list[Row] = []
    for row in rows:
        pieces = list(processor.cut_row(row, limit)) if row["length"] > limit else [row]
        if len(pieces) > 1:
            pieces = [piece | {"id": f"{row.get('id')}#{number}"} for number, piece in enumerate(pieces)]
        cut += pieces
    return cut


def whole_rows(processor: RowProcessor, declared: Set[str], stamp: str, plain: Row, output: Any) -> list[Row]:
    """`plain` with one entry of `encode_rows` laid over it. `declared` names the processor's features."""
    outputs, rows = [output] if isinstance(output, Mapping) else output, []
    for number, encoded in enumerate(outputs):
        row = {**plain, **({"id": f"{plain.get('id')}#{number}"} if len(outputs) > 1 else {}), **encoded}
        if "length" not in encoded and "input_ids" in encoded:
            row["length"] = len(encoded["input_ids"])
        extra = [name for name in encoded.keys() - declared if name not in plain and name[0] != "_"]
        if wrong := sorted({*declared, "length"} - row.keys()) or sorted({*extra} - {"length", "left_out", "duration"}):
            name = type(processor).__name__
            raise OptionError(f"{name} must return `length` and the columns of its features(): see {', '.join(wrong)}.")
        row[STAMP_COLUMN] = stamp
        rows.append(row)
    return rows


class TableRows(Sequence[Row]):
    """Rows that stay an Arrow table until one is asked for, so that millions of short ones need never be dicts."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @staticmethod
    def table_of(rows: Sequence[Any]) -> pa.Table | None:
        """None once the rows have been handed out, since they may have been changed."""
        return rows._table if isinstance(rows, TableRows) and "_rows" not in vars(rows) else None

    @cached_property
    def _rows(self) -> list[Row]:
        return self._table.to_pylist()

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: Any) -> Any:
        return self._rows[index]
