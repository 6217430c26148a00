"""Lists with no header, in which each line has a clip's id or path and then its text.

AISHELL, VIVOS  id text                   OpenSLR's line_index.tsv  id<tab>text, or id<tab>speaker<tab>text
JSUT            id:text                   CMU ARCTIC                ( id "text" )
a spreadsheet   path,text                 CMU Sphinx, sclite        <s> text </s> (id)
Flashlight      id path length text       ESD                       id<tab>text<tab>emotion

Many lists of other things look the same, so the file's name or its sentences must show that these are transcripts.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.delimited import parse_cells
from polycorpus.builders.formats.tables.table import RawRecord
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.leftovers import LeftoverLayout
from polycorpus.builders.speech.layouts.list_lines import list_lines
from polycorpus.builders.speech.layouts.table import TableReader
from polycorpus.builders.speech.turns import base_name
from polycorpus.reports import Question, Skip

Cells = dict[str, str]
ParseLine = Callable[[str], Cells | None]

_LINES_TRIED = 50
_OF_TRANSCRIPTS = re.compile(
    r"(?:^|[^a-z])(?:trans(?:cri[a-z]+)?|texts?|prompts|sentences|content|line_index|done)(?![a-z])"
)
_OF_OTHER_TEXT = re.compile(r"phone[mt]|phones|pinyin|lexicon|translat|caption|(?<![a-z])(?:hyp|pred|token)")
_OF_OTHER_THINGS = re.compile(r"2spk|spk2|utt2|(?<![a-z])(?:phon|descri|label|class|emo|lang|question|answer)")
_SENTENCE = re.compile("[^\\W\\d]{2}.* .*[^\\W\\d]|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{3}")
_TIMES = re.compile(r"(?:\S+\s+){0,2}\d+\.\d+\s+\d+\.\d+(?:\s|$)")
_PROMPT_FIRST = re.compile(r"[A-Z]+\d+, (\S+), (.*)")  # OpenSLR's British dialects
_FESTIVAL = re.compile(r'\(\s*(\S+)\s+"(.*)"\s*\)')
_SPHINX = re.compile(r"(.*)\(([^\s()]+)\)")
_AISHELL_SPEAKER = re.compile(r"BAC009(S\d{4})W\d{4}|(SSB\d{4})\d{4}(?:\.wav)?")
_PINYIN = re.compile(r"[a-z]+[1-6]")
_PINYIN_LINE = re.compile(r"\t[a-z]+[1-6](?: [A-Za-z]+\d?)*\s*")  # Baker has one below each sentence
_FLASHLIGHT = re.compile(r"(\S+)\s+(\S+\.(?:wav|flac|ogg|mp3))\s+\d+(?:\.\d+)?\s+(.*)")
_SECONDS = re.compile(r"\d+\.\d+")
_EMOTION = re.compile(
    r"neutral|angry|happy|sad|surprised?|fear(?:ful)?|disgust(?:ed)?|中立|生气|快乐|伤心|惊喜", re.IGNORECASE
)


class IdLists(LeftoverLayout):
    SUFFIXES = (".txt", ".tsv", ".csv", ".list", ".lst", ".trn", ".data", ".transcription", "")

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        """Take AISHELL-3's list of prosody labels, which has pipes and repeats `content.txt`."""
        files.take(file for file in files.with_suffix(".txt") if base_name(file) == "label_train-set.txt")

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        self._lists: list[tuple[File, ParseLine]] = []
        yield from super().claim(corpus, files)

    def read_source(self, file: File) -> Source | None:
        name = base_name(file).lower()
        given = file.columns.given if file.columns else None
        is_asked_for = given == ["audio", "text"]
        if is_note(file) or (not is_asked_for and (isinstance(given, list) or _OF_OTHER_TEXT.search(name))):
            return None
        is_meant = is_asked_for or bool(_OF_TRANSCRIPTS.search(name))
        if not is_meant and _OF_OTHER_THINGS.search(name):
            return None
        lines = [line for _, line in islice(_lines(file), _LINES_TRIED)]
        parse = next((each for each in _FORMS if self._fits(each, lines, file, is_meant)), None)
        if parse is None:
            return None
        table = TableReader(file, self.finder, self.validates, partial(_records, parse))
        source = table.source()
        self._lists.append((file, parse))
        if len(self._lists) != 2:
            return source
        # The second list asks for them all, since the later ones will have been added when it is read.
        return replace(source, read=partial(_compared, table, self._lists), skim=None)

    def _fits(self, parse: ParseLine, lines: list[str], file: File, is_meant: bool) -> bool:
        """Return whether the lines have this form, name clips that have no other transcript, and hold sentences."""
        rows = list(filter(None, map(parse, lines)))
        if not rows or len(rows) < 0.8 * (len(lines) - 1) or len({row["audio"] for row in rows}) < 0.8 * len(rows):
            return False
        clips = [row["audio"] for row in rows if self.finder.names_clip(row["audio"], file)]
        if file.suffix in (".csv", ".tsv") and not (rows[0]["audio"] in clips or re.search(r"\d", rows[0]["audio"])):
            return False  # it has a header, whose names are not known
        if is_meant and not clips and len(lines) == _LINES_TRIED:  # only a part of the audio may have been unpacked
            later = (row["audio"] for _, line in _lines(file) if (row := parse(line)))
            clips = list(islice((id for id in later if self.finder.names_clip(id, file)), 1))
        texts = [row["text"] for row in rows]
        are_sentences = 2 * sum(map(_may_be_transcript, texts)) > len(texts)
        if not clips or not (is_meant or (are_sentences and 2 * len(clips) >= len(rows))):
            return False
        if 2 * sum(bool(_TIMES.match(text)) or self.finder.names_clip(text, file) for text in texts) > len(texts):
            return False
        is_ambiguous = not any(self.finder.by_path(clip, file).file for clip in clips)
        if is_ambiguous and any(map(self.has_sidecar, self.finder.corpus.listed.values())):
            return False  # it lists the prompts that several speakers read, as in TIMIT
        return not self.are_transcribed(clips, file, by_manifests=True)


