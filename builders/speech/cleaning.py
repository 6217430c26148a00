"""What the cleaning options do to one clip, before any codec hears it."""

import numpy as np

from polycorpus.builders.speech.options import SpeechOptions
from polycorpus.media.audio import Waveform
from polycorpus.media.levels import FULL_SCALE

_FRAME = 0.02  # seconds
_SILENT = 1e-4  # of the loudest frame's power: 40 dB below it
_MARGIN = 0.1  # seconds left at each end, for breaths and soft consonants
_GATE = 0.4  # seconds; the shortest sound whose loudness BS.1770 defines


def trimmed(waveform: Waveform) -> tuple[Waveform, float]:
    """Return the waveform without the silence at its ends, and the seconds that are cut from its start."""
    samples, rate = waveform.mono()
    size = round(_FRAME * rate)
    frames = np.pad(samples[0], (0, -samples.shape[1] % size), mode="edge").reshape(-1, size)
    power = frames.var(axis=1)
    loud = np.flatnonzero(power >= _SILENT * power.max())
    margin = round(_MARGIN * rate)
    first = max(int(loud[0]) * size - margin, 0)
    last = (loud[-1] + 1) * size + margin
    if not first and last >= samples.shape[1]:
        return waveform, 0.0
    return Waveform(waveform.samples[:, first:last], rate), first / rate


def at_loudness(waveform: Waveform, lufs: float) -> Waveform:
    """Return the waveform in mono, as near to `lufs` as it gets without clipping. Silence stays as it is."""
    import pyloudnorm  # slow to import

    samples, rate = waveform.mono()
    repeated = np.resize(samples[0], max(samples.shape[1], round(_GATE * rate) + 1)).astype(np.float64)
    measured = pyloudnorm.Meter(rate).integrated_loudness(repeated)
    if not np.isfinite(measured):
        return waveform
    gain = min(10 ** ((lufs - measured) / 20), 0.999 * FULL_SCALE / float(np.abs(samples).max()))
    return Waveform(samples * np.float32(gain), rate)


def unfit(text: str, seconds: float, options: SpeechOptions) -> tuple[str, str] | None:
    """Return the reason for which the options leave a clip out, and its detail."""
    if seconds < options.min_duration:
        return "shorter than min_duration", f"{seconds:.2f} s"
    if options.unlabelled and not text:
        return None
    speed = len(text) / seconds
    if speed < options.min_chars_per_second:
        return "below min_chars_per_second", f"{speed:.1f} characters a second"
    if speed > (options.max_chars_per_second or speed):
        return "above max_chars_per_second", f"{speed:.1f} characters a second"
    return None
