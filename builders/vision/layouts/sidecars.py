"""A picture or a video with a caption in a `.txt`, or a record in a `.json`, of the same name."""

import re
from collections.abc import Iterator, Set
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.corpus.sidecars import lone_sidecars
from polycorpus.builders.corpus.split_lists import is_named_as_list
from polycorpus.builders.formats.tables.columns import has_possible_split
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.vision.layouts.file_sets import (
    FileSet,
    has_text,
    json_row,
    read_file_set,
    transformed_sidecar,
)
from polycorpus.builders.vision.layouts.rows import RowWithId, has_transform
from polycorpus.builders.vision.layouts.sources import ManifestRecords, VisionSource
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import MEDIA_SUFFIXES
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import CAPTION_COLUMNS, has_dialogue

_MAX_SIDECAR_BYTES = 2**24
_TEXT_FOLDERS = "captions?|texts?|txts?|labels?|descriptions?"
_TEXT_FOLDER = re.compile(rf"(?:^|/)(?:{_TEXT_FOLDERS})/", re.IGNORECASE)
_KIND_FOLDER = re.compile(rf"/(?:images?|imgs?|photos|pictures|videos?|{_TEXT_FOLDERS})/", re.IGNORECASE)
_USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".mp4")


class _LooseMedia(NamedTuple):
    """One picture or video with its sidecars, and what its JSON holds."""

    files: FileSet
    has_caption: bool = False
    has_dialogue: bool = False
    has_split: bool = False

    @property
    def has_text(self) -> bool:
        return self.has_caption or self.has_dialogue or self.files.text is not None


class SidecarLayout:
    def __init__(self, reader: RecordReader) -> None:
        self.reader = reader
        self._media: list[_LooseMedia] = []

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        """Pair the media with their sidecars, so that no layout tries a sidecar as a table."""
        media = _media_files(corpus, files)
        candidates = [file for file in files.with_suffix(".json") if file.size <= _MAX_SIDECAR_BYTES]
        if corpus.columns is not None and corpus.columns.transformer is not None:
            media = [replace(file, columns=corpus.columns) for file in media]  # listed media carry no options
        texts = files.with_suffix(".txt")
        paired = corpus.sidecars(media, (".json", ".txt"), among=candidates + texts)
        if not paired and all(_TEXT_FOLDER.search(file.name) for file in _possible_manifests(files)):
            paired = corpus.sidecars(media, (".json", ".txt"), among=candidates + texts, folder_key=_without_kind)
        self._media = [_inspect(file, [each for each in paired.get(file, ()) if each in files]) for file in media]
        files.take(each.files.json for each in self._media if each.files.json)
        files.take(each.files.text for each in self._media if each.files.text)
        lone = [text for text in lone_sidecars(texts, paired) if not is_named_as_list(text.name)]
        files.report(*(Skip(text.name, "missing file", "this caption has no image") for text in lone))

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        if files.manifests:  # they say which pictures belong, and only those with text of their own join them
            media = [each for each in self._media if each.has_text]
        else:
            media = [each for each in self._media if self._is_record(each)]
            if not (any(each.has_text for each in media) or (media and self._needs_no_sidecar())):
                files.require_source()
        if not media:
            return
        manifests = [source.read for source in files.manifests if isinstance(source.read, ManifestRecords)]
        for manifest in manifests:
            manifest.notes_media = True
        yield VisionSource(
            "",
            partial(_read, self.reader, media, manifests),
            joins_tables=any(each.has_split for each in media),
            is_uniform=all(each.files.json is None and each.files.first.suffix in IMAGE_SUFFIXES for each in media),
        )

    def _is_record(self, media: _LooseMedia) -> bool:
        """Return whether to read a file where there is no manifest. A picture without text is read, and reported."""
        file = media.files.first
        return media.has_text or file.suffix in IMAGE_SUFFIXES or self._needs_no_sidecar() or has_transform(file)

    def _needs_no_sidecar(self) -> bool:
        return self.reader.conventions.unlabelled or has_text({}, self.reader.path_columns)


def _possible_manifests(files: Unclaimed) -> Iterator[File]:
    texts = files.with_suffix(*TABLE_SUFFIXES, ".txt")
    return (file for file in texts if not (is_note(file) or is_named_as_list(file.name)))


def _without_kind(path: str) -> str:
    """Return what `images/1` shares with `captions/1`."""
    return _KIND_FOLDER.sub("/*/", path)


def _media_files(corpus: Corpus, files: Unclaimed) -> list[File]:
    """Return the pictures, and the videos that have no picture of their name."""
    media = files.with_suffix(*MEDIA_SUFFIXES)
    if not (media or corpus.is_whole):  # with data_files="*.json", the pictures are in no listing
        paths = (stem(file.path) + suffix for file in files.with_suffix(".json") for suffix in _USUAL_SUFFIXES)
        media = list(filter(None, map(corpus.find, paths)))
    images = [file for file in media if file.suffix in IMAGE_SUFFIXES]
    stems = {stem(file.path) for file in images}
    return images + [file for file in media if file.suffix in VIDEO_SUFFIXES and stem(file.path) not in stems]


def _inspect(media: File, sidecars: list[File]) -> _LooseMedia:
    """Return a media file with its sidecars. A JSON file that holds no single record is left to be tried as a table."""
    by_suffix = {file.suffix: file for file in reversed(sidecars)}
    files = FileSet(stem(media.name), [media], by_suffix.get(".json"), by_suffix.get(".txt"))
    if files.json is None:
        return _LooseMedia(files, has_split=has_transform(media))
    try:
        row = json_row(files.json)
    except TransientError:
        raise
    except BadRecord:
        return _LooseMedia(files._replace(json=None))
    keys: Set[str] = row.cells.keys()
    try:
        results = transformed_sidecar(row, files)
    except BadRecord:  # reading it reports this, unless the function needs the caption of its .txt
        results = []
    rows = [each.row for each in results if isinstance(each, RowWithId)]
    if rows:
        keys = {key for each in rows for key in each.cells}
    has_split = has_transform(media) or has_possible_split(keys)
    return _LooseMedia(files, not keys.isdisjoint(CAPTION_COLUMNS), has_dialogue(keys), has_split)


def _read(reader: RecordReader, media: list[_LooseMedia], manifests: list[ManifestRecords]) -> Iterator[Entry]:
    """Yield the records. A manifest's word on a picture replaces a caption, but not a conversation."""
    in_manifests = set().union(*(manifest.media_paths() for manifest in manifests))
    for each in media:
        if each.has_dialogue or each.files.first.path not in in_manifests:
            yield from read_file_set(reader, each.files)
