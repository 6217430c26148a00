"""What is said of a song: the names that files use for it, and the defaults."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.rows.invisible import without_invisibles
from polycorpus.rows.languages import language_code
from polycorpus.rows.lyrics import INSTRUMENTAL, has_words

PATH_COLUMNS = ("audio_path", "file", "file_name", "filename", "path")
SPELLINGS = {"key": "keyscale", "key_scale": "keyscale", "time_signature": "timesignature"}
SPELLINGS |= {"signature": "timesignature", "vocal_language": "language", "lyric": "lyrics"}

_UNKNOWN = ("", "n/a", "#n/a", "na", "none", "null", "nan", "unknown", "-", "?")
_NO_LANGUAGE = ("instrumental", "zxx", "und", "xxx")  # the last three are from ISO 639 and ID3
_FLAGS = dict.fromkeys(("true", "yes", "y", "1", "1.0"), True) | dict.fromkeys(("false", "no", "n", "0", "0.0"), False)
_FILE = re.compile(
    r"[^\n,]*\w\.(?:txt|lrc|json|csv|srt|vtt|mp3|wav|flac|ogg|opus|m4a)|\w+://\S+|www\.\S+", re.IGNORECASE
)
_JSON = re.compile(r"""(?:```\w*\s*)?(?:\[\s*)?\{\s*["'][^"'\n]{1,80}["']\s*:|\[\s*["'][^\n]*?["']\s*,\s*["']""")
_REFUSAL = re.compile(r"(?:(?:I'm|I am) sorry|Sorry),? (?:but )?I (?:can't|cannot|am unable|don't)|As an AI\b")
SECTION_TAG = re.compile(r"^\[(?:verse|chorus|intro|hook)[^\]\n]{0,40}\][ \t]*\n", re.IGNORECASE | re.MULTILINE)


class Song(NamedTuple):
    caption: str
    lyrics: str
    bpm: float | None
    keyscale: str
    timesignature: str
    language: str
    is_instrumental: bool

    @property
    def vocal_language(self) -> str:
        """Return the language as ACE-Step is given it to generate: a code such as "en", or else "unknown".

        >>> [parse_song({"language": each}).vocal_language for each in ("English", "pt-BR", "N/A", None)]
        ['en', 'pt', 'unknown', 'unknown']
        """
        is_unknown = self.language.lower() in (*_UNKNOWN, *_NO_LANGUAGE)
        return "unknown" if is_unknown else language_code(self.language)


def stated(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells that say something, under the usual spelling, so that they can be laid over others."""
    # Formatted datasets give numbers as NumPy scalars or as tensors.
    scalars = {name: value.item() if getattr(value, "ndim", None) == 0 else value for name, value in cells.items()}
    said = {name: value for name, value in scalars.items() if not _is_blank(value)}
    return {SPELLINGS[name]: value for name, value in said.items() if name in SPELLINGS} | said


def parse_song(cells: Mapping[str, Any], all_instrumental: bool | None = None) -> Song:
    """Return a song with the defaults filled in. The caption may be empty. `all_instrumental` is its corpus's.

    >>> parse_song({"caption": "jazz", "key": "C minor", "time_signature": 4, "bpm": "120"})[1:]
    ('[Instrumental]', 120, 'C minor', '4', 'instrumental', True)
    """
    cells = stated(cells)
    instrumental = parse_flag(cells, "is_instrumental")
    language = parse_text(cells, "language")
    lyrics = parse_text(cells, "lyrics")
    if not lyrics and instrumental is not False:
        lyrics = INSTRUMENTAL
    is_sung = has_words(lyrics) or not lyrics
    if is_sung and language.lower() in ("", "instrumental"):
        language = "unknown"  # as ACE-Step calls it
    if instrumental is None:
        instrumental = not is_sung and all_instrumental is not False
    return Song(
        caption=parse_text(cells, "caption"),
        lyrics=lyrics,
        bpm=parse_bpm(cells.get("bpm")),
        keyscale=" ".join(_known_text(cells, "keyscale").split()),
        timesignature=_known_text(cells, "timesignature"),
        language=language or "instrumental",
        is_instrumental=instrumental,
    )


def check_caption(caption: str) -> None:
    """Raise `InvalidRecord` for a caption that is a path, a URL, JSON, lyrics, or a captioner's refusal."""
    check_is_prose(caption, "caption")
    if _REFUSAL.match(caption):
        raise InvalidRecord("a model's refusal as the caption", f"{caption[:80]!r}; caption the song again")
    if SECTION_TAG.search(caption):
        raise InvalidRecord("lyrics as a caption", "it has tags such as [Verse]; give the lyrics and the style apart")


def check_is_prose(text: str, name: str) -> None:
    """Raise `InvalidRecord` where the text of the column `name` is a path, a URL or JSON."""
    if _FILE.fullmatch(text):
        raise InvalidRecord(f"a path or URL as the {name}", f"{text[:80]!r}; give the text itself")
    if _JSON.match(text):
        raise InvalidRecord(f"JSON as the {name}", f"{text[:80]!r}; take the text out of it with transform=")


def audio_name(row: Mapping[str, Any]) -> str:
    """Return where a row's song came from, or "" if it does not say."""
    audio = row.get("audio")
    names = (*map(row.get, (*PATH_COLUMNS, "source")), audio.get("path") if isinstance(audio, Mapping) else audio)
    return next((os.fspath(name) for name in names if isinstance(name, str | os.PathLike) and name), "")


def parse_text(cells: Mapping[str, Any], name: str) -> str:
    value = cells.get(name, "")
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadRecord("malformed record", f"`{name}` must be text, not {type(value).__name__}")
    return without_invisibles(str(_whole(value))).replace("\r\n", "\n").strip()


def _known_text(cells: Mapping[str, Any], name: str) -> str:
    text = parse_text(cells, name)
    return "" if text.lower() in _UNKNOWN else text


def is_flag(cell: Any) -> bool:
    return isinstance(cell, str | int | float) and str(cell).strip().lower() in _FLAGS


def parse_flag(cells: Mapping[str, Any], name: str) -> bool | None:
    text = str(cells.get(name, "")).strip().lower()
    if text not in _FLAGS and text not in _UNKNOWN:
        raise BadRecord("malformed record", f"`{name}` must be true or false, not {text[:40]!r}")
    return _FLAGS.get(text)


def parse_bpm(value: Any) -> float | None:
    text = str(value).strip().lower().removesuffix("bpm").strip()
    if text in _UNKNOWN:
        return None
    with suppress(ValueError):
        bpm = float(text.replace(",", "."))  # no tempo has thousands, so a comma marks decimals
        if 0 <= bpm < 1000:
            return _whole(bpm) or None
    raise BadRecord("not a tempo", f"bpm={str(value)[:40]!r}; give a number below 1000, or leave it empty")


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))
