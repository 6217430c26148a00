"""FLEURS: `en_us/train.tsv` has no header, and its clips are in `audio/train/` or `audio/train.tar.gz`."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.table import RawRecord
from polycorpus.builders.speech.layouts.table import ParsedTable
from polycorpus.reports import Skip
from polycorpus.rows.languages import language_code

_COLUMNS = ("sentence_id", "file_name", "raw_transcription", "transcription", "characters", "num_samples", "gender")
_LINE = re.compile(r"\d+\t[^\t]+\.wav\t[^\t]*\t[^\t]*\t[^\t]*\t\d+\t[A-Za-z]*\s*")
_LINES_TRIED = 5
_LOCALE = re.compile(r"[a-z]{2,3}(?:_han[st])?_(?:[a-z]{2}|419)")
_QUOTED = re.compile(r'"(?:[^"]*+"")++[^"]*+"')


class Fleurs(ParsedTable):
    SUFFIXES = (".tsv",)

    def accepts(self, file: File) -> bool:
        return any(map(_LINE.fullmatch, islice(file.lines(), _LINES_TRIED)))

    @staticmethod
    def records(file: File) -> Iterator[RawRecord | Skip]:
        folder = posixpath.basename(posixpath.dirname(file.path))
        language = {"language": language_code(folder)} if _LOCALE.fullmatch(folder) else {}
        for number, line in enumerate(file.lines(), 1):
            place, cells = f"{file.name}:{number}", line.strip(" \n").split("\t")
            if len(cells) == len(_COLUMNS):
                yield RawRecord(place, dict(zip(_COLUMNS, map(_unquoted, cells), strict=True)) | language, is_text=True)
            elif len(cells) > 1 and any(cells):  # neither a blank line nor a title
                yield Skip(place, "malformed record", f"the other lines have {len(_COLUMNS)} cells")


def _unquoted(cell: str) -> str:
    """Return a cell's text. Only one that has quotes of its own is written in quotes."""
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
