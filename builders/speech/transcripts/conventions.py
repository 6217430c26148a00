"""The notations of particular corpora and models, each rewritten as the words that were said."""

import html
import re
from collections.abc import Callable
from typing import NamedTuple

from polycorpus.rows.sound_words import names_sound

GAP = "\x00"  # stands where markup was, until `close_gaps` mends the spaces and the punctuation around it

_PUNCTUATION = {"COMMA": ",", "PERIOD": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!", "EXCLAMATIONMARK": "!"}
_DICTATED = (
    r"COMMA|PERIOD|POINT|COLON|SEMI-COLON|HYPHEN|DASH|SLASH|PERCENT|AMPERSAND|QUESTION-MARK|EXCLAMATION-POINT|ELLIPSIS"
    r"|(?:DOUBLE-|SINGLE-|END-|CLOSE-|UN)?QUOTE|(?:LEFT|RIGHT|OPEN|CLOSE)-(?:PAREN|BRACE)"
)
_MODEL_TOKENS = (
    r"[a-z]{2}|yue|haw|\d+\.\d+|startof(?:transcript|lm)|endoftext|transcribe|translate|no(?:timestamps?|speech|captions)"
    r"|(?:with|wo|no)?itn|(?:no)?pnc|nodiarize|im_end|eot_id|end|[A-Z][A-Za-z_]{2,20}|/[A-Z][A-Za-z_]{2,20}"
)
_HTML = r"[biuscv]|em|strong|font|span|p|div|ruby|lang|speak|prosody|emphasis|break|say-as|voice|mark|phoneme"
# Only codes that are no English word, as in "[he] said".
_LANGUAGES = r"en|de|fr|es|zh|ja|ko|ru|pt|nl|eng|deu|fra|spa|zho|cmn|jpn|kor|rus|ita|por|nld"
_FILLERS = r"(?i:u[hm]|a[hm]|e[hr]|erm|mm+|hm+|mhm|huh|oh|ooh)"
_EMOTIONS = "😊😔😡😰🤢😮🎼👏😀😭🤧😷"
_CHAT_SIGN = re.compile(
    r"\[(?:/+|[:=*+%]!? [^\[\]]{1,80})\]|(?<!\S)(?:&[-+=]\w|\+(?:\.\.|/+|\")[.?])"
    r"|\b(?:xxx|yyy)\b.{0,200} [.?!]\Z|\x15|\A\*[A-Z]{3}:|\w@[a-z]{1,2}\b(?![.@-]\w)"
)


class Rule(NamedTuple):
    sign: str  # a text without it cannot match, which is quicker to find out
    pattern: re.Pattern[str]
    words: str | Callable[[re.Match[str]], str]


def _rule(sign: str, pattern: str, words: str | Callable[[re.Match[str]], str] = GAP) -> Rule:
    return Rule(sign, re.compile(pattern), words)


def _joined_letters(match: re.Match[str]) -> str:
    """Return the words of a text that has a space after each letter, and a token between its words."""
    return match[0].replace(" ", "").replace("<space>", " ").replace("|", " ")


def _guessed_words(match: re.Match[str]) -> str:
    """Return the words in double parentheses. Some transcribers describe a sound there, as in ((laughs))."""
    is_sound = names_sound(match[1]) and match[1].endswith(("s", "ing", "ter"))
    return GAP if is_sound else f"{GAP}{match[1]}{GAP}"


_RULES = (
    # Text that came through a web page, SSML, or subtitles.
    _rule(
        "&",
        r"&(?:amp|apos|quot|nbsp|lt|gt|[lr][sd]quo|[mn]dash|hellip|#\d{2,5}|#x[\da-fA-F]{2,4});",
        lambda match: html.unescape(match[0]),
    ),
    _rule("<", r"(?i)<(?:br ?/?|/p|/div|break\b[^<>]{0,80})>"),
    _rule("<", rf"<rt>[^<]{{0,80}}</rt>|</?(?:{_HTML})(?:\.[\w.]{{1,40}}|\s[^<>=]{{1,20}}=[^<>]{{0,200}})?/?>", ""),
    _rule("{\\", r"\{\\[^{}]{1,200}\}", ""),
    _rule("\\", r"(?<![:\\])\\[Nn](?![^\s\\]*[\\.]\w)", " "),  # a line break that is spelled out, and no part of a path
    _rule("**", r"(?<![\w*])\*\*([^\W\d][^*:]{0,80})\*\*(?![\w*:])", r"\1"),
    _rule("\\u", r"\\u(?![dD][89a-fA-F]|00[01])([\da-fA-F]{4})", lambda match: chr(int(match[1], 16))),
    _rule(":", r"\A\s*Transcript(?:ion)?: "),
    _rule(">>", r"\A\s*>>+"),
    # Whisper and its ports, SenseVoice, Canary, Qwen3-ASR. What follows <|startofprev|> was said before the clip.
    _rule("<|startofprev|>", r"(?s)\A\s*<\|startofprev\|>.*?(?=<\|startoftranscript\|>)"),
    _rule("|", rf"< ?\| ?(?:{_MODEL_TOKENS}) ?\| ?>"),
    _rule("[_", r"\[_[A-Z]{3,4}_\]|\[_(?:TT|LANG)_\w{1,5}\]"),
    _rule("<asr_text>", r"\A\s*(?:language \w+)?<asr_text>"),
    _rule("", rf"\A[{_EMOTIONS}]{{1,9}}|(?<=[.!?。！？])[{_EMOTIONS}]{{1,9}}"),
    _rule("▁", r"(?s)\A▁.*", lambda match: match[0].replace(" ", "").replace("▁", " ")),
    _rule("|", r"\A(?=.* \| )(?:\S ){4,}\S\Z", _joined_letters),
    _rule("<space>", r"\A(?:(?:\S|<space>) )+\S\Z", _joined_letters),
    _rule("@@", r"(?<=\w)@@ (?=\w)", ""),
    # ESPnet's tokens for the language, the task and the times, and the marks of language in VITS's lists.
    _rule("<", rf"\A\s*(?:<[a-z]{{2,3}}>(?:<asr>|<transcribe>)|<(?:{_LANGUAGES})>)|<notimestamps>|<\d{{1,4}}\.\d\d>"),
    _rule("[", rf"\A\s*\[(?:{_LANGUAGES}|[a-z]{{2,3}}(?:_[a-z]{{2}}|[_-][A-Z]{{2}}))\](?!:)"),
    _rule("[", r"\[(ZH|JA|EN|KO|SA|SH|GD|TH)\]([^\[\]]{0,2000})\[\1\]", rf"{GAP}\2{GAP}"),
    # A time that marks a place in the text, as in [00:01:02].
    _rule(
        ":", r"[\[<](?:\d{1,2}:\d\d:|\d\d:|0:)\d\d(?:[.,]\d{1,3})?[\]>]|\((?:\d{1,2}:\d\d:|0\d:)\d\d(?:[.,]\d{1,3})?\)"
    ),
    # GigaSpeech.
    _rule("<", rf"(?i) ?<({'|'.join(_PUNCTUATION)})>", lambda match: _PUNCTUATION[match[1].upper()]),
    # WSJ, whose readers dictated the punctuation.
    _rule("\\", r"\\(?=[.,'\"%?!:;&()-])", ""),
    _rule("", rf"(?<!\S)(?:[,.:;/%&?!()\"{{}}-]|--|\.\.\.)({_DICTATED})(?!\S)", r"\1"),
    # Switchboard and Fisher: a word said laughing, a slip with the word that was meant, a part of a word, a guess.
    _rule("[", r"(?i)\[laughter-((?:[^\s\[\]]|\[[^\s\[\]]{1,30}\]){1,40})\]", r"\1"),
    _rule("[", r"(?<=[^\W\d])\[[A-Za-z']{1,30}\](?=-(?![^\s/]))|(?<=-)(?<!\S-)\[[A-Za-z']{1,30}\](?=[^\W\d])", ""),
    _rule("/", r"\[(?!(?:he|his|him|and)/)([a-z'-]{2,30})/[a-z'-]{2,30}\]", r"\1"),
    _rule("((", r"\(\(([^()]{0,200})\)\)", _guessed_words),
    _rule("_1", r"(?<!\S)((?i:about|because|depends|especially|okay|them|them's))_1(?!\S)", r"\1"),
    _rule("{", r"\{[ACDEF] ([a-z][^{}]{0,80}?) ?\}", r"\1"),
    # The pauses of conversation analysis, and CORAAL's marks between slashes.
    _rule("(.)", r"(?<!\S)\((?:\.|\d\.\d)\)(?!\S)"),
    _rule("/", r"(?<!\S)/(?:unintelligible|inaudible|\?+)/"),
    _rule("/RD-", r"/RD-[A-Z-]{1,20}\d*/", "[redacted]"),
    # CALLHOME's mark of a name. Singapore's National Speech Corpus marks foreign words and particles.
    _rule("&", r"(?<!\S)&(?=[A-Z][a-z])", ""),
    _rule("#", r"(?<!\S)#([A-Za-z][A-Za-z' -]{0,40}(?<! ))#(?!\w)", r"\1"),
    _rule("[", r"\[(la[hr]|leh|lo[hr]|meh|mah|hor|sia|wah|aiya[h]?)\]", r"\1"),
    # Letters that are spelled out: Fisher's t._v. and AMI's T_V_.
    _rule("._", r"(?<=\b[A-Za-z]\.)_(?=[A-Za-z]\b)", " "),
    _rule("_", r"(?<![\w-])(?:[A-Z]_){1,12}(?=s?(?![\w]))", lambda match: match[0].replace("_", "")),
    # TED-LIUM, Sphinx, Kaldi and NIST: the number of a pronunciation, fillers, and noises.
    _rule("(", r"(?<!\S)([A-Za-z']{2,30})\([2-9]\)(?!\S)", r"\1"),
    _rule(
        "",
        rf"[{{\[]({_FILLERS})[}}\]]|\+\+({_FILLERS})\+\+|(?<!\S)%({_FILLERS})\b",
        lambda match: match[match.lastindex or 0],
    ),
    _rule("", r"\+\+[A-Za-z_]{2,30}\+\+|(?<!\S)(?:!SIL|(?i:%hesitation|ignore_time_segment_in_scoring))(?!\S)"),
    _rule("<", r"\A<o,f\d,(?:male|female|unknown)>"),
    # KsponSpeech: the written and the spoken form, and noises. CSJ: fillers and fragments.
    _rule(")/(", r"\([^()]{1,80}\)/\(([^()]{1,80})\)", r"\1"),
    _rule("/", r"(?:\A|(?<=[가-힣.?,/] ))[blnou]/(?= [가-힣(]| [blnou]/|\Z)"),
    _rule("", r"(?<=[\u3400-\u9fff])[(（][\u3041-\u309f]{1,12}[)）]", ""),  # how a kanji is read
    _rule("《", r"｜([^｜《》]{1,30})《[\u3041-\u30ff]{1,30}》|(?<=[\u3400-\u9fff々])《[\u3041-\u309f]{1,30}》", r"\1"),
    _rule("(", r"\([FD]2? ([\u3040-\u30ff]{1,20})\)", r"\1"),
)
# The CHAT format of CHILDES and TalkBank. Its marks mean other things elsewhere, so they need a sure sign of it.
_CHAT_RULES = (
    _rule("\x15", r"\x15[^\x15]{0,80}\x15"),
    _rule("<", r"<([^<>]{1,200})>(?= ?\[)", r"\1"),
    _rule("[", r"\[(?:[/?!<>*-]{1,3}\d?|[:=*+%^-][:!?]? [^\[\]]{1,200})\]"),
    _rule("", r"(?<!\S)(?:&=\S+|0[^\W\d]\S*|xxx|yyy|www|\(\.{1,3}\)|\(\d*\.\d*\)|\+[<^,+\"]|[‡„])(?!\S)"),
    _rule("+", r"(?<!\S)\+[./\"!]{0,3}([.?])(?!\S)", r"\1"),
    _rule("&", r"(?<!\S)&[-+~]?(?=\w)", ""),
    _rule("", r"(?<=\w)@[a-z][\w:$]{0,12}|(?<=\w)\([a-z']{1,12}\)|\([a-z']{1,12}\)(?=\w)|(?<=[a-z]):(?!\S?\d)", ""),
    _rule("", r"(?<=[^\W\d])[_+](?=[^\W\d])", " "),
    _rule(" ", r" (?=[.?!,](?!\S))", ""),
)
_GAPS = re.compile(rf"{GAP}[\s{GAP}]*+")
UNSPACED = re.compile("[\u0e00-\u0eff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")
_CLOSING = tuple(",.;:!?，。；：！？、…)")


def without_conventions(text: str) -> str:
    """Return the text with each known notation as its words, and a `GAP` where a notation has none."""
    rules = (*_CHAT_RULES, *_RULES) if _CHAT_SIGN.search(text) else _RULES
    for sign, pattern, words in rules:
        if sign in text:
            text = pattern.sub(words, text)
    return text


def close_gaps(text: str) -> str:
    """Return the text without its gaps, and without the spaces and the punctuation that only they needed.

    >>> close_gaps(f"Well, {GAP}, yes {GAP}. {GAP}"), close_gaps(f"你好{GAP}世界")
    ('Well, yes.', '你好世界')
    """
    kept: list[str] = []
    for piece in _GAPS.split(text):
        before = kept[-1][-1] if kept else ""
        is_spaced = bool(kept) and not (UNSPACED.match(before) and UNSPACED.match(piece))
        if piece.startswith(_CLOSING) and not piece.startswith("..") and (not kept or before in _CLOSING):
            if before in ",，、" and kept and piece[0] in ".!?。！？":
                kept[-1] = kept[-1][:-1]
            else:
                piece = piece[1:]
        words = " ".join(piece.split())
        if words:
            kept.append(f" {words}" if is_spaced and not words.startswith(_CLOSING) else words)
    return "".join(kept)
