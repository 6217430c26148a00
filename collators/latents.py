"""Batches for ACE-Step's transformer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import torch
from torch.nn.utils.rnn import pad_sequence

from polycorpus.collators.base import CorpusCollator, Row
from polycorpus.collators.draws import Draws
from polycorpus.errors import BadRecord, CorpusError
from polycorpus.families.music import LatentsOptions
from polycorpus.rows.latents import AXES, TENSORS, check_widths, load_metadata
from polycorpus.rows.song import parse_song
from polycorpus.rows.tensors import read_tensors

_PROMPTED = ("caption", "lyrics", "bpm", "keyscale", "timesignature", "language")


@dataclass(eq=False)
class DataCollatorForLatents(LatentsOptions, CorpusCollator):
    """The five tensors, right-padded with zeros in their own dtypes, and `metadata` as a list.

    A batch with evaluation rows also has `noise_seeds [B]`, from which `AceStepForTraining` gives them the same noise
    every time; it is -1 for a training row.

    Args:
        crop: "shortest" cuts every song to the batch's shortest, and a number to at most so many frames (25 a second):
            ACE-Step's decoder ignores masks, so padding shifts its output. Only training rows get a random window.
    """

    kind = "latents"
    processed_columns = TENSORS
    processor: ClassVar[None] = None  # type: ignore[assignment, misc]

    def check_row(self, row: Row) -> None:
        """Also refuse a row whose caption or lyrics differ from those in `metadata`, which its tensors encode."""
        super().check_row(row)
        try:
            built = load_metadata(row.get("metadata"))
            if not isinstance(built, Mapping):
                built = {}
            before = parse_song(built)
        except BadRecord:  # another program's metadata, or a fault that `collate` reports
            return
        try:
            now = parse_song({**built, **{name: row[name] for name in _PROMPTED if name in row and name in built}})
        except BadRecord as error:
            raise error.at(str(row.get("id", ""))) from error
        edited = [name for name in _PROMPTED if getattr(before, name) != getattr(now, name)]
        if edited:
            raise CorpusError(
                f"Row {row.get('id')!r}: `{edited[0]}` was changed after its latents were made, which hold the old "
                "one. Load the songs with no processor, edit those rows, and call polycorpus.process."
            )

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        samples = []
        metadata = []
        first: dict[str, int] = {}
        for number, row in enumerate(rows):
            try:
                tensors, widths = read_tensors(row)
                first = first or widths
                check_widths(widths, first, "the batch's first row")
                samples.append(tensors)
                metadata.append(load_metadata(row.get("metadata")))
            except BadRecord as error:
                raise error.at(str(row.get("id", f"row {number}"))) from error
        # Drawn before any crop, so that an evaluation row's seed depends on its id alone.
        seeds = [-1 if training else draws.row(row).integers(2**62) for row, training in enumerate(draws.training)]
        windows = self._windows([sample["attention_mask"] for sample in samples], draws)
        batch: dict[str, Any] = {}
        for name, (axis, *_) in AXES.items():
            parts = [sample[name] for sample in samples]
            if axis == "T":
                parts = [part[window] for part, window in zip(parts, windows, strict=True)]
            dtype = reduce(torch.promote_types, (part.dtype for part in parts))  # one that holds them all
            batch[name] = pad_sequence([part.to("cpu", dtype) for part in parts], batch_first=True)
        batch["metadata"] = metadata
        if not draws.training.all():
            batch["noise_seeds"] = torch.tensor(seeds)
        return batch

    def _windows(self, masks: list[torch.Tensor], draws: Draws) -> list[slice]:
        """Return the frames that `crop` keeps of each song."""
        if self.crop is None:
            return [slice(None)] * len(masks)
        # A file may hold padding of its own, on which no window should fall.
        ends = [len(mask) - int((mask != 0).flip(0).byte().argmax()) for mask in masks]
        size = min(ends) if self.crop == "shortest" else int(self.crop)
        starts = [draws.window_start(row, max(end - size, 0)) for row, end in enumerate(ends)]
        return [slice(start, start + size) for start in starts]
