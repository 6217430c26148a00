"""A codec LM's batches: the tokens, with each run of codes counted, and the audio that those codes decode to."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from polycorpus.preview.figures import ROLE_NAMES, Figure, Piece, Tokens, runs
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence
from polycorpus.preview.views.speech import CodesView, abridged
from polycorpus.preview.views.text import text_pieces
from polycorpus.processors.speech.codec_lm.decode import split_turns
from polycorpus.processors.speech.codec_lm.processor import CodecLMProcessor
from polycorpus.rows.speech import AUDIO_COLUMNS


class CodecLMView(CodesView):
    processor: CodecLMProcessor
    content_columns = ("input_ids", "duration", "peak", "audios", *AUDIO_COLUMNS)

    def stored_clips(self, row: Row) -> list[np.ndarray] | None:
        return None if row.get("input_ids") is None else self._clips(row["input_ids"])

    def ends(self, row: Row, sequence: BatchSequence) -> bool:
        return self.processor.eos_token_id in sequence["labels"]

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        ids = sequence.real("input_ids")
        roles = sequence.real_roles
        is_code = self.processor._layout.codes_of(ids)[0] >= 0
        pieces = []
        for run in runs(is_code):
            if is_code[run.start]:
                pieces.append(Piece(f"audio × {run.stop - run.start:,}", f"{ROLE_NAMES[roles[run.start]]} special"))
            else:
                pieces += text_pieces(self.processor.tokenizer, ids[run], roles[run])
        yield Tokens(sequence.padded(abridged(pieces)))
        yield from self.sound(row, self._clips(ids))

    def _clips(self, ids: ArrayLike) -> list[np.ndarray]:
        return [np.array(turn.frames) for turn in split_turns(self.processor._layout, np.asarray(ids)) if turn.frames]
