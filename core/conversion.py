"""What `process` does to a row, wherever the row is held."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets import Value

from polycorpus.errors import BadRecord, CorpusError, TransientError
from polycorpus.media.audio import read_audio
from polycorpus.media.audio_frames import to_float
from polycorpus.media.levels import Levels, measure_levels
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor, encode_each, processed_features, processed_rows
from polycorpus.reports import Skip
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits, WatchedRow, unsealed
from polycorpus.rows.latents import TENSORS

# What processors made before rows had `checksums` to name it.
_MADE_IN_VERSION_1 = (
    *("input_ids", "codes", "frame_types", "token_types", "pixels", "bar_starts", "notes_left_out"),
    *("soft_masked", "unknown", "audio", "num_samples", "gain", *TENSORS),
)
_SOUND = ("audio", "audios")  # which a build leaves out, unless the processor stores it


@dataclass
class Conversion:
    processor: RowProcessor
    stamp: str
    split: str  # for rows that name none
    declared: frozenset[str]
    added: dict[str, Any]  # features
    dropped: frozenset[str]

    @classmethod
    def of(cls, processor: RowProcessor, first: Mapping[str, Any], split: str) -> "Conversion":
        added, has_sound = processed_features(processor), not {"speech", "music"}.isdisjoint(processor.kinds)
        dropped = {*_made(first), *(_SOUND if has_sound else ())} - added.keys()
        if "audios" in dropped and "audios" in first:
            added = {name: Value("float32") for name in Levels._fields} | added
        return cls(processor, processor.stamp(), split, frozenset(processor.features()), added, frozenset(dropped))

    def columns(self, plain: Iterable[str]) -> list[str]:
        names = dict.fromkeys(["id", "source", "split", *plain, *self.added])
        return [name for name in names if name not in self.dropped and name != "left_out"]

    def __call__(self, rows: Sequence[Row], numbers: Iterable[int]) -> tuple[list[Row], list[Skip]]:
        """The processed rows, with their checksums still to be sealed."""
        rows = [self._named(row, number) for row, number in zip(rows, numbers, strict=True)]
        plain = {place: _plain(row) for place, row in enumerate(rows) if not self._stands(row)}
        outputs: list[Any] = []
        waiting, size = list(plain.values()), self.processor.batch_size
        for first in range(0, len(waiting), size):
            batch = waiting[first : first + size]
            outputs += encode_each(self.processor.encode_rows, batch, type(self.processor).__name__)
        encoded = dict(zip(plain, outputs, strict=True))
        done: list[Row] = []
        skips: list[Skip] = []
        for place, row in enumerate(rows):
            output, source = encoded.get(place), str(row["source"] or row["id"])
            if isinstance(output, TransientError):  # or the skip would be cached for good
                raise output.at(source)
            if row.get(STAMP_COLUMN) is not None and not _is_one_row(output):
                done.append(self._as_it_is(row, output))
            elif isinstance(output, BadRecord):
                skips.append(Skip(source, output.reason, f"{output.detail} (row {row['id']})".lstrip()))
            else:
                done += (parts := self._finished(plain[place], output))
                faults = (fault for part in parts for fault in part.get("left_out") or ())
                skips += [Skip(source, fault.reason, fault.detail, False) for fault in faults]
        return done, skips

    def _named(self, row: Row, number: int) -> Row:
        name = number if row.get("id") is None else row["id"]
        return {"source": "", "split": self.split, **row, "id": str(name)}

    def _stands(self, row: Row) -> bool:
        """Encoding a part would give the whole, and encoding over tokens that were edited would undo the edit."""
        edits = Edits.of(row)
        return edits.is_part or (bool(edits.edited) and not edits.of_plain_columns)

    def _as_it_is(self, row: Row, output: Any) -> Row:
        """A processed row that cannot be encoded anew, unless it is out of date."""
        edits = Edits.of(row)
        if edits.of_plain_columns:
            problem = f"was processed before its {' and '.join(edits.of_plain_columns)} changed"
        elif row[STAMP_COLUMN] != self.stamp or any(name not in row for name in self.declared):
            problem = f"was made by another processor ({row[STAMP_COLUMN]})"
        else:
            return row | ({"length": len(row["input_ids"])} if "input_ids" in edits.edited else {})
        why = output if isinstance(output, BadRecord) else "its tokens were cut or edited"
        raise CorpusError(
            f"Row {row['id']!r} {problem}, and cannot be processed again ({why}). "
            "Load the rows without a processor, edit them, and give those to polycorpus.process."
        )

    def _finished(self, plain: WatchedRow, output: Any) -> list[Row]:
        asked = set(plain.asked)
        rows = processed_rows(self.processor, self.declared, self.stamp, plain, output)
        for row in rows:
            row[CHECKSUMS_COLUMN] = unsealed(asked, self.declared, part=len(rows) > 1)
            if Levels._fields[0] in self.added:  # silence and clipping cannot be seen in codes
                levels = [measure_levels(_samples(clip)) for clip in row.get("audios") or () if clip is not None]
                row["peak"] = min((each.peak for each in levels), default=None)
                row["clipped"] = max((each.clipped for each in levels), default=None)
            for name in self.dropped:
                row.pop(name, None)
        return rows


def _samples(clip: Any) -> np.ndarray:
    """A processor also takes bare samples, at its own rate."""
    is_bare = isinstance(clip, list) or hasattr(clip, "__array__")
    return np.atleast_2d(to_float(np.asarray(clip))) if is_bare else read_audio(clip).samples


def _made(row: Mapping[str, Any]) -> Iterable[str]:
    if row.get(STAMP_COLUMN) is None:
        return ()
    return Edits.of(row).made if row.get(CHECKSUMS_COLUMN) else _MADE_IN_VERSION_1


def _plain(row: Row) -> WatchedRow:
    made = {*_made(row), STAMP_COLUMN, CHECKSUMS_COLUMN}
    return WatchedRow({name: cell for name, cell in row.items() if name not in made})


def _is_one_row(output: Any) -> bool:
    return isinstance(output, Mapping) or (isinstance(output, Sequence) and len(output) == 1)
