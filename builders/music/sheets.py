"""The words of song sheets for players and singers: chords above the lines, tablature, ChordPro and UltraStar."""

import re

_CHORD = r"[A-G][#b♯♭]?(?:maj|min|m|M|dim|aug)?\d{0,2}(?:sus\d?|add\d{1,2}|[#b]\d{1,2})?(?:/[A-G][#b♯♭]?)?"
_INLINE_CHORD = re.compile(rf"\[{_CHORD}\]")
_CHORD_IN_A_WORD = re.compile(rf"\[{_CHORD}\]\w")
_BAR_SYMBOL = re.compile(rf"\(?{_CHORD}\)?\*?|N\.?C\.?|\(?(?:x\d|\dx)\)?|[|:/%-]+")
_TABLATURE = re.compile(r"[A-Ga-g][#b]? ?[|:][\dhpbrsx/\\~|()-]*---.*|(?i:capo(?: on)?:? \d.{0,20}|tuning:.{0,30})")
_SITE_TAG = re.compile(r"\[/?(?:ch|tab)\]")
_DIRECTIVE = re.compile(r"\{(?:(?:start|end)_of_\w+|[se]o[bctv]|[a-z_]{1,20}:[^{}]*)\}")
_NOTE = re.compile(r"[:*FRG] -?\d+ \d+ -?\d+ (.*)")
_LINE_END = re.compile(r"- ?-?\d+(?: \d+)?")


def sheet_words(text: str) -> str:
    """Return the lyrics of a song sheet. Any other text stays as it is.

    >>> sheet_words("Am   G\\nRain on glass\\nF  C/E\\nI wait")
    'Rain on glass\\nI wait'
    """
    if text.startswith("#") and "#BPM:" in text.upper():
        return _ultrastar_words(text)
    text = _SITE_TAG.sub("", text)
    if len(_CHORD_IN_A_WORD.findall(text)) > 1:
        text = _INLINE_CHORD.sub("", text)
    lines = [line for line in text.split("\n") if not _is_instruction(line.strip())]
    chord_lines = [line for line in lines if _is_chord_line(line)]
    # Letters may be sung, as in "A B C", but they are not spaced out and have no endings.
    if len(chord_lines) > 1 and any(re.search(r"\S  +\S|[A-G][m#b/\d]", line) for line in chord_lines):
        lines = [line for line in lines if not _is_chord_line(line)]
    return "\n".join(lines).strip()


def _is_instruction(line: str) -> bool:
    return len(line) < 300 and bool(_DIRECTIVE.fullmatch(line) or _TABLATURE.fullmatch(line))


def _is_chord_line(line: str) -> bool:
    symbols = line.split()
    return all(map(_BAR_SYMBOL.fullmatch, symbols)) and any(each.lstrip("(")[0] in "ABCDEFG" for each in symbols)


def _ultrastar_words(text: str) -> str:
    """Return the syllables of UltraStar's notes as lines. A tilde holds a syllable over another note."""
    syllables = []
    for line in text.split("\n"):
        note = _NOTE.fullmatch(line)
        if note:
            syllables.append(note[1].replace("~", ""))
        elif _LINE_END.fullmatch(line.strip()) or line.startswith("P"):
            syllables.append("\n")
    lines = (" ".join(line.split()) for line in "".join(syllables).split("\n"))
    return "\n".join(filter(None, lines)) or text
