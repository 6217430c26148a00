"""Batches for CSM."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polycorpus.collators.base import Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.sequences import SequenceCollator, add_position_ids
from polycorpus.errors import OptionError
from polycorpus.families.csm import CSMOptions
from polycorpus.processors.speech.csm.frames import Frames, lay_out, split_frames
from polycorpus.rows.speech import AUDIO_COLUMNS


@dataclass(eq=False)
class DataCollatorForCSM(CSMOptions, SequenceCollator):
    """`input_ids`, `attention_mask` and `labels`, each `[B, S, 33]`, left-padded.

    A row over `max_length` frames is cut between turns, and gives several sequences.
    Padding and packing are as in `SequenceCollator`. With `padding_free` there is no attention mask, so
    `text_mask [1, S]` tells text token 0 from an end frame.

    Args:
        amortization_ratio: Every labelled frame trains codebook 0, and one in so many, drawn afresh, the other 31.
    """

    kind = "speech"
    processed_columns = Frames._fields
    plain_columns = ("messages", *AUDIO_COLUMNS)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.processor.features().keys() >= {*Frames._fields}:
            raise OptionError(f"{type(self).__name__} takes a CSMProcessor, not a {type(self.processor).__name__}.")

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        conversations = []
        generators = []
        for index, row in enumerate(rows):
            pieces = self._pieces(Frames(*(np.asarray(row[name]) for name in Frames._fields)))
            conversations += pieces
            generators += [draws.row(index)] * len(pieces)
        layout = self._layout([len(frames.input_ids) for frames in conversations], left=True)
        batch = lay_out(conversations, self.amortization_ratio, generators, layout.places, layout.shape)
        if not self.padding_free:
            return batch
        batch["text_mask"] = batch.pop("attention_mask")[..., -1].bool()
        return add_position_ids(batch, layout)

    def _pieces(self, frames: Frames) -> list[Frames]:
        """Return the parts into which `max_length` cuts a conversation, between its turns."""
        limit = self.max_length
        if not limit or len(frames.input_ids) <= limit:
            return [frames]
        pieces = split_frames(frames, limit)
        if max(len(piece.input_ids) for piece in pieces) > limit:
            self.warn_once(f"A single turn over max_length={limit} frames loses its end. Cut the clip, or raise it.")
        return [piece.between(slice(0, limit)) for piece in pieces]
