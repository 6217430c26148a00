"""The number that each named speaker had in training, which a saved processor keeps for the next run."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from polycorpus.errors import CorpusError
from polycorpus.processors.base import Checkpoint
from polycorpus.rows.speech import speaker_number

_FILE = "speakers.json"


def voices_after(known: dict[str, int], rows: Any) -> dict[str, int]:
    """Return the speakers that a model knows once it has trained on `rows`.

    Raises a `CorpusError` if the rows give a known speaker another number.
    """
    found = _voices_in(rows)
    moved = [name for name, number in found.items() if known.get(name, number) != number]
    if moved:
        new = [name for name in found if name not in known]
        numbers = {name: known[name] for name in found if name in known}
        numbers |= {name: max(known.values()) + count for count, name in enumerate(new, 1)}
        raise CorpusError(
            f"The model knows {moved[0]} as speaker {known[moved[0]]}, but these rows have {found[moved[0]]}, so "
            f"voices would be trained over each other. Pass speakers={json.dumps(numbers)} (--speakers)."
        )
    return {name: number for name, number in known.items() if number not in found.values()} | found


def save_voices(voices: dict[str, int], folder: Path) -> None:
    if voices:
        (folder / _FILE).write_text(json.dumps(voices, indent=2, ensure_ascii=False), encoding="utf-8")


def load_voices(checkpoint: Checkpoint) -> dict[str, int]:
    path = checkpoint.file(_FILE)
    return {} if path is None else json.loads(Path(path).read_text(encoding="utf-8"))


def _voices_in(rows: Any) -> dict[str, int]:
    """Return the named speakers of a cached dataset. A stream would have to be read to its end."""
    if not isinstance(rows, Dataset) or not {"speakers", "messages"} <= set(rows.column_names):
        return {}
    voices = {}
    for table in rows.select_columns(["speakers", "messages"]).with_format("arrow").iter(10_000):
        names, roles = _flattened(table["speakers"]), pc.struct_field(_flattened(table["messages"]), "role")
        for name, role in set(zip(names.to_pylist(), roles.to_pylist(), strict=False)):
            number = speaker_number(role)
            if name and number is not None and speaker_number(name) is None:
                voices[name] = number
    return dict(sorted(voices.items()))


def _flattened(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the value of each turn, also where the rows are packs."""
    while pa.types.is_list(column.type):
        column = pc.list_flatten(column)
    return column
