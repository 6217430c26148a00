"""The names and shapes that other programs give to what is said of a song."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from polycorpus.builders.formats.spans import END, START
from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.builders.music.lrc import lrc_stamp
from polycorpus.errors import BadRecord
from polycorpus.reports import Question
from polycorpus.rows.literals import as_collection
from polycorpus.rows.song import SECTION_TAG, is_flag, parse_flag, parse_text, stated

# A description counts where nothing gives a `caption`, and tags where there is neither.
DESCRIPTION_COLUMNS = (
    "description",
    "captions",
    "main_caption",
    "caption_ground_truth",
    "caption_writing",
    "prompt",
    "style",
)
TAG_COLUMNS = ("tags", "aspect_list", "keywords")
ALIASES = {
    "lyrics": (
        *("syncedlyrics", "synced_lyrics", "lrc", "plainlyrics", "plain_lyrics", "lyrics_path", "lyrics_file"),
        *("norm_lyrics", "formatted_lyrics", "raw_lyrics"),
    ),
    "genre": ("genres", "genre_top"),
    "is_instrumental": ("instrumental",),
}
WHOLE_LYRICS = " whole lyrics"  # marks lyrics that belong to the file, not to a clip; no column has such a key

_GROUPS = ("caption", "metadata", "meta", "segment", "clip", "span", "timestamp", "timestamps")  # of further fields
_VIDEO_FIELDS = ("title", "artist", "album", "genre", "genres")
_NO_VALUE = ("nan", "n/a", "#n/a", "none", "null", "unknown")
_CATEGORY = re.compile(r"^[\w/]+---")  # as in MTG-Jamendo's mood/theme---calm
_CAPTIONER_MARKUP = re.compile(r"(?s)\A<think>.*?</think>|(?:<\|im_end\|>|<\|eot_id\|>|<end_of_turn>|</s>)\Z")
_MOST_WORDS_IN_A_TAG = 4
_LONGEST_SONG = 3600  # seconds; a later time probably counts milliseconds
_PITCHES = ("C", "C#", "D", "D#", "E", "F", "F#", "G", "G#", "A", "A#", "B")
_MODES = {"0": "minor", "1": "major", "minor": "minor", "major": "major"}
_AN_ID = re.compile(r"^-?\d+$|\d{3}|_\d|^\S{16,}$")
_LIKELY_NAMES = {
    "caption": re.compile(r"^(?!album|artist).*(?:caption|descr|prompt)|^(?:text|desc|summary)$"),
    "lyrics": re.compile("lyrics|transcript"),
}


def song_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return what one source record states, under our names, so that it can be laid over others.

    >>> song_cells({"metadata": {"tags": "dub", "prompt": "[Verse]\\nla"}, "genres": "['Ska']"})["lyrics"]
    '[Verse]\\nla'
    """
    if "webpage_url" in cells and ("extractor" in cells or "extractor_key" in cells):
        # yt-dlp's description and tags advertise the video, and its times say what was downloaded.
        cells = {name: cells.get(name) for name in _VIDEO_FIELDS}
    cells = _flattened(cells)
    is_suno = "gpt_description_prompt" in cells or "make_instrumental" in cells
    said = stated(_with_named_key(cells))
    if is_suno or _holds_lyrics(said):
        _read_as_suno(said)
    if not is_flag(said.get("instrumental")):  # it may name a stem, or be a probability
        said.pop("instrumental", None)
    for name, aliases in (*ALIASES.items(), ("description", DESCRIPTION_COLUMNS), ("tags", TAG_COLUMNS)):
        values = (as_collection(said.pop(alias, None)) for alias in (name, *aliases))
        given = [value for value in values if _is_value(value)]
        if given:
            said[name] = given[0]
    said |= _timed_lyrics(said)
    genres = labels(said, "tags", category="genre---") if "---" in str(said.get("tags")) else []
    return {"genre": genres, **said} if genres else said


