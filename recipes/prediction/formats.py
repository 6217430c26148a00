"""Writing predictions as JSON Lines, CSV, Parquet, FASTA or SRT. Each writer holds only a few rows at a time."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from polycorpus.errors import CorpusError
from polycorpus.protocol import Row

Rows = Callable[[], Iterator[Row]]  # a writer may read them twice

_ROWS_A_GROUP = 1000
_FASTA_WIDTH = 80
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_jsonl(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows())


def write_csv(path: Path, rows: Rows, delimiter: str = ",") -> None:
    """Write a column for each entry of a dict, such as `probabilities.promoter`, and a list as JSON."""
    keys: dict[str, dict[str, None]] = {}  # of each column's dicts
    for row in rows():
        for name, cell in row.items():
            keys.setdefault(name, {}).update(dict.fromkeys(cell) if isinstance(cell, Mapping) else {})
    columns = [(name, key) for name, own in keys.items() for key in own or [None]]
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter=delimiter)
        table.writerow(_csv_cell(name if key is None else f"{name}.{key}") for name, key in columns)
        for row in rows():
            cells = (row.get(name) if key is None else (row.get(name) or {}).get(key) for name, key in columns)
            table.writerow(map(_csv_cell, cells))


def _csv_cell(cell: Any) -> Any:
    """Return a cell that a spreadsheet shows as it is: text that would be run as a formula gets a quote in front.

    >>> [_csv_cell(cell) for cell in ("=1+1", "- Hello.", "-", "-3", -3, ["é"])]
    ["'=1+1", "'- Hello.", '-', '-3', -3, '["é"]']
    """
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and cell[1:].strip("0123456789."):
        return f"'{cell}"
    return cell


def write_parquet(path: Path, rows: Rows) -> None:
    def groups() -> Iterator[list[Row]]:
        remaining = rows()
        while group := list(islice(remaining, _ROWS_A_GROUP)):
            yield group

    schema = pa.schema([])
    try:
        for group in groups():
            schema = pa.unify_schemas([schema, pa.Table.from_pylist(group).schema], promote_options="permissive")
        with pq.ParquetWriter(path, schema) as writer:
            for group in groups():
                writer.write_table(pa.Table.from_pylist(group, schema))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise CorpusError(f"Parquet needs one type in each column ({error}). Write a .jsonl file.") from error


def write_fasta(path: Path, rows: Rows) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows():
            bases = row["prediction"]
            if bases is not None:
                file.write(f">{' '.join(row['id'].split())}\n")
                file.writelines(bases[at : at + _FASTA_WIDTH] + "\n" for at in range(0, len(bases), _FASTA_WIDTH))


def subtitles(segments: Iterable[Mapping[str, Any]]) -> str:
    r"""Return timed text as SRT.

    >>> subtitles([{"start": 3599.9996, "end": 3601.5, "text": "Hello.\n\nA --> B"}])
    '1\n01:00:00,000 --> 01:00:01,500\nHello. A -> B\n\n'
    """
    cues = []
    for number, segment in enumerate(segments, 1):
        text = re.sub("--+>", "->", " ".join(segment["text"].split()))  # a blank line or an arrow would start a cue
        cues.append(f"{number}\n{_clock(segment['start'])} --> {_clock(segment['end'])}\n{text}\n\n")
    return "".join(cues)


def _clock(seconds: float) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02},{milliseconds:03}"


TABLE_WRITERS: dict[str, Callable[[Path, Rows], None]] = {
    ".jsonl": write_jsonl,
    ".csv": write_csv,
    ".tsv": partial(write_csv, delimiter="\t"),
    ".parquet": write_parquet,
}
FASTA_SUFFIXES = (".fa", ".fasta", ".fna")
