"""Telling the layout of a music corpus from its files."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from polycorpus.builders.corpus.file import File, filesystem, format_suffix, is_url
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.paths import is_within
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.corpus.relocate import split_by_manifest
from polycorpus.builders.formats.tables.json_values import JSON_SUFFIXES, read_document, read_json
from polycorpus.builders.music.entries import COLUMNS, Prompting, cells_of
from polycorpus.builders.music.layouts.dataset_json import DatasetJSON
from polycorpus.builders.music.layouts.folder import CSV_SUFFIXES, Folder, stem_key
from polycorpus.builders.music.layouts.parquet import read_parquet
from polycorpus.builders.music.sidecars import SIDECAR_SUFFIXES, Sidecars
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.reports import Skip

_COMPANIONS = (*SIDECAR_SUFFIXES, *CSV_SUFFIXES)
_PARQUET_COLUMNS = COLUMNS | {name: (name,) for name in ("audio", "id", "num_samples", "gain")}


def list_companions(files: Corpus) -> None:
    """Add the sidecars and tables beside the listed songs, which `data_files="songs/*.mp3"` does not match."""
    songs = (file for file in files.listed.values() if file.suffix in AUDIO_SUFFIXES and file.stored == file.path)
    folders: set[str] = set()
    for folder in {posixpath.dirname(song.path) for song in songs}:
        while folder not in folders and is_within(folder, files.root):
            folders.add(folder)
            folder = posixpath.dirname(folder)
    for folder in sorted(folders):
        with suppress(OSError):  # a folder that can be entered but not listed
            names = filesystem(folder, files.storage).ls(folder, False) if is_url(folder) else os.listdir(folder)
            for name in sorted(map(posixpath.basename, names)):
                path = posixpath.join(folder, name)
                wanted = format_suffix(name) in _COMPANIONS and not name.startswith(".")
                if wanted and path not in files.listed and not files.is_folder(path):
                    files.add(path)


def find_sources(given: list[File], files: Corpus, prompting: Prompting, *, by_name: bool) -> list[Source]:
    stems = {stem_key(file.path) for file in files.listed.values() if file.suffix in AUDIO_SUFFIXES}
    sidecars = Sidecars(files)
    texts = [file for file in given if file.suffix != ".json" or stem_key(file.path) not in stems]
    found = [_read_manifest(file, prompting, sidecars) for file in texts if file.suffix in JSON_SUFFIXES]
    manifests = [each for each in found if isinstance(each, DatasetJSON)]
    skips = [each for each in found if isinstance(each, Skip)]
    audio = [file for file in given if file.suffix in AUDIO_SUFFIXES]
    loose, left_out = split_by_manifest(audio, {manifest.file: manifest.named for manifest in manifests})
    sources = [Source(manifest.file.name, manifest.read, joins_tables=True) for manifest in manifests]
    tables = (file for file in given if file.suffix == ".parquet")
    sources += [Source(file.name, partial(read_parquet, file, prompting), _PARQUET_COLUMNS) for file in tables]
    if loose or not manifests:
        folder = Folder(loose, given, prompting, sidecars, by_name=by_name)
        may_tell_splits = bool(folder.tables) or any(file.suffix == ".json" for file in files.listed.values())
        if folder.songs or folder.skips:
            sources.append(Source("", folder.read, None, folder.tables, may_tell_splits))
    return sources + ([Source("", partial(iter, [*skips, *left_out]))] if skips or left_out else [])


def _read_manifest(file: File, prompting: Prompting, sidecars: Sidecars) -> DatasetJSON | Skip | None:
    """None for JSON of another shape, which is most likely some program's settings."""
    try:
        lines = (entry if isinstance(entry, Skip) else entry[1] for entry in read_json(file))
        values = read_document(file) if file.suffix == ".json" else list(lines)
    except BadRecord as error:
        # Going on without a dataset JSON would report each of its songs for want of a caption.
        if _mentions_samples(file):
            raise
        return None if is_note(file) else as_skip(error, file.name)
    manifest = DatasetJSON.of(file, values, prompting, sidecars)
    if manifest is None and len(values) == 1 and isinstance(values[0], Mapping) and "caption" in cells_of(values[0]):
        return Skip(file.name, "no audio", "no song has this sidecar's name")
    return manifest


def _mentions_samples(file: File) -> bool:
    with suppress(BadRecord), file.open_decompressed() as stream:
        return b'"samples"' in stream.read(2**16).lower().replace(b"\0", b"")  # in UTF-16 too
    return False
