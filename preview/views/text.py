"""Token ids as text, in pieces that show what is trained on."""

from collections.abc import Iterator

import numpy as np
from transformers import PreTrainedTokenizerBase

from polycorpus.preview.figures import ROLE_NAMES, Piece, runs, shortened

_TEXT_TOKENS = 1200


def text_pieces(tokenizer: PreTrainedTokenizerBase | None, ids: np.ndarray, roles: np.ndarray) -> list[Piece]:
    """Return the text in stretches of one role. Added tokens stand apart, and a run of one (an image's) is counted."""
    added = np.isin(ids, list(getattr(tokenizer, "added_tokens_decoder", ())))
    repeats = np.append(False, added[1:] & (ids[1:] == ids[:-1]) & (roles[1:] == roles[:-1]))
    counts = np.diff(np.flatnonzero(np.append(~repeats, True))).tolist()
    numbers = ids[~repeats].tolist()
    roles = roles[~repeats]
    added = added[~repeats]

    def decode(start: int, stop: int) -> str:
        if tokenizer is None:
            return "".join(f"{number} " for number in numbers[start:stop])
        return tokenizer.decode(numbers[start:stop], clean_up_tokenization_spaces=False)

    def pieces_of(part: slice) -> Iterator[Piece]:
        for run in runs([(roles[n], n if added[n] else None) for n in range(part.start, part.stop)]):
            start, stop = part.start + run.start, part.start + run.stop
            style = ROLE_NAMES[roles[start]]
            if added[start]:
                times = f" × {counts[start]:,}" if counts[start] > 1 else ""
                yield Piece(decode(start, stop) + times, f"{style} special")
            else:
                # After the token before it, since SentencePiece drops the space that starts a text.
                before = max(start - 1, 0)
                lead = decode(before, start)
                text = decode(before, stop)
                yield Piece(text[len(lead) :] if text.startswith(lead) else decode(start, stop), style)

    return shortened(len(numbers), _TEXT_TOKENS, pieces_of)
