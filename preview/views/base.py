"""How the preview reads one collator's batches. This base serves any batch of tokens; each kind refines it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch

from polycorpus.collators.sequences import SequenceCollator
from polycorpus.digest import digest_bytes
from polycorpus.errors import CorpusError
from polycorpus.families.base import class_name, resolve
from polycorpus.media.levels import Levels
from polycorpus.preview.figures import CONTEXT, PADDING, TRAINED, Figure, Piece, Tokens
from polycorpus.preview.splits import Row
from polycorpus.preview.views.text import text_pieces
from polycorpus.processors.tokens import IGNORE
from polycorpus.registry import FAMILIES
from polycorpus.rows.cells import first_cell

Fault = tuple[str, str]  # a code of `findings.WARNINGS`, and what was found in this row

SILENT_PEAK = 10 ** (-60 / 20)
CLIPPED_SHARE = 0.005


@dataclass
class BatchSequence:
    """One sequence of a collated batch, padding included."""

    batch: Mapping[str, Any]
    index: int
    span: slice
    roles: np.ndarray  # [positions]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.batch[name][self.index, self.span].numpy()

    def real(self, name: str) -> np.ndarray:
        """Return an input's values for this sequence, without its padding."""
        return self[name][self.roles != PADDING]

    @property
    def real_roles(self) -> np.ndarray:
        """The roles, without the padding."""
        return self.roles[self.roles != PADDING]

    def count(self, role: int) -> int:
        """Return how many positions have this role."""
        return int(np.count_nonzero(self.roles == role))

    def padded(self, pieces: list[Piece]) -> list[Piece]:
        """Return the pieces with one more for any padding, on its side."""
        count = self.count(PADDING)
        if not count:
            return list(pieces)
        padding = Piece(f"padding × {count:,}", "padding")
        return [padding, *pieces] if self.roles[0] == PADDING else [*pieces, padding]


class View:
    """Reads the rows and batches of one collator. Its methods take rows that have been through the processor."""

    unit: ClassVar[str] = "tokens"
    length_column: ClassVar[str] = "length"
    content_columns: ClassVar[tuple[str, ...]] = ("input_ids",)  # what `fingerprints` reads
    key: ClassVar[tuple[Piece, ...]] = ()  # explains the styles beyond the three roles
    crops: ClassVar[bool] = False  # whether a long row gives another window each epoch

    def __init__(self, collator: Any) -> None:
        self.collator = collator
        self.processor: Any = getattr(collator, "processor", None)

    # Lengths.

    @property
    def limit(self) -> int | None:
        return getattr(self.collator, "max_length", None)

    @property
    def packs(self) -> bool:
        """Whether the collator can take `padding_free`."""
        return isinstance(self.collator, SequenceCollator)

    @property
    def per_second(self) -> float | None:
        """Positions a second, where lengths read better as time."""
        return None

    @property
    def positions_are_time(self) -> bool:
        """Whether a batch's positions have the unit of a row's length, and that is time."""
        return self.per_second is not None

    def length(self, row: Row) -> int:
        """Return the row's length before the collator cuts it."""
        return len(row["input_ids"])

    def kept(self, lengths: np.ndarray) -> np.ndarray:
        """Return what is left of rows of these lengths in one batch."""
        return lengths if self.limit is None else lengths.clip(max=self.limit)

    def width(self, longest: int) -> int:
        """Return the width of a padded batch whose longest row has this length."""
        if not isinstance(self.collator, SequenceCollator):
            return longest
        width = longest
        if self.collator.padding == "max_length" and self.collator.max_length:
            width = self.collator.max_length
        return width + -width % (self.collator.pad_to_multiple_of or 1)

    # Batches.

    def sequences(self, batch: Mapping[str, Any]) -> list[BatchSequence]:
        """Return the batch's sequences, whether it is padded or packed."""
        if "input_ids" not in batch or getattr(batch.get("labels"), "shape", ())[:2] != batch["input_ids"].shape[:2]:
            raise CorpusError("Only `input_ids` with a label each can be drawn: give `register` a view for the rest.")
        labelled = _by_position(batch["labels"] != IGNORE)
        if "attention_mask" in batch or "position_ids" not in batch:
            real = _by_position(batch["attention_mask"] != 0) if "attention_mask" in batch else True
            roles = np.where(labelled, TRAINED, np.where(real, CONTEXT, PADDING))
            return [BatchSequence(batch, index, slice(None), row) for index, row in enumerate(roles)]
        return self._packed_sequences(batch, labelled)

    def _packed_sequences(self, batch: Mapping[str, Any], labelled: np.ndarray) -> list[BatchSequence]:
        """Split a packed row. Its padding has positions of its own, no label, and only one id."""
        edges = [*np.flatnonzero(batch["position_ids"][0].numpy() == 0).tolist(), labelled.shape[1]]
        roles = np.where(labelled[0], TRAINED, CONTEXT)
        filler = batch["input_ids"][0, edges[-2] :]
        padded = len(edges) > 2 and len(filler) < (getattr(self.collator, "pad_to_multiple_of", None) or 0)
        if padded and not labelled[0, edges[-2] :].any() and (filler == filler[0]).all():
            roles[edges.pop(-2) :] = PADDING
        return [BatchSequence(batch, 0, slice(*span), roles[slice(*span)]) for span in pairwise(edges)]

    def ends(self, row: Row, sequence: BatchSequence) -> bool | None:
        """Return whether the row teaches the model to stop, or None where there is no stopping to learn."""
        return None

    def faults(self, row: Row, sequence: BatchSequence) -> Iterator[Fault]:
        """Yield what else is wrong with the row, beside its labels."""
        return iter(())

    def fingerprints(self, row: Row) -> Iterable[str]:
        """Return keys that are equal for rows with the same content. This row is as stored, plain or processed."""
        cell = first_cell(row, self.content_columns)
        return [] if cell is None else [fingerprint(cell)]

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        """Yield the figures of the row's sequence of this `number`: a row may give several."""
        tokenizer = getattr(self.processor, "tokenizer", None)
        yield Tokens(sequence.padded(text_pieces(tokenizer, sequence.real("input_ids"), sequence.real_roles)))


