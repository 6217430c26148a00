"""Reading lyrics, plain, as subtitles, or in LRC and its dialects, into the lines that are sung."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from polycorpus.builders.formats.cue_text import is_credit, plain_line, without_repeats
from polycorpus.builders.formats.subtitles import subtitle_cues, subtitle_format
from polycorpus.builders.music.sheets import sheet_words
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.rows.lyrics import INSTRUMENTAL, has_words, timed_cells
from polycorpus.rows.sound_words import names_sound
from polycorpus.rows.unsung import says_instrumental, unsung_lines, without_page

_TIME = r"(?:(\d{1,2}):(?=\d\d:\d\d[.,]))?(\d{1,3}):(\d{1,2})(?:[.,:](\d{1,6}))?"
_STAMP = re.compile(rf"\s*\[{_TIME}(?:-\d| ?(?:-->|-) ?[\d:.,]{{4,12}})?\]")
_MILLISECOND_STAMP = re.compile(r"\s*\[(\d{1,8}),\d{1,8}\]")  # the start and length of a line in QRC, KRC and YRC
_BARE_STAMP = re.compile(rf"^\(?({_TIME})\)?(?:[ \t]+-)?(?:[ \t]+|$)", re.MULTILINE)
# A start and an end in seconds, as Audacity and recognisers write them.
_SECONDS_STAMP = re.compile(
    r"^\[?(\d{1,4}\.\d{1,6})s?(?:[\t ,:]| ?-{1,2}>? ?)\d{1,4}\.\d{1,6}s?(?:\][:\t ]*|[\t ,:]+)", re.MULTILINE
)
_MILLISECOND_TABLE = re.compile(r"^(\d{1,8})\t\d{1,8}\t", re.MULTILINE)  # Whisper's, below its header
_WHISPER_SEGMENT = re.compile(r"<\|(\d{1,4}\.\d\d)\|>([^<]+)(?:<\|\d{1,4}\.\d\d\|>)?")
_MODEL_TOKEN = re.compile(r"<\|[\w.]{1,30}\|>")
_DIARIZED = re.compile(r"^ *\[?SPEAKER_\d\d\]?: *")
_LONE_LABEL = re.compile(r"[^\W\d][\w./&]{0,15}(?: [A-Z]\w{0,15})?：")  # a singer's name above their lines
_FURIGANA = re.compile(r"(?<=[\u3400-\u9fff々])[(（][\u3041-\u309f]{1,8}[)）]")
_CUE_MARK = re.compile(r"^(?:>>+|-(?= )|\[[^\[\]]{1,60}\]:) *")  # of a change of singer
_CUE_ASIDE = re.compile(r"[\[(]([^\[\]()]{1,40})[\])]")
_NOTES = re.compile(r"[♪♫♬♩🎵🎶]\ufe0f?")
_WORD_STAMP = re.compile(rf"[<\[]{_TIME}[>\]]|<-?\d{{1,8}}(?:,-?\d{{1,8}}){{1,2}}>")
_WORD_SPAN = re.compile(r"\(\d{1,8},\d{1,8}(?:,\d)?\)|<\d{1,8}>")
_HEADER = re.compile(r"\s*\[([A-Za-z_#][\w -]{0,19}):((?:[^\[\]]|\[[^\[\]]*\])*+)\]")
_HEADER_NAME = re.compile(
    "ti|ar|al|au|lr|by|re|ve|la|id|tool|length|offset|#|hash|sign|qq|total|kuwo|ver|ml|kana|language|encoding"
    "|title|artist|album|author",
    re.IGNORECASE,
)
_SECTION = re.compile("verse|chorus|bridge|intro|outro|hook|refrain|solo|break|interlude|instrumental|drop|part")
_ATTACHMENT = re.compile(r"\s*\[(?:tr(?::[\w-]{1,20})?|tt|fu|ro)\]")  # LRCX's translations, word times and readings
_NETEASE_CREDIT = re.compile(r'\{"t": ?-?\d+, ?"c": ?\[')
_SINGER = re.compile(r"(?:v\d{1,4}|[MFD]|[男女合])[:：]\s*|[(（][男女合][)）]\s*")
_OTHER_FORMAT = re.compile(
    r"\AWEBVTT|\A<\?xml|\A<tt[ >]|\A<!(?i:doctype)|\A<html|\A\[Script Info\]|^[\d:.,]{5,12} --> \d", re.MULTILINE
)

_HAN = "\u3400-\u9fff"
_SCRIPTS = [re.compile(f"[{letters}]") for letters in ("\u3040-\u30ff", "\uac00-\ud7af", _HAN, "\u0400-\u04ff")]
_CHINESE = 2  # among those scripts
# What leads to a translation within the line. A mere space does only if the rest of the line is all Chinese.
_BESIDE = re.compile(rf"(?: [/|] |[(（「【])(?=[{_HAN}])| (?=[{_HAN}]{{2}}[{_HAN}\W]{{0,100}}$)")
_MOST_VERSIONS = 3  # of one line: the original, its translation and its reading


class Line(NamedTuple):
    start: float | None
    words: str


def read_lyrics(text: str, times: Sequence[float] | None = None, names: Collection[str] = ()) -> dict[str, Any]:
    """Return the sung `lyrics`, any `lyric_times`, and any `title` that a header gives.

    >>> read_lyrics("[offset:500]\\n[Chorus]\\n[00:01.50][01:00]la <00:02.00>la\\n[00:30.5]oh")
    {'lyrics': '[Chorus]\\nla la\\noh\\nla la', 'lyric_times': [1.0, 1.0, 30.0, 59.5]}

    Args:
        text: The lyrics as they were found.
        times: The start of each line, if a column gives them.
        names: The song's title and artist, which may head the lyrics.

    Raises:
        BadRecord: The text is in a format that we do not read, or its offset is no number.
    """
    subtitles = subtitle_format(text)
    if subtitles is not None:
        text = _subtitles_as_lrc(text, subtitles)
    if _OTHER_FORMAT.search(text):
        raise InvalidRecord(
            "lyrics in another format", "they hold XML or stray clock times; save them as LRC or as plain text"
        )
    if len(_FURIGANA.findall(text)) > 2:  # one alone may be an answering voice
        text = _FURIGANA.sub("", text)
    headers: dict[str, str] = {}
    lines = _parse_lines(_with_stamps_in_brackets(sheet_words(without_page(text))), headers)
    if any(line.start is not None for line in lines):
        lines = _in_order(_without_translations(lines), headers.get("offset") or "0")
    elif times is not None:
        if len(times) != len(lines):
            detail = f"{len(lines)} lines have {len(times)} times; correct `lyric_times`, or leave it empty"
            raise InvalidRecord("lyrics and their times disagree", detail)
        lines = [Line(float(start), line.words) for start, line in zip(times, lines, strict=True)]
    else:
        lines = _without_translations_below(lines)
    title = headers.get("ti") or headers.get("title")
    names = [*names, title or "", headers.get("ar", ""), *_opening_names(lines)]
    unsung = unsung_lines([line.words for line in lines], names)
    cells = _cells([line for number, line in enumerate(lines) if number not in unsung])
    is_marked = headers.get("au", "").lower() == "instrumental" or any(
        says_instrumental(lines[n].words) for n in unsung
    )
    is_only_notes = not unsung and bool(_NOTES.search(text))
    if (is_marked or is_only_notes) and not has_words(cells["lyrics"]):
        cells = {"lyrics": INSTRUMENTAL}
    return cells | ({"title": title} if title else {})


def _opening_names(lines: list[Line]) -> list[str]:
    """Return the parts of a line such as `Ann Lee - Rain`, if it is shown in the song's first second."""
    first = next((line for line in lines if line.words), None)
    if first is None or first.start is None or first.start >= 1:
        return []
    parts = first.words.split(" - ")
    return parts if len(set(parts)) == 2 else []


