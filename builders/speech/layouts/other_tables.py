"""Tables that only their cells can explain: other toolkits' column names, and JSON in other shapes."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats import spans
from polycorpus.builders.formats.tables.columns import Columns, first_present
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, RawRecord, source_records
from polycorpus.builders.speech.columns import LANGUAGE_COLUMNS, is_speech_table
from polycorpus.builders.speech.layouts import chats, documents
from polycorpus.builders.speech.layouts.headers import MANIFEST_SUFFIXES, with_columns
from polycorpus.builders.speech.layouts.leftovers import LeftoverLayout
from polycorpus.builders.speech.layouts.table import ReadRecords, TableReader
from polycorpus.builders.speech.nesting import audio_cell
from polycorpus.evaluation import split_words
from polycorpus.rows.speech import AUDIO_COLUMNS, TEXT_COLUMNS

_RECORDS_TRIED = 20
# A file of text, as in NeMo's `text_filepath`, or ModelScope's `Text:LABEL`.
_TEXT_BY_NAME = re.compile(r"(?:text|txt|transcript|transcription)(?:_(?:file|path|file_?path|file_?name)|:label)")
Cells = dict[str, Any]


class OtherTables(LeftoverLayout):
    """Reads a table in which some column names recordings, and another surely holds what is said in them."""

    SUFFIXES = MANIFEST_SUFFIXES

    def read_source(self, file: File) -> Source | None:
        if is_note(file):
            return None
        for shape in _shapes(file):
            source = self._source(file, shape)
            if source:
                return source
        return None

    def _source(self, file: File, shape: ReadRecords) -> Source | None:
        options = file.columns or Columns()
        records = [each for each in islice(shape(file), _RECORDS_TRIED) if isinstance(each, RawRecord)]
        if not records:
            return None
        is_as_shipped = shape is source_records and self.finder.needs_text and not options.transformer
        if is_as_shipped and any(chats.is_transcription_chat(record.cells) for record in records):
            return TableReader(file, self.finder, self.validates, chats.chat_records).source()
        rows = [_keyed(record, options) for record in records]
        if shape is documents.dictionary_records and not self._names_clips(rows, "audio", file):
            return None
        if any(documents.has_segments(row) for row in rows):
            shape = partial(_segments, shape)
            records = [each for each in documents.segment_records(records) if isinstance(each, RawRecord)]
            rows = [_keyed(record, options) for record in records[:_RECORDS_TRIED]]
        if not rows:
            return None
        found = {} if options.transformer or isinstance(options.given, list) else self._inferred(rows, file)
        audio = found.get("audio") or first_present(AUDIO_COLUMNS, rows[0])
        has_text = "text" in found or any(first_present(TEXT_COLUMNS, row) for row in rows)
        if "audio" in found and not has_text:  # it may be a list with no header
            return None
        clips = [audio_cell(row.get(audio)) for row in rows] if audio else []
        if self.are_transcribed([clip for clip in clips if isinstance(clip, str)], file, by_manifests=False):
            return None
        try:
            read = None if shape is source_records else shape
            table = TableReader(with_columns(file, found), self.finder, self.validates, read, may_lack_text=True)
        except NotThisTable:  # the layout of ordinary tables has said what it lacks
            return None
        # A table with no text would only take the clips from the files that have it.
        if not is_speech_table(table.header) and self.names_transcribed_clip(table.source()):
            return None
        return table.source()

    def _inferred(self, rows: list[Cells], file: File) -> dict[str, str]:
        """Return what `columns=` would have to say."""
        first, found = rows[0], {}
        if not first_present(AUDIO_COLUMNS, first):
            found = self._audio_column(rows, file)
        if not first_present(TEXT_COLUMNS, first):
            found |= _text_column(first, found.get("audio") or first_present(AUDIO_COLUMNS, first), file)
        if "text_language" in first and not first_present(LANGUAGE_COLUMNS, first):
            found["language"] = "text_language"
        return found

    def _audio_column(self, rows: list[Cells], file: File) -> dict[str, str]:
        """Return the column that names the clips. A path is a surer sign than an id, and two paths are no sign."""
        is_cut = first_present(spans.START, rows[0]) is not None
        columns = [
            key
            for key in rows[0]
            if key not in TEXT_COLUMNS
            and (is_cut or len({str(row.get(key)) for row in rows}) == len(rows))
            and self._names_clips(rows, key, file)
        ]
        paths = [key for key in columns if str(rows[0][key]).lower().endswith(self.finder.corpus.media_suffixes)]
        best = paths or columns
        clips = {self.finder.by_path(str(rows[0][key]), file).name for key in best}
        return {"audio": best[0]} if len(clips) == 1 else {}

    def _names_clips(self, rows: list[Cells], key: str, file: File) -> bool:
        return 2 * sum(self.finder.names_clip(row.get(key), file) for row in rows) >= len(rows)


def _text_column(row: Cells, audio: str | None, file: File) -> dict[str, str]:
    """Return the transcript's column, where a toolkit gives it a name that could mean something else elsewhere."""
    named = [key for key in row if _TEXT_BY_NAME.fullmatch(key)]
    if len(named) == 1:
        return {"text": named[0]}
    if audio == "wav" and isinstance(row.get("words"), str):  # SpeechBrain
        return {"text": "words"}
    if isinstance(row.get("utterance"), str) and " " in row["utterance"].strip():  # elsewhere it is an id
        return {"text": "utterance"}
    if audio == "source" and "target" in row:  # FunASR
        return {"text": "target"}
    if "n_frames" in row and row.get("src_text"):  # fairseq, whose `tgt_text` may be a translation or phonemes
        return {"text": "src_text"}
    is_translated = "tgt_lang" in row or "st" in split_words(file.name)
    return {"text": "tgt_text"} if "n_frames" in row and "tgt_text" in row and not is_translated else {}


def _shapes(file: File) -> Iterator[ReadRecords]:
    """Yield the ways in which the file may hold its records."""
    if file.suffix in TABLE_SUFFIXES and not (file.suffix == ".json" and file.size > documents.LARGE_JSON_BYTES):
        yield source_records
    if file.suffix == ".json":
        yield documents.member_records
        yield documents.dictionary_records
        if file.size > documents.LARGE_JSON_BYTES:
            yield source_records
    elif file.suffix not in TABLE_SUFFIXES:
        first_line = next(file.lines(), "").lstrip()
        if first_line.startswith('{"'):
            yield documents.json_line_records
        elif "\t" in first_line:
            yield source_records


def _segments(shape: Callable[[File], Iterable[Any]], file: File) -> documents.Records:
    return documents.segment_records(shape(file))


def _keyed(record: RawRecord, options: Columns) -> Cells:
    return dict(zip(options.spelling(tuple(map(str, record.cells))), record.cells.values(), strict=True))
