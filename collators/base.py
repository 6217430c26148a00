"""The base of every collator: checking rows, processing plain ones, and randomness."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch

from polycorpus.collators.draws import Draws, RunClock
from polycorpus.errors import BadRecord, CorpusError, CorpusWarning, OptionError
from polycorpus.options import checked, options_of
from polycorpus.packing import LENGTHS_COLUMN, unpack
from polycorpus.processors.base import CorpusProcessor
from polycorpus.processors.tokens import fresh_generator
from polycorpus.processors.weight_watch import EditCount
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.registry import encode_plain_row
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits, checksum

Row = Mapping[str, Any]

KEEP_COLUMNS = "With Trainer, set remove_unused_columns=False in TrainingArguments."
_EDIT_FIRST = "Load the rows without a processor, edit them, and then call polycorpus.process(dataset, processor)."


@dataclass(eq=False)
class CorpusCollator:
    """Rows to a batch. A subclass sets `kind` and `processed_columns`, and defines `collate`.

    Its annotated attributes are its arguments, whether or not it is decorated as a dataclass.

    Args:
        processor: The one that made the rows. It also encodes those that are still plain.
    """

    kind: ClassVar[str]  # the builder whose rows it takes
    processed_columns: ClassVar[tuple[str, ...]]  # all that `collate` needs
    plain_columns: ClassVar[tuple[str, ...]] = ()  # a plain row has one of these; with none listed, any row is tried

    processor: CorpusProcessor
    _clock = cast(RunClock | None, None)  # from `ExactResume`

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        options_of(cls)  # before `__init__` is looked up
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field, hint in options_of(type(self)):
            if checked(field, hint, getattr(self, field.name, field.default)) == math.inf:
                raise OptionError(f"{field.name} must be finite.")
        if "processor" in vars(self) and self.kind not in getattr(self.processor, "kinds", ()):
            found = type(self.processor).__name__
            raise OptionError(f"{type(self).__name__} takes the polycorpus processor for {self.kind}, not a {found}.")
        self._before_forking()

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        if isinstance(rows, Mapping) or not len(rows):
            raise OptionError(f"{type(self).__name__} takes a list of one or more rows.")
        self._notice_changed_weights()
        ready = [each for row in rows for member in unpack(row) for each in self.prepare(member)]
        generator = self._clock and self._clock.generator(ready, self.processed_columns)
        return self.collate(ready, Draws(ready, generator or fresh_generator()))

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        """Return the model's inputs.

        Args:
            rows: With the processed columns, as NumPy arrays or as lists. They must not be changed in place.
            draws: The source of every random number.
        """
        raise NotImplementedError

    def process(self, row: Row) -> Sequence[Row]:
        """Return the processed columns of each row that a plain row becomes."""
        return self._encoded(self.processor, row)

    def prepare(self, row: Row) -> list[Row]:
        """Return what `collate` gets for this row: itself if it is processed, and else what `process` makes of it."""
        edits = Edits.of(row)
        if edits.of_plain_columns:
            return self._processed_again(row, edits)
        if edits.edited:
            row = self._with_edited_tokens(row, edits)
        if all(row.get(name) is not None for name in self.processed_columns):
            if "id" not in row:
                ids = row.get("input_ids")
                if ids is not None and len(ids) and np.ndim(ids[0]):
                    raise CorpusError(f"These rows are packs without their `{LENGTHS_COLUMN}`. {KEEP_COLUMNS}")
                self.warn_once(f"These rows have no `id`, so evaluation rows cannot be told apart. {KEEP_COLUMNS}")
            self.check_row(row)
            return [row]
        if self.processor is None or (self.plain_columns and all(row.get(name) is None for name in self.plain_columns)):
            raise self._lacking(row, " or ".join(self.plain_columns[:2]))
        try:
            return [{**row, **columns} for columns in self.process(row)]
        except KeyError as error:
            if self.plain_columns:
                raise
            raise self._lacking(row, str(error)) from error
        except BadRecord as error:
            if row.get(STAMP_COLUMN) is not None:
                lost = ", ".join(name for name in self.processed_columns if row.get(name) is None)
                raise CorpusError(
                    f"Row {row.get('id')!r} has lost {lost}, and cannot be processed again ({error}). {KEEP_COLUMNS}"
                ) from error
            raise error.at(error.source or str(row.get("id", ""))) from error

    def _processed_again(self, row: Row, edits: Edits) -> list[Row]:
        """Return the rows for one whose plain columns were edited after its tokens were made."""
        problem = f"Row {row.get('id')!r} was processed before its {_listed(edits.of_plain_columns)} changed"
        if self.processor is None or edits.is_part:
            raise CorpusError(f"{problem}, and cannot be processed again. {_EDIT_FIRST}")
        plain = {name: cell for name, cell in row.items() if name not in (*edits.made, STAMP_COLUMN, CHECKSUMS_COLUMN)}
        try:
            tokens = [name for name in edits.edited if name in edits.made]
            if tokens:
                fresh = self._encoded(self.processor, plain)[0]
                wrong = [name for name in tokens if checksum(fresh.get(name)) != checksum(row[name])]
                if wrong:
                    raise CorpusError(f"{problem}, and its edited {_listed(wrong)} says otherwise. {_EDIT_FIRST}")
            rows: list[Row] = [{**plain, **columns} for columns in self.process(plain)]
        except (BadRecord, KeyError) as error:
            raise CorpusError(f"{problem}, and cannot be processed again ({error}). {_EDIT_FIRST}") from error
        self.warn_once(
            f"Rows whose {_listed(edits.of_plain_columns)} changed are processed again at every step. "
            "polycorpus.process(dataset, processor) does it once."
        )
        return rows

    def _with_edited_tokens(self, row: Row, edits: Edits) -> Row:
        """Return the row without what was derived from its old tokens. Raise if `collate` would ignore the edit."""
        problem = f"Row {row.get('id')!r} had its {_listed(edits.edited)} edited"
        sources = [name for name in edits.read if name in self.processed_columns]
        if sources:
            raise CorpusError(
                f"{problem}, but {type(self).__name__} works from {_listed(sources)}. Edit that instead, before "
                "polycorpus.process(dataset, processor), or change the tokens in a subclass of the processor."
            )
        resized = {edits.made[name] for name in edits.edited if len(row[name]) != edits.made[name]}
        untouched = {name: length for name, length in edits.made.items() if name not in edits.edited}
        behind = [name for name in self.processed_columns if untouched.get(name) in resized]
        if behind:
            raise CorpusError(f"{problem} to another length, so edit {_listed(behind)} to match. Or: {_EDIT_FIRST}")
        stale = [
            name for name, length in untouched.items() if length is not None and name not in self.processed_columns
        ]
        return {name: cell for name, cell in row.items() if name not in stale}

    def check_row(self, row: Row) -> None:
        """Refuse a processed row that this collator would misread."""
        stamp = row.get(STAMP_COLUMN)
        if stamp is None or self._stamp is None or self._stamp == stamp:
            return
        frozen = None if self.processor is None else self.processor.frozen_part()
        if frozen is not None and stamp in frozen.fitting_stamps(self._stamp):
            return
        theirs, ours = stamp.split(), str(self._stamp).split()
        parts = " and ".join(part.partition("=")[0] for part in ours[1:] if part not in theirs)
        differing = parts if parts and theirs[:1] == ours[:1] else "processor or format version"
        raise CorpusError(
            f"Row {row.get('id')!r} was made with another {differing} ({stamp}) than this collator's ({self._stamp}). "
            "Give the collator the processor that built the rows, or build them again (see polycorpus.process)."
            + ("" if frozen is None else f" Loading other weights into the frozen {frozen.NAME} changes it too.")
        )

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, CorpusWarning, stacklevel=4)

    @cached_property
    def _warned(self) -> set[str]:
        return set()

    @property
    def _stamp(self) -> str | None:
        frozen = None if self.processor is None else self.processor.frozen_part()
        if frozen is None or self._first_stamp is None:
            return self._first_stamp
        return frozen.fitting_stamps(self._first_stamp)[-1]

    @cached_property
    def _first_stamp(self) -> str | None:
        return None if self.processor is None else self.processor.stamp()

    def _notice_changed_weights(self) -> None:
        """Have the stamp follow weights that were loaded in place, into a frozen part of the model or a codec."""
        frozen = None if self.processor is None else self.processor.frozen_part()
        if frozen is not None:
            frozen.notice_changes()
        elif self.processor is not None and self._edit_count.has_risen():
            vars(self).pop("_first_stamp", None)

    @cached_property
    def _edit_count(self) -> EditCount:
        return EditCount(self.processor.models())

    def _before_forking(self) -> None:
        """Take the stamp now: it covers the models' weights, which a forked worker cannot read from a GPU."""
        processor = vars(self).get("processor")
        if isinstance(processor, CorpusProcessor) and processor.on_accelerator():
            self._notice_changed_weights()
            _ = self._stamp

    def _encoded(self, processor: CorpusProcessor, row: Row) -> list[dict[str, Any]]:
        parts, skips = encode_plain_row(self.kind, processor, str(self._stamp), row)
        for skip in skips:
            self.warn_once(f"Part of a row was left out: {skip}.")
        return parts

    def _lacking(self, row: Row, plain: str) -> CorpusError:
        needs = ", ".join(self.processed_columns) + (f", or a plain row with {plain}" if plain else "")
        return CorpusError(f"{type(self).__name__} needs the columns {needs}, but got only {list(row)}. {KEEP_COLUMNS}")

    def __getstate__(self) -> dict[str, Any]:
        """Save a processor's models as bytes, so that a spawned worker gets them on the CPU, wherever they sit."""
        if "_edit_count" in vars(self):
            self._notice_changed_weights()
        state = {name: value for name, value in vars(self).items() if name != "_edit_count"}
        if self.processor is None or not self.processor.models():
            return state
        saved = io.BytesIO()
        torch.save(self.processor, saved)
        return {**state, "processor": saved}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        saved = state.get("processor")
        if isinstance(saved, io.BytesIO):
            saved.seek(0)
            self.processor = torch.load(saved, map_location="cpu", weights_only=False)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(f"`{name}`" for name in names)
