"""The predictions made so far, in a hidden folder beside the output, from which an interrupted command goes on."""

import json
import math
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from polycorpus.errors import CorpusError
from polycorpus.protocol import Row


class Entry(NamedTuple):
    """One row's result."""

    split: str
    columns: Row  # as JSON has them
    problem: str | None
    file: str | None  # the name in the journal's folder of the file that is its prediction


class Journal:
    """A line of JSON for each row, written as soon as it is known. A last line that was cut off is dropped.

    Args:
        folder: Where it is kept.
        key: A digest of all that decides the predictions. A journal with another key is thrown away.
    """

    def __init__(self, folder: Path, key: str) -> None:
        self.folder = folder
        self.done: Counter[str] = Counter()  # rows of each split
        self._path = folder / f"{key}.jsonl"
        self._lock = FileLock(folder / "lock", timeout=0)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise CorpusError(f"Another command is writing the same predictions, in {self.folder}.") from None
        if not self._path.exists():
            for stale in set(self.folder.iterdir()) - {Path(self._lock.lock_file)}:
                stale.unlink()
        self._file = self._path.open("a+b")
        self._file.truncate(self._count_whole_lines())
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
        self._lock.release()

    def add(self, split: str, columns: Row, problem: str | None) -> None:
        """Note a row's result. A prediction that is a file is written first, so that a noted one is whole."""
        name = None
        prediction = columns["prediction"]
        if isinstance(prediction, Mapping) and isinstance(prediction.get("bytes"), bytes):
            name = f"{self.done.total()}.part"
            (self.folder / name).write_bytes(prediction["bytes"])
            columns = columns | {"prediction": None}
        self._file.write(json.dumps(Entry(split, _as_json(columns), problem, name)).encode() + b"\n")
        self._file.flush()
        self.done[split] += 1

    def __iter__(self) -> Iterator[Entry]:
        with self._path.open("rb") as lines:
            for line in lines:
                yield Entry(*json.loads(line))

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _count_whole_lines(self) -> int:
        """Fill in `done`, and return the bytes of the entries that are whole."""
        size = 0
        self._file.seek(0)
        for line in self._file:
            try:
                entry = Entry(*json.loads(line))
            except ValueError:
                break
            if not line.endswith(b"\n") or (entry.file and not (self.folder / entry.file).exists()):
                break
            self.done[entry.split] += 1
            size += len(line)
        return size


def _as_json(cell: Any) -> Any:
    """Return a cell as JSON can hold it. NaN and raw bytes become None, and a date becomes text."""
    if isinstance(cell, Mapping):
        return {str(name): _as_json(value) for name, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_as_json(value) for value in cell]
    if isinstance(cell, bytes) or (isinstance(cell, float) and not math.isfinite(cell)):
        return None
    return cell if isinstance(cell, str | int | float | None) else str(cell)
