"""Targets that a Hub dataset stores as a `ClassLabel`. The model is to say a class's name, and not its number."""

from collections.abc import Sequence

from datasets import ClassLabel

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.parquet import read_features
from polycorpus.builders.formats.tables.rows import TableRow, object_row
from polycorpus.builders.vision.layouts.rows import has_transform
from polycorpus.builders.vision.reader import Cells
from polycorpus.rows.vision.columns import ANSWER_COLUMNS, CAPTION_COLUMNS, REPLY_COLUMNS
from polycorpus.rows.vision.questions import is_listing, read_choices
from polycorpus.rows.vision.values import is_list, listed

TARGET_COLUMNS = (*ANSWER_COLUMNS, *REPLY_COLUMNS, *CAPTION_COLUMNS)
ClassNames = dict[str, list[str]]  # by column


def read_class_names(table: File, first_rows: Sequence[TableRow]) -> ClassNames:
    """Return the classes of each target column that has any. Features are read only if a target is a number."""
    targets = (each for row in first_rows for key in TARGET_COLUMNS for each in listed(row.cells.get(key)))
    if table.suffix != ".parquet" or has_transform(table) or not any(isinstance(each, int) for each in targets):
        return {}
    features = object_row(read_features(table), table.name, table).cells
    items = {key: getattr(feature, "feature", feature) for key, feature in features.items()}
    return {key: item.names for key, item in items.items() if key in TARGET_COLUMNS and isinstance(item, ClassLabel)}


def with_class_names(cells: Cells, class_names: ClassNames) -> Cells:
    """Return the cells with names in place of class numbers. Beside choices, a number stays the index of one."""
    if is_listing(read_choices(cells)):
        return cells
    return {**cells, **{key: _named(cells.get(key), names) for key, names in class_names.items()}}


def _named(cell: object, names: list[str]) -> object:
    if is_list(cell):
        return [_named(each, names) for each in listed(cell)]
    if isinstance(cell, int):
        return names[cell] if 0 <= cell < len(names) else None  # -1 marks a missing label
    return cell