def _subtitles_as_lrc(text: str, format: str) -> str:
    cues = subtitle_cues(text, format, "")
    for cue in cues:
        is_malformed = cue.skip is not None and cue.skip.fault  # what speech leaves out as a song is wanted here
        if is_malformed or not 0 <= cue.start <= cue.end:
            raise InvalidRecord("malformed lyrics", "a cue of their subtitles has no possible times")
        cue.lines = list(filter(None, map(plain_line, cue.lines)))
    cues = without_repeats(cues)
    translated = sum(len(cue.lines) == 2 and _script(cue.lines[0]) != _script(cue.lines[1]) for cue in cues)
    is_bilingual = translated > max(1, 0.8 * len(cues))
    rows = []
    for cue in cues:
        words = " ".join(_CUE_MARK.sub("", line) for line in cue.lines[: 1 if is_bilingual else None])
        words = _CUE_ASIDE.sub(lambda aside: "♪" if _is_about_sound(aside[1]) else aside[0], words)
        rows.append(lrc_stamp(cue.start) + ("" if is_credit(words) else words))
    return "\n".join(rows)


def _is_about_sound(words: str) -> bool:
    return names_sound(words) and not _SECTION.search(words.lower())


def lrc_stamp(seconds: float) -> str:
    """Return a time as LRC writes it."""
    minutes, rest = divmod(round(seconds, 3), 60)
    return f"[{minutes:.0f}:{rest:06.3f}]"


