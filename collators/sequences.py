"""Padding and packing, for every collator of token sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, DTypeLike
from torch.utils.data import get_worker_info

from polycorpus.checks.packing.boundaries import SequenceBoundaries
from polycorpus.checks.packing.trial import try_packing
from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.base import CorpusCollator, Row
from polycorpus.collators.meta_model import ModelBlueprint
from polycorpus.errors import OptionError
from polycorpus.families.base import SequenceOptions
from polycorpus.processors.tokens import IGNORE


class BatchLayout(NamedTuple):
    """Where each sequence goes in a batch."""

    lengths: list[int]
    places: list[tuple[int, int]]  # (row, first position)
    shape: tuple[int, int]

    def fill(self, sequences: Sequence[ArrayLike], padding: float, dtype: DTypeLike = np.int64) -> torch.Tensor:
        """Return a tensor with each sequence in its place, and `padding` elsewhere. A number fills a whole sequence.

        >>> BatchLayout([2, 1], [(0, 0), (1, 0)], (2, 2)).fill([[7, 8], [9]], padding=0).tolist()
        [[7, 8], [9, 0]]
        """
        batch = np.full(self.shape, padding, dtype)
        for sequence, length, (row, first) in zip(sequences, self.lengths, self.places, strict=True):
            batch[row, first : first + length] = sequence
        return torch.from_numpy(batch)


@dataclass(eq=False)
class SequenceCollator(SequenceOptions, CorpusCollator):
    """A `CorpusCollator` of token sequences, which `token_batch` pads or packs.

    Args:
        max_length: The most tokens in a sequence.
        padding: Pad to the batch's "longest" sequence, or to "max_length".
        pad_to_multiple_of: Round the batch's width up.
        padding_free: Join the sequences in one row, with `position_ids` that restart.
        model: For what only the model knows of a packed batch: positions and masks. The first rows are tried on it,
            and refused if they see each other. `Trainer` gives its own model. Its weights are never pickled.
    """

    model: torch.nn.Module | None = field(default=None, kw_only=True, repr=False)

    # What the model needs, once it has been tried. It has no annotation, which would make it an option.
    _boundaries = cast(SequenceBoundaries | None, None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.model, torch.nn.Module | None):
            raise OptionError(f"model takes the loaded model, not a {type(self.model).__name__}.")
        if self.model is not None:
            self.model = stock_model(self.model)
        if self.padding == "max_length" and (self.max_length is None or self.padding_free):
            raise OptionError('padding="max_length" needs a max_length, and cannot go with padding_free.')

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        batch = super().__call__(rows)
        if self.model is None or not self.padding_free:
            return batch
        if self._boundaries is None:
            self._try_packing(self.model, rows)
        positions = batch["position_ids"][0]
        starts = (positions == 0).nonzero()[:, 0].tolist()
        lengths = np.diff([*starts, len(positions)]).tolist()
        boundaries = self._boundaries or SequenceBoundaries()
        return batch | boundaries.inputs(lengths) | self.packed_inputs(batch, lengths)

    def _try_packing(self, model: torch.nn.Module, rows: Sequence[Row]) -> None:
        if get_worker_info() or all(weight.is_meta for weight in model.parameters()):
            self.warn_once("Packing has not been tried on the model: call the collator once before workers start.")
        else:
            try_packing(self, model, rows)

    def packed_inputs(self, batch: dict[str, Any], lengths: list[int]) -> dict[str, Any]:
        """Return the inputs to add to a packed batch or replace in it, for a family with its own positions or masks.

        It is called when there is a `model`. Use that model's config and methods: a worker's copy has no weights.

        Args:
            batch: What `collate` made.
            lengths: Of the sequences in the row. Padding at its end is one more.
        """
        return {}

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.model is None:
            return state
        workers_read_model = type(self).packed_inputs is not SequenceCollator.packed_inputs
        blueprint = ModelBlueprint.of(self.model) if workers_read_model else ModelBlueprint()
        return {**state, "model": blueprint}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if state.get("model") is not None:
            self.model = state["model"].build()

    def _layout(self, lengths: list[int], *, left: bool = False) -> BatchLayout:
        """Return where sequences of these lengths go. They are already cut to `max_length`."""
        width = sum(lengths) if self.padding_free else max(lengths)
        if self.padding == "max_length":
            width = max(width, self.max_length or 0)
        width += -width % (self.pad_to_multiple_of or 1)
        if self.padding_free:
            return BatchLayout(lengths, [(0, first) for first in accumulate(lengths[:-1], initial=0)], (1, width))
        places = [(row, width - length if left else 0) for row, length in enumerate(lengths)]
        return BatchLayout(lengths, places, (len(lengths), width))

    def token_batch(
        self, input_ids: Sequence[Any], labels: Sequence[Any] | None = None, pad_id: int = 0
    ) -> dict[str, Any]:
        """Return `input_ids`, `labels`, and `attention_mask` or the keys of a packed batch.

        Args:
            input_ids: The ids of each sequence. One over `max_length` loses its end, with a warning.
            labels: Unshifted, and -100 where nothing is trained. By default, the ids.
            pad_id: What fills the padding.
        """
        if self.max_length and max(map(len, input_ids)) > self.max_length:
            self.warn_once(f"Rows over max_length={self.max_length} tokens lose their end.")
        if labels is None:
            labels = input_ids
        labels = [sequence[: self.max_length] for sequence in labels]
        input_ids = [sequence[: self.max_length] for sequence in input_ids]
        layout = self._layout(list(map(len, input_ids)))
        batch: dict[str, Any] = {"input_ids": layout.fill(input_ids, pad_id), "labels": layout.fill(labels, IGNORE)}
        if self.padding_free:
            return add_position_ids(batch, layout)
        return {**batch, "attention_mask": layout.fill([1] * len(input_ids), 0)}


def add_position_ids(batch: dict[str, Any], layout: BatchLayout) -> dict[str, Any]:
    """Return a one-row batch with positions that restart at each sequence. Padding counts as one more sequence.

    Models find the boundaries from `position_ids` only when there is no attention mask and no cache.
    """
    lengths = [*layout.lengths, layout.shape[1] - sum(layout.lengths)]
    positions = torch.from_numpy(np.concatenate([np.arange(length) for length in lengths]))[None]
    batch["labels"][positions == 0] = IGNORE
    return {**batch, "position_ids": positions, "use_cache": False}
