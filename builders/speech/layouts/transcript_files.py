"""A file that holds the transcript of one recording, in whichever format."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.cue import Cue
from polycorpus.builders.formats.subtitles import SUBTITLE_SUFFIXES, subtitle_cues, subtitle_format
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import TableRow, object_row
from polycorpus.builders.speech.layouts.timed_lines import line_cues, opens_with_ranges
from polycorpus.builders.speech.layouts.whisper import SEGMENT_TABLE_SUFFIXES, segment_cues, segments_of, table_cues
from polycorpus.builders.speech.transcripts.labels import sure_label
from polycorpus.errors import InvalidRecord

_MAX_JSON_BYTES = 2**27  # a day of speech with the time of each word
_HTK_LABEL = re.compile(r"\s*\d[\d.]* +\d[\d.]* +[^\s.!?。]+ *\n\s*\d[\d.]* +\d[\d.]* +\S+ *(?:\n|\Z)")
_LRS_SENTENCE = re.compile(r"Text: (.*)\nConf: ")  # LRS2 and LRS3; a table of words may follow
_TABLE_HEADER = re.compile(r"(?i)start([\t,;])end\1")
_MAY_BE_MORE = re.compile(
    rb"[:<\[(\t\x15]|\d[.,]\d|\xef\xbc\x9a|SPEAKER|peaker.{0,5}\n|\A(?i:start)"
)  # with a full-width colon


class Transcript(NamedTuple):
    """What a file holds: at most one of cues with times, the text of a whole clip, and a JSON object."""

    cues: list[Cue] | None = None
    language: str = ""
    text: str | None = None
    row: TableRow | None = None


def read_transcript(file: File) -> Transcript:
    """Read a transcript. A `.txt` is told by its content, since people and programs save any format under that name."""
    if file.suffix in SEGMENT_TABLE_SUFFIXES:
        return Transcript(table_cues(file))
    if file.suffix in (".json", ".json3"):
        return _json_transcript(file)
    text = file.read_text()
    if _TABLE_HEADER.match(text):
        return Transcript(table_cues(file))
    format = subtitle_format(text) or SUBTITLE_SUFFIXES.get(file.suffix)
    if format:
        return Transcript(subtitle_cues(text, format, file.name))
    labelled = _LRS_SENTENCE.match(text)
    if labelled:
        return Transcript(text=labelled[1].strip())
    if _HTK_LABEL.match(text):
        detail = "it is an alignment; give the words alone, or SRT"
        raise InvalidRecord("transcript that holds times", detail, file.name)
    cues = line_cues(text, file.name)
    if cues:
        return Transcript(cues)
    lines = list(filter(None, map(str.strip, text.splitlines())))
    if opens_with_ranges(lines):
        detail = f"its lines open as in {lines[0][:40]!r}; give SRT, or a table with start and end in seconds"
        raise InvalidRecord("transcript that holds times", detail, file.name)
    return Transcript(text=" ".join([*map(_as_label, lines[:-1]), *lines[-1:]]))


def _as_label(line: str) -> str:
    """Return a line with a colon if it is only a label, such as `Speaker 1` above that speaker's words."""
    label = sure_label(f"{line}:")
    return f"{line}:" if label and label.end > len(line) else line


def is_plain_sentence(content: bytes) -> bool:
    """Return True only where a file has neither times nor a speaker's label. It is far quicker than reading it."""
    return not _MAY_BE_MORE.search(content)


def _json_transcript(file: File) -> Transcript:
    file.check_size(_MAX_JSON_BYTES)
    values = read_document(file)
    found = segments_of(values)
    if found:
        return Transcript(segment_cues(found[0], file.name), found[1])
    if len(values) == 1 and isinstance(values[0], Mapping):
        return Transcript(row=object_row(values[0], file.name, file))
    return Transcript()
