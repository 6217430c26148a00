"""Lists with `|` and no header. Each project orders the columns in its own way, so the cells must tell.

LJSpeech      id|text|normalized          Piper, VITS        id|speaker|text
Tacotron      path|text                   StyleTTS, Flowtron path|text|speaker
GPT-SoVITS    path|speaker|language|text  KSS                path|text|normalized|jamo|seconds|English
CSS10         path|text|normalized|seconds
Bert-VITS2    path|speaker|language|text|phones|tones|word2ph
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES, column_name, parse_cells
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES, ClipFinder
from polycorpus.builders.speech.columns import COLUMNS
from polycorpus.builders.speech.layouts.list_lines import list_lines
from polycorpus.builders.speech.rewriting import row_turn, turn_source, utterances
from polycorpus.builders.speech.turns import with_cells
from polycorpus.reports import Question, Skip

_LJSPEECH = ("audio", "original", "text")
_CSS10 = (*_LJSPEECH, "duration")
_CSS10_ROMANISED = ("audio", "text", "romanised", "duration")  # its Japanese and Chinese
_KSS = ("audio", "original", "text", "decomposed", "duration", "translation")
_BERT_VITS2 = ("audio", "speaker", "language", "text", "phones", "tones", "word2ph")
_TWO_WAYS = "list that can be read in several ways"
_LINES_TRIED = 1000
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_SECONDS = re.compile(r"\d+\.\d+")
_NAME = re.compile(r"[\w-]{0,64}|[A-ZÀ-Þ][\w'-]+(?: [A-ZÀ-Þ\d][\w'-]*){1,2}")
_UNSPACED_SENTENCE = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{6}")
_LANGUAGE = re.compile("ar|cs|de|en|es|fr|it|ja|jp|ko|kr|nl|pl|pt|ru|sv|tr|uk|vi|yue|zh", re.IGNORECASE)


class PipeList(ManifestLayout):
    SUFFIXES = (".csv", ".txt", ".list")

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def source(self, corpus: Corpus, file: File) -> Source | None:
        if is_note(file) or not _is_pipe_list(file):
            return None
        lines = [line.strip() for _, line in islice(list_lines(file), _LINES_TRIED) if "|" in line]
        padded = _is_padded(lines)
        rows = [_cells(line, padded) for line in lines]
        header = next(filter(_is_header, rows), [])
        names, note = _by_header(header) or _by_cells([row for row in rows if not _is_header(row)], file)
        read = partial(_read, file, self.finder, names, padded, note)
        return turn_source(self.finder, file.name, read, "original")


def _is_pipe_list(manifest: File) -> bool:
    lines = [line for _, line in islice(list_lines(manifest), HEADER_SEARCH_LINES) if line.strip()]
    return 2 * sum("|" in line for line in lines) >= len(lines) > 0


def _is_padded(lines: list[str]) -> bool:
    """Return whether a spreadsheet has cut the lines at their commas, and then padded them all to as many."""
    padded = sum(line.endswith(",") for line in lines)
    return 0 < padded < len(lines) and len({len(parse_cells(line, ",") or "") for line in lines}) == 1


def _read(
    manifest: File, finder: ClipFinder, names: Sequence[str], padded: bool, note: Skip | None
) -> Iterator[Record | Skip]:
    if note:
        yield note
    if not names:
        return
    started = False
    for number, line in list_lines(manifest):
        place, cells = f"{manifest.name}:{number}", _cells(line.strip(), padded)
        if not cells or _is_header(cells):
            continue
        clip = finder.by_id(cells[0], manifest)
        if not started and len(cells) == 1 and clip.file is None:  # a title
            continue
        started = True
        has_speaker = names == _LJSPEECH and len(cells) == 3 and cells[2].isdigit() and cells[2] != cells[1]
        if len(cells) > len(names) or has_speaker:
            yield Skip(place, "row with too many cells", f"the others are {'|'.join(names)}")
            continue
        row = object_row(dict(zip(names, [*cells, *[""] * len(names)], strict=False)), place, manifest)
        row.is_text = True
        if not row.get("text") and row.get("original"):
            row = with_cells(row, text=row.get("original"))
        if names == _KSS:  # one voice, in four folders
            row = with_cells(row, speaker="KSS")
        id = stem(cells[0]) if cells[0].lower().endswith(RECORDING_SUFFIXES) else cells[0]
        yield from utterances(row_turn(row, clip), row, manifest, finder, id=id)


def _cells(line: str, padded: bool) -> list[str]:
    """Return a line's cells. Quotes are text, unless the id is quoted too."""
    if padded:
        line = line.rstrip(",")
    cells = line.split("|")
    quoted = parse_cells(line, "|") if line.startswith('"') else None
    if quoted:  # a spreadsheet quotes a whole line that has a comma
        cells = quoted[0].split("|") if len(quoted) == 1 else quoted
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_header(cells: list[str]) -> bool:
    return len(cells) > 1 and column_name(cells[0]) == "id"


