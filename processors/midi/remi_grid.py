"""The bars and positions onto which MidiTok moves a score's events."""

from dataclasses import dataclass

import numpy as np
import symusic
from miditok import REMI
from miditok.utils import compute_ticks_per_beat

_JUST_UNDER_HALF = np.nextafter(0.5, 0)  # adding it and flooring rounds exactly as C's `round` does


@dataclass(frozen=True)
class Grid:
    """Each array has one entry a metre, in ticks of the resampled score."""

    scale: float  # new ticks for one of the file's
    names: list[str]
    start: np.ndarray
    bar: np.ndarray
    beat: np.ndarray
    step: np.ndarray  # from one Position to the next
    uneven: bool  # whether the metres differ in their beat

    def resample(self, ticks: np.ndarray, at_least: int = 0) -> np.ndarray:
        """Convert the file's ticks to those of the resampled score."""
        if self.scale == 1:
            return ticks
        return np.maximum((ticks * self.scale + _JUST_UNDER_HALF).astype(np.int64), at_least)

    def metre_at(self, ticks: np.ndarray) -> np.ndarray:
        """Return the index of the metre in force at each tick."""
        return self.start.searchsorted(ticks, side="right") - 1

    def snap(self, ticks: np.ndarray) -> np.ndarray:
        """Move ticks onto positions. A tie goes to the even position, counted from where the beat last changed."""
        if not self.uneven:
            return ticks
        changes = np.diff(self.step, prepend=0) != 0
        metre = self.metre_at(ticks)
        origin = np.maximum.accumulate(np.where(changes, self.start, 0))[metre]
        step = self.step[metre]
        return np.round((ticks - origin) / step).astype(np.int64) * step + origin

    def bars(self, last_tick: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the tick and the metre of each bar, up to `last_tick` or to the last change of metre."""
        starts = self.start.tolist()
        ends = [*starts[1:], max(last_tick, starts[-1]) + 1]
        runs = [np.arange(*span) for span in zip(starts, ends, self.bar.tolist(), strict=True)]
        return np.concatenate(runs), np.repeat(np.arange(len(runs)), [len(run) for run in runs])


def bar_grid(tokenizer: REMI, score: symusic.Score) -> Grid | None:
    """Return the score's grid, or None if bars come out ragged. MidiTok itself settles the time signatures."""
    bare = symusic.Score(score.ticks_per_quarter)
    bare.time_signatures = score.time_signatures.copy()
    bare = tokenizer.preprocess_score(bare)
    positions = tokenizer.config.max_num_pos_per_beat
    metres = []
    for signature in bare.time_signatures:
        beat = compute_ticks_per_beat(signature.denominator, bare.ticks_per_quarter)
        if not beat or beat % positions or beat * signature.denominator != 4 * bare.ticks_per_quarter:
            return None
        metres.append((signature.time, beat * signature.numerator, beat))
    start, bar, beats = np.array(metres, np.int64).T
    spans = start[1:] - start[:-1]
    if start[0] or (spans <= 0).any() or (spans % bar[:-1]).any():
        return None
    names = [f"{signature.numerator}/{signature.denominator}" for signature in bare.time_signatures]
    scale = bare.ticks_per_quarter / score.ticks_per_quarter
    return Grid(scale, names, start, bar, beats, beats // positions, len(set(beats.tolist())) > 1)