def _with_named_key(cells: dict[str, Any]) -> dict[str, Any]:
    """Return the cells with `key` as a musical key. Spotify numbers it and its mode, and elsewhere it may be an id."""
    key = cells.get("key")
    if not isinstance(key, str | int | float) or isinstance(as_collection(key), list):
        return cells
    key = str(key).strip().removesuffix(".0")
    mode = _MODES.get(str(cells.get("mode", cells.get("scale"))).strip().lower().removesuffix(".0"))
    if mode and key.isdecimal() and int(key) < len(_PITCHES):
        key = _PITCHES[int(key)]
    if mode and re.fullmatch("[A-G][#b♯♭]?", key):
        key = f"{key} {mode}"
    return cells | {"key": None if _AN_ID.search(key) else key}


def _timed_lyrics(cells: Mapping[str, Any]) -> dict[str, str]:
    """Return `lyrics` as LRC where they are a list of timed lines, or where the record is a recogniser's output."""
    is_transcript = "language" in cells and not cells.keys().isdisjoint(("text", "word_segments"))
    lines = cells.get("lyrics", cells.get("segments") if is_transcript else None)
    if lines is None and cells.get("synctype") == "LINE_SYNCED" and isinstance(cells.get("lines"), list):  # Spotify
        lines = list(map(_spotify_line, cells["lines"]))
    if not (isinstance(lines, list) and lines and all(map(_is_timed_line, lines))):
        return {}
    return {"lyrics": "\n".join(lrc_stamp(line["start"]) + " ".join(line["text"].split()) for line in lines)}


def _spotify_line(line: object) -> dict[str, Any] | None:
    if not (isinstance(line, Mapping) and str(line.get("startTimeMs")).isdecimal()):
        return None
    return {"start": int(line["startTimeMs"]) / 1000, "text": line.get("words")}


def _is_timed_line(line: object) -> bool:
    if not (isinstance(line, Mapping) and isinstance(line.get("text"), str)):
        return False
    return isinstance(line.get("start"), int | float) and 0 <= line["start"] < _LONGEST_SONG


