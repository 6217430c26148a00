"""COCO's captions, which are `images` and `annotations` joined by id; and Karpathy's, which have their `sentences`."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.json_members import read_members
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES
from polycorpus.builders.vision.finder import MediaFinder, id_text
from polycorpus.builders.vision.layouts.documents import Outlines, first_row, list_rows, member_row
from polycorpus.builders.vision.layouts.rows import has_transform, transformed, with_cells
from polycorpus.builders.vision.layouts.sources import ManifestRecords, VisionSource
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import names_media
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import IMAGE_COLUMNS
from polycorpus.rows.vision.values import listed

_COLUMNS = {"image": IMAGE_COLUMNS, "caption": ("captions", "sentences"), "id": ("id", "imgid"), "in": ("filepath",)}
_UNWANTED = ("is_rejected", "is_precanned")  # VizWiz's spam, and its stock sentence for a picture too poor to describe
_SHAPE_FILES = re.compile(r"(instances|person_keypoints|stuff|panoptic|image_info)_[a-z-]+\d{4}\.json")


@dataclass
class CocoLayout(ManifestLayout):
    SUFFIXES = (".json",)

    reader: RecordReader
    outlines: Outlines

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        """Pass over the hundreds of megabytes of boxes and masks that ship with the captions."""
        tables = files.with_suffix(*TABLE_SUFFIXES)
        shapes = [file for file in tables if _SHAPE_FILES.match(posixpath.basename(file.name))]
        if len(shapes) < len(tables):
            files.take(shapes)

    def source(self, corpus: Corpus, file: File) -> Source | None:
        for member in self.outlines.of(file):
            if not member.is_item:
                continue
            keys = first_row(member, file).cells.keys()
            if member.key == "annotations" and {"image_id", "caption"} <= keys and keys.isdisjoint(IMAGE_COLUMNS):
                read = _read_coco
            elif member.key == "images" and {"sentences", "filename"} <= keys:
                read = _read_karpathy
            elif member.key == "images" and self.reader.conventions.unlabelled and {"id", "file_name"} <= keys:
                if any(each.key == "annotations" for each in self.outlines.of(file)):
                    continue
                read = _read_coco  # a test set
            else:
                continue
            return VisionSource(
                file.name,
                ManifestRecords(partial(read, self.reader, file)),
                None if has_transform(file) else _COLUMNS,
                joins_tables=True,
                may_have_split_column=has_transform(file) or self.outlines.has_split_column(file),
                is_uniform=True,
            )
        return None


def _read_coco(reader: RecordReader, file: File) -> Iterator[Entry]:
    images: list[TableRow] = []
    captions: dict[str, list[object]] = defaultdict(list)  # by image id; empty where each is unwanted
    for member in read_members(file):
        if isinstance(member, Skip):
            yield member
        elif member.key in ("images", "annotations"):
            row = member_row(member, file)
            if isinstance(row, Skip):
                yield row
            elif member.key == "images":
                images.append(row)
            else:
                yield from _add_caption(row, captions)
    if not images:  # some corpora in this form have no `images`, and an id is the name of its file
        images = [TableRow(f"{file.name}#{id}", {"id": id}) for id in captions]
    for row in images:
        own = captions.get(id_text(row.get("id")))
        if own != []:
            yield from _read_image(reader, file, with_cells(row, {"captions": own or []}))
    for id in sorted(captions.keys() - {id_text(row.get("id")) for row in images}):
        yield Skip(f"{file.name}#{id}", "missing image", "captions have this image_id, which is not in `images`")


def _add_caption(annotation: TableRow, captions: dict[str, list[object]]) -> Iterator[Skip]:
    """Add the annotation's caption to those of its image, or yield why it is left out."""
    caption = _stripped(annotation.get("caption"))
    if caption in (None, ""):
        yield Skip(annotation.place, "no caption", "fill it in, or remove the annotation")
        return
    own = captions[id_text(annotation.get("image_id"))]
    for name in _UNWANTED:
        if annotation.get(name) in (True, "true", "True"):
            yield Skip(annotation.place, "marked as not to be learned", f"its `{name}` is true", fault=False)
            return
    own.append(caption)


def _read_karpathy(reader: RecordReader, file: File) -> Iterator[Entry]:
    column = "captions" if has_transform(file) else "sentences"  # the function gets the same column as from COCO
    for row in list_rows(file, "images"):
        if isinstance(row, Skip):
            yield row
            continue
        sentences = [each.get("raw") if isinstance(each, Mapping) else each for each in listed(row.get("sentences"))]
        cells: dict[str, object] = {column: [_stripped(each) for each in sentences]}
        if row.get("split") == "restval":  # the rest of COCO's val2014
            cells["split"] = "train"
        yield from _read_image(reader, file, with_cells(row, cells))


def _read_image(reader: RecordReader, file: File, image: TableRow) -> Iterator[Entry]:
    """Yield the record of one image with its captions. What `transform=` makes of it keeps the picture."""
    captions = image.get("captions", "sentences")
    if not (captions or reader.conventions.unlabelled):
        yield Skip(image.place, "no caption", f"nothing describes {image.get(*IMAGE_COLUMNS, 'id')}")
        return
    own_id = image.get("id", "imgid")
    for entry in transformed(image, file, "" if own_id is None else id_text(own_id)):
        if isinstance(entry, Skip):
            yield entry
            continue
        row, id = entry
        cells = dict(row.cells) if has_transform(file) else {"captions": captions}
        names_another = names_media(cells.keys()) and row.get(*IMAGE_COLUMNS) != image.get(*IMAGE_COLUMNS)
        try:
            if not names_another:
                cells |= _picture_cells(reader.finder, file, image)
        except BadRecord as error:
            yield as_skip(error, row.place)
            continue
        yield from reader.read_row(row, file, cells=cells, id=id)


def _picture_cells(finder: MediaFinder, file: File, image: TableRow) -> dict[str, object]:
    """Return the cells that name the picture. captions_val2017.json names it without its folder, which is val2017."""
    name = image.get(*IMAGE_COLUMNS)
    if not name:
        return {"image_id": image.get("id")}
    folder = image.get("filepath") or stem(posixpath.basename(file.name)).rpartition("_")[2]
    in_folder = f"{folder}/{name}"
    found = finder.by_ending(in_folder, file) or finder.by_id(str(name), file)
    if found:
        return {"images": found}
    is_on_disk = any(map(finder.corpus.find, finder.corpus.candidates(in_folder, file)))
    return {"images": in_folder if is_on_disk else str(name)}


def _stripped(caption: object) -> object:
    return caption.strip() if isinstance(caption, str) else caption
