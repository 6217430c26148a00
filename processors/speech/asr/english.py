"""Telling whether a transcript that names no language could be English."""

import re

# Common words that the other side does not use. The foreign ones are of languages often written in plain ASCII.
_ENGLISH = """
the and that this with you your they their there have has had are were what which who would will not but from she his
our been it he how when about can could i my for to of
"""
_FOREIGN = """
der das und ist nicht ich ein eine mit auf wir sie wie auch guten morgen danke bitte nein eins zwei drei
het een niet ik zijn voor maar ook dat jij wij goed ek nie baie
les des est une que qui nous vous je dans avec bonjour merci oui deux trois
los las una por pero como esta muy hola gracias buenos dias uno dos tres voce uma obrigado
che sono della questo gli anche ciao buongiorno grazie
yang ini itu tidak saya dengan untuk dari kami selamat pagi terima kasih apa
kwa katika wa ni hii lakini sana habari asante ang mga ng ako hindi salamat
jag och inte ikke jeg og ei oli mutta jest sie bir ve bu merhaba
"""
_ENGLISH_WORDS, _FOREIGN_WORDS = frozenset(_ENGLISH.split()), frozenset(_FOREIGN.split())
_LONG_TEXT = 12  # words; hardly any English sentence so long lacks all the common ones


def may_be_english(text: str) -> bool:
    """Return False for a text with more signs of another language than of English.

    A corpus in another language soon has such a text, though some of its short ones pass.

    >>> [may_be_english(text) for text in ("Seven.", "The café and I", "schön", "Saya tidak tahu")]
    [True, True, False, False]
    """
    words = re.findall(r"[^\W\d_]+", text.lower())
    english = sum(word in _ENGLISH_WORDS for word in words)
    foreign = sum(word in _FOREIGN_WORDS or not word.isascii() for word in words)
    if not english and len(words) >= _LONG_TEXT:
        return False
    return foreign == 0 or foreign < english
