"""Telling the layout of a speech corpus from its files."""

import posixpath
from collections.abc import Iterator, Set
from functools import partial

from polycorpus._audio import AUDIO_SUFFIXES
from polycorpus._errors import BadRecord
from polycorpus._report import Skip
from polycorpus.builders._file import File
from polycorpus.builders._files import Files
from polycorpus.builders._records import Record, Source, as_skip
from polycorpus.builders._tables import NotThisTable, read_table
from polycorpus.builders.speech import _lhotse
from polycorpus.builders.speech._lists import is_ljspeech, read_librispeech, read_ljspeech
from polycorpus.builders.speech._sidecars import Pair, is_dailytalk, read_pairs
from polycorpus.builders.speech._table import is_speech_table, read_speech_table
from polycorpus.builders.speech._turns import clips_of, stem

_HEADERS = {
    "cuts": _lhotse.is_cuts,
    "recordings": _lhotse.is_recordings,
    "table": is_speech_table,
    "supervisions": _lhotse.is_supervisions,
}
_READERS = {"cuts": _lhotse.read_cuts, "table": read_speech_table, "lj": read_ljspeech, "libri": read_librispeech}
_NEEDS = "a speech table needs `messages`, or `text` and one of file_name, path, audio, audio_file"
_NOTES = ("readme", "license", "licence", "copying", "notes", "changelog", "requirements")


def find_sources(listed: list[File], files: Files) -> list[Source]:
    audio = [file for file in listed if file.suffix in AUDIO_SUFFIXES]
    stems = {stem(file.path) for file in audio}
    sidecars = {stem(file.path): file for file in listed if file.suffix == ".txt" and stem(file.path) in stems}
    layouts: dict[File, str] = {}
    unread: list[Skip] = []
    loose_text: list[File] = []
    for file in listed:
        if file.suffix in AUDIO_SUFFIXES or (stem(file.path) in stems and file.suffix == ".txt"):
            continue
        try:
            layouts[file] = _layout(file)
        except NotThisTable as error:
            if file.suffix == ".txt":
                loose_text.append(file)
            else:
                # A .json of another shape is more likely some program's settings than a manifest with a fault.
                unread.append(Skip(error.source, error.reason, f"{error.detail}; {_NEEDS}", file.suffix != ".json"))
        except BadRecord as error:
            if not _is_note(file):
                unread.append(as_skip(error, file.name))

    recordings = [file for file, layout in layouts.items() if layout == "recordings"]
    manifests = [
        Source(file.name, partial(_lhotse.read_supervised, recordings, file, files))
        if layout == "supervisions"
        else Source(file.name, partial(_READERS[layout], file, files))
        for file, layout in layouts.items()
        if layout != "recordings"
    ]
    if unread and not manifests and not sidecars:
        first = max(unread, key=lambda skip: skip.fault)
        raise BadRecord(first.reason, first.detail, first.source)
    if recordings and not manifests:
        raise BadRecord("no transcript", "Lhotse recordings need a supervisions manifest", recordings[0].name)

    # Where there is a manifest, it says which clips belong: only those with a transcript of their own join them.
    pairs: list[Pair] = [
        (file, sidecars.get(stem(file.path))) for file in audio if not manifests or stem(file.path) in sidecars
    ]
    paired_folders = {posixpath.dirname(path) for path in sidecars}
    pairs += [(None, file) for file in loose_text if _lacks_its_audio(file, paired_folders)]
    faults = [skip for skip in unread if skip.fault]
    return [
        *manifests,
        *([Source("", partial(_unlisted_pairs, pairs, manifests))] if pairs else []),
        *([Source("", partial(iter, faults))] if faults else []),
    ]


def _layout(file: File) -> str:
    if file.name.lower().endswith(".trans.txt"):
        return "libri"
    found: list[str] = []

    def is_header(columns: Set[str]) -> bool:
        found.extend(layout for layout, accepts in _HEADERS.items() if accepts(columns))
        return bool(found)

    try:
        next(read_table(file, is_header, columns=set()), None)
    except NotThisTable:
        if file.suffix in (".csv", ".txt") and not _is_note(file) and is_ljspeech(file):
            return "lj"
        raise
    return found[0]


def _is_note(file: File) -> bool:
    return posixpath.basename(file.name).lower().startswith(_NOTES)


def _lacks_its_audio(text: File, paired_folders: set[str]) -> bool:
    return is_dailytalk(text) or (posixpath.dirname(text.path) in paired_folders and not _is_note(text))


def _unlisted_pairs(pairs: list[Pair], manifests: list[Source]) -> Iterator[Record | Skip]:
    records = (entry for manifest in manifests for entry in manifest.read() if isinstance(entry, Record))
    named = {clip.file.path for record in records for clip in clips_of(record) if clip.file}
    return read_pairs([(audio, text) for audio, text in pairs if audio is None or audio.path not in named])
