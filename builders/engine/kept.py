"""A source column that `keep_columns=` carries into the rows, in the one type that holds all its cells."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from datasets import Features

from polycorpus.builders.formats.tables.class_labels import as_numbers

_WHOLE = re.compile(r"[+-]?(?:0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"[+-]?(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?")
_TRUTH = {"true": True, "false": False}
_SCALARS = {str: pa.string(), float: pa.float64(), bool: pa.bool_(), type(None): pa.null()}


def typed(text: str, decimal_comma: bool = False, *, padded: bool = False) -> Any:
    """Return what a CSV cell spells. Unless `padded`, 007 is a name and stays text.

    >>> [typed(text) for text in ("12", "4.5", "TRUE", "", "007", "NA")]
    [12, 4.5, True, None, '007', 'NA']
    """
    number = text.replace(",", ".") if decimal_comma else text
    number = re.sub(r"^0+(?=\d)", "", number) if padded else number
    if _WHOLE.fullmatch(number):
        return int(number)
    return float(number) if _DECIMAL.fullmatch(number) else _TRUTH.get(text.lower(), text or None)


def _value(cell: Any) -> Any:
    return typed(str(cell), cell.decimal_comma) if hasattr(cell, "decimal_comma") else as_numbers(cell)


@dataclass
class KeptColumn:
    name: str
    type: pa.DataType = field(default_factory=pa.null)
    by_turn: bool = False  # a list, since the rows of some conversation differ in it

    def observe(self, cells: list[Any]) -> None:
        self.by_turn |= any(cell != cells[0] for cell in cells[1:])
        for value in map(_value, cells):
            try:
                found = _SCALARS.get(type(value)) or pa.scalar(value).type
                if found != self.type:
                    schemas = [pa.schema({"cell": each}) for each in (self.type, found)]
                    self.type = pa.unify_schemas(schemas, promote_options="permissive")[0].type
            except (pa.ArrowException, OverflowError):
                self.type = pa.string()

    @property
    def feature(self) -> Any:
        kind = pa.string() if pa.types.is_null(self.type) else self.type
        return Features.from_arrow_schema(pa.schema({"cell": pa.list_(kind) if self.by_turn else kind}))["cell"]

    def cell(self, cells: list[Any]) -> Any:
        values = [_as_text(cell) if pa.types.is_string(self.type) else _value(cell) for cell in cells]
        return values if self.by_turn else values[0]


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, str):
        return None if _value(cell) is None else str(cell)
    return None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)
