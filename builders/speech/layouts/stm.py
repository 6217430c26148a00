"""NIST's STM, as TED-LIUM has it: `recording channel speaker start end <labels> text` on each line."""

import re
from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.table import RawRecord
from polycorpus.builders.speech.layouts.table import ParsedTable
from polycorpus.reports import Skip

_COLUMNS = ("audio", "channel", "speaker", "start", "end")
_LABELS = re.compile(r"<(?:NA|[^\s<>]*,[^\s<>]*|[A-Za-z]\d?)>")
# TED-LIUM 1 and 2 have silences, noises, the number of a word's pronunciation, and the segment's name at the end.
_NOT_SAID = re.compile(r"<sil>|\{[A-Z]+\d*\}|(?<=\w)\(\d\)|\([^\s()]+-\d+\.\d+-[^\s()]+\)$")


class Stm(ParsedTable):
    SUFFIXES = (".stm",)

    def accepts(self, file: File) -> bool:
        return True

    @staticmethod
    def records(file: File) -> Iterator[RawRecord | Skip]:
        for number, line in enumerate(file.lines(), 1):
            place, words = f"{file.name}:{number}", line.split()
            if not words or words[0].startswith(";;"):
                continue
            cells, said = words[: len(_COLUMNS)], words[len(_COLUMNS) :]
            if said and _LABELS.fullmatch(said[0]):
                del said[0]
            text = " ".join(_NOT_SAID.sub("", " ".join(said)).split())
            if len(cells) < len(_COLUMNS):
                yield Skip(place, "malformed record", f"a line needs {', '.join(_COLUMNS)} and then its text")
            elif text.lower() == "ignore_time_segment_in_scoring" or cells[2] == "inter_segment_gap":
                yield Skip(place, "gap between segments", "the corpus has no text for it", fault=False)
            else:
                yield RawRecord(place, dict(zip(_COLUMNS, cells, strict=True), text=text), is_text=True)
