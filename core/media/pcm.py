"""A processed song's samples, stored as a 16-bit stereo WAV file.

A WAV plays in the Hub's viewer, and unlike a list of numbers it is as quick to fetch from Parquet as from the cache.
"""

import io
import wave
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from polycorpus.media.audio import Waveform, read_audio

PCM_COLUMNS = ("audio", "num_samples", "gain")
_FULL_SCALE = 32768
_HEADER_BYTES = 44


class PCM(NamedTuple):
    samples: np.ndarray  # int16 [time, 2], without padding
    rate: int
    gain: float  # above 1 where the song peaks over full scale, as decoded MP3 and resampled masters do

    @classmethod
    def from_floats(cls, stereo: np.ndarray, rate: int) -> "PCM":
        """Convert `stereo`, which is [2, time]. 16-bit sources come back exactly, and nothing is clipped."""
        gain = float(np.float32(max(1.0, -float(stereo.min()), float(stereo.max()) * _FULL_SCALE / (_FULL_SCALE - 1))))
        return cls(np.rint(stereo * (_FULL_SCALE / gain)).T.astype("<i2", order="C"), rate, gain)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "PCM":
        """Return a view of a processed row's bytes."""
        cell, count, gain = row["audio"], int(row["num_samples"]), float(row["gain"])
        content = cell.get("bytes") if isinstance(cell, Mapping) else None
        if content and content[_HEADER_BYTES - 8 : _HEADER_BYTES - 4] == b"data":
            with wave.open(io.BytesIO(content[:_HEADER_BYTES])) as header:
                if header.getnchannels() == header.getsampwidth() == 2:
                    samples = np.frombuffer(content, "<i2", offset=_HEADER_BYTES).reshape(-1, 2)
                    return cls(samples[:count], header.getframerate(), gain)
        # The user has cast the column, so that `datasets` decodes it.
        decoded = read_audio(cell)
        return cls.from_floats(as_stereo(decoded.samples)[:, :count] * gain, decoded.rate)

    def to_row(self, name: str, length: int) -> dict[str, Any]:
        """Return the columns of a row, with zeros after the song up to `length` samples."""
        buffer = io.BytesIO()
        with wave.open(buffer, "wb") as file:
            file.setparams((2, 2, self.rate, length, "NONE", ""))
            file.writeframes(self.samples.data)
            file.writeframes(bytes(4 * (length - len(self.samples))))
        audio = {"bytes": buffer.getvalue(), "path": f"{name}.wav"}
        return {"audio": audio, "num_samples": len(self.samples), "gain": self.gain}

    def waveform(self, out: np.ndarray | None = None) -> Waveform:
        """Return the samples as floats. `out` may supply the memory: float32 [2, time]."""
        return Waveform(np.multiply(self.samples.T, np.float32(self.gain / _FULL_SCALE), out=out, order="C"), self.rate)


def as_stereo(samples: np.ndarray) -> np.ndarray:
    """Return two channels: mono doubled, or the first two."""
    return np.broadcast_to(samples[:2], (2, samples.shape[1]))
