"""What a song's description says of whether it is sung."""

import re
from typing import Literal

Voice = Literal["none", "singing", "some", "unstated"]

_DENIED = re.compile(
    r"\b(?:no|non|without|not)\W(?:\w+ ){0,2}(?:vocal|voice|sing|lyric)\w*(?: (?:or|and|nor) \w+)?"
    r"|\bwordless(?: \w+){0,2}|\b(?:vocal|voice)s?[- ]?(?:less|free)\b"
)
_SINGING = re.compile(r"\b(?:vocals?|vocalists?|singers?|singing|sings|sung|rapping|rapper|raps)\b")
_OTHER_VOICE = re.compile(r"\b(?:voices?|vocali[sz]\w+|choirs?|chant\w*|a ?capp?ella|opera|lyrics|spoken|talking)\b")
_CALLED_INSTRUMENTAL = re.compile(r"(?:^|[,;] ?|\bis an? )instrumental(?: version| music| piece| track)?(?:[,;.]|$)")
_ABOUT_MUSIC = re.compile(
    r"\b(?:\d+ ?bpm|tempo|genre|instrumental|vocals?|vocalist|melod(?:y|ies|ic)|synth\w*|guitars?|piano|drums?|bass\w*"
    r"|strings|percussion|acoustic|electronic|orchestral|ambient|cinematic|lo-?fi|hip.hop|jazz|rock|pop|folk|metal"
    r"|techno|edm|funk|reggae|ballad|upbeat|mellow|energetic|melanchol\w+|atmospheric|features|featuring|track"
    r"|waltz|tango|polka|bossa|trance|dubstep|trap|disco|classical|blues|r&b|downtempo|chords?|riffs?|arpeggi\w+"
    r"|accordions?|violins?|cellos?|flutes?|saxophones?|trumpets?|brass|banjos?|ukuleles?|harps?|pads|808s?|orchestra)\b"
)
_PERSONAL = re.compile(r"\b(?:i|me|my|you|your|we|our)\b")


def describes_music(text: str) -> bool:
    """Return whether a text is surely a caption, and not lyrics: one line, with several terms of music and no "I".

    >>> [describes_music(each) for each in ("lofi, piano, 80 bpm", "Play my piano, play that jazz")]
    [True, False]
    """
    text = text.lower()
    return "\n" not in text and not _PERSONAL.search(text) and len(set(_ABOUT_MUSIC.findall(text))) > 1


def voice_in(description: str) -> Voice:
    """Return whether a caption or a list of tags tells of singing, of some other voice, or of none.

    >>> [voice_in(each) for each in ("pop, no vocals", "a man sings over an instrumental", "choir", "jazz")]
    ['none', 'singing', 'some', 'unstated']
    """
    text = description.lower()
    if _CALLED_INSTRUMENTAL.search(text):
        return "none"
    rest, denials = _DENIED.subn("", text)
    if _SINGING.search(rest):
        return "singing"
    if _OTHER_VOICE.search(rest):
        return "some"
    return "none" if denials or "instrumental" in rest else "unstated"