def _with_stamps_in_brackets(text: str) -> str:
    """Return the text as LRC if most of its lines start with a bare time, such as 0:12."""
    if text.startswith("start\tend\ttext\n"):
        return _MILLISECOND_TABLE.sub(lambda row: lrc_stamp(int(row[1]) / 1000), text.partition("\n")[2])
    if _WHISPER_SEGMENT.search(text):
        return _MODEL_TOKEN.sub("", _WHISPER_SEGMENT.sub(lambda part: f"{lrc_stamp(float(part[1]))}{part[2]}\n", text))
    stamped, count = _SECONDS_STAMP.subn(lambda stamp: lrc_stamp(float(stamp[1])), text)
    if not count:
        stamped, count = _BARE_STAMP.subn(r"[\1]", text)
    filled = sum(has_words(line) for line in text.splitlines())
    return stamped if count > 1 and 2 * count > filled else text


def _parse_lines(text: str, headers: dict[str, str]) -> list[Line]:
    """Return a line for each time at which words start, in the file's order, and add the headers to `headers`."""
    rows = [_start_times(row) for row in text.splitlines()]
    is_timed = any(starts for starts, _ in rows)
    lines: list[Line] = []
    for starts, row in rows:
        words = _without_headers(row, headers, is_timed=is_timed)
        if words != row and not starts:
            starts, words = _start_times(words)
        if (row.strip() and not words.strip()) or _ATTACHMENT.match(words) or _NETEASE_CREDIT.match(words):
            continue
        words = _DIARIZED.sub("", _WORD_STAMP.sub("", words))
        if _LONE_LABEL.fullmatch(words.strip()):
            continue
        if _NOTES.search(words):
            words = " ".join(_NOTES.sub(" ", words).split())
        if is_timed:
            words = " ".join(_WORD_SPAN.sub("", words).split())
            singer = _SINGER.match(words)
            words = words[singer.end() :] if singer else words
        if starts:
            lines += [Line(start, words) for start in starts]
        elif words or not is_timed:
            lines.append(Line(None, words))
    return lines


def _start_times(row: str) -> tuple[list[float], str]:
    """Return the seconds of the stamps that a row starts with, and the rest of the row."""
    in_milliseconds = _MILLISECOND_STAMP.match(row)
    if in_milliseconds:
        return [int(in_milliseconds[1]) / 1000], row[in_milliseconds.end() :]
    starts = []
    cursor = 0
    while stamp := _STAMP.match(row, cursor):
        hours, minutes, seconds, fraction = stamp.groups("0")
        starts.append(3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}"))
        cursor = stamp.end()
    return starts, row[cursor:]


