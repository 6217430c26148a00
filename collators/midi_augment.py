"""Transposing and shifting velocities, on token ids."""

from collections.abc import Mapping

import numpy as np
from miditok import MMM, REMI, TSD, MIDILike, PerTok, Structured
from miditok.constants import PITCH_CLASSES

from polycorpus.collators.midi_conditions import Conditions
from polycorpus.errors import OptionError
from polycorpus.media.midi import DRUMS
from polycorpus.processors.midi.custom_codec import CustomCodec
from polycorpus.processors.midi.miditok_codec import MidiTokCodec

_PITCHES = ("Pitch", "NoteOn", "NoteOff")  # drums have PitchDrum, DrumOn and DrumOff, unless the settings say not
_INTERVALS = ("PitchIntervalTime", "PitchIntervalChord")
_NONE = -1000
_SUPPORTED = (REMI, TSD, MIDILike, Structured, MMM, PerTok)


class Augmenter:
    """Each change is a table from base id to base id. `conditions` has the column and value of each control token."""

    def __init__(
        self,
        codec: MidiTokCodec | CustomCodec,
        conditions: Mapping[int, tuple[str, str]],
        transpose: int,
        velocity_shift: int,
    ) -> None:
        tokenizer = codec.tokenizer
        if not (isinstance(codec, MidiTokCodec) and isinstance(tokenizer, _SUPPORTED)):
            meaning = f"what the ids of a {type(tokenizer).__name__} mean"
            raise OptionError(f"transpose and velocity_shift cannot tell {meaning}: leave them out.")
        if velocity_shift and not tokenizer.config.use_velocities:
            raise OptionError("velocity_shift needs a tokenizer with use_velocities=True.")
        self.codec = codec
        self.config = tokenizer.config
        self.transpose = transpose
        self.conditions = Conditions(conditions)
        size = max(codec.vocab_size, max(codec.names) + 1)
        self.names = [codec.names.get(number, "") for number in range(size)]
        self.pitch = self._values(_PITCHES)
        self.program = self._values(("Program",))
        self.interval = self._values(_INTERVALS)
        self.transposed = {
            shift: np.array([tokenizer.vocab.get(_transposed(name, shift), n) for n, name in enumerate(self.names)])
            for shift in range(-transpose, transpose + 1)
        }
        velocity = self._values(("Velocity",))
        self.levels = np.argsort(velocity)[np.count_nonzero(velocity == _NONE) :]  # ids, softest first
        self.max_level_shift = max(1, velocity_shift * len(self.levels) // 127) if velocity_shift else 0

    def __call__(
        self, head: np.ndarray, ids: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return both changed. `head` has the control tokens, and a change that would make one false is not made."""
        given = base = self.codec.expand(ids)
        if self.transpose:
            head, base = self._transpose(head, base, generator)
        if self.max_level_shift and self.conditions.of_loudness.isdisjoint(head.tolist()):
            shift = generator.integers(-self.max_level_shift, self.max_level_shift + 1)
            table = np.arange(len(self.names))
            table[self.levels] = self.levels.take(np.arange(len(self.levels)) + shift, mode="clip")
            base = table[base]
        if self.codec.subwords is None:
            return head, base
        if np.array_equal(base, given):
            return head, ids
        return head, self.codec.subwords.respell(ids, base)

    def _values(self, kinds: tuple[str, ...]) -> np.ndarray:
        """Return the number in each token of these kinds, by id, and `_NONE` for every other token."""
        parts = (name.partition("_") for name in self.names)
        return np.array([int(value) if kind in kinds else _NONE for kind, _, value in parts])

    def _transpose(
        self, head: np.ndarray, base: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Transpose by one of the shifts that keep every note in range, so that no interval changes."""
        pitched = self.pitch[base] != _NONE
        drums = np.zeros(len(base), bool)
        if self.config.use_pitch_intervals or not self.config.use_pitchdrum_tokens:
            programs = self._programs(base)
        if not self.config.use_pitchdrum_tokens:
            if (pitched & (programs == _NONE)).any():  # they may be drums
                return head, base
            drums = pitched & (programs == DRUMS)
        pitches = self.pitch[base[pitched & ~drums]]
        if not len(pitches):
            return head, base
        if self.config.use_pitch_intervals:
            pitches = np.array(self._follow_intervals(base[~drums], programs[~drums]))
        low, high = self.config.pitch_range
        down, up = (min(max(room, 0), self.transpose) for room in (pitches.min() - low, high - pitches.max()))
        stated = head.tolist()
        heads = {shift: [self.conditions.transposed(each, shift) for each in stated] for shift in range(-down, up + 1)}
        shifts = [shift for shift, tokens in heads.items() if None not in tokens]
        shift = shifts[generator.integers(len(shifts))]
        return np.array(heads[shift], head.dtype), np.where(drums, base, self.transposed[shift][base])

    def _programs(self, base: np.ndarray) -> np.ndarray:
        """Return the program in force at each token."""
        named = self.program[base]
        last_named = np.maximum.accumulate(np.where(named != _NONE, np.arange(len(named)), 0))
        return named[last_named]

    def _follow_intervals(self, base: np.ndarray, programs: np.ndarray) -> list[int]:
        """Return every pitch that is named, or that a chain of intervals leads to."""
        pitches: list[int] = []
        last: dict[int, tuple[int, int]] = {}  # by program: the first note of its last onset, and its last note
        for number, program in zip(base.tolist(), programs.tolist(), strict=True):
            name = self.names[number]
            if name.startswith(("Pitch_", "NoteOn_")):
                last[program] = (self.pitch[number],) * 2
            elif name.startswith("PitchIntervalTime") and program in last:
                last[program] = (last[program][0] + self.interval[number],) * 2
            elif name.startswith("PitchIntervalChord") and program in last:
                last[program] = (last[program][0], last[program][1] + self.interval[number])
            else:
                if name.startswith("NoteOff_"):
                    pitches.append(self.pitch[number])
                continue
            pitches.append(last[program][1])
        return pitches


def _transposed(token: str, shift: int) -> str:
    """Return the token as it is `shift` semitones higher.

    >>> [_transposed(token, 2) for token in ("Pitch_60", "PitchDrum_36", "Chord_B:min", "KeySig_-1:0")]
    ['Pitch_62', 'PitchDrum_36', 'Chord_C#:min', 'KeySig_1:0']
    """
    kind, _, value = token.partition("_")
    root, colon, rest = value.partition(":")
    if kind in _PITCHES:
        return f"{kind}_{int(value) + shift}"
    if kind == "Chord" and colon:
        return f"Chord_{PITCH_CLASSES[(PITCH_CLASSES.index(root) + shift) % 12]}:{rest}"
    if kind == "KeySig" and shift % 12:
        return f"KeySig_{(int(root) + 7 * shift + 5) % 12 - 5}:{rest}"  # sharps, from 5 flats to 6 sharps
    return token
