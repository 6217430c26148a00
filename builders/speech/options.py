"""The options of `./builders/speech`."""

import math
from dataclasses import dataclass
from typing import Literal

from polycorpus.builders.options import WebOptions
from polycorpus.errors import OptionError
from polycorpus.options import option

_MAX_DURATION = 600.0


@dataclass(frozen=True, kw_only=True)
class SpeechOptions(WebOptions):
    speakers: dict[str, int] | list[str] | None = option(None, "each speaker's number, or the names in order")
    max_length: int | None = option(None, "frames a row; longer ones are cut between turns (2048)", minimum=2)
    max_duration: float = option(_MAX_DURATION, "skip clips of more seconds than this", minimum=0.001)
    speakers_per: Literal["corpus", "folder", "recording"] | None = option(
        None, "how far a speaker's name, or the lack of one, stands for one voice"
    )
    language: str | None = option(None, "the language spoken, where the corpus does not say")
    join_clips: float | None = option(None, "join a speaker's clips into rows of up to so many seconds", minimum=0.001)
    min_duration: float = option(0.0, "leave out clips of fewer seconds than this", minimum=0)
    min_chars_per_second: float = option(0.0, "leave out clips with less text for their length", minimum=0)
    max_chars_per_second: float | None = option(None, "leave out clips with more text for their length", minimum=0.001)
    trim_silence: bool = option(False, "cut the silence from both ends of each clip")
    loudness: float | None = option(None, "bring each clip to so many LUFS, such as -23", minimum=-70, maximum=0)
    max_speaker_hours: float | None = option(None, "train on no more hours of one speaker than this", minimum=1e-6)
    validate_clips: bool = option(True, "take markup out of transcripts, and skip clips whose text or times are wrong")
    keep_tags: list[str] | None = option(None, "tags to teach, which stay in the transcripts, such as [S1] or (laughs)")
    first_channel: int | None = option(None, "whether a table counts channels from 0 or from 1", minimum=0, maximum=1)
    transcript_suffix: str | None = option(None, "of a recording's several transcripts, read this one, such as .srt")
    shard_members: list[str] | None = option(None, "of a shard sample's clips, read the one with such an ending")
    ignore_message_keys: list[str] | None = option(None, "keys of a message, such as name, that may go unread")
    unlabelled: bool = option(False, "keep audio that has no transcript, of any length, to predict its text")

    @property
    def longest_clip(self) -> float:
        """The most seconds that a clip may have. The default limit is for training, so `unlabelled` lifts it."""
        return math.inf if self.unlabelled and self.max_duration == _MAX_DURATION else self.max_duration

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unlabelled and self.join_clips:
            raise OptionError("join_clips makes rows to train on, so it cannot go with unlabelled=True.")
        if self.min_duration > self.longest_clip:
            raise OptionError(f"min_duration={self.min_duration:g} is above max_duration={self.max_duration:g}.")
        if self.max_chars_per_second is not None and self.min_chars_per_second > self.max_chars_per_second:
            raise OptionError("min_chars_per_second is above max_chars_per_second.")
