"""Removing from a transcript what is surely markup, and finding what may be."""

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from polycorpus.builders.speech.transcripts.conventions import GAP, close_gaps, without_conventions
from polycorpus.builders.speech.transcripts.labels import find_label
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Invalid, Skip
from polycorpus.rows.invisible import INVISIBLE_CHARACTERS, without_invisibles
from polycorpus.rows.sound_words import is_sentence, mentions_sound, names_delivery, names_sound, word_set, words_of

KEEP_AS_WRITTEN = "or keep all text as it is with validate_clips=False"
TEXT_SUFFIXES = (".txt", ".lab", ".json", ".srt", ".vtt", ".ass", ".ssa", ".sbv", ".ttml", ".dfxp", ".trn")

# Most transcripts have none of these, and are looked at no further.
_SIGNS = re.compile(rf"[<>\[{{(（【*&%+_\\/|@#:：♪♫♬♩▁《€ÃÐ⁇\t\x15🎵-🤧{INVISIBLE_CHARACTERS}]")
_POINTED_SIGN = re.compile(r"[.,!?\";-](?:[A-Z]{3}|\d\d+ \d)")  # as in ,COMMA and 0.10 0.30
_OPENING_SIGNS = (*"0123456789", "b'", 'b"', "NaN", "nan", "NULL")
_TAG = re.compile(
    r"\[[^\[\]]{0,200}\]|【[^【】]{1,80}】|(?<!<)<(?=\S)[^<>]{1,80}(?<=\S)>(?!>)|\{[^{}]{1,200}\}"
    r"|\([^()]{1,200}\)|（[^（）]{1,80}）|(?<![\w*])\*(?=\S)[^*]{1,60}(?<=\S)\*(?![\w*])"
)
# The noise tags of Kaldi's recipes, Babel, AMI, Switchboard, AISHELL-4, MagicData and others; and models' own tokens.
_NOISE_TAGS = word_set(
    """
    unk oov sil sp spn nsn lau spk fil int sta hes mn nps ens sonant system eps blank pad sos eos bos sos/eos cls sep
    eou eob other garbage gap disfmarker vocnoise v-noise no-speech nospeech no_speech blank_audio speaker_turn
    dtmf prompt a_aside b_aside e_aside affirmative ppb ppc ppl ppo disfluency sic ph phonetic * + % $ # - _
    """
)
_NOT_TAUGHT = word_set(
    "noise music applause static beep silence inaudible unintelligible unclear crosstalk overlap"
    " vocalsound nonvocalsound"
)
_PLACEHOLDERS = word_set("audio speech sound image video text transcript think answer asr sc spk_change speaker_change")
_UNWRITTEN = re.compile(
    r"(?i)\W*+(?:_+\W*|(?:redacted|censored|expletive|pii|name|foreign|speak(?:s|ing) (?:in )?\w+)\b.*)"
)
_FUNCTION_WORDS = word_set("a an the of to in on at and or his her their is was as this its your")
_PHONES = re.compile(r"\{[A-Za-z][A-Za-z\d ]*\}")
_PROSODY_MARK = re.compile(r"(?<=[\u3400-\u9fff”）])#[1-4]")
_NOTES = re.compile(r"[♪♫♬♩]")
_TUNE = re.compile(r"[♪♫♬♩](?:[\s\x00~]{0,9}[♪♫♬♩])+|\A[\s\x00]*+[♪♫♬♩][\s\x00~]*+\Z")
_SENTENCE_END = tuple(".!?。！？…>-–—:" + GAP)
_TIMES = re.compile(
    r"\d:\d\d(?:[.,]\d+)? ?--?>|\d\.\d+s? ?--?> ?\d|\[\d+[.:][\d.:]{1,20}s? ?[-–,:] ?\d+[.:]\d"  # a range
    r"|\A\d+:\d\d:\d\d|(?<![\d:])00?:\d\d:\d\d|(?<![\d:])00:\d\d[.,]\d|\A\d\d:\d\d[.,]\d"  # more exact than speech
    r"|\A(?:0|\d{3,}) \d{4,} \D|\d\.\d{2,9} \d+\.\d\d|\A\d+\.\d+[\s,;|]+\d+\.\d+[\s,;|]+\D|\d\t[\d.]+\t"  # columns
)
_MISDECODED = re.compile(r"â€|Ã[\xa1-\xaa\xac-\xba\xbc]|Ð[\xb0-\xbf][ÐÑ]")  # UTF-8 that was read as Windows-1252
_URL = re.compile(r"\w{2,5}://\S+")
_SUNG = re.compile(r"[♪♫♬♩🎵🎶]|\A#(?= .* #\Z)")
_PATH_ENDINGS = (
    *MEDIA_SUFFIXES,
    *TEXT_SUFFIXES,
    ".stm",
    ".textgrid",
    ".csv",
    ".tsv",
    ".npy",
    ".xml",
    ".eaf",
    ".cha",
    ".docx",
)
_SERIALISED = re.compile(
    r"""\[\s*["'{].*["'}]\s*\]|\{\s*["'].*\}|b'.*'|b".*"|NaN|nan|NULL|<NA>|#N/A|#[A-Z]+[?!]|\d{4,6}(?: \d+){7,}""",
    re.DOTALL,
)
_FIRST_PLACEHOLDER = 0xF0000  # a private plane of Unicode, whose characters stand in for the tags to keep


