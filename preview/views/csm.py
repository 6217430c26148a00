"""CSM's batches: the text, the grid of frames by codebooks, and the audio that those codes decode to."""

from collections.abc import Iterator

import numpy as np

from polycorpus.preview import figures
from polycorpus.preview.figures import CONTEXT, PADDING, ROLE_COLOURS, TRAINED, Figure, Pictures, Piece
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence
from polycorpus.preview.views.speech import CodesView, abridged
from polycorpus.preview.views.text import text_pieces
from polycorpus.processors.speech.csm.frames import CODEBOOKS
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.speech import AUDIO_COLUMNS

_GRID_FRAMES = 2048
_EMPTY_CELL = (250, 251, 252)


class CSMView(CodesView):
    unit = "frames"
    content_columns = ("codes", "duration", "peak", "audios", *AUDIO_COLUMNS)

    def ends(self, row: Row, sequence: BatchSequence) -> bool:
        return bool(((sequence.roles == TRAINED) & ~sequence["input_ids"].any(axis=1)).any())

    def stored_clips(self, row: Row) -> list[np.ndarray] | None:
        if row.get("codes") is None:
            return None
        codes = np.reshape(np.asarray(row["codes"]), (-1, CODEBOOKS))
        return [codes[run] for run in figures.runs(np.count_nonzero(codes, axis=1) > 0) if codes[run.start].any()]

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        ids = sequence["input_ids"]
        real = sequence.roles != PADDING
        is_text = sequence["text_mask"] if "text_mask" in sequence.batch else sequence["attention_mask"][:, -1] != 0
        is_end = real & ~is_text & ~ids.any(axis=1)
        pieces = []
        clips = []
        for run in figures.runs(list(zip(is_text.tolist(), is_end.tolist(), sequence.roles.tolist(), strict=True))):
            first = run.start
            role = figures.ROLE_NAMES[sequence.roles[first]]
            if is_text[first]:
                pieces += text_pieces(self.processor.tokenizer, ids[run, CODEBOOKS], sequence.roles[run])
            elif is_end[first]:
                pieces.append(Piece("end", f"{role} special"))
            elif real[first]:
                pieces.append(Piece(f"audio × {run.stop - first:,}", f"{role} special"))
                clips.append(ids[run, :CODEBOOKS])
        yield figures.Tokens(sequence.padded(abridged(pieces)))
        yield _grid(sequence, is_text)
        yield from self.sound(row, clips)


def _grid(sequence: BatchSequence, is_text: np.ndarray) -> Pictures:
    """Draw frames by codebooks. A cell's colour shows its label, and its shade its id."""
    ids = sequence["input_ids"]
    labelled = sequence["labels"] != IGNORE
    pixels = ROLE_COLOURS[np.where(labelled, TRAINED, CONTEXT)].astype(float)
    lightness = np.where(labelled, 0, 0.35) + ids * 7 % 16 / 60
    pixels += (255 - pixels) * lightness[..., None]
    pixels[is_text, :CODEBOOKS] = pixels[~is_text, CODEBOOKS] = _EMPTY_CELL
    pixels[sequence.roles == PADDING] = ROLE_COLOURS[PADDING]
    # The text column and codebook 0 are drawn four cells high.
    shards = [CODEBOOKS] * 4 + [0] * 4 + list(range(1, CODEBOOKS))
    caption = (
        f"Frames by codebook. Codebook 0 is trained on {sequence.count(TRAINED):,} frames, "
        f"and codebooks 1–31 on the amortized ones: {np.count_nonzero(labelled[:, 1]):,}, the full columns"
    )
    if len(ids) > _GRID_FRAMES:
        first = min(int(np.argmax(sequence.roles != PADDING)), len(ids) - _GRID_FRAMES)
        pixels = pixels[first : first + _GRID_FRAMES]
        caption += f". Frames {first:,} to {first + _GRID_FRAMES:,} are drawn"
    picture = figures.image_uri(np.ascontiguousarray(pixels[:, shards].swapaxes(0, 1), np.uint8))
    return Pictures(caption, [picture], "grid", ("text", "0", "1", *[""] * 6, "31"))