def _flattened(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells with those of the objects that group them, and with a pair of times as `start` and `end`."""
    flat = dict(cells)
    for name in _GROUPS:
        group = as_collection(flat.get(name))
        if isinstance(group, Mapping):
            inner = by_column_name(group)
            if name != "caption" or "caption" in inner or "description" in inner:
                del flat[name]
                flat |= {key: cell for key, cell in inner.items() if flat.get(key) is None}
        elif isinstance(group, list) and not group:
            del flat[name]
        elif isinstance(group, list) and name != "caption" and _is_pair_of_times(group):
            flat = {"start": group[0], "end": group[1], **flat}
    audio = flat.get("audio")
    if isinstance(audio, Mapping):
        flat = {name: audio[name] for name in (*START, *END, "duration") if name in audio} | flat
    return flat


def _is_pair_of_times(items: list[Any]) -> bool:
    return len(items) == 2 and all(type(item) in (int, float) for item in items)


def _holds_lyrics(cells: Mapping[str, Any]) -> bool:
    prompt = cells.get("prompt")
    return isinstance(prompt, str) and (
        bool(SECTION_TAG.search(prompt)) or ("tags" in cells and "\n" in prompt.strip())
    )


def _read_as_suno(cells: dict[str, Any]) -> None:
    """Rename the cells of a record whose `prompt` is its lyrics, and whose `tags` are its style."""
    renamed = {
        "lyrics": cells.pop("prompt", None),
        "description": cells.pop("tags", cells.get("gpt_description_prompt")),
    }
    if is_flag(cells.get("make_instrumental")) and parse_flag(cells, "make_instrumental"):
        renamed = renamed | {"lyrics": None, "is_instrumental": True}
    for name, cell in stated(renamed).items():
        cells.setdefault(name, cell)


def _is_value(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() not in _NO_VALUE
    return cell is not None and not (isinstance(cell, list) and not cell)


def listed(cell: Any, name: str) -> list[str]:
    """Return the names in a cell, which is one name, a list of them, or several with tabs between them."""
    cell = as_collection(cell)
    items = cell.split("\t") if isinstance(cell, str) else cell if isinstance(cell, list) else [cell]
    names = []
    for item in items:
        if isinstance(item, Mapping):  # as web services list them
            item = item.get("name") or item.get("genre_title") or item
        if _is_value(item):
            names.append(parse_text({name: item}, name))
    return [each for each in names if each]


def labels(cells: Mapping[str, Any], name: str, category: str = "") -> list[str]:
    """Return a song's genres or tags, each once. With `category`, only those that start with it.

    >>> labels({"tags": "genre---rock\\tmood/theme---calm\\tgenre---rock"}, "tags")
    ['rock', 'calm']
    """
    names = (each for each in listed(cells.get(name), name) if each.startswith(category))
    return list(dict.fromkeys(_CATEGORY.sub("", each) for each in names))


def alternatives(cells: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the cells once for each captioned segment that they list, or for each of several captions."""
    segments = as_collection(cells.get("segments"))
    if isinstance(segments, list) and segments and all(isinstance(each, Mapping) for each in segments):
        parts = [song_cells(by_column_name(each)) for each in segments]
        if all("caption" in part or "description" in part for part in parts):
            shared = {name: cell for name, cell in cells.items() if name not in ("segments", "caption", "duration")}
            shared[WHOLE_LYRICS] = "lyrics" in cells
            own_lyrics = {WHOLE_LYRICS: False}
            merged = (shared | part | (own_lyrics if "lyrics" in part else {}) for part in parts)
            return [each for part in merged for each in _by_caption(part)]
    return _by_caption(cells)


def _by_caption(cells: dict[str, Any]) -> list[dict[str, Any]]:
    caption = as_collection(cells.get("caption", cells.get("description", "")))
    if isinstance(caption, str) and "<" in caption:
        caption = _CAPTIONER_MARKUP.sub("", caption.strip())
    if not isinstance(caption, list):
        return [cells | {"caption": caption}]
    captions = listed(caption, "caption")
    are_tags = all(len(each.split()) <= _MOST_WORDS_IN_A_TAG and not each.endswith(".") for each in captions)
    if are_tags:  # a prompt lists its tags with commas
        return [cells | {"caption": ", ".join(labels({"caption": captions}, "caption"))}]
    return [cells | {"caption": each} for each in captions]


def scalar_cells(cells: Mapping[str, Any]) -> dict[str, Any]:
    """Return the cells with any serialised list parsed, so that none passes for text. ["C", "major"] is one key."""
    parsed: dict[str, Any] = {}
    for name in ("title", "keyscale", "timesignature", "language"):
        cell = as_collection(cells.get(name))
        if isinstance(cell, list) and len(cell) < 2:
            cell = next(iter(cell), None)
        is_bracketed_number = isinstance(cell, int | float) and isinstance(cells[name], str)  # such as the title [1]
        parsed[name] = cells[name] if is_bracketed_number else cell
    tempo = as_collection(cells.get("bpm"))
    if isinstance(tempo, list) and len(tempo) == 1:  # as librosa returns it
        parsed["bpm"] = tempo[0]
    key = parsed.get("keyscale")
    if isinstance(key, list) and len(key) == 2 and str(key[1]).lower() in ("major", "minor"):
        parsed["keyscale"] = f"{key[0]} {key[1]}"
    return stated({**cells, **parsed})


def unread_texts(cells: Mapping[str, Any], place: str) -> Iterator[Question]:
    """Ask about each unread column whose name says that it may hold the caption or the lyrics that a song lacks."""
    lacks = {
        "caption": "caption" not in cells and "description" not in cells,
        "lyrics": "lyrics" not in cells and "is_instrumental" not in cells,
    }
    for role, pattern in _LIKELY_NAMES.items():
        for name, cell in cells.items() if lacks[role] else ():
            if isinstance(cell, str) and " " in cell.strip() and pattern.search(name):
                fix = f'to read it, pass columns={{"{role}": "{name}"}}; to leave it unread, keep_columns=["{name}"]'
                yield Question(place, f"the column {name!r} may hold the {role}", fix, columns=(name,), role=role)


def cells_of(value: object) -> dict[str, Any]:
    """Return what a JSON object states, whatever the letter case of its keys."""
    if not isinstance(value, Mapping):
        raise BadRecord("malformed record", f"expected an object, found {type(value).__name__}")
    return stated(by_column_name(value))