class Verdict(Enum):
    KEEP = auto()
    REMOVE = auto()
    REPORT = auto()


class Problem(NamedTuple):
    reason: str
    detail: str
    is_fault: bool = True

    def as_skip(self, place: str) -> Skip:
        kind = Invalid if self.is_fault else Skip
        return kind(place, self.reason, self.detail, self.is_fault)


class TranscriptCleaner:
    """Cleans and checks transcripts.

    Args:
        keep_tags: Tags that stay wherever they stand, in any letter case.
        for_recognition: Whether a recogniser is to learn them. Otherwise tags such as `<laugh>` stay.
    """

    def __init__(self, keep_tags: Iterable[str] = (), *, for_recognition: bool = False) -> None:
        longest_first = sorted(filter(None, keep_tags), key=len, reverse=True)
        self._kept = re.compile("|".join(map(re.escape, longest_first)), re.IGNORECASE) if longest_first else None
        self.for_recognition = for_recognition

    @staticmethod
    def is_plain(text: str) -> bool:
        """Return True only where the text has neither markup nor a problem. It is far quicker than finding out."""
        has_suffix = "." in text[-9:] and text[-1].isalnum()
        return not (has_suffix or text.startswith(_OPENING_SIGNS) or _SIGNS.search(text) or _POINTED_SIGN.search(text))

    def keeps(self, tag: str) -> bool:
        """Return whether a tag is among those to keep."""
        return bool(self._kept and self._kept.match(tag))

    def clean(self, text: str, *, is_caption: bool = False) -> str:
        """Return the text without what is surely markup. Captions describe sounds in any words, so more goes there.

        >>> TranscriptCleaner().clean("WELL <COMMA> [noise] NO <laugh> <PERIOD>")
        'WELL, NO <laugh>.'
        """
        if self.is_plain(text):
            return text
        text = without_invisibles(text)
        masked, tags = self._masked(text)
        cleaned = without_conventions(masked)
        cleaned = _TAG.sub(lambda tag: GAP if self._verdict(tag, is_caption) is Verdict.REMOVE else tag[0], cleaned)
        cleaned = _TUNE.sub(lambda tune: GAP if _is_wordless(tune) else tune[0], cleaned)
        if self.for_recognition:
            cleaned = _PROSODY_MARK.sub("", cleaned)
        return text if cleaned == masked else close_gaps(cleaned).translate(tags)

    def problem(self, text: str) -> Problem | None:
        """Return why a cleaned text may not be what its clip says, if there is a sign of that."""
        if self.is_plain(text):
            return None
        text = self._masked(text)[0]
        if is_path(text) or _URL.fullmatch(text):
            return Problem("transcript that is a file's path", f"it is {text[-80:]!r}; give the words themselves")
        if _SERIALISED.fullmatch(text):
            fix = "give the words alone, with transform= if need be"
            return Problem("transcript that is not plain text", f"it is {text[:60]!r}; {fix}")
        if _MISDECODED.search(text):
            fix = "it was decoded wrongly before it was saved, so export it again as UTF-8"
            return Problem("transcript that has garbled letters", f"it is {text[:60]!r}; {fix}")
        times = _TIMES.search(text)
        if times:
            fix = f"remove it, give subtitles or a table with start and end, {KEEP_AS_WRITTEN}"
            return Problem("transcript that holds times", f"it has {times[0][:40]!r}; {fix}")
        label = find_label(text)
        if label:
            fix = f"give each speaker's words their own clip or times, name a tag in keep_tags, {KEEP_AS_WRITTEN}"
            return Problem("transcript that holds speaker tags", f"it has {label[:40]!r}; {fix}")
        for tag in _TAG.finditer(text):
            if self._verdict(tag, is_caption=False) is Verdict.REPORT:
                return _tag_problem(tag[0])
        if "⁇" in text:  # SentencePiece writes it for what its vocabulary lacks
            return Problem("transcript that leaves out spoken words", "it has '⁇' in their place")
        note = _SUNG.search(text)
        if note:
            return Problem("sung words", f'to train on them, pass keep_tags=["{note[0]}"]', is_fault=False)
        return None

    def _masked(self, text: str) -> tuple[str, dict[int, str]]:
        """Return the text with one character for each tag to keep, and the table that puts the tags back."""
        if self._kept is None:
            return text, {}
        codes: dict[str, int] = {}
        masked = self._kept.sub(lambda tag: chr(codes.setdefault(tag[0], _FIRST_PLACEHOLDER + len(codes))), text)
        return masked, {code: tag for tag, code in codes.items()}

    def _verdict(self, tag: re.Match[str], is_caption: bool) -> Verdict:
        opening, inner = tag[0][0], tag[0][1:-1].strip()
        if opening in "(（*":
            is_aside = not _stands_apart(tag) or is_sentence(inner)
            is_described = is_caption and (inner.isupper() or mentions_sound(inner) or not is_aside)
            is_sound = names_sound(inner) or inner in ("ppb", "ppc", "ppl", "ppo")
            if is_described and _UNWRITTEN.fullmatch(inner):
                return Verdict.REPORT
            return Verdict.REMOVE if is_sound or is_described else Verdict.KEEP
        if inner.strip("/ ").lower() in _NOISE_TAGS:
            return Verdict.REMOVE
        if _UNWRITTEN.fullmatch(inner) or "|" in inner:
            return Verdict.REPORT
        if opening == "<":
            return self._angled_verdict(inner)
        if opening == "{":
            return self._braced_verdict(tag[0], is_caption)
        if tag.string.startswith(":", tag.end()) or inner.startswith(("'", '"', "{")):  # a speaker, or a list
            return Verdict.KEEP
        is_taught = not (self.for_recognition or is_caption) and inner.islower() and names_delivery(inner)
        if is_taught:
            return Verdict.KEEP
        if mentions_sound(inner) or (is_caption and not find_label(tag[0]) and not _TIMES.search(tag[0])):
            return Verdict.REMOVE
        return Verdict.KEEP if _may_be_read_aloud(tag) else Verdict.REPORT

    def _angled_verdict(self, inner: str) -> Verdict:
        """Judge `<inner>`. In lower case it is a tag of speech synthesis, unless it names a noise of the room."""
        if names_sound(inner):
            inner = inner.removeprefix("/")  # a closing tag shares the fate of the opening one
        is_word = bool(re.fullmatch(r"[^\W\d][\w' -]*", inner)) and not _is_placeholder(inner)
        is_noise = not _NOT_TAUGHT.isdisjoint(words_of(inner))
        if is_word and inner == inner.lower() and not (is_noise or self.for_recognition):
            return Verdict.KEEP
        if mentions_sound(inner):
            return Verdict.REMOVE
        has_no_case = inner.lower() == inner.upper()  # as a title in Chinese or Korean
        return Verdict.KEEP if is_word and has_no_case else Verdict.REPORT

    def _braced_verdict(self, tag: str, is_caption: bool) -> Verdict:
        """Judge `{...}`: a noise in TED-LIUM, a remark in subtitles, or phones that a synthesiser is to say."""
        if is_caption or mentions_sound(tag):
            return Verdict.REMOVE
        is_phones = bool(_PHONES.fullmatch(tag)) and any(map(str.isdigit, tag))
        return Verdict.KEEP if is_phones and not self.for_recognition else Verdict.REPORT


