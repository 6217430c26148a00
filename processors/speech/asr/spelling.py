"""A transcript in the letters of a CTC vocabulary."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

from polycorpus.rows.languages import language_code
from polycorpus.rows.sound_words import names_sound

BRACKETED = r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}|【[^【】]*】|\+\+[^+]+\+\+"
_MAYBE_EVENT = re.compile(r"\([^()]*\)|（[^（）]*）|\*[^*]+\*")  # these marks also stand around spoken words

_SPOKEN_MARKS = "%‰&@#§"  # punctuation to Unicode, but words to a speaker
_DOTLESS_I_LANGUAGES = ("tr", "az", "crh", "gag")
_DOTLESS_I_SIGNS = frozenset("ıİğĞ")
_DOTLESS_I_ALPHABET = frozenset("abcçdeəfgğhıijklmnoöpqrsştuüvwxyzâîûëé")
_DOTLESS_I_CASES = {"I": "ı", "ı": "I", "i": "İ", "İ": "i"}


def without_described_events(text: str) -> str:
    """Remove the parentheses that name a sound, and keep those that were read aloud.

    >>> without_described_events("so (laughs) we *clears throat* left (the music stopped)").split()
    ['so', 'we', 'left', '(the', 'music', 'stopped)']
    """
    return _MAYBE_EVENT.sub(lambda match: " " if names_sound(match[0]) else match[0], text)


class Alphabet:
    """The characters of a vocabulary's tokens."""

    def __init__(self, tokens: Iterable[str]) -> None:
        self._characters = frozenset("".join(tokens))
        letters = {each.lower()[0] for each in self._characters if each.isalpha()}
        knows_dotless_i = not self._characters.isdisjoint("ıİ")
        self._dotless_i_signs = _DOTLESS_I_SIGNS if knows_dotless_i else frozenset()
        self._is_turkic = knows_dotless_i and letters <= _DOTLESS_I_ALPHABET

    def spell(self, text: str, language: str | None) -> str:
        """Return the text in the vocabulary's letter case, without the punctuation that the vocabulary lacks.

        >>> Alphabet("ışk").spell("Işık!", "tr"), Alphabet("οδόσς").spell("ΟΔΌΣ", None)
        ('ışık ', 'οδός')
        """
        if language:
            has_dotless_i = language_code(language) in _DOTLESS_I_LANGUAGES
        else:
            has_dotless_i = self._is_turkic or not self._dotless_i_signs.isdisjoint(text)
        return "".join(self._spelled(text, place, has_dotless_i) for place in range(len(text)))

    def _spelled(self, text: str, place: int, has_dotless_i: bool) -> str:
        character = text[place]
        if character in self._characters:
            return character
        for form in _other_forms(text, place, has_dotless_i):
            for composition in (form, unicodedata.normalize("NFD", form)):
                if self._characters.issuperset(composition):
                    return composition
        category = unicodedata.category(character)
        if category == "Cf" or character in "'’ʼ":
            return ""
        is_punctuation = category.startswith("P") and character not in _SPOKEN_MARKS
        return " " if is_punctuation else character


def _other_forms(text: str, place: int, has_dotless_i: bool) -> Iterator[str]:
    """Yield what may stand for one character of a text, the closest first."""
    character = text[place]
    yield character  # which the vocabulary may hold decomposed
    if character in "’ʼ":
        yield "'"
    elif character == "İ":
        yield "i"
        if not has_dotless_i:
            yield "I"
    elif has_dotless_i and character in _DOTLESS_I_CASES:
        yield _DOTLESS_I_CASES[character]
    else:
        if character == "Σ" and text[place - 1 : place].isalpha() and not text[place + 1 : place + 2].isalpha():
            yield "ς"
        if character == "ß":
            yield "ẞ"
        yield from (character.lower(), character.upper(), character.casefold())
        if unicodedata.name(character, "").startswith("GREEK"):  # capitals are written without the accent
            unaccented = unicodedata.normalize("NFD", character).replace("\u0301", "")
            yield unicodedata.normalize("NFC", unaccented.upper())
