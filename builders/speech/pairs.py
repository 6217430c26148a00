"""Which file is the transcript of which recording."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.formats.tables.json_values import read_json
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.speech.clips import without_format_folders
from polycorpus.builders.speech.layouts.vctk import without_microphone
from polycorpus.builders.speech.layouts.whisper import segments_of
from polycorpus.errors import BadRecord, TransientError
from polycorpus.rows.languages import language_code
from polycorpus.rows.speech import AUDIO_COLUMNS

SIDECAR_SUFFIXES = (".json", ".vtt", ".srt", ".txt", ".lab")  # the more it tells, the earlier
_LANGUAGE = re.compile(r"([a-z]{2}(?:[-_][A-Za-z0-9]{2,8})*?)(?:-orig)?")
_KIND = re.compile(r"\.(?:sdh|cc|auto|default)$", re.IGNORECASE)
_DAILYTALK = re.compile(r"(\d+)_([^_]+)_d(\d+)", re.IGNORECASE)
_JSON_TRIED = 8  # in a folder; a shard has thousands, all alike


class Sidecar(NamedTuple):
    file: File
    language: str = ""  # by its name


class Pair(NamedTuple):
    audio: File | None
    sidecars: list[Sidecar]

    @property
    def name(self) -> str:
        return (self.audio or self.sidecars[0].file).name


def dailytalk_turn(name: str) -> re.Match[str] | None:
    return _DAILYTALK.fullmatch(stem(name.rpartition("/")[2]))


def find_sidecars(audio: list[File], others: list[File]) -> dict[File, list[Sidecar]]:
    """`a.txt`, `a.wav.txt` or `a.en.srt`, beside `a.wav`; or else in `txt/`, where the audio is in `wav/`."""
    texts = [file for file in others if file.suffix in SIDECAR_SUFFIXES]
    found = _matches(audio, texts, str)
    paired = {each.file.path for sidecars in found.values() for each in sidecars}
    if rest := [file for file in texts if file.path not in paired]:
        for recording, sidecars in _matches(audio, rest, lambda path: fold(without_format_folders(path))).items():
            taken = {each.file.suffix for each in found.get(recording, ())}
            homes = {(each.file.suffix, posixpath.dirname(each.file.path)) for each in sidecars}
            is_clear = len(homes) == len({suffix for suffix, _ in homes})
            if own := [each for each in sidecars if is_clear and each.file.suffix not in taken]:
                found.setdefault(recording, []).extend(own)
    for sidecars in (several for several in found.values() if len(several) > 1):
        sidecars.sort(key=lambda each: (SIDECAR_SUFFIXES.index(each.file.suffix), ".original." in each.file.name))
    return found


def _matches(audio: list[File], texts: list[File], key_of: Callable[[str], str]) -> dict[File, list[Sidecar]]:
    """A transcript that fits recordings in two folders is of neither."""
    by_key: dict[str, list[File]] = {}
    for file in audio if texts else ():
        for path in {file.path, stem(without_microphone(file))}:
            by_key.setdefault(key_of(path), []).append(file)
    found: dict[File, list[Sidecar]] = {}
    sidecars_seen: Counter[str] = Counter()
    for file in texts:
        for path, language in _recording_paths(file):  # noqa: B007  (the first that fits is used)
            if recordings := by_key.get(key_of(path), []):
                break
        if len(recordings) != 1 and len({posixpath.dirname(each.path) for each in recordings}) != 1:
            continue
        if file.suffix == ".json" and sidecars_seen[folder := posixpath.dirname(file.path)] < _JSON_TRIED:
            if _is_manifest(file):
                sidecars_seen[folder] = -len(texts)
                continue
            sidecars_seen[folder] += 1
        for recording in recordings:
            found.setdefault(recording, []).append(Sidecar(file, language))
    return found


def _recording_paths(file: File) -> list[tuple[str, str]]:
    """What its recording may be called, each with the language that the rest of its name tells."""
    whole = stem(file.path)
    if file.suffix not in (".srt", ".vtt"):
        return [(whole, ""), *([(stem(whole), "")] if whole.endswith((".normalized", ".original")) else [])]
    plain = _KIND.sub("", whole)
    tag = posixpath.splitext(plain)[1][1:]
    if tag.isalpha():
        tag = tag.lower() if len(tag) == 2 else language_code(tag)
    language = _LANGUAGE.fullmatch(tag)
    return [(whole, ""), (plain, ""), *([(stem(plain), language[1])] if language else [])]


def _is_manifest(file: File) -> bool:
    """A manifest may have the name of one of its recordings."""
    try:
        values = [entry[1] for entry in islice(read_json(file), 2) if isinstance(entry, tuple)]
    except TransientError:
        raise
    except BadRecord:
        return False  # its reader reports it
    if segments_of(values) or not (values and isinstance(values[0], Mapping)):
        return False
    row = object_row(values[0], "", file)
    named = row.get(*AUDIO_COLUMNS)
    is_other = isinstance(named, str) and not posixpath.basename(file.name).startswith(stem(posixpath.basename(named)))
    is_cut = named is not None and row.get("start", "start_time", "offset") is not None
    return (
        len(values) > 1
        or is_other
        or is_cut
        or not row.cells.keys().isdisjoint({"messages", "supervisions", "sources"})
    )