def is_path(text: str) -> bool:
    """Return whether a text is the path of a file. A sentence may end in a file's name, but it has no folder."""
    if not text[-12:].lower().endswith(_PATH_ENDINGS):
        return False
    return " " not in text or bool(re.match(r"\S*[/\\]", text))


def _is_placeholder(word: str) -> bool:
    """Return whether `<word>` is a model's token. ESPnet's `<st_deu>` says that a translation follows."""
    return word in _PLACEHOLDERS or word.startswith("st_")


def _is_wordless(tune: re.Match[str]) -> bool:
    """Return whether some notes stand for music, and do not end one sung line and begin the next."""
    return not _NOTES.search(tune.string, max(tune.start() - 200, 0), tune.start())


def _stands_apart(tag: re.Match[str]) -> bool:
    """Return whether a tag lies outside the sentences of its text."""
    before = tag.string[max(tag.start() - 4, 0) : tag.start()].rstrip()
    return not before or before.endswith((*_SENTENCE_END, ")", "]", "）"))


def _may_be_read_aloud(tag: re.Match[str]) -> bool:
    """Return whether square brackets may hold an editor's words, as in "he [Oswald] had", which readers say."""
    inner, words = tag[0][1:-1].strip(), words_of(tag[0])
    is_among_capitals = tag.string[max(tag.start() - 80, 0) : tag.end() + 80].isupper()
    is_code = "_" in inner or (inner.isupper() and len(inner) > 1 and not is_among_capitals)
    if is_code or (is_among_capitals and len(words) == 1):
        return False
    if not words or not _FUNCTION_WORDS.isdisjoint(words):
        return True
    after = tag.string[tag.end() : tag.end() + 3].lstrip()
    if _stands_apart(tag) and not after[:1].islower():
        return False
    return not (inner.islower() and (words[-1].endswith("ing") or (len(words) > 1 and words[-1].endswith("s"))))


def _tag_problem(tag: str) -> Problem:
    if _UNWRITTEN.fullmatch(tag[1:-1].strip()):
        return Problem("transcript that leaves out spoken words", f"it has {tag[:40]!r} in their place")
    fix = f"remove it with transform=, teach it with keep_tags=[{tag[:40]!r}], {KEEP_AS_WRITTEN}"
    return Problem("transcript that holds markup", f"it has {tag[:40]!r}; {fix}")
