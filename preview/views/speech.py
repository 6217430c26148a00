"""What the views of speech share: checks of the clips, and a player for a codec's codes."""

from collections.abc import Iterable, Iterator

import numpy as np

from polycorpus.digest import digest
from polycorpus.errors import BadRecord
from polycorpus.media.audio import Waveform
from polycorpus.media.levels import Levels, measure_levels
from polycorpus.preview.figures import PLAYER_SECONDS, Figure, Piece, Text, player
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, Fault, View, fingerprint, level_faults
from polycorpus.processors.speech.base import CodecProcessor
from polycorpus.processors.speech.codecs import codec_of
from polycorpus.processors.speech.turns import read_clip, row_turns
from polycorpus.rows.cells import first_cell
from polycorpus.rows.speech import AUDIO_COLUMNS, parse_message

MAX_CHARACTERS_A_SECOND = 40  # read English has about 15, and the fastest talk 25
_MIN_CHARACTERS = 20  # one short word may be said quicker than that
_MIMI_FRAME_RATE = 12.5
_SHOWN_PIECES = 300


def transcript_faults(spoken: Iterable[tuple[str, float]]) -> Iterator[Fault]:
    """Yield a fault for each (text, seconds) that nobody could speak so fast."""
    for text, seconds in spoken:
        if len(text) > max(_MIN_CHARACTERS, MAX_CHARACTERS_A_SECOND * seconds):
            yield "long_transcript", f"{len(text):,} characters in {seconds:.1f} s"


def source_fingerprints(row: Row) -> list[str]:
    """Return a fingerprint for each clip of a plain row."""
    cells = [first_cell(row, AUDIO_COLUMNS)] if row.get("audios") is None else row["audios"]
    return [fingerprint(cell) for cell in cells if cell is not None]


def abridged(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces, without the middle ones if there are too many."""
    half = _SHOWN_PIECES // 2
    return [*pieces[:half], Piece("more turns", "gap"), *pieces[-half:]] if len(pieces) > _SHOWN_PIECES else pieces


class CodesView(View):
    """For rows that hold a codec's codes, and no samples."""

    processor: CodecProcessor

    def stored_clips(self, row: Row) -> list[np.ndarray] | None:
        """Return the [frames, codes] of each clip of a processed row, or None for a plain row."""
        raise NotImplementedError

    def faults(self, row: Row, sequence: BatchSequence) -> Iterator[Fault]:
        clips = self._source_clips(row)
        if clips:
            spoken = [(text, waveform.duration) for text, waveform in clips]
            levels = [measure_levels(waveform.samples) for _, waveform in clips]
        else:
            spoken = self._spoken(row)
            levels = [Levels(float(row["peak"]), float(row["clipped"]))] if row.get("peak") is not None else []
        for each in levels:
            yield from level_faults(each)
        yield from transcript_faults(spoken)

    def fingerprints(self, row: Row) -> Iterable[str]:
        clips = self.stored_clips(row)
        if clips is None:
            return source_fingerprints(row)
        return [digest([*map(fingerprint, clips)], [float(row.get(name) or 0) for name in ("duration", "peak")])]

    def sound(self, row: Row, clips: list[np.ndarray]) -> Iterator[Figure]:
        """Yield a player for the codes that are in the batch, or else for the row's own audio."""
        if clips and hasattr(self.processor.audio_tokenizer, "decode"):
            yield self._decoded_player(clips, self._frame_seconds(row))
            return
        sources = self._source_clips(row)
        if sources:
            yield player(sources[-1][1].mono(), "The last clip, from its file (this codec cannot decode)")
        elif clips:
            yield Text("Audio", "This codec has no `decode`, and processed rows hold no samples to play.")

    def _decoded_player(self, clips: list[np.ndarray], frame_seconds: float) -> Figure:
        """Decode only as many frames as the player plays."""
        codec = codec_of(self.processor.audio_tokenizer)
        room = max(1, int(PLAYER_SECONDS / frame_seconds))
        parts = []
        for codes in clips:
            if room > 0:
                parts.append(codec.decode(codes[:room]).numpy())
            room -= len(codes)
        whole = sum(map(len, clips)) * frame_seconds if room < 0 else 0.0
        return player(Waveform(np.concatenate(parts)[None], codec.sample_rate), "These codes, decoded", whole)

    def _source_clips(self, row: Row) -> list[tuple[str, Waveform]]:
        """Return the text and the samples of each clip of a plain row."""
        try:
            turns = [turn for turn in row_turns(row) if turn.audio is not None]
        except BadRecord:  # a processed row has no audio
            return []
        return [(turn.text, read_clip(turn.audio, self.processor.sample_rate)) for turn in turns]

    def _frame_seconds(self, row: Row) -> float:
        frames = sum(map(len, self.stored_clips(row) or ()))
        return float(row["duration"]) / frames if row.get("duration") and frames else 1 / _MIMI_FRAME_RATE

    def _spoken(self, row: Row) -> list[tuple[str, float]]:
        """Return the text and the seconds of each clip, from a processed row's frames."""
        messages = [] if row.get("messages") is None else list(map(parse_message, row["messages"]))
        texts = [message.text for message in messages if message.audio_part is not None]
        frame = self._frame_seconds(row)
        seconds = [len(codes) * frame for codes in self.stored_clips(row) or ()]
        if len(seconds) != len(texts):  # a codec's all-zero frames look like the ends of CSM's clips
            return [("".join(texts), float(row.get("duration") or sum(seconds)))]
        return list(zip(texts, seconds, strict=True))