def _without_headers(row: str, headers: dict[str, str], *, is_timed: bool) -> str:
    """Return a row without its headers. Players make up their own, but a tag such as [Verse: Ann] is none."""
    cursor = 0
    while header := _HEADER.match(row, cursor):
        name, value = header.groups()
        is_made_up = is_timed and name.islower() and not _SECTION.search(name)
        if name == "bg":  # background voices, which are sung
            return value
        if _ATTACHMENT.match(row, cursor) or not (_HEADER_NAME.fullmatch(name) or is_made_up):
            break
        headers[name.lower()] = value.strip()
        cursor = header.end()
    return row[cursor:]


def _without_translations(lines: list[Line]) -> list[Line]:
    """Return timed lines without the translations and readings that stand under or beside them."""
    versions: dict[float, list[int]] = {}  # the numbers of the worded lines of each time
    start = None
    for number, line in enumerate(lines):
        start = start if line.start is None else line.start
        if start is not None and has_words(line.words):
            versions.setdefault(start, []).append(number)
    repeated = [numbers for numbers in versions.values() if 1 < len(numbers) <= _MOST_VERSIONS]
    is_bilingual = len(repeated) > 1 and 2 * len(repeated) >= len(versions)
    credits = unsung_lines([line.words for line in lines]) if repeated else set()
    translations = set()
    for numbers in repeated:
        sung = [number for number in numbers if number not in credits]
        for number in sung[1:]:
            is_foreign = _script(lines[number].words) != _script(lines[sung[0]].words)
            if is_foreign or (is_bilingual and lines[number].start is not None):
                translations.add(number)
    return _without_translations_beside([line for number, line in enumerate(lines) if number not in translations])


def _without_translations_beside(lines: list[Line]) -> list[Line]:
    originals = [_original(line.words) for line in lines]
    translated = sum(original != line.words for original, line in zip(originals, lines, strict=True))
    if translated < 2 or 2 * translated <= sum(has_words(line.words) for line in lines):
        return lines
    return [Line(line.start, original) for original, line in zip(originals, lines, strict=True)]


def _without_translations_below(lines: list[Line]) -> list[Line]:
    """Return untimed lines without their Chinese translations, if every one of them has one below it."""
    worded = [number for number, line in enumerate(lines) if has_words(line.words)]
    is_chinese = [_script(lines[number].words) == _CHINESE for number in worded]
    if len(worded) < 8 or any(is_chinese[::2]) or not all(is_chinese[1::2]):
        return lines
    translations = set(worded[1::2])
    return [line for number, line in enumerate(lines) if number not in translations]


def _original(words: str) -> str:
    """Return the words before a Chinese translation, or else all of them."""
    mark = _BESIDE.search(words)
    original = words[: mark.start()].strip() if mark else ""
    if not (mark and original) or _script(original) == _script(words[mark.end() :]):
        return words
    is_one_loanword = mark[0] == " " and _script(original) < 0 and " " not in original  # as in "Baby 我爱你"
    return words if is_one_loanword else original


def _script(words: str) -> int:
    return next((number for number, letters in enumerate(_SCRIPTS) if letters.search(words)), -1)


def _in_order(lines: list[Line], offset: str) -> list[Line]:
    """Return the lines by their times. One without a time, such as [Chorus], goes with the next that has one."""
    if not re.fullmatch(r"[+-]?\d{1,9}", offset):
        raise BadRecord("malformed lyrics", f"[offset:{offset[:20]}] must be a whole number of milliseconds")
    start = next(line.start for line in reversed(lines) if line.start is not None)
    timed = []
    for line in reversed(lines):
        start = start if line.start is None else line.start
        timed.append((start, line.words))
    timed.reverse()
    timed.sort(key=lambda each: each[0])
    return [Line(max(start - int(offset) / 1000, 0), words) for start, words in timed]


def _cells(lines: list[Line]) -> dict[str, Any]:
    timed = [(line.start, line.words) for line in lines if line.start is not None]
    return timed_cells(timed) if timed else {"lyrics": "\n".join(line.words for line in lines).strip()}
