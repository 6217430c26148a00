"""Listing the sidecars and tables beside the songs, which `data_files="songs/*.mp3"` does not match."""

import os
import posixpath
from contextlib import suppress

from polycorpus.builders.corpus.file import filesystem, format_suffix, is_url
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import is_within
from polycorpus.builders.music.sidecars import SIDECAR_SUFFIXES
from polycorpus.media.audio import AUDIO_SUFFIXES

CSV_SUFFIXES = (".csv", ".tsv")


def list_companions(corpus: Corpus) -> None:
    """Add to the listing the sidecars and tables in the songs' folders and above them."""
    songs = (file for file in corpus.listed.values() if file.suffix in AUDIO_SUFFIXES and file.stored == file.path)
    folders: set[str] = set()
    for folder in {posixpath.dirname(song.path) for song in songs}:
        while folder not in folders and is_within(folder, corpus.root):
            folders.add(folder)
            folder = posixpath.dirname(folder)
    for folder in sorted(folders):
        with suppress(OSError):  # a folder that can be entered but not listed
            names = filesystem(folder, corpus.storage).ls(folder, False) if is_url(folder) else os.listdir(folder)
            for name in sorted(map(posixpath.basename, names)):
                path = posixpath.join(folder, name)
                is_wanted = format_suffix(name) in (*SIDECAR_SUFFIXES, *CSV_SUFFIXES) and not name.startswith(".")
                if is_wanted and path not in corpus.listed and not corpus.is_folder(path):
                    corpus.add(path)
