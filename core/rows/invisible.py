"""Characters that show nothing and are neither said nor sung, but that a tokenizer would teach."""

import re

# Controls other than white space, the soft hyphen, zero-width spaces, and marks of direction.
_NEVER_SHOWN = r"\x00-\x08\x0e-\x14\x16-\x1b\x7f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2064\u2066-\u2069\ufeff"
INVISIBLE_CHARACTERS = rf"{_NEVER_SHOWN}\u200c\u200d"  # for a character class

_ANY = re.compile(f"[{INVISIBLE_CHARACTERS}]")
_INVISIBLE = re.compile(rf"\x1b\[[\d;?]{{0,40}}[A-Za-z]|[{_NEVER_SHOWN}]")
_IDLE_JOINERS = re.compile(r"(?<![^\x00-\x7f])[\u200c\u200d]++(?![^\x00-\x7f])")


def without_invisibles(text: str) -> str:
    r"""Return the text without invisible characters and a terminal's colour codes.

    A joiner stays beside any character outside ASCII, since Persian, Indic scripts and emoji need it.

    >>> without_invisibles("\x1b[32mHi\x1b[0m \u200b there\x00")
    'Hi there'
    """
    if not _ANY.search(text):
        return text
    shown = _IDLE_JOINERS.sub("", _INVISIBLE.sub("", text))
    return text if shown == text else re.sub(" {2,}", " ", shown).strip(" ")
