"""Telling the layout of a vision corpus from its files, and reading its records."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from polycorpus._digest import digest
from polycorpus._errors import BadRecord
from polycorpus._image import IMAGE_SUFFIXES
from polycorpus._image_chat import Message, is_chat_table, read_chats
from polycorpus._report import Skip
from polycorpus.builders._file import File
from polycorpus.builders._records import Record, Source, as_skip
from polycorpus.builders._tables import NotThisTable, TableRow, read_table
from polycorpus.builders.vision._finder import Finder, Found

_NEEDS = "a table needs `conversations`, `messages`, `texts`, `prompt` and `completion`, or `file_name` and `caption`"

Pair = tuple[File, File | None]  # image, caption


class Sample(NamedTuple):
    conversations: list[list[Message]]  # several where a picture has several captions
    images: list[Found]


@dataclass
class Reader:
    finder: Finder
    caption_prompt: str
    pixel_bytes: int  # about what each image adds to its row
    groups: dict[str, str] = field(default_factory=dict)  # see `linked_groups`

    def sources(self, listed: list[File]) -> list[Source]:
        images = [file for file in listed if file.suffix in IMAGE_SUFFIXES]
        texts = {_stem(file.path): file for file in listed if file.suffix == ".txt"}
        manifests, unread = [], []
        for file in listed:
            if file.suffix not in (*IMAGE_SUFFIXES, ".txt"):
                try:
                    next(read_table(file, is_chat_table, columns=set()), None)
                    manifests.append(Source(file.name, partial(self._read_manifest, file)))
                except NotThisTable as error:
                    # A .json of another shape is more likely some program's settings than a manifest with a fault.
                    unread.append(Skip(error.source, error.reason, f"{error.detail}; {_NEEDS}", file.suffix != ".json"))
                except BadRecord as error:
                    unread.append(as_skip(error, file.name))
        # Where there is a manifest, it says which pictures belong: only those with a caption of their own join them.
        pairs = [(file, text) for file in images if (text := texts.get(_stem(file.path))) or not manifests]
        if unread and not manifests and not any(text for _, text in pairs):
            first = max(unread, key=lambda skip: skip.fault)
            raise BadRecord(first.reason, first.detail, first.source)
        skips = [skip for skip in unread if skip.fault] + _lone_captions(texts, pairs)
        return [
            *manifests,
            *([Source("", partial(self._read_pairs, pairs, manifests))] if pairs else []),
            *([Source("", partial(iter, skips))] if skips else []),
        ]

    def _read_manifest(self, manifest: File) -> Iterator[Record | Skip]:
        for row in read_table(manifest, is_chat_table):
            try:
                yield self._row_record(row, manifest) if isinstance(row, TableRow) else row
            except BadRecord as error:
                assert isinstance(row, TableRow)
                yield as_skip(error, row.place)

    def _row_record(self, row: TableRow, manifest: File) -> Record[Sample]:
        chats = read_chats(row.cells, self.caption_prompt)
        images = [self.finder.find(cell, manifest) for cell in chats[0].images]
        return self._record(row.text("id") or row.place, Sample([chat.messages for chat in chats], images), row.place)

    def _read_pairs(self, pairs: list[Pair], manifests: list[Source]) -> Iterator[Record | Skip]:
        records = (entry for manifest in manifests for entry in manifest.read() if isinstance(entry, Record))
        named = {image.file.path for record in records for image in record.content.images if image.file}
        for image, text in pairs:
            if image.path in named:
                continue
            try:
                if text is None or not (caption := text.read_text().strip()):
                    raise BadRecord("no caption", "write one in a .txt of the same name, or list the image in a table")
                (chat,) = read_chats({"image": image, "caption": caption}, self.caption_prompt)
                yield self._record(_stem(image.name), Sample([chat.messages], [Found(image.name, image)]), image.name)
            except BadRecord as error:
                yield as_skip(error, image.name)

    def _record(self, id: str, sample: Sample, place: str) -> Record[Sample]:
        images = sample.images
        group = self.groups.get(images[0].key, images[0].key) if images else digest(sample.conversations)
        weight = sum(image.weight + self.pixel_bytes for image in images) * len(sample.conversations)
        return Record(id, (images[0].name if images else "") or place, group, sample, place, weight=weight)


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _lone_captions(texts: dict[str, File], pairs: list[Pair]) -> list[Skip]:
    paired = {_stem(text.path) for _, text in pairs if text}
    folders = set(map(posixpath.dirname, paired))
    return [
        Skip(text.name, "missing file", "this caption has no image")
        for stem, text in texts.items()
        if stem not in paired
        and posixpath.dirname(stem) in folders
        and not posixpath.basename(stem).lower().startswith(("readme", "licen", "copying"))
    ]
