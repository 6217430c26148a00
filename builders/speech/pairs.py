"""Which file is the transcript of which recording."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.subtitles import SUBTITLE_SUFFIXES, subtitle_format
from polycorpus.builders.formats.tables.json_values import read_json
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.speech.clips import without_format_folders
from polycorpus.builders.speech.layouts.vctk import without_microphone
from polycorpus.builders.speech.layouts.whisper import SEGMENT_TABLE_SUFFIXES, is_segment_table, segments_of
from polycorpus.errors import BadRecord, TransientError
from polycorpus.rows.languages import language_code
from polycorpus.rows.speech import AUDIO_COLUMNS

# The more it tells, the earlier. An RTTM file only adds speakers to one of the others.
SIDECAR_SUFFIXES = (
    *(".json", *SUBTITLE_SUFFIXES, ".xml", ".json3", *SEGMENT_TABLE_SUFFIXES),
    *(".txt", ".lab", ".aud", ".lrc", ".rttm"),
)
_TAGGED_SUFFIXES = (*SUBTITLE_SUFFIXES, ".xml", ".json3")  # whose names may tell a language
_ROLES = ("transcript", "transcription", "captions", "subtitles", "otter_ai", "otter.ai", "diarized")  # end a name
_VIDEO_SIZE = re.compile(r"(?:_(?:gallery|gvo|avo|as))?_\d{3,4}x\d{3,4}$")  # as Zoom names a recording's videos
_LANGUAGE = re.compile(r"([a-z]{2}(?:[-_][A-Za-z0-9]{2,8})*?)(?:-orig)?")
_DATED = re.compile(r" \([Tt]ranscribed on [^()]{1,40}\)$")  # as Buzz names its exports
_KIND = re.compile(r"\.(?:sdh|cc|auto|default)$", re.IGNORECASE)
_DAILYTALK = re.compile(r"(\d+)_([^_]+)_d(\d+)", re.IGNORECASE)
_WORD_END = re.compile(r"[._ -]")
_FEW_FILES = 50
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
    """Return the turn, the speaker and the dialogue in a name such as 3_1_d20.wav."""
    if name.count("_") < 2:
        return None
    return _DAILYTALK.fullmatch(stem(name.rpartition("/")[2]))


def find_sidecars(corpus: Corpus, audio: list[File], others: list[File]) -> dict[File, list[Sidecar]]:
    """Return each recording's `a.txt`, `a.wav.txt` or `a.en.srt`: beside it, or in `txt/` where it is in `wav/`."""
    if len(others) <= _FEW_FILES:  # as beside a manifest; pairing would take three passes over the recordings
        others = _named_like_recordings(others, audio)
    present = {file.suffix for file in others}
    paired = corpus.sidecars(
        audio,
        [suffix for suffix in SIDECAR_SUFFIXES if suffix in present],
        among=others,
        media_stems=partial(_media_stems, {stem(file.path) for file in audio if "GMT" in file.path}),
        sidecar_stems=_other_stems,
        folder_key=without_format_folders,
    )
    manifests = _json_manifests(file for files in paired.values() for file in files if file.suffix == ".json")
    found = {}
    for recording, files in paired.items():
        if len(files) > 1:
            files.sort(key=sidecar_rank)
        elif files[0].suffix == ".txt":  # the usual case needs none of the checks below
            found[recording] = [Sidecar(files[0])]
            continue
        sidecars = [Sidecar(file, _language_tag(file, recording)) for file in files if file not in manifests]
        sidecars = [each for each in sidecars if is_transcript(each.file)]
        if any(each.file.suffix != ".rttm" for each in sidecars):
            found[recording] = sidecars
    return found


def _named_like_recordings(others: list[File], audio: list[File]) -> list[File]:
    """Return the files whose first word is in the path of some recording. No other file can be a sidecar."""
    names = fold("\n".join(file.path for file in audio))
    first_words = (_WORD_END.split(fold(posixpath.basename(file.path)), maxsplit=1)[0] for file in others)
    return [file for file, word in zip(others, first_words, strict=True) if word in names]


def is_transcript(file: File) -> bool:
    """Return whether a file with a recording's name is its transcript. A table or XML may be anything else."""
    if file.suffix == ".xml":
        return _is_ttml(file)
    return file.suffix not in SEGMENT_TABLE_SUFFIXES or is_segment_table(file)


def _is_ttml(file: File) -> bool:
    try:
        return subtitle_format("".join(islice(file.lines(), 20))) == "ttml"
    except TransientError:
        raise
    except BadRecord:
        return False


def sidecar_rank(file: File) -> tuple[int, bool]:
    """Return the key that sorts a recording's transcripts, the one to read first."""
    return SIDECAR_SUFFIXES.index(file.suffix), ".original." in file.name


def _media_stems(zoom_stems: set[str], file: File) -> list[str]:
    """Return the other names of a recording. Zoom's video stands in only for an audio file that is not there."""
    if "_mic" in file.path:
        return [stem(without_microphone(file))]
    if "audio_only" in file.name:  # Zoom's older name, beside audio_transcript.vtt
        return [stem(file.path).removesuffix("_only")]
    if "GMT" not in file.path:
        return []
    return list({_VIDEO_SIZE.sub("", stem(file.path))} - zoom_stems)


def _other_stems(file: File) -> list[str]:
    if file.name.rpartition("/")[2].count(".") < 2 and not stem(file.name).lower().endswith((*_ROLES, ")")):
        return []
    return [path for path, _ in _recording_paths(file)[1:]]


def _json_manifests(files: Iterable[File]) -> set[File]:
    """Return the JSON files that are manifests, though they have a recording's name."""
    manifests: set[File] = set()
    mixed_folders: set[str] = set()
    sidecars_seen: Counter[str] = Counter()
    for file in files:
        folder = posixpath.dirname(file.path)
        if folder in mixed_folders or sidecars_seen[folder] < _JSON_TRIED:
            if _is_manifest(file):
                manifests.add(file)
                mixed_folders.add(folder)
            else:
                sidecars_seen[folder] += 1
    return manifests


def _language_tag(file: File, recording: File) -> str:
    """Return the language in a name such as talk.en.srt, unless the recording's name has it too."""
    if file.suffix not in _TAGGED_SUFFIXES:
        return ""
    names = {fold(posixpath.basename(path)) for path in (recording.path, stem(without_microphone(recording)))}
    fitting = (language for path, language in _recording_paths(file) if fold(posixpath.basename(path)) in names)
    return next(fitting, "")


def _recording_paths(file: File) -> list[tuple[str, str]]:
    """Return what the file's recording may be called, each with the language that the rest of the name tells."""
    whole = stem(file.path)
    paths = [(whole, "")]
    if _DATED.search(whole):
        paths.append((_DATED.sub("", whole), ""))
    role = next((role for role in _ROLES if whole.lower().endswith(role)), "")
    if role and whole[-len(role) - 1 : -len(role)] in (".", "_", "-", " "):
        paths.append((whole[: -len(role)].rstrip("._- "), ""))
    if file.suffix not in _TAGGED_SUFFIXES:
        if whole.endswith((".normalized", ".original")):
            paths.append((stem(whole), ""))
        return paths
    plain = _KIND.sub("", whole)
    paths.append((plain, ""))
    tag = posixpath.splitext(plain)[1][1:]
    if tag.isalpha():
        tag = tag.lower() if len(tag) == 2 else language_code(tag)
    language = _LANGUAGE.fullmatch(tag)
    if language:
        paths.append((stem(plain), language[1]))
    return paths


def _is_manifest(file: File) -> bool:
    """Return whether a JSON file lists records, and is no sidecar."""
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
