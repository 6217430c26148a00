"""COCO's captions, which are `images` and `annotations` joined by id; and Karpathy's, which have their `sentences`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.json_members import Member
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.vision.finder import id_text
from polycorpus.builders.vision.layouts.documents import joined, keyed_rows
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.skim import Skimmed, always
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import IMAGE_COLUMNS
from polycorpus.rows.vision.values import listed

_COLUMNS = {"image": IMAGE_COLUMNS, "caption": ("captions", "sentences"), "id": ("id", "imgid"), "in": ("filepath",)}
_UNWANTED = ("is_rejected", "is_precanned")  # VizWiz's spam, and its stock sentence for a picture too poor to describe
_SHAPES = re.compile(r"(instances|person_keypoints|stuff|panoptic|image_info)_[a-z-]+\d{4}\.json")


def other_than_shapes(tables: list[File]) -> list[File]:
    """COCO ships its captions with hundreds of megabytes of outlines."""
    return [file for file in tables if not _SHAPES.match(posixpath.basename(file.name))] or tables


def source(reader: Reader, file: File, first: Member) -> Source | None:
    keys = object_row(first.value, first.place, file).cells.keys() if first.is_item else {}.keys()
    if first.key == "annotations" and {"image_id", "caption"} <= keys and keys.isdisjoint(IMAGE_COLUMNS):
        return Skimmed(file.name, partial(_read_coco, reader, file), _COLUMNS, joins_tables=True, is_plain=always)
    if first.key == "images" and {"sentences", "filename"} <= keys:
        return Skimmed(file.name, partial(_read_karpathy, reader, file), _COLUMNS, joins_tables=True, is_plain=always)
    return None


def _read_coco(reader: Reader, file: File) -> Entries:
    images: list[TableRow] = []
    captions: dict[str, list[Any]] = defaultdict(list)
    for entry in keyed_rows(file, "images", "annotations"):
        if isinstance(entry, Skip):
            yield entry
        elif entry[0] == "images":
            images.append(entry[1])
        elif (caption := _stripped(entry[1].get("caption"))) in (None, ""):
            yield Skip(entry[1].place, "no caption", "fill it in, or remove the annotation")
        elif mark := next((name for name in _UNWANTED if entry[1].get(name) in (True, "true", "True")), None):
            captions.setdefault(id_text(entry[1].get("image_id")), [])
            yield Skip(entry[1].place, "marked as not to be learned", f"its `{mark}` is true", fault=False)
        else:
            captions[id_text(entry[1].get("image_id"))].append(caption)
    # Some corpora in this form have no `images`, and an id is the name of its file.
    images = images or [TableRow(f"{file.name}#{id}", {"id": id}) for id in captions]
    for row in images:
        if (own := captions.get(id_text(row.get("id")))) != []:  # else each is marked, and reported already
            yield from _entries(reader, file, joined(row, {"captions": own or []}))
    for id in sorted(captions.keys() - {id_text(row.get("id")) for row in images}):
        yield Skip(f"{file.name}#{id}", "missing image", "captions have this image_id, which is not in `images`")


def _read_karpathy(reader: Reader, file: File) -> Entries:
    for entry in keyed_rows(file, "images"):
        if isinstance(entry, Skip):
            yield entry
            continue
        row = entry[1]
        said = [
            _stripped(each.get("raw") if isinstance(each, Mapping) else each) for each in listed(row.get("sentences"))
        ]
        split = {"split": "train"} if row.get("split") == "restval" else {}  # the rest of COCO's val2014
        yield from _entries(reader, file, joined(row, {"sentences": said, **split}))


def _entries(reader: Reader, file: File, row: TableRow) -> list[Any]:
    if not (captions := row.get("captions", "sentences")):
        return [Skip(row.place, "no caption", f"nothing describes {row.get(*IMAGE_COLUMNS, 'id')}")]
    cells = {"captions": captions, "image_id": row.get("id")}
    if name := row.get(*IMAGE_COLUMNS):
        folder = row.get("filepath") or stem(posixpath.basename(file.name)).rpartition("_")[2]
        try:
            cells["image"] = _image(reader, file, str(name), f"{folder}/{name}")
        except BadRecord as error:
            return [as_skip(error, row.place)]
    id = row.get("id", "imgid")
    return reader.entries(row, file, cells=cells, id="" if id is None else id_text(id))


def _image(reader: Reader, file: File, name: str, in_folder: str) -> File | str:
    """captions_val2017.json names its pictures without their folder, which is val2017."""
    if found := reader.finder.listed_as(in_folder, file) or reader.finder.listed_as(name, file):
        return found
    return in_folder if any(map(reader.finder.files.find, reader.finder.files.candidates(in_folder, file))) else name


def _stripped(caption: Any) -> Any:
    return caption.strip() if isinstance(caption, str) else caption
