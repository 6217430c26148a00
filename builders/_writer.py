"""One split's Arrow file."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

_BATCH_BYTES = 2**24
_BATCH_PIECES = 1000


class SplitWriter:
    """Appends rows in batches of bounded size, and remembers each row's group draw in case one group has to move."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.path, self.schema = path, schema
        self.rows = 0
        self._sink = pa.OSFile(str(path), "wb")
        self._stream = pa.ipc.new_stream(self._sink, schema)
        self._pending: list[pa.Table] = []
        self._pending_bytes = 0
        self._draws, self._counts = array("d"), array("q")

    def write(self, table: pa.Table, draw: float | None = None) -> None:
        self.rows += table.num_rows
        self._draws.append(np.nan if draw is None else draw)
        self._counts.append(table.num_rows)
        self._pending.append(table)
        self._pending_bytes += table.nbytes
        if self._pending_bytes >= _BATCH_BYTES or len(self._pending) >= _BATCH_PIECES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._stream.close()
        self.release()

    def release(self) -> None:
        self._sink.close()

    def draws(self) -> np.ndarray:
        """For each row; NaN where no draw placed it."""
        return np.repeat(self._draws, self._counts)

    def read_back(self) -> Iterator[pa.Table]:
        with pa.OSFile(str(self.path)) as file:
            yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))

    def _flush(self) -> None:
        if self._pending:
            self._stream.write_table(pa.concat_tables(self._pending).combine_chunks())
            self._pending, self._pending_bytes = [], 0
