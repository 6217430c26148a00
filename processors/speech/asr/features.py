"""A window's samples: as they are cached, and as the model's input."""

import io
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from transformers import SequenceFeatureExtractor, WhisperFeatureExtractor

from polycorpus.media.audio import read_audio
from polycorpus.processors.resample import resample

_FULL_SCALE = 32768
_HEADER_BYTES = 44
_LOG_FLOOR, _LOG_RANGE = -10.0, 8.0  # of Whisper's log10 mel power


def to_cell(samples: np.ndarray, rate: int) -> dict[str, Any]:
    """Return the samples as a 16-bit WAV, which the Hub's viewer plays. Sound over full scale is turned down."""
    gain = _FULL_SCALE / max(1.0, float(np.abs(samples).max()))
    pcm = np.rint(samples * gain).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype("<i2")
    return {"bytes": _header(len(pcm), rate) + pcm.tobytes(), "path": "window.wav"}


def from_cell(cell: Any, rate: int) -> np.ndarray:
    """Return a cell's samples at `rate`, as float32 [time]."""
    content = (cell.get("bytes") if isinstance(cell, Mapping) else None) or b""
    if len(content) > _HEADER_BYTES and content.startswith(_header((len(content) - _HEADER_BYTES) // 2, rate)):
        return np.frombuffer(content, "<i2", offset=_HEADER_BYTES) * np.float32(1 / _FULL_SCALE)
    clip = read_audio(cell).mono()  # the user has cast or replaced the column
    return resample(torch.tensor(clip.samples[0]), clip.rate, rate).numpy()


def _header(count: int, rate: int) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, count, "NONE", ""))
        file.writeframesraw(b"")
        return buffer.getvalue()


def model_inputs(extractor: SequenceFeatureExtractor, clips: Sequence[np.ndarray]) -> dict[str, torch.Tensor]:
    """Return what the stock feature extractor gives for each clip, padded."""
    if type(extractor) is WhisperFeatureExtractor and not extractor.dither and not extractor.return_attention_mask:
        return {"input_features": log_mel(extractor, clips)}
    # Without a mask, wav2vec2's extractor would normalise a clip together with its padding.
    inputs = extractor(
        list(clips),
        sampling_rate=extractor.sampling_rate,
        padding="max_length" if isinstance(extractor, WhisperFeatureExtractor) else True,
        return_attention_mask=True,
        return_tensors="pt",
    )
    return {
        name: value for name, value in inputs.items() if name != "attention_mask" or extractor.return_attention_mask
    }


def log_mel(extractor: WhisperFeatureExtractor, clips: Sequence[np.ndarray]) -> torch.Tensor:
    """Return the stock extractor's [B, mels, frames]. The frames of padding are all alike, so they are not computed."""
    size = extractor.n_fft
    hop = extractor.hop_length
    frames = extractor.nb_max_frames
    filters = torch.from_numpy(extractor.mel_filters.T).float()
    taper = torch.hann_window(size)
    features = torch.empty(len(clips), len(filters), frames)
    for out, clip in zip(features, clips, strict=True):
        padded = np.pad(np.pad(clip, (0, min(size, extractor.n_samples - len(clip)))), size // 2, "reflect")
        spectra = torch.fft.rfft(torch.from_numpy(padded).unfold(0, size, hop)[:frames] * taper)  # [frames, bins]
        levels = (filters @ (spectra.real.square() + spectra.imag.square()).T).clamp_(min=10**_LOG_FLOOR).log10_()
        floor = max(float(levels.max()) - _LOG_RANGE, _LOG_FLOOR)
        out[:, : len(spectra)] = (levels.clamp_(min=floor) + 4) / 4
        out[:, len(spectra) :] = (floor + 4) / 4
    return features
