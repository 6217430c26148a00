"""Laying songs out as a batch."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from polycorpus._song import PATH_COLUMNS, Song
from polycorpus._song_pcm import PCM


def lay_out(clips: Sequence[PCM], windows: Sequence[range], min_length: int) -> dict[str, torch.Tensor]:
    """float32 `audio [B, 2, T]` and `attention_mask [B, T]` for a window of each clip, right-padded with zeros."""
    width = max(min_length, *map(len, windows))
    # NumPy asks for huge pages and gets its zeros unwritten, so padding costs nothing.
    audio, mask = np.zeros((len(clips), 2, width), np.float32), np.zeros((len(clips), width), np.float32)
    for row, (clip, window) in enumerate(zip(clips, windows, strict=True)):
        clip.write_floats(audio[row, :, : len(window)], window.start)
        mask[row, : len(window)] = 1
    return {"audio": torch.from_numpy(audio), "attention_mask": torch.from_numpy(mask)}


def song_metadata(song: Song, duration: float) -> dict[str, Any]:
    return {**song._asdict(), "duration": duration}


def audio_name(row: Mapping[str, Any]) -> str:
    """Where a row's song came from; "" if it does not say."""
    audio = row.get("audio")
    names = (*map(row.get, (*PATH_COLUMNS, "source")), audio.get("path") if isinstance(audio, Mapping) else audio)
    return next((os.fspath(name) for name in names if isinstance(name, str | os.PathLike) and name), "")
