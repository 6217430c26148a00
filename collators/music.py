"""Batches of raw audio."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from polycorpus.collators.base import KEEP_COLUMNS, CorpusCollator, Row
from polycorpus.collators.draws import Draws
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.families.music import MusicOptions
from polycorpus.media.pcm import PCM, PCM_COLUMNS
from polycorpus.processors.music.processor import MusicProcessor, lay_out
from polycorpus.protocol import STAMP_COLUMN
from polycorpus.rows.lyrics import lyrics_within
from polycorpus.rows.song import PATH_COLUMNS, Song, audio_name, parse_song


@dataclass(eq=False)
class DataCollatorForMusic(MusicOptions, CorpusCollator):
    """`audio [B, 2, T]` and `attention_mask [B, T]`, and lists: `captions`, `lyrics`, `metadata`, `audio_paths`.

    The mask is 0 on all padding, that up to the processor's minimum too.

    Args:
        crop_seconds: Take a window of each longer song: drawn afresh for training rows, and else the start.
    """

    kind = "music"
    processed_columns = PCM_COLUMNS
    plain_columns = ("audio", *PATH_COLUMNS)

    processor: MusicProcessor

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.processor._acestep:
            raise OptionError("A processor made by from_acestep gives latents: use DataCollatorForLatents().")
        self._crop = self.processor._max_samples
        seconds = self.crop_seconds
        if seconds is not None:
            if not seconds * self.processor.sample_rate >= 1:
                raise OptionError(f"crop_seconds must be a number of seconds above 0, not {seconds!r}.")
            self._crop = round(seconds * self.processor.sample_rate)

    def process(self, row: Row) -> Sequence[Row]:
        if row.get(STAMP_COLUMN) is not None:
            raise BadRecord("its audio is already padded and scaled")
        if "caption" not in map(str.lower, row):
            raise self._lacking(row, "audio and caption")
        return [{**each, "audio_path": audio_name(row)} for each in super().process(row)]

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        clips = []
        metadata = []
        for number, row in enumerate(rows):
            clip = self._clip(row)
            start = draws.window_start(number, max(len(clip.samples) - self._crop, 0))
            samples = clip.samples[start : start + self._crop]
            clips.append(clip._replace(samples=samples))
            seconds = None
            if len(samples) < row["num_samples"]:
                seconds = (start / clip.rate, (start + len(samples)) / clip.rate)
            metadata.append({**_song(row, seconds)._asdict(), "duration": len(samples) / clip.rate})
        return {
            **lay_out(clips, min(self.processor._min_samples, self._crop)),
            "captions": [song["caption"] for song in metadata],
            "lyrics": [song["lyrics"] for song in metadata],
            "metadata": metadata,
            "audio_paths": list(map(audio_name, rows)),
        }

    def _clip(self, row: Row) -> PCM:
        clip = PCM.from_row(row)
        rate = self.processor.sample_rate
        if clip.rate != rate:
            raise CorpusError(f"Row {row.get('id')!r} has a sample_rate of {clip.rate}, but the processor's is {rate}.")
        return clip._replace(samples=clip.samples[: self.processor._max_samples])


def _song(row: Row, seconds: tuple[float, float] | None) -> Song:
    """Return the row's description, with only the lyrics of these `seconds` if the lyrics have times."""
    try:
        song = parse_song({**row, **lyrics_within(row, *seconds)} if seconds else row)
        if not song.caption:
            raise BadRecord("no caption", f"the row has only {list(row)}. {KEEP_COLUMNS}")
    except BadRecord as error:
        raise error.at(str(row.get("id") or audio_name(row))) from error
    return song