def _by_header(header: list[str]) -> tuple[Sequence[str], None] | None:
    roles = {name: role for role in ("text", "speaker", "language") for name in COLUMNS[role]}
    names = ("audio", *(roles.get(column_name(name), name) for name in header[1:]))
    return (names, None) if {"text", "speaker"} <= set(names) and len(set(names)) == len(names) else None


def _by_cells(rows: list[list[str]], manifest: File) -> tuple[Sequence[str], Skip | None]:
    widths = Counter(len(row) for row in rows if len(row) > 1)
    width = max(widths, key=lambda width: (widths[width], width == 3, -width), default=2)
    if width <= 3 and _are_alike(row[1:] for row in rows if len(row) == 3):
        return _LJSPEECH, None
    if width == 2:
        return ("audio", "text"), None
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))[1:]
    kinds = [_kind(column) for column in columns]
    if width == 6 and all(map(_NUMBER.fullmatch, columns[3])) and kinds[:3] == ["text"] * 3:
        return _KSS, None
    if width == 4 and all(map(_SECONDS.fullmatch, columns[2])):
        if _are_alike(zip(*columns[:2], strict=True)):
            return _CSS10, None
        if any(map(_UNSPACED_SENTENCE.search, columns[0])) and not any(map(_UNSPACED_SENTENCE.search, columns[1])):
            return _CSS10_ROMANISED, None
    if width == 7 and kinds[:3] == ["speaker", "language", "text"]:
        return _BERT_VITS2, None
    if kinds[-1] in ("duration", "filler"):
        names, note = _by_cells([row[: width - 1] for row in rows], manifest)
        if note is None and len(names) == width - 1 and kinds[-1] not in names:
            return (*names, kinds[-1]), None
    numbered = [all(map(str.isdigit, column)) for column in columns]
    if kinds == ["speaker", "speaker"] and numbered == [False, True]:
        kinds = ["text", "speaker"]
    example = repr("|".join(next(row for row in rows if len(row) == width))[:120])
    more = "".join(f', "column {number}"' for number in range(4, width + 1))
    either = f'columns=["audio", "speaker", "text"{more}] or columns=["audio", "text", "speaker"{more}]'
    if kinds == ["text", "speaker"] and not numbered[1]:
        fix = f'the last of {example} may be the speaker; pass columns=["audio", "text", "speaker"], or another name'
        return ("audio", *kinds), Question(manifest.name, _TWO_WAYS, fix)
    if "text" in kinds and len(set(kinds)) == len(kinds):
        return ("audio", *kinds), None
    if kinds == ["text", "text"] or numbered == [True, False]:
        return _LJSPEECH, Question(manifest.name, _TWO_WAYS, f"for {example}, pass {either}")
    return (), Skip(manifest.name, _TWO_WAYS, f"for {example}, pass {either}")


def _are_alike(pairs: Iterable[Sequence[str]]) -> bool:
    """Return whether two columns hold one text, as it is written and as it is spoken."""
    starts = [(one[:200].casefold(), other[:200].casefold()) for one, other in islice(pairs, 100)]
    alike = sum(SequenceMatcher(None, one, other).ratio() > 0.6 for one, other in starts)
    return bool(starts) and 3 * alike >= len(starts)


def _kind(cells: Sequence[str]) -> str:
    if all(map(_LANGUAGE.fullmatch, cells)):
        return "language"
    if all(map(_SECONDS.fullmatch, cells)):
        return "duration"
    if all(cell in ("_", "-") for cell in cells):
        return "filler"
    names = sum(bool(_NAME.fullmatch(cell)) and not _UNSPACED_SENTENCE.search(cell) for cell in cells)
    return "speaker" if names > 0.9 * len(cells) else "text"
