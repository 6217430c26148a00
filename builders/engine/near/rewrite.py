"""Carrying out the verdicts on the files that a build has written. A split that does not change is not touched."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from polycorpus.builders.engine.near.verdicts import Verdicts
from polycorpus.builders.engine.writer import SplitWriter


class _WrittenSplit:
    """The rows of a split as they were first written."""

    def __init__(self, file: pa.NativeFile, counts: np.ndarray) -> None:
        """`counts` has the rows that each record of the corpus has in this split."""
        self._batches = list(pa.ipc.open_stream(file))
        self._batch_starts = [0, *accumulate(map(len, self._batches))]
        self._record_starts = np.concatenate([[0], np.cumsum(counts)])

    def rows(self, first_record: int, end_record: int) -> Iterator[pa.Table]:
        """Yield the rows of a range of records."""
        start, end = int(self._record_starts[first_record]), int(self._record_starts[end_record])
        while start < end:
            number = bisect_right(self._batch_starts, start) - 1
            part = self._batches[number].slice(start - self._batch_starts[number], end - start)
            start += len(part)
            yield pa.Table.from_batches([part])


def rewrite_splits(writers: dict[str, SplitWriter], records: np.ndarray, verdicts: Verdicts) -> None:
    """Replace the finished writers of the splits that change. Rows stay in the corpus's order.

    Args:
        writers: In the order in which the splits are numbered.
        records: The split and the count of rows with which each record was written.
        verdicts: What becomes of each record.
    """
    names, old, new = list(writers), records["split"], verdicts.splits
    changes = (old != new) & (records["rows"] > 0)
    changes[[*verdicts.lost_records, *verdicts.lost_rows]] = True
    affected = np.union1d(old[changes], new[changes]).tolist()
    old_paths: list[Path] = []
    with ExitStack() as stack:
        written = {}
        for split in affected:
            path = writers[names[split]].path
            old_paths.append(path.replace(path.with_suffix(".whole")))
            file = stack.enter_context(pa.memory_map(str(old_paths[-1])))
            written[split] = _WrittenSplit(file, np.where(old == split, records["rows"], 0))
        for split in affected:
            name = names[split]
            writer = writers[name] = SplitWriter(writers[name].path, writers[name].schema)
            stack.callback(writer.sink.close)
            done = 0  # records
            for record in np.flatnonzero(changes & ((old == split) | (new == split))).tolist():
                for table in written[split].rows(done, record):
                    writer.write(table)
                done = record + 1
                if new[record] != split or record in verdicts.lost_records:
                    continue
                lost_ids = {skip.source for skip in verdicts.lost_rows.get(record, ())}
                for table in written[old[record]].rows(record, done):
                    table = _without_ids(table, lost_ids)
                    if len(table):
                        writer.write(table if old[record] == split else _in_split(table, name))
            for table in written[split].rows(done, len(records)):
                writer.write(table)
            writer.finish()
        written.clear()
    for path in old_paths:
        path.unlink()


def _without_ids(table: pa.Table, ids: set[str]) -> pa.Table:
    """Return the table without these rows, and without the parts into which a processor has cut them."""
    if not ids:
        return table
    return table.filter([id not in ids and id.rpartition("#")[0] not in ids for id in table["id"].to_pylist()])


def _in_split(table: pa.Table, split: str) -> pa.Table:
    return table.set_column(table.schema.get_field_index("split"), "split", pa.repeat(split, len(table)))
