"""Parts of a piece that can be played alone: each starts with the metre, tempo, key and program in force."""

import re
from functools import cached_property

import miditok
import numpy as np

from polycorpus.processors.midi.subwords import Subwords

# A piece is searched as a string with one letter for each base token.
_LETTERS = {
    "Bar_End": ".",
    "Position_0": "0",
    "Track_Start": "[",
    "Bar": "B",
    "TimeSig": "M",
    "Position": "P",
    "Tempo": "T",
    "KeySig": "K",
    "Program": "G",
    "TimeShift": "S",
    "Rest": "R",
    "MicroTiming": "u",
    **dict.fromkeys(("Pitch", "PitchDrum", "PitchIntervalTime", "PitchIntervalChord"), "N"),
    **dict.fromkeys(("NoteOn", "NoteOff", "DrumOn", "DrumOff"), "N"),
}
_OWN_OPENING = re.compile(rb"B?M?0?T?K?")
_STEP_IN_TIME = re.compile(rb"[BPS]")
_NOTE = re.compile(rb"G|(?<![Gu])N")
_RESPELLING = 3  # tokens that merging a bar anew may add


class Grammar:
    """What a MidiTok tokenizer's tokens mean for an excerpt."""

    def __init__(self, tokenizer: miditok.MusicTokenizer, subwords: Subwords | None) -> None:
        config = tokenizer.config
        vocabulary = tokenizer.vocab
        self.subwords = subwords
        self.letters = np.full(max(vocabulary.values()) + 2, ord("."), np.uint8)  # the last is for any other id
        for token, number in vocabulary.items():
            self.letters[number] = ord(_LETTERS.get(token) or _LETTERS.get(token.partition("_")[0], "."))
        self.first_position: int | None = vocabulary.get("Position_0")
        self.has_tracks = isinstance(tokenizer, miditok.MMM)
        self.names_programs_once = bool(config.use_programs and config.program_changes) and not self.has_tracks
        longest = sum(letter in self.letters for letter in b"MTK")  # metre, tempo and key
        if self.names_programs_once:
            longest += 1
        if self.has_tracks:
            longest += 2  # the track's start and its program
        if self.first_position is not None:
            longest += 3  # the bar, its first position, and the excerpt's own
        if longest and subwords:
            longest += _RESPELLING
        self.longest_opening = longest


class Excerpts:
    """Cuts one sequence of ids, which has no control tokens. Without a grammar, an excerpt is a plain slice."""

    def __init__(self, ids: np.ndarray, grammar: Grammar | None) -> None:
        self.ids = ids
        self._grammar = grammar
        self._subwords = None if grammar is None else grammar.subwords
        self._base = ids if self._subwords is None else self._subwords.expand(ids)
        self._text = b"" if grammar is None else grammar.letters.take(self._base, mode="clip").tobytes()

    def cut(self, start: int, end: int) -> np.ndarray:
        """Return `ids[start:end]` with its opening, which may make it longer."""
        if self._grammar is None or not start:
            return self.ids[start:end]
        end = min(end, len(self.ids))
        first = self._place(start)
        own = _OWN_OPENING.match(self._text, first, self._place(end))
        rest = first if own is None else own.end()
        opening = np.array(self._opening(self._grammar, first, rest), self.ids.dtype)
        if self._subwords is None:
            return np.concatenate([opening, self.ids[rest:end]])
        if np.array_equal(opening, self._base[first:rest]):
            return self.ids[start:end]
        after = max(start + 1, int(self._places.searchsorted(rest)))
        word_end = after + self._subwords.rest_of_word(self.ids[after:end])
        word = self._subwords.spell(np.concatenate([opening, self._base[rest : self._place(word_end)]]))
        return np.concatenate([word.astype(self.ids.dtype), self.ids[word_end:end]])

    def moved(self, indices: np.ndarray, start: int, end: int, excerpt: np.ndarray) -> np.ndarray:
        """Return where the tokens at `indices` begin in `excerpt`, which is `cut(start, end)`."""
        if self._subwords is None:
            return np.where(indices == start, 0, indices - end + len(excerpt))
        places = self._places[indices] - self._place(end) + len(self._subwords.expand(excerpt))
        return self._subwords.locate(excerpt, np.where(indices == start, 0, places))

    def event_start(self, earliest: int, latest: int) -> int:
        """Return the last index in this range at which time moves on, or else at which a note starts, or `latest`."""
        if not self._text:
            return latest
        for pattern in (_STEP_IN_TIME, _NOTE):
            for index in range(latest, earliest - 1, -1):
                if pattern.match(self._text, self._place(index)):
                    return index
        return latest

    def _opening(self, grammar: Grammar, first: int, rest: int) -> list[int]:
        """Return the base ids to put in place of `base[first:rest]`, in the order in which MidiTok starts a piece."""

        def in_force(letters: bytes) -> list[int]:
            places = (self._text.rfind(letter, 0, rest) for letter in letters)
            return [self._base[place] for place in places if place >= 0]

        own = self._text[first:rest]
        following = self._text[rest : rest + 1]
        track = in_force(b"[G") if grammar.has_tracks and following != b"[" else []
        program = in_force(b"G") if grammar.names_programs_once and following != b"G" else []
        settings = in_force(b"TK")
        if grammar.first_position is None:
            bar = in_force(b"B") if b"B" in own else []
            return [*track, *bar, *in_force(b"M"), *settings, *program]
        position = []
        if b"B" not in own and b"0" not in own and following not in (b"P", b"B"):
            is_after_bar_line = self._text.rfind(b"P", 0, rest) > self._text.rfind(b"B", 0, rest)
            position = in_force(b"P") if is_after_bar_line else [grammar.first_position]
        bar_start = [grammar.first_position] if settings or b"0" in own else []
        if position == bar_start:
            position = []
        return [*track, *in_force(b"BM"), *bar_start, *settings, *position, *program]

    def _place(self, index: int) -> int:
        """Return where a token begins among the base ids."""
        return index if self._subwords is None else int(self._places[index])

    @cached_property
    def _places(self) -> np.ndarray:
        assert self._subwords is not None
        return np.append(self._subwords.starts(self.ids), len(self._base))
