"""A `Dataset`, a stream or a list of rows as a table that every layout reads as it reads a Parquet file."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import PIL.Image
import pyarrow as pa
from datasets import Audio, Dataset, Features, Image, IterableDataset

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.class_labels import Classes, as_names, column_classes, with_classes
from polycorpus.errors import BadRecord
from polycorpus.media.audio import encode_wav, read_audio
from polycorpus.media.image import all_frames, read_image
from polycorpus.protocol import Row

RowData: TypeAlias = Dataset | IterableDataset | Sequence[Mapping[str, Any]]
_BATCH_BYTES = 2**24
_BATCH_ROWS = 1024
_RATE_COLUMN = "sampling_rate"
_STREAM_BATCH_ROWS = 16
_PLAIN_TYPES = (str, int, float, bool, bytes, type(None))


class Names(NamedTuple):
    names: list[str]


class RowBatch(NamedTuple):
    """The part of `pyarrow.RecordBatch` that the table reader uses. Its cells need have no common Arrow type."""

    schema: Names
    columns: list[list[Any]]
    num_rows: int

    def rename_columns(self, names: list[str]) -> "RowBatch":
        return self._replace(schema=Names(names))

    def with_class_names(self, classes: Mapping[str, Classes]) -> "RowBatch":
        """Return the batch with numbers that know their names in the columns that have classes."""
        columns = [
            [with_classes(cell, classes[name]) for cell in cells] if name in classes else cells
            for name, cells in zip(self.schema.names, self.columns, strict=True)
        ]
        return self._replace(columns=columns)

    def to_pylist(self) -> list[Row]:
        if not self.columns:
            return [{} for _ in range(self.num_rows)]
        return [dict(zip(self.schema.names, cells, strict=True)) for cells in zip(*self.columns, strict=True)]


@dataclass
class MemoryRows:
    """The rows of a `MemoryTable`. Records take their table to workers, so `data` is left out of a pickle."""

    data: RowData
    names: list[str]
    features: Features | None  # a list of rows has none
    as_they_are: Set[str] = frozenset()  # the columns that no layout reads, whose cells are not converted
    sound_columns: Set[str] = frozenset()  # where an array of floats is a clip
    sample_rate: int | None = None  # of such a clip, unless its row has a `sampling_rate`
    tensor_columns: Set[str] = frozenset()  # whose cells keep their types, which lists would lose
    files: dict[int, Row] = field(default_factory=dict)  # a list's decoded media as files, by the `id` of each object

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"data": (), "files": {}}

    def batches(self, choose: Callable[[list[str]], list[str]]) -> Iterator[RowBatch]:
        """Yield the columns that `choose` picks, with each cell as a Parquet file would hold it."""
        names = choose(list(self.names))
        converted = [name not in self.as_they_are and self._may_need_converting(name) for name in names]
        classes = column_classes(self.features or {})
        for count, batch in self._rated_batches(names):
            columns = [
                [self._stored(cell, name) for cell in batch[name]] if is_converted else batch[name]
                for name, is_converted in zip(names, converted, strict=True)
            ]
            rows = RowBatch(Names(names), columns, count).with_class_names(classes)
            if "split" in classes and "split" in names:  # which processed rows have as text
                position = names.index("split")
                rows.columns[position] = [as_names(cell) for cell in rows.columns[position]]
            yield rows

    def first_row(self) -> Row:
        """Return the first row as the layouts would get it, or a row of nulls if there is none."""
        for _, batch in self._rated_batches(self.names, size=1):
            return {name: self._stored(batch[name][0], name) for name in self.names}
        return dict.fromkeys(self.names)

    def _rated_batches(
        self, names: list[str], size: int | None = None
    ) -> Iterator[tuple[int, Mapping[str, list[Any]]]]:
        """Yield the batches, with bare samples paired with the `sampling_rate` of their row."""
        sounds = self.sound_columns & set(names)
        if _RATE_COLUMN not in self.names or not sounds:
            yield from self._batches(names, size)
            return
        for count, batch in self._batches(list(dict.fromkeys([*names, _RATE_COLUMN])), size):
            rated = {name: list(map(self._with_rate, batch[name], batch[_RATE_COLUMN])) for name in sounds}
            yield count, {**batch, **rated}

    def _with_rate(self, cell: Any, rate: int | None) -> Any:
        if not rate or not _is_samples(cell):
            return cell
        try:
            return self._file(cell, lambda array: _sound_file({"array": array, "sampling_rate": rate}))
        except BadRecord:  # the layout finds no file in it, and reports that
            return None

    def _batches(self, names: list[str], size: int | None = None) -> Iterator[tuple[int, Mapping[str, list[Any]]]]:
        data = self.data
        if isinstance(data, Dataset):
            row_bytes = max(data.data.nbytes // max(data.data.num_rows, 1), 1)
            size = size or min(max(_BATCH_BYTES // row_bytes, 1), _BATCH_ROWS)
            for table in data.with_format("arrow").iter(size):
                yield len(table), table.select(names).to_pydict()
        elif isinstance(data, IterableDataset):
            for batch in data.iter(size or _STREAM_BATCH_ROWS):
                count = len(next(iter(batch.values())))
                yield count, {name: batch.get(name, [None] * count) for name in names}
        else:
            size = size or _STREAM_BATCH_ROWS
            for first in range(0, len(data), size):
                rows = data[first : first + size]
                yield len(rows), {name: [row.get(name) for row in rows] for name in names}

    def _may_need_converting(self, name: str) -> bool:
        """Arrow holds files already, except where it holds bare samples."""
        if not isinstance(self.data, Dataset):
            return True
        return _has_floats(self.data.data.schema.field(name).type)

    def _stored(self, cell: Any, name: str) -> Any:
        """Return a cell as plain Python values, with any decoded sound or picture as a lossless file."""
        if isinstance(cell, _PLAIN_TYPES) or name in self.tensor_columns:
            return cell
        try:
            if isinstance(cell, PIL.Image.Image) or _is_pixels(cell):
                return self._file(cell, _picture_file)
            if hasattr(cell, "get_all_samples") or (isinstance(cell, Mapping) and cell.get("array") is not None):
                return self._file(cell, _sound_file)
            if name in self.sound_columns and self.sample_rate and _is_samples(cell):
                return self._file(cell, lambda array: _sound_file({"array": array, "sampling_rate": self.sample_rate}))
        except BadRecord:  # the layout finds no file in it, and reports that
            return None
        if isinstance(cell, Mapping):
            return {key: self._stored(value, key) for key, value in cell.items()}
        if isinstance(cell, list | tuple):
            return [self._stored(each, name) for each in cell]
        if isinstance(cell, os.PathLike):
            return os.fspath(cell)
        if isinstance(cell, np.ndarray) and cell.dtype == object:
            return [self._stored(each, name) for each in cell]
        if hasattr(cell, "tolist"):
            return cell.tolist()
        return cell

    def _file(self, cell: Any, encode: Callable[[Any], Row]) -> Row:
        """Return decoded media as a file. A list is read several times, and keeps its objects alive meanwhile."""
        if not isinstance(self.data, Sequence):
            return encode(cell)
        if id(cell) not in self.files:
            self.files[id(cell)] = encode(cell)
        return self.files[id(cell)]


@dataclass(slots=True, eq=False)
class MemoryTable(File):
    """Stands for a Parquet file in the working folder, against which any paths in its rows are resolved."""

    rows: MemoryRows | None = None


def undecoded_stream(stream: IterableDataset) -> IterableDataset:
    """Return the stream with plain Python cells, and its media as files where it can give them so."""
    stream = stream.with_format(None)
    media = [media_feature(feature) for feature in (stream.features or {}).values()]
    return stream.decode(False) if any(feature and feature.decode for feature in media) else stream


def media_feature(feature: Any) -> Audio | Image | None:
    """Return the `Audio` or `Image` that a column holds, alone or in a list."""
    inner = getattr(feature, "feature", feature)
    return inner if isinstance(inner, Audio | Image) else None


def _has_floats(kind: pa.DataType) -> bool:
    """Return whether a type has a list of floats anywhere inside it."""
    children = [kind.field(number).type for number in range(kind.num_fields)]
    is_list = not pa.types.is_struct(kind)
    return any((is_list and pa.types.is_floating(child)) or _has_floats(child) for child in children)


def _is_pixels(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype == np.uint8 and cell.ndim in (2, 3)


def _is_samples(cell: Any) -> bool:
    if isinstance(cell, list):
        return bool(cell) and isinstance(cell[0], float)
    return getattr(cell, "ndim", None) == 1 and "float" in str(cell.dtype)


def _sound_file(cell: Any) -> Row:
    return {"bytes": encode_wav(read_audio(cell)), "path": None}


def _picture_file(cell: Any) -> Row:
    frames = all_frames(cell) if isinstance(cell, PIL.Image.Image) else None
    if frames is not None:
        return {"bytes": frames, "path": None}
    content = io.BytesIO()
    read_image(cell).save(content, "PNG", compress_level=0)
    return {"bytes": content.getvalue(), "path": None}
