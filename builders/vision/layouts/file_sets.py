"""Files of one name that together make a record, whether they lie in a folder or in a shard."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.formats.downloads import is_web_url
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.rows import TableRow, object_row, with_path_columns
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.builders.vision.layouts.rows import RowWithId, has_transform, transformed, with_cells
from polycorpus.builders.vision.reader import Cells, Entry, RecordReader
from polycorpus.builders.vision.roles import ID_COLUMNS, MEDIA_COLUMNS, names_media
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.reports import Skip
from polycorpus.rows.vision.columns import CAPTION_COLUMNS, has_dialogue
from polycorpus.rows.vision.messages import are_messages
from polycorpus.rows.vision.values import first_filled, listed

_NO_CAPTION = 'write one in a .txt of the same name, or list it in a table; in a .json, see columns={"caption": ...}'


class FileSet(NamedTuple):
    """Media with a record in a `.json`, a caption in a `.txt`, or both. It has at least one file."""

    id: str
    media: Sequence[File]
    json: File | None
    text: File | None
    is_in_shard: bool = False

    @property
    def first(self) -> File:
        return next(filter(None, (*self.media, self.json, self.text)))


def json_row(file: File) -> TableRow:
    """Return the record in a sidecar, without `transform=`."""
    values = read_document(file)
    if are_messages(values):
        values = [{"messages": values}]
    if len(values) != 1 or not isinstance(values[0], Mapping):
        raise BadRecord("malformed record", "expected one object, or a list of messages", file.name)
    return object_row(values[0], file.name, file)


def read_file_set(reader: RecordReader, files: FileSet) -> list[Entry]:
    """Return the set's records. A conversation in the JSON comes first, then the text, then the JSON's caption."""
    try:
        row = json_row(files.json) if files.json else TableRow(files.first.name, {})
        caption = ""
        if files.text and not has_dialogue(row.cells.keys()):
            caption = files.text.read_text().strip()
        if caption:
            row = with_cells(row, {"caption": caption})
        results = transformed_sidecar(row, files)
    except BadRecord as error:
        if isinstance(error, TransientError) and files.json and error.source == files.json.name:
            raise  # as for a manifest: the corpus's columns may depend on it
        return [as_skip(error, files.first.name)]
    read = [file for file in (files.json, files.text if caption else None) if file]
    entries: list[Entry] = []
    for result in results:
        if isinstance(result, Skip):
            entries.append(result)
            continue
        cells: Cells = {"caption": caption} if caption and not has_transform(files.first) else result.row.cells
        if has_text(cells, reader.path_columns) or reader.conventions.unlabelled:
            cells = _with_media(cells, files)
            entries += reader.read_row(result.row, files.json or files.first, cells=cells, id=result.id, files=read)
        else:
            entries.append(as_skip(BadRecord("no caption", _NO_CAPTION), files.first.name))
    return entries


def transformed_sidecar(row: TableRow, files: FileSet) -> list[RowWithId | Skip]:
    """Return what `transform=` makes of the row, with the path's columns and a lone media file's name as `image`."""
    media = _own_media(row.cells, files) if has_transform(files.first) else ()
    if media:
        row = with_path_columns(row, media[0].name, files.first.columns)
    if has_transform(files.first) and len(files.media) == 1 and not names_media(row.cells.keys()):
        row = with_cells(row, {"image": files.first.name})
    try:
        return transformed(row, files.first, files.id)
    except MissingColumn as error:
        raise BadRecord("sidecar that transform cannot read", str(error), row.place) from error


def has_text(cells: Cells, path_columns: Sequence[str]) -> bool:
    """Return whether the cells, with the columns of `path_pattern=`, hold a conversation or a caption."""
    if first_filled(cells, *CAPTION_COLUMNS) is not None or any(name in CAPTION_COLUMNS for name in path_columns):
        return True
    return has_dialogue({*cells, *path_columns})


def _with_media(cells: Cells, files: FileSet) -> Cells:
    media = _own_media(cells, files)
    if not media:
        return cells
    images = [file for file in media if file.suffix in IMAGE_SUFFIXES]
    videos = [file for file in media if file.suffix in VIDEO_SUFFIXES]
    return {**cells, **dict.fromkeys((*MEDIA_COLUMNS, *ID_COLUMNS)), "images": images, "videos": videos}


def _own_media(cells: Cells, files: FileSet) -> Sequence[File]:
    """Return the set's media in the order in which the record names them, or none if it names other files."""
    names = [name for key in MEDIA_COLUMNS for name in listed(first_filled(cells, key)) if isinstance(name, str)]
    by_name = {name: file for file in files.media for name in _names_of(file)}
    named = [by_name.get(posixpath.basename(name)) for name in names if not is_web_url(name)]
    if named and all(named):
        return list(dict.fromkeys(filter(None, named)))
    if named and not files.is_in_shard:  # a shard renames its files, and its records keep the old names
        return []
    return files.media


def _names_of(file: File) -> tuple[str, str]:
    """Return the file's name, and what follows its first dot."""
    name = posixpath.basename(file.name)
    return name, name.partition(".")[2]