def view_of(collator: Any) -> View:
    """Return the view of the collator's family, or of its nearest base class. Any other is shown as plain tokens."""
    for cls in type(collator).__mro__:
        for family in FAMILIES.values():
            if family.view and class_name(family.collator) == cls.__name__ and resolve(family.collator) is cls:
                return resolve(family.view)(collator)
    return View(collator)


def level_faults(levels: Levels) -> Iterator[Fault]:
    """Yield the faults of silent and of clipped audio."""
    if levels.peak < SILENT_PEAK:
        yield "silent_audio", f"peaks at {20 * np.log10(levels.peak):.0f} dBFS" if levels.peak else "no sound at all"
    if levels.clipped > CLIPPED_SHARE:
        yield "clipped_audio", f"{levels.clipped:.1%} of the samples are at full scale"


def fingerprint(cell: Any) -> str:
    """Return a digest of a cell's content. A media file's name is no part of it."""
    if isinstance(cell, Mapping):
        content = [cell[name] for name in ("bytes", "array", "data", "path") if cell.get(name) is not None]
        return fingerprint(content[0] if content else "")
    if isinstance(cell, bytes):
        return digest_bytes(cell)
    if isinstance(cell, torch.Tensor):
        cell = (cell.float() if cell.is_floating_point() else cell).detach().cpu().numpy()
    if hasattr(cell, "get_all_samples"):  # torchcodec's decoder
        return fingerprint(cell.get_all_samples().data)
    values = np.asarray(cell)
    if values.dtype.kind in "iu" and values.dtype != np.uint8:  # the same for a list and for a narrow array
        values = values.astype(np.int64)
    is_numbers = values.dtype.kind in "iufb"
    return digest_bytes(values.tobytes() if is_numbers else str(cell).encode(errors="surrogatepass"))


def _by_position(marks: torch.Tensor) -> np.ndarray:
    """Reduce a mask to `[B, S]`, also for frames of several columns."""
    return np.asarray(marks.numpy().reshape(*marks.shape[:2], -1).any(axis=2))
