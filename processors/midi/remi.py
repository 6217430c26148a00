"""MidiTok's REMI ids, computed on arrays.

This follows `preprocess_score` and `REMI._add_time_events` step by step, rounding and ties included. It answers None
for whatever it does not cover, and MidiTok then does the work.
"""

import json
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
import symusic
from miditok import REMI, MusicTokenizer, TokenizerConfig
from miditok.utils.utils import np_get_closest

from polycorpus.media.midi import DRUMS, Piece
from polycorpus.processors.midi.remi_grid import Grid, bar_grid

TESTED_VERSIONS = {"miditok": ("3.1.0",), "symusic": ("0.6.0",)}

# These may have any value. Every other setting must be MidiTok's default.
_FREE_SETTINGS = {
    *("pitch_range", "drums_pitch_range", "use_pitchdrum_tokens", "programs", "use_velocities", "num_velocities"),
    *("beat_res", "use_time_signatures", "time_signature_range"),
    *("use_tempos", "num_tempos", "tempo_range", "log_tempos"),
    *("special_tokens", "encode_ids_split"),
}
_REMI_DEFAULTS = {"max_bar_embedding": None, "use_bar_end_tokens": False, "add_trailing_bars": False}
_MISSING = -1


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in TESTED_VERSIONS}


def settings_of(config: TokenizerConfig) -> dict[str, Any]:
    """Return the config as JSON values, which are the same before saving and after loading."""
    sets = {name: sorted(value) for name, value in vars(config).items() if isinstance(value, set)}
    return json.loads(json.dumps(config.to_dict(serialize=True) | sets, default=str))


def is_covered(tokenizer: MusicTokenizer) -> bool:
    """Return whether the tests hold `FastRemi` equal to a tokenizer like this."""
    if type(tokenizer) is not REMI or any(now not in TESTED_VERSIONS[name] for name, now in library_versions().items()):
        return False
    if tokenizer.is_trained and tokenizer.config.encode_ids_split not in ("bar", "no"):
        return False
    durations_ascend = all((ticks[1:] >= ticks[:-1]).all() for ticks in tokenizer._tpb_to_time_array.values())
    given = settings_of(tokenizer.config)
    usual = settings_of(TokenizerConfig(use_programs=tokenizer.config.use_programs, **_REMI_DEFAULTS))
    return durations_ascend and all(given.get(name) == usual.get(name) for name in {*given, *usual} - _FREE_SETTINGS)


class _Timed(NamedTuple):
    time: np.ndarray  # [events], ascending
    ids: np.ndarray  # [events] or [events, tokens]


