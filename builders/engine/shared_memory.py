"""Passing records to workers, and tables back. Done the usual way, that costs as much as converting simple records."""

import dataclasses
import io
import mmap
import pickle
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

import pyarrow as pa

_SMALLEST = 2**18  # bytes
_LARGEST = 2**26  # a song of four minutes fits


def pack(chunk: list[Any]) -> bytes:
    """For `pickle.loads`."""
    with io.BytesIO() as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(chunk)
        return file.getvalue()


class _Pickler(pickle.Pickler):
    """Saves a plain dataclass as a call of its constructor, which is several times quicker than its state."""

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        arguments = _arguments_of(kind)
        return NotImplemented if arguments is None else (kind, arguments(value))


@cache
def _arguments_of(kind: Any) -> Callable[[Any], tuple[Any, ...]] | None:
    if not (dataclasses.is_dataclass(kind) and "__slots__" in vars(kind)) or hasattr(kind, "__post_init__"):
        return None
    fields = dataclasses.fields(kind)
    is_plain = len(fields) > 1 and all(field.init and not field.kw_only for field in fields)
    return attrgetter(*(field.name for field in fields)) if is_plain else None


class Slot:
    """Shared memory for one chunk and then its table, made before the fork. Only the pages that are used take room."""

    def __init__(self) -> None:
        self._memory = pa.py_buffer(mmap.mmap(-1, _LARGEST))

    def send(self, chunk: list[Any]) -> bytes | None:
        """None, or the bytes for the pipe if the chunk does not fit. `receive` takes either."""
        try:
            _Pickler(pa.FixedSizeBufferWriter(self._memory), pickle.HIGHEST_PROTOCOL).dump(chunk)
        except OSError:
            return pack(chunk)
        return None

    def receive(self, packed: bytes | None) -> list[Any]:
        return pickle.loads(self._memory if packed is None else packed)

    def put(self, table: pa.Table) -> bool:
        """False for a table that must go through the pipe."""
        if table.get_total_buffer_size() < _SMALLEST:
            return False
        try:
            with pa.ipc.new_stream(pa.FixedSizeBufferWriter(self._memory), table.schema) as stream:
                stream.write_table(table)
        except OSError:  # it does not fit
            return False
        return True

    def view(self) -> pa.Table:
        """Valid until the next `put`."""
        return pa.ipc.open_stream(self._memory).read_all()
