"""Lines of a picture's name and its caption, with no header, as Flickr8k and Flickr30k are shipped."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import dropwhile, islice
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import ManifestLayout, Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.delimited import parse_cells
from polycorpus.builders.formats.tables.rows import object_row
from polycorpus.builders.vision.layouts.rows import has_transform, transformed
from polycorpus.builders.vision.layouts.sources import ManifestRecords, VisionSource
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import MEDIA_SUFFIXES
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.reports import Skip

TOKEN_SUFFIX = ".token"  # of Flickr30k's results_20130124.token
_SUFFIX = "|".join(map(re.escape, MEDIA_SUFFIXES))
_LINE = re.compile(
    rf'"?(?P<name>[^\t|,;#"]+?(?:{_SUFFIX})(?:\.\d)?)(?P<number>#\d+)?"?(?P<separator>[\t|,; ])\s*(?P<text>\S.*)',
    re.IGNORECASE,
)
_MORE_CELLS = re.compile(rf"[\t|]|[^\s\d][,;]\S|{_SUFFIX}|^[\[{{]", re.IGNORECASE)
_LINES_TRIED = 20
_FEWEST_WORDS = 3
_LEMMAS = ".lemma."  # in the name of Flickr8k's second copy, whose words have lost their endings


class _Line(NamedTuple):
    name: str
    number: str  # such as "#0"
    caption: str


@dataclass
class CaptionLinesLayout(ManifestLayout):
    SUFFIXES = (".txt", ".tsv", ".csv", TOKEN_SUFFIX)

    reader: RecordReader
    _lists: list[File] = field(default_factory=list)  # the files that may name the pictures of a split
    _needs_numbers: bool = False

    def candidates(self, files: Unclaimed) -> list[File]:
        texts = [file for file in super().candidates(files) if not is_note(file)]
        names = {file.name for file in texts}
        self._lists = [file for file in texts if split_role(posixpath.basename(file.name))]
        self._needs_numbers = bool(files.manifests)  # beside a manifest, other lines may be anything
        return [file for file in texts if _LEMMAS not in file.name or file.name.replace(_LEMMAS, ".") not in names]

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if not self._has_captions(file):
            return None
        folder = posixpath.dirname(file.name)
        lists = [each for each in self._lists if posixpath.dirname(each.name) == folder and _lists_names(each)]
        return VisionSource(
            file.name,
            ManifestRecords(partial(_read, self.reader, file, lists)),
            None if has_transform(file) else {"image": ("image",), "caption": ("caption",)},
            lists,
            joins_tables=True,
            may_have_split_column=bool(lists) or has_transform(file),
        )

    def _has_captions(self, file: File) -> bool:
        """Return whether most lines have numbered captions, or else whether the first and most others have prose."""
        lines = list(map(_parse_line, _first_lines(file)))
        below_title = list(dropwhile(lambda line: line is None, lines))
        parsed = [line for line in below_title if line]
        if 2 * sum(bool(line.number) and "\t" not in line.caption for line in parsed) > len(below_title):
            return True
        if self._needs_numbers or file.suffix == ".csv" or len(below_title) < len(lines):
            return False
        return 2 * sum(_is_prose(line.caption) for line in parsed) > len(lines)


def _parse_line(line: str) -> _Line | None:
    match = _LINE.fullmatch(line)
    if match is None:
        return None
    separator, text = match["separator"], match["text"]
    is_quoted = text.startswith('"') and (separator in ",;" or line.startswith('"') or '""' in text)
    cells = parse_cells(text, separator) if is_quoted else None
    return _Line(match["name"], match["number"] or "", cells[0] if cells and not any(cells[1:]) else text)


def _first_lines(file: File) -> list[str]:
    try:
        return list(islice((line.strip() for line in file.lines() if line.strip(" \t\n,;|")), _LINES_TRIED))
    except TransientError:
        raise
    except BadRecord:
        return []


def _is_prose(text: str) -> bool:
    """Return whether a text is more than a class or a row of cells."""
    return not _MORE_CELLS.search(text) and sum(word.isalpha() for word in text.split()) >= _FEWEST_WORDS


def _lists_names(file: File) -> bool:
    lines = _first_lines(file)
    return bool(lines) and all(line.lower().endswith(MEDIA_SUFFIXES) or line.isdecimal() for line in lines)


def _splits(lists: Sequence[File]) -> dict[str, str]:
    """Return the split of each listed picture, by its stem. One that two lists name is held out."""
    splits: dict[str, str] = {}
    for file in lists:
        split = split_role(posixpath.basename(file.name)) or ""
        for name in map(_picture_key, file.lines()):
            if not is_held_out(splits.get(name)):
                splits[name] = split
    return splits


def _picture_key(name: str) -> str:
    return stem(posixpath.basename(name.strip()))


def _read(reader: RecordReader, file: File, lists: Sequence[File]) -> Iterator[Entry]:
    splits = _splits(lists)
    lines = ((number, line) for number, line in enumerate(map(str.strip, file.lines()), 1) if line.strip(",;|"))
    for number, text in dropwhile(lambda each: _parse_line(each[1]) is None, lines):
        place, line = f"{file.name}:{number}", _parse_line(text)
        if line is None or "\t" in line.caption:
            yield Skip(place, "malformed record", "expected a picture's name and then its caption")
            continue
        cells = {"image": line.name, "caption": line.caption}
        if lists:
            cells["split"] = splits.get(_picture_key(line.name), "")
        id = line.name + line.number if line.number else ""
        for entry in transformed(object_row(cells, place, file), file, id):
            if isinstance(entry, Skip):
                yield entry
            else:
                yield from reader.read_row(entry.row, file, id=entry.id)