class FastRemi:
    def __init__(self, tokenizer: MusicTokenizer) -> None:
        self.tokenizer = tokenizer
        self.config = tokenizer.config
        self._plain_grids: dict[tuple[int, ...], Grid | None] = {}
        every = np.arange(128)
        drum = "PitchDrum" if self.config.use_pitchdrum_tokens else "Pitch"
        self.pitch_ids = np.concatenate([self._ids("Pitch", every), self._ids(drum, every)])  # drums from 128 on
        self.program_ids = self._ids("Program", [*every, DRUMS])
        most_beats = max(beats for beats, _ in tokenizer.time_signatures)
        self.position_ids = self._ids("Position", range(most_beats * self.config.max_num_pos_per_beat))
        self.duration_ids = {}  # by ticks a beat, then by ticks
        for beat, ticks in tokenizer._tpb_to_time_array.items():
            names = tokenizer._tpb_ticks_to_tokens[beat]
            if names:
                closest = np_get_closest(ticks, np.arange(ticks.max() + 1))
                self.duration_ids[beat] = self._ids("Duration", map(names.get, closest))
        if self.config.use_velocities:
            self.velocity_ids = self._ids("Velocity", np_get_closest(tokenizer.velocities, every))
        if self.config.use_tempos:
            levels = tokenizer._tempos_mspq
            tempos = [*symusic.Tempo.from_numpy(np.zeros(len(levels), np.int32), levels)]
            tempos.append(symusic.Tempo(0, tokenizer.default_tempo))
            self.tempo_ids = self._ids("Tempo", [round(tempo.tempo, 2) for tempo in tempos])  # the default is last

    def encode(self, piece: Piece, kept: np.ndarray) -> np.ndarray | None:
        """Return the ids before any BPE. `kept` marks the notes to encode, which the vocabulary has tokens for."""
        grid = self._grid(piece.score)
        if grid is None or not kept.any() or not set(grid.beat.tolist()) <= set(self.duration_ids):
            return None
        notes = self._notes(piece, kept, grid)
        tempos = self._tempos(piece.score, grid)
        if notes is None or tempos is None:
            return None
        ids = self._lay_out(notes, tempos, grid)
        return None if ids.min() == _MISSING else ids

    def _grid(self, score: symusic.Score) -> Grid | None:
        """Return the score's grid. Most pieces have one metre throughout, and those few grids are kept."""
        metres = score.time_signatures
        if len(metres) > 1 or any(each.time for each in metres):
            return bar_grid(self.tokenizer, score)
        key = (score.ticks_per_quarter, *(n for each in metres for n in (each.numerator, each.denominator)))
        if key not in self._plain_grids:
            self._plain_grids[key] = bar_grid(self.tokenizer, score)
        return self._plain_grids[key]

    def _ids(self, kind: str, values: Iterable[object]) -> np.ndarray:
        return np.array([self.tokenizer.vocab.get(f"{kind}_{value}", _MISSING) for value in values], np.int32)

    def _notes(self, piece: Piece, kept: np.ndarray, grid: Grid) -> _Timed | None:
        """Return each note's onset and tokens, in MidiTok's order."""
        time, duration, pitch, velocity, track = piece.notes
        unsorted = (time[1:] < time[:-1]) & (track[1:] == track[:-1])
        if unsorted.any() or min(velocity.min(), duration.min()) < 0:
            return None
        if not kept.all():
            time, duration, pitch, velocity, track = (column[kept] for column in piece.notes)
        time = grid.resample(time)
        duration = grid.resample(duration, at_least=1)

        # Tracks of one program, even empty ones, merge into the first of them, and only then are its notes sorted.
        programs = piece.programs.tolist() if self.config.use_programs else range(len(piece.programs))
        first: dict[int, int] = {}
        ranks = np.array([first.setdefault(program, len(first)) for program in programs])
        merged = (np.bincount(ranks) > 1)[ranks]
        rank = ranks[track]
        key = time * len(first) + rank
        if merged.any():
            tie = np.where(merged[track], duration << 14 | pitch << 7 | velocity, np.arange(len(time)))
            ties = int(tie.max()) + 1
            if (int(time.max()) + 1) * len(first) * ties >= 2**63:
                return None
            key = key * ties + tie
        order = np.argsort(key, kind="stable")  # quick on tracks that are each in order
        if grid.uneven:
            time = grid.snap(time)
            order = order[np.argsort((time * len(first) + rank)[order], kind="stable")]

        tokens = [self.program_ids[piece.programs][track]] if self.config.use_programs else []
        tokens.append(self.pitch_ids[pitch + 128 * (piece.programs < 0)[track]])
        if self.config.use_velocities:
            tokens.append(self.velocity_ids[velocity])
        tokens.append(self._durations(time, duration, grid))
        return _Timed(time[order], np.stack(tokens, axis=1).take(order, axis=0))

    def _durations(self, time: np.ndarray, duration: np.ndarray, grid: Grid) -> np.ndarray:
        """Return the ids of the durations, which count beats of the metre in which a note starts."""
        if not grid.uneven:
            return self.duration_ids[grid.beat[0]].take(duration, mode="clip")
        ids = np.empty(len(time), np.int32)
        beats = grid.beat[grid.metre_at(time)]
        for beat in set(grid.beat.tolist()):
            ids[beats == beat] = self.duration_ids[beat].take(duration[beats == beat], mode="clip")
        return ids

    def _tempos(self, score: symusic.Score, grid: Grid) -> _Timed | None:
        if not self.config.use_tempos:
            return _Timed(np.zeros(0, np.int64), np.zeros(0, np.int32))
        tempos = score.tempos.numpy()
        levels = self.tokenizer._tempos_mspq
        if (tempos["time"][1:] < tempos["time"][:-1]).any():
            return None
        time = np.concatenate([[0], grid.snap(grid.resample(tempos["time"]))])
        level = np.concatenate([[-1], levels.searchsorted(np_get_closest(levels, tempos["mspq"]))])
        last = _last_of_each(time)
        return _Timed(time[last], self.tempo_ids[level[last]])

    def _lay_out(self, notes: _Timed, tempos: _Timed, grid: Grid) -> np.ndarray:
        """Interleave all the tokens. At one tick the order is: Bar, TimeSig, Position, Tempo, the notes."""
        onsets = np.sort(np.concatenate([notes.time[_last_of_each(notes.time)], tempos.time]), kind="stable")
        onsets = onsets[_last_of_each(onsets)]
        bars, metres = grid.bars(onsets[-1])
        bar = bars.searchsorted(onsets, side="right") - 1
        bar_width = 2 if self.config.use_time_signatures else 1
        note_width = notes.ids.shape[1]

        def tokens_before(ticks: np.ndarray) -> np.ndarray:
            return note_width * notes.time.searchsorted(ticks) + tempos.time.searchsorted(ticks)

        bar_slots = tokens_before(bars) + onsets.searchsorted(bars) + bar_width * np.arange(len(bars))
        position_slots = tokens_before(onsets) + np.arange(len(onsets)) + bar_width * (bar + 1)
        free = _MISSING - 1
        ids = np.full(notes.ids.size + len(tempos.time) + len(onsets) + bar_width * len(bars), free, np.int32)
        ids[bar_slots] = self.tokenizer.vocab["Bar_None"]
        if self.config.use_time_signatures:
            ids[bar_slots + 1] = self._ids("TimeSig", grid.names)[metres]
        ids[position_slots] = self.position_ids[(onsets - bars[bar]) // grid.step[metres[bar]]]
        ids[position_slots[onsets.searchsorted(tempos.time)] + 1] = tempos.ids
        ids[ids == free] = notes.ids.ravel()
        return ids


def _last_of_each(ascending: np.ndarray) -> np.ndarray:
    """Return a mask of the last entry of each run of equal values."""
    last = np.ones(len(ascending), bool)
    last[:-1] = ascending[1:] != ascending[:-1]
    return last
