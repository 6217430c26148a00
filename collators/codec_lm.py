"""Batches for language models that speak."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polycorpus.collators.base import Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.errors import OptionError
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.processors.speech.cutting import turn_spans
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.speech import AUDIO_COLUMNS


@dataclass(eq=False)
class DataCollatorForCodecLM(SequenceCollator):
    """`input_ids`, `attention_mask` and `labels`, each `[B, S]`, with labels on the speech and on its end.

    A row over `max_length` is cut between turns, and gives several sequences.
    The arguments are those of `SequenceCollator`.
    """

    kind = "speech"
    processed_columns = ("input_ids", "label_mask")
    plain_columns = ("messages", *AUDIO_COLUMNS)

    processor: CodecLMProcessor

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.processor, CodecLMProcessor):
            raise OptionError(f"{type(self).__name__} takes a CodecLMProcessor, not a {type(self.processor).__name__}.")

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        ids = []
        labels = []
        for row in rows:
            tokens = np.asarray(row["input_ids"])
            labelled = np.asarray(row["label_mask"], bool)
            for span in self._spans(tokens, labelled):
                ids.append(tokens[span])
                labels.append(np.where(labelled[span], tokens[span], IGNORE))
        return self.token_batch(ids, labels, self.processor.pad_token_id)

    def _spans(self, tokens: np.ndarray, labelled: np.ndarray) -> list[slice]:
        """Return the parts into which `max_length` cuts a row, between its turns."""
        if not self.max_length or len(tokens) <= self.max_length:
            return [slice(None)]
        return turn_spans(self.processor._layout.turn_starts(tokens), labelled, self.max_length)
