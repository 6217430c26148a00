"""What transposing and shifting velocities do to the conditions that a piece states."""

import re
from collections import defaultdict
from collections.abc import Mapping, Set
from typing import NamedTuple

_PITCH_COLUMNS = {
    *("key", "keysig", "keysignature", "tonic", "tonality", "tonart", "root", "scale", "camelot", "chord", "harmony"),
    *("pitch", "octave", "register", "range", "ambitus", "tessitura", "lowest", "highest", "transposition"),
}
_LOUDNESS_COLUMNS = {"velocity", "velocities", "dynamic", "loudness", "volume", "intensity", "energy"}
_SEMITONES = dict(zip("cdefgab", (0, 2, 4, 5, 7, 9, 11), strict=True))
_SHARP, _FLAT = "[#♯]|[ _-]?sharp", "[b♭]|[ _-]?flat"
_MODES = "major|minor|ionian|dorian|phrygian|lydian|mixolydian|aeolian|locrian"
_QUALITY = rf"[ :_]?(?:{_MODES}|(?:maj|min|dim|aug|sus|add|m|[#b+]|\d)*)"
_KEY_OR_CHORD = re.compile(rf"([a-g])(?:({_SHARP})|({_FLAT}))?({_QUALITY})", re.IGNORECASE)
_NAMES_A_KEY = re.compile(
    rf"(?<![a-z])(?:[a-h](?:{_SHARP}|{_FLAT}|is|e?s)?|do|r[eé]|mi|fa|sol|la|si|b[eé]mol|di[eè]se)[ :_-]?"
    rf"(?:{_MODES}|maj|min|dur|moll|majeur|mineur|maggiore|minore|mayor|menor)(?![a-z])|(?-i:\bin [A-G][#b]?\b)",
    re.IGNORECASE,
)
_DYNAMIC = re.compile(r"p{2,}|f{2,}|m[pf]|pianissimo|fortissimo|forte|loud|soft|quiet", re.IGNORECASE)


class Key(NamedTuple):
    """A key or a chord."""

    pitch_class: int
    quality: str
    is_lowercase: bool  # which some write for minor


class Conditions:
    """Tells by a column's name and values whether they depend on pitch or on velocity.

    Args:
        tokens: The column and the value of each token that may start a row. An empty value is one not stated.
    """

    def __init__(self, tokens: Mapping[int, tuple[str, str]]) -> None:
        columns: dict[str, dict[int, str]] = defaultdict(dict)
        for number, (column, value) in tokens.items():
            if value:
                columns[column][number] = value
        self.of_loudness: set[int] = set()
        self._of_pitch: dict[int, dict[int, int]] = {}  # what each becomes, by semitones up to an octave
        for column, values in columns.items():
            self._add_pitches(_is_among(column, _PITCH_COLUMNS), values)
            is_loudness = _is_among(column, _LOUDNESS_COLUMNS)
            self.of_loudness |= {number for number, value in values.items() if is_loudness or _DYNAMIC.fullmatch(value)}

    def transposed(self, number: int, shift: int) -> int | None:
        """Return the token that is true of the transposed piece, or None if no token is known to be."""
        if not shift or number not in self._of_pitch:
            return number
        return self._of_pitch[number].get(shift % 12)

    def _add_pitches(self, is_named_so: bool, values: Mapping[int, str]) -> None:
        """Note which values of one column depend on pitch, and what each becomes where that is certain."""
        parsed = {number: _key(value) for number, value in values.items()}
        keys = {number: key for number, key in parsed.items() if key}
        mostly_keys = 2 * len(keys) > len(values)
        for number, value in values.items():
            if is_named_so or (mostly_keys and number in keys) or _NAMES_A_KEY.search(value):
                self._of_pitch[number] = {}
        # Bare letters may be grades, and with a number notes or labels. Beside an H, B is B flat.
        is_certain = is_named_so or any(_NAMES_A_KEY.fullmatch(value) for value in values.values())
        is_german = any(re.fullmatch(r"h(m|\W.*)?", value, re.IGNORECASE) for value in values.values())
        are_notes = all(key.quality.isdigit() for key in keys.values())
        if not is_certain or is_german or are_notes:
            return
        numbers = {key: number for number, key in keys.items()}
        for number in keys.keys() & self._of_pitch.keys():
            key = keys[number]
            moved = {shift: key._replace(pitch_class=(key.pitch_class + shift) % 12) for shift in range(1, 12)}
            self._of_pitch[number] = {0: number} | {n: numbers[each] for n, each in moved.items() if each in numbers}


def _key(value: str) -> Key | None:
    """Parse the name of a key or a chord.

    >>> _key("Db major") == _key("C# major"), _key("F#m7"), _key("Bach")
    (True, Key(pitch_class=6, quality='m7', is_lowercase=False), None)
    """
    match = _KEY_OR_CHORD.fullmatch(value)
    if match is None:
        return None
    letter, sharp, flat, quality = match.groups()
    return Key((_SEMITONES[letter.lower()] + bool(sharp) - bool(flat)) % 12, quality, letter.islower())


def _is_among(column: str, names: Set[str]) -> bool:
    """Return whether a word of the column's name, or its singular, is one of `names`."""
    words = (word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column))
    return any(word in names or word.removesuffix("s") in names for word in words)
