"""Passing a large table from a forked worker to its parent through shared memory: a pipe copies it many times."""

import mmap

import pyarrow as pa

_SMALLEST = 2**18  # bytes
_LARGEST = 2**26  # a song of four minutes fits


class Slot:
    """Room for one table, made before the fork. Only the pages that are used take memory."""

    def __init__(self) -> None:
        self._memory = pa.py_buffer(mmap.mmap(-1, _LARGEST))

    def put(self, table: pa.Table) -> int:
        """The size to give to `take`; 0 for a table that must go the usual way."""
        if table.get_total_buffer_size() < _SMALLEST:
            return 0
        sink = pa.FixedSizeBufferWriter(self._memory)
        try:
            with pa.ipc.new_stream(sink, table.schema) as stream:
                stream.write_table(table)
        except OSError:  # it does not fit
            return 0
        return sink.tell()

    def take(self, size: int) -> pa.Table:
        """A copy, which leaves the slot free."""
        copy = pa.allocate_buffer(size)
        pa.FixedSizeBufferWriter(copy).write(self._memory[:size])
        return pa.ipc.open_stream(copy).read_all()
