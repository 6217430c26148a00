"""Telling whether a processed row has been edited since.

Its `checksums` cell names the columns that the processor read, then those that it made:

    messages=0c1f9a3e system= | input_ids=212:5b7d02aa pixels

A column that was asked for and had no value has no digest. Of those made, only lists of whole numbers have one, after
their length: any other is used as it stands. A third field, `part`, marks one of several rows cut from one.
A digest is the same in every format of `datasets`, and through Parquet.
"""

import posixpath
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

CHECKSUMS_COLUMN = "checksums"
_UNWATCHED = {"id", "source", "split", "length", "encoding", CHECKSUMS_COLUMN}
_UNSEALED = "?"  # before names whose digests are still to come


class WatchedRow(dict[str, Any]):
    """Notes the columns that are asked of it, so that no processor need declare them."""

    __slots__ = ("asked",)

    def __init__(self, row: Mapping[str, Any]) -> None:
        super().__init__(row)
        self.asked: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.asked.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.asked.add(name)
        return super().get(name, default)

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # where a class defines this, `{**row}` and `row.copy()` go through `__getitem__`

    def items(self) -> Any:
        self.asked.update(self)
        return super().items()

    def values(self) -> Any:
        self.asked.update(self)
        return super().values()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def unsealed(asked: Iterable[str], made: Iterable[str], *, part: bool = False) -> str:
    """Return the cell without its digests. `add_checksums` adds them once the row is as it will be stored."""
    return _names(frozenset(asked), frozenset(made), part)


@lru_cache(256)
def _names(asked: frozenset[str], made: frozenset[str], part: bool) -> str:
    read = [name for name in asked - made - _UNWATCHED if isinstance(name, str) and name[:1] not in ("", "_")]
    fields = [" ".join(sorted(map(quote, names))) for names in (read, made)]
    if part:
        fields.append("part")
    return _UNSEALED + " | ".join(fields)


def add_checksums(table: pa.Table) -> pa.Table:
    """Fill in the digests, for all rows that name the same columns at once."""
    if CHECKSUMS_COLUMN not in table.column_names:
        return table
    cells = table[CHECKSUMS_COLUMN].combine_chunks()
    for names in pc.unique(cells.filter(pc.starts_with(cells, _UNSEALED))).to_pylist():
        chosen = pc.equal(cells, names).fill_null(False)
        rows = table if chosen.true_count == len(table) else table.filter(chosen)
        pieces: list[Any] = [pa.repeat("", len(rows))]
        for field, words in enumerate(names[1:].split(" | ")):
            pieces.append(" | " if field else "")
            for place, word in enumerate(words.split()):
                name = unquote(word)
                column = rows[name] if name in rows.column_names else pa.nulls(len(rows))
                pieces.append(f" {word}" if place else word)
                if field == 0:
                    pieces += ["=", _digests(column)]
                elif field == 1 and _holds_whole_numbers(column.type):
                    lengths = pc.list_value_length(column).fill_null(0).cast(pa.string())
                    pieces += ["=", lengths, ":", _digests(column)]
        joined = pc.binary_join_element_wise(*pieces, "")
        cells = pc.replace_with_mask(cells, chosen, pa.chunked_array(joined).combine_chunks())
    place = table.column_names.index(CHECKSUMS_COLUMN)
    return table.set_column(place, table.field(place), cells)


def add_row_checksums(row: dict[str, Any]) -> dict[str, Any]:
    """Fill in the digests of a row that is in no table."""
    names = row.get(CHECKSUMS_COLUMN) or ""
    if not names.startswith(_UNSEALED):
        return row
    read, made, *part = (field.split() for field in names[1:].split(" | "))
    read = [f"{word}={checksum(row.get(unquote(word)))}" for word in read]
    for place, word in enumerate(made):
        cell = row[unquote(word)]
        if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "iub":
            made[place] = f"{word}={len(cell)}:{checksum(cell)}"
    return row | {CHECKSUMS_COLUMN: " | ".join(map(" ".join, (read, made, *part)))}


def with_new_digests(cell: str, changed: Mapping[str, Any]) -> str:
    """Return the cell for a row whose `changed` columns still agree. An edit of any other stays in sight."""
    fields = [field.split() for field in cell.split(" | ")]
    for field, words in enumerate(fields[:2]):
        for place, word in enumerate(words):
            quoted, has_digest, _ = word.partition("=")
            name = unquote(quoted)
            if has_digest and name in changed:
                length = f"{len(changed[name])}:" if field else ""
                words[place] = f"{quoted}={length}{checksum(changed[name])}"
    return " | ".join(map(" ".join, fields))


