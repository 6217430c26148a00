"""Packed rows: several rows in one, each column a list of their values."""

import warnings
from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, List, Value

from polycorpus.arguments import check_whole
from polycorpus.errors import CorpusWarning, OptionError

LENGTHS_COLUMN = "packed_lengths"
_STREAM_BUFFER = 1000  # rows packed together
_ROWS_A_WRITE = 256


def pack(dataset: Any, max_length: int) -> Any:
    """Join processed rows into packs of at most `max_length` tokens, for a collator with `padding_free=True`.

    No row is cut or dropped: one over `max_length` is a pack of its own. In a pack, `length` is the total,
    `packed_lengths` has each row's, and every other column lists the rows' values.

    Args:
        dataset: A `Dataset`, a stream (packed 1000 rows at a time), a dict of either, or a list of rows.
        max_length: The tokens that a pack may hold.
    """
    check_whole("max_length", max_length)
    max_length = int(max_length)
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        return type(dataset)({name: pack(split, max_length) for name, split in dataset.items()})
    if isinstance(dataset, Dataset):
        return _pack_table(dataset, max_length)
    if isinstance(dataset, IterableDataset):
        if dataset.column_names is not None:
            _check_columns(dataset.column_names)
        return dataset.map(partial(_pack_columns, max_length=max_length), batched=True, batch_size=_STREAM_BUFFER)
    rows = list(dataset)
    if not rows:
        return []
    names = dict.fromkeys(chain.from_iterable(rows))
    columns = _pack_columns({name: [row.get(name) for row in rows] for name in names}, max_length)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def unpack(row: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the rows in a pack; any other row as it is. A single value, such as `as_eval`'s, goes to each row."""
    lengths = row.get(LENGTHS_COLUMN)
    if lengths is None:
        return [row]
    lists = {name: cell for name, cell in row.items() if isinstance(cell, list) or getattr(cell, "ndim", 0) > 0}
    lists["length"] = lists.pop(LENGTHS_COLUMN)
    single = {name: cell for name, cell in row.items() if name not in lists and name != LENGTHS_COLUMN}
    return [{**single, **{name: cell[place] for name, cell in lists.items()}} for place in range(len(lengths))]


def best_fit(lengths: Sequence[int] | np.ndarray, max_length: int) -> list[list[int]]:
    """Return the indices of the rows in each pack: longest first, each goes to the fullest pack that has room.

    >>> best_fit([5, 2, 9, 3, 6], max_length=8)
    [[0, 3], [1, 4], [2]]
    """
    sizes = np.clip(np.asarray(lengths, np.int64), 1, max_length)
    packs: list[list[int]] = []
    rooms: list[int] = []  # sorted, each once
    with_room: dict[int, list[list[int]]] = {}
    members: list[int]
    order = np.argsort(-sizes, kind="stable")
    for index, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        place = bisect_left(rooms, size)
        if place == len(rooms):
            room, members = max_length, []
            packs.append(members)
        else:
            room = rooms[place]
            members = with_room[room].pop()
            if not with_room[room]:
                del rooms[place], with_room[room]
        members.append(index)
        if room - size not in with_room:
            insort(rooms, room - size)
        with_room.setdefault(room - size, []).append(members)
    return sorted(map(sorted, packs))


def _check_columns(names: Any) -> None:
    if LENGTHS_COLUMN in names:
        raise OptionError("These rows are packed already.")
    if "length" not in names or "input_ids" not in names:
        raise OptionError(
            f"pack takes rows of tokens, with `input_ids` and `length`, but these have only {list(names)}. "
            "Give load_dataset a processor."
        )


def _plan(lengths: Any, max_length: int) -> list[list[int]]:
    if np.any(np.asarray(lengths) > max_length):
        warnings.warn(
            f"Rows over {max_length} tokens are each a pack of their own, so those packs are longer than that. "
            "For shorter rows, give load_dataset the builder's option for length, such as max_length or window.",
            CorpusWarning,
            stacklevel=4,
        )
    return best_fit(lengths, max_length)


def _pack_columns(columns: Mapping[str, Sequence[Any]], max_length: int) -> dict[str, list[Any]]:
    _check_columns(columns)
    packs = _plan(columns["length"], max_length)
    packed = {name: [[cells[index] for index in members] for members in packs] for name, cells in columns.items()}
    return {**packed, "length": [int(sum(each)) for each in packed["length"]], LENGTHS_COLUMN: packed["length"]}


def _pack_table(dataset: Dataset, max_length: int) -> Dataset:
    _check_columns(dataset.column_names)
    if not len(dataset):
        return dataset
    table = dataset.with_format("arrow")
    packs = _plan(table.select_columns("length")[:]["length"].to_numpy(), max_length)
    order, ends = np.fromiter(chain.from_iterable(packs), np.int64), np.cumsum([0, *map(len, packs)])
    features = {name: List(feature) for name, feature in dataset.features.items()}
    features |= {"length": Value("int32"), LENGTHS_COLUMN: features["length"]}
    packs_a_write = max(1, _ROWS_A_WRITE * len(packs) // len(dataset))
    # Mapping some of the dataset's own rows puts the packs in its cache folder, on disk.
    packed = table.select(range(len(packs))).map(
        partial(_gather, table=table, order=order, ends=ends),
        batched=True,
        with_indices=True,
        batch_size=packs_a_write,
        writer_batch_size=packs_a_write,
        features=Features(features),
        desc="Packing",
    )
    packed.info.description = dataset.info.description  # no row was filtered out
    shown = dataset.format
    if shown["type"] != "numpy" or not shown["output_all_columns"]:
        return packed.with_format(None)
    return packed.with_format("numpy", shown["columns"], output_all_columns=True, **shown["format_kwargs"])


def _gather(_: pa.Table, numbers: list[int], *, table: Dataset, order: np.ndarray, ends: np.ndarray) -> pa.Table:
    ends = ends[numbers[0] : numbers[-1] + 2]
    rows = table[order[ends[0] : ends[-1]].tolist()]
    offsets = (ends - ends[0]).astype(np.int32)
    columns = {name: pa.ListArray.from_arrays(offsets, rows[name].combine_chunks()) for name in rows.column_names}
    totals = np.add.reduceat(rows["length"].to_numpy(), offsets[:-1])
    return pa.table({**columns, "length": pa.array(totals, pa.int32()), LENGTHS_COLUMN: columns["length"]})
