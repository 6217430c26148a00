"""A picture or a video with a caption in a `.txt`, or a record in a `.json`, of the same name."""

import posixpath
from collections.abc import Mapping
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.manifests import find_sidecars, lone_texts
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.downloads import is_web_url
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.vision.layouts.documents import joined
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.roles import ID_COLUMNS, MEDIA_COLUMNS
from polycorpus.builders.vision.skim import Skimmed
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import CAPTION_COLUMNS, has_dialogue
from polycorpus.rows.vision.dialogues import are_messages
from polycorpus.rows.vision.values import first_filled, listed

_MAX_SIDECAR_BYTES = 2**24
_USUAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".mp4")
_NO_CAPTION = 'write one in a .txt of the same name, or list it in a table; in a .json, see columns={"caption": ...}'


def sidecar_row(file: File) -> TableRow:
    values = read_document(file)
    values = [{"messages": values}] if are_messages(values) else values
    if len(values) != 1 or not isinstance(values[0], Mapping):
        raise BadRecord("malformed record", "expected one object, or a list of messages", file.name)
    return object_row(values[0], file.name, file)


def sample_entries(
    reader: Reader, id: str, media: list[File], record: File | None, text: File | None, *, is_packed: bool = False
) -> list[Any]:
    """A conversation in the record comes first, then the text, then the record's caption."""
    first = media[0] if media else record or text
    assert first
    try:
        row = sidecar_row(record) if record else TableRow(first.name, {})
        cells: dict[str, Any] = row.cells
        if text and not has_dialogue(cells.keys()) and (caption := text.read_text().strip()):
            row, cells = joined(row, {"caption": caption}), {"caption": caption}
        elif has_dialogue(cells.keys()) or first_filled(cells, *CAPTION_COLUMNS) is not None:
            text = None
        else:
            raise BadRecord("no caption", _NO_CAPTION, first.name)
    except BadRecord as error:
        if isinstance(error, TransientError) and record and error.source == record.name:
            raise  # as for a manifest: the corpus's columns may depend on it
        return [as_skip(error, first.name)]
    if media and (own := _own_media(cells, media, is_packed)):
        images, videos = ([file for file in own if file.suffix in each] for each in (IMAGE_SUFFIXES, VIDEO_SUFFIXES))
        cells = {**cells, **dict.fromkeys((*MEDIA_COLUMNS, *ID_COLUMNS)), "images": images, "videos": videos}
    return reader.entries(row, record or first, cells=cells, id=id, files=[file for file in (record, text) if file])


def _own_media(cells: Mapping[str, Any], media: list[File], is_packed: bool) -> list[File]:
    """In the order in which the record names them; none where it names other files."""
    names = [str(name) for key in MEDIA_COLUMNS for name in listed(first_filled(cells, key)) if isinstance(name, str)]
    by_name = {each: file for file in media for each in _names_of(file)}
    own = [by_name.get(posixpath.basename(name)) for name in dict.fromkeys(names) if not is_web_url(name)]
    if own and all(own):
        return list(dict.fromkeys(filter(None, own)))
    return media if is_packed or not own else []  # a shard renames its files, and its records keep the old names


def _names_of(file: File) -> tuple[str, str]:
    name = posixpath.basename(file.name)
    return name, name.partition(".")[2]


def unlisted_media(listed: list[File], files: Corpus) -> list[File]:
    """With `data_files="*.json"`, the picture of a sidecar is not among the corpus's files."""
    if files.is_whole or any(file.suffix in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES) for file in listed):
        return []
    stems = [stem(file.path) for file in listed if file.suffix == ".json"]
    return [found for name in stems for suffix in _USUAL_SUFFIXES if (found := files.find(name + suffix))]


class Loose:
    """The files of a corpus, as media, their sidecars, and the tables that are left."""

    def __init__(self, files: list[File]) -> None:
        self.files = files
        images = [file for file in files if file.suffix in IMAGE_SUFFIXES]
        stems = {stem(file.path) for file in images}
        videos = [file for file in files if file.suffix in VIDEO_SUFFIXES and stem(file.path) not in stems]
        stems.update(stem(file.path) for file in videos)
        self.media, self.texts = images + videos, find_sidecars(images + videos, files)
        self.records: dict[str, File] = {}  # by stem, as `texts`
        self.said: set[str] = set(self.texts)  # the stems that have something to learn
        self.dialogues: set[str] = set()  # and those that have a conversation
        self.tell_splits = False
        for file in files:
            if file.suffix == ".json" and stem(file.path) in stems and file.size <= _MAX_SIDECAR_BYTES:
                self._try_record(file)
        others = (file for file in files if file.suffix not in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".txt"))
        self.tables = [file for file in others if self.records.get(stem(file.path)) is not file]
        self.has_samples = bool(self.said)

    def lone_texts(self) -> list[Skip]:
        lone = lone_texts((file for file in self.files if file.suffix == ".txt"), self.texts)
        return [Skip(text.name, "missing file", "this caption has no image") for text in lone]

    def sources(self, reader: Reader, manifests: list[Source]) -> list[Source]:
        # Where there is a manifest, it says which pictures belong: only those with words of their own join them.
        wordless = () if manifests else IMAGE_SUFFIXES
        media = [file for file in self.media if stem(file.path) in self.said or file.suffix in wordless]
        samples = [(each, *(found.get(stem(each.path)) for found in (self.records, self.texts))) for each in media]
        read = partial(_read, reader, samples, self.dialogues, manifests)
        is_plain = not self.records and all(file.suffix in IMAGE_SUFFIXES for file in media)
        return [Skimmed("", read, joins_tables=self.tell_splits, is_plain=partial(bool, is_plain))] if samples else []

    def _try_record(self, file: File) -> None:
        try:
            header = sidecar_row(file).cells.keys()
        except TransientError:
            raise
        except BadRecord:  # it is tried as a table, which reports any fault
            return
        name = stem(file.path)
        self.records[name] = file
        self.tell_splits |= not header.isdisjoint(SPLIT_COLUMNS)
        if has_dialogue(header):
            self.dialogues.add(name)
        if name in self.dialogues or not header.isdisjoint(CAPTION_COLUMNS):
            self.said.add(name)


def _read(reader: Reader, samples: list[Any], dialogues: set[str], manifests: list[Source]) -> Entries:
    records = (entry for manifest in manifests for entry in manifest.read() if isinstance(entry, Record))
    named = {each.file.path for record in records for each in record.content.media if each.file}
    for media, record, text in samples:
        if media.path not in named or stem(media.path) in dialogues:
            yield from sample_entries(reader, stem(media.name), [media], record, text)