def _may_be_transcript(text: str) -> bool:
    """Return whether a cell holds a sentence, or names a file that may."""
    return bool(_SENTENCE.search(text[:200])) or text.endswith(".txt")


def _lines(file: File) -> Iterator[tuple[str, str]]:
    for number, line in list_lines(file):
        if line.strip(" \t\n,;") and not (line.startswith("# ") or _PINYIN_LINE.fullmatch(line)):
            yield f"{file.name}:{number}", line.strip()


def _records(parse: ParseLine, file: File) -> Iterator[RawRecord | Skip]:
    for number, (place, line) in enumerate(_lines(file)):
        cells = parse(line)
        if cells is not None:
            yield RawRecord(place, _with_aishell_cells(cells), is_text=True)
        elif number or re.search(r"\d", line):  # or else it is a title
            yield Skip(place, "malformed record", "the other lines have a clip's name and then its text")


def _compared(table: TableReader, lists: list[tuple[File, ParseLine]]) -> Iterator[Record | Skip]:
    """Yield a list's records, after a question if two of the lists give one clip different words."""
    yield from islice(_disagreements(lists, table.finder), 1)
    yield from table.read()


def _disagreements(lists: list[tuple[File, ParseLine]], finder: ClipFinder) -> Iterator[Question]:
    first: dict[str, tuple[File, str]] = {}  # by clip
    for file, parse in lists:
        for record in _records(parse, file):
            if isinstance(record, Skip):
                continue
            clip = finder.by_path(record.cells["audio"], file).name
            letters = re.sub(r"\W+", "", record.cells["text"]).casefold()
            other, other_letters = first.setdefault(clip, (file, letters))
            if other != file and other_letters != letters:
                fix = f"{other.name} has other words for {clip}; give only one of the two lists, or move the other away"
                yield Question(file.name, "lists with different transcripts for one clip", fix)


def _with_aishell_cells(cells: Cells) -> Cells:
    """Add the speaker that an id of AISHELL-1 or AISHELL-3 tells. The latter follows each character with its pinyin."""
    id = _AISHELL_SPEAKER.fullmatch(cells["audio"])
    if id is None:
        return cells
    words = cells["text"].split()
    if id[2] and words[1::2] and all(map(_PINYIN.fullmatch, words[1::2])):
        cells = cells | {"text": "".join(words[::2]), "pinyin": " ".join(words[1::2])}
    return cells | {"speaker": id[1] or id[2]}


def _by_tabs(line: str) -> Cells | None:
    is_quoted = line.startswith('"') or '""' in line  # elsewhere, quotes are part of the text
    cells = [cell.strip() for cell in (is_quoted and parse_cells(line, "\t")) or line.split("\t")]
    if len(cells) == 3 and not cells[1]:  # OpenSLR's Khmer has two tabs
        del cells[1]
    if len(cells) == 3 and not re.fullmatch(r"[\w-]+", cells[1], re.ASCII):  # or else it may be the speaker
        for name, pattern in (("duration", _SECONDS), ("emotion", _EMOTION)):
            if pattern.fullmatch(cells[2]):
                return {"audio": cells[0], "text": cells[1], name: cells[2]}
    if len(cells) == 3 and _SECONDS.fullmatch(cells[1]):
        return {"audio": cells[0], "duration": cells[1], "text": cells[2]}
    if len(cells) == 3 and re.fullmatch(r"[\w-]+", cells[1]) and not re.fullmatch(r"[\w.-]{0,20}", cells[2], re.ASCII):
        return {"audio": cells[0], "speaker": cells[1], "text": cells[2]}
    return {"audio": cells[0], "text": cells[1]} if len(cells) == 2 else None


def _by_separator(separator: str, line: str) -> Cells | None:
    cells = parse_cells(line.rstrip(separator), separator) or line.split(separator)
    return {"audio": cells[0].strip(), "text": cells[1].strip()} if len(cells) == 2 else None


def _by_first(separator: str, line: str) -> Cells | None:
    """Split a line once. A further tab or pipe would begin a column whose meaning is not known."""
    id, *rest = re.split(separator, line, maxsplit=1)
    text = "".join(rest)
    return None if "\t" in text or "|" in line or " " in id else {"audio": id, "text": text}


def _after_prompt_id(line: str) -> Cells | None:
    match = _PROMPT_FIRST.fullmatch(line)
    return match and {"audio": match[1], "text": match[2]}


def _flashlight(line: str) -> Cells | None:
    match = _FLASHLIGHT.fullmatch(line)
    return match and {"id": match[1], "audio": match[2], "text": match[3]}


def _festival(line: str) -> Cells | None:
    match = _FESTIVAL.fullmatch(line)
    return match and {"audio": match[1], "text": match[2].replace('\\"', '"')}


def _sphinx(line: str) -> Cells | None:
    match = _SPHINX.fullmatch(line)
    return match and {"audio": match[2], "text": match[1].strip().removeprefix("<s>").removesuffix("</s>").strip()}


_FORMS: tuple[ParseLine, ...] = (
    _flashlight,
    _by_tabs,
    partial(_by_separator, ","),
    partial(_by_separator, ";"),
    partial(_by_first, r"\s+(?:(?:::?|[-–—=]>?)\s+)?"),
    partial(_by_first, r":\s*"),
    _after_prompt_id,
    _festival,
    _sphinx,
)