class Edits(NamedTuple):
    """What has become of a processed row. A column that was removed does not count as edited."""

    read: list[str]  # by the processor
    made: dict[str, int | None]  # with the length that each had
    edited: list[str]
    is_part: bool

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Edits":
        cell = row.get(CHECKSUMS_COLUMN)
        if not cell:
            return cls([], {}, [], False)
        read, made, edited = [], {}, []
        fields = cell.split(" | ")
        for word in fields[0].split():
            name, _, stored = word.partition("=")
            name = unquote(name)
            read.append(name)
            if name in row and checksum(row[name]) != stored and checksum(row[name], linked=True) != stored:
                edited.append(name)
        for word in fields[1].split():
            name, _, stored = word.partition("=")
            length, _, stored = stored.partition(":")
            name = unquote(name)
            made[name] = int(length) if length else None
            if length and row.get(name) is not None and checksum(row[name]) != stored:
                edited.append(name)
        return cls(read, made, edited, len(fields) > 2)

    @property
    def of_plain_columns(self) -> list[str]:
        return [name for name in self.edited if name in self.read]


def checksum(cell: Any, *, linked: bool = False) -> str:
    """Return eight hex digits, or none for no value. With `linked`, a media file goes by its name: a push embeds it.

    >>> checksum([1, 2]) == checksum(np.array([1, 2], np.int8)) != checksum([2, 1])
    True
    """
    content = _content(cell, linked)
    return "" if content is None else f"{xxh3_64_intdigest(content) & 0xFFFFFFFF:08x}"


def _content(cell: Any, linked: bool) -> Any:
    if isinstance(cell, str):
        return cell.encode(errors="surrogatepass")
    if isinstance(cell, np.ndarray) and cell.dtype.kind in "iub":
        return cell.astype("<u4", order="C")
    if cell is None:
        return None
    if isinstance(cell, bytes | bytearray):
        return cell.rstrip(b"\0")  # as NumPy's strings do
    if isinstance(cell, Mapping):
        if cell.keys() == {"bytes", "path"}:
            by_name = cell["path"] and (linked or not cell["bytes"])
            return _content(posixpath.basename(cell["path"]) if by_name else cell["bytes"], linked)
        parts = ((name, checksum(cell[name], linked=linked)) for name in sorted(cell))
        return " ".join(f"{name}={part}" for name, part in parts if part).encode()
    if isinstance(cell, Real | np.bool_):
        return None if cell != cell else _numbers(np.array([cell]))  # NumPy's format has NaN for null
    if hasattr(cell, "numpy"):  # a tensor
        return _content(cell.detach().cpu().numpy(), linked)
    if isinstance(cell, np.ndarray) and not cell.ndim:
        return _content(cell.item(), linked)
    if isinstance(cell, list | tuple | np.ndarray):
        if len(cell) and isinstance(cell[0], Real | np.bool_):
            array = np.asarray(cell)
            if array.dtype.kind in "iubf":
                return _numbers(array)
        return " ".join(checksum(each, linked=linked) for each in cell).encode()
    return cell.tobytes() if hasattr(cell, "tobytes") else str(cell).encode()  # a picture, a date


def _numbers(array: np.ndarray) -> np.ndarray:
    """Return numbers in one form. Formats narrow floats, and make floats of whole numbers beside a null."""
    if array.dtype.kind != "f":
        return array.astype("<u4")
    with np.errstate(all="ignore"):
        array = array.astype("<f4")
        whole = array.astype(np.int64)
    return whole.astype("<u4") if (whole == array).all() else array


def _digests(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Return `checksum` of each cell. A genome has millions of them, so text and ids are hashed where they lie."""
    is_text = pa.types.is_string(column.type)
    if column.null_count or not (is_text or _holds_whole_numbers(column.type)):
        return pa.array(map(checksum, column.to_pylist()), pa.string())
    hashes: list[int] = []
    for chunk in pa.chunked_array(column).chunks:
        if is_text:
            ends = np.frombuffer(chunk.buffers()[1], np.int32, len(chunk) + 1, 4 * chunk.offset)
            content = memoryview(chunk.buffers()[2] or b"")
        else:
            ends = chunk.offsets.to_numpy() - chunk.offsets[0].as_py()
            content = memoryview(chunk.flatten().to_numpy(zero_copy_only=False).astype("<u4"))
        edges = ends.tolist()
        hashes += map(xxh3_64_intdigest, map(content.__getitem__, map(slice, edges, edges[1:])))
    digits = np.array(hashes, np.uint64).astype(">u4").tobytes().hex().encode()
    return pa.array(np.frombuffer(digits, "S8")).cast(pa.string())


def _holds_whole_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) and (pa.types.is_integer(kind.value_type) or pa.types.is_boolean(kind.value_type))
