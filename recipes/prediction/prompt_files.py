"""Files of texts to speak, or of songs to generate. They name no audio, so no builder would read them."""

from pathlib import Path

import datasets

from polycorpus.builders.corpus.file import File, format_suffix
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.table import TABLE_SUFFIXES, NotThisTable, read_table
from polycorpus.errors import BadRecord
from polycorpus.media.audio import AUDIO_SUFFIXES
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Predictor
from polycorpus.reports import Skip


def read_prompts(path: str, predictor: Predictor, encoding: str | None) -> list[Row] | None:
    """Return the rows of a .txt file with a prompt on each line, or of a table of prompts. Return None for a corpus."""
    suffix = format_suffix(path)
    if not (predictor.prompt_columns and Path(path).is_file() and suffix in (".txt", *TABLE_SUFFIXES)):
        return None
    cache = Path(datasets.config.HF_DATASETS_CACHE)
    files = Corpus(Path.cwd().as_posix(), (), {}, cache, Columns(encoding=encoding))
    file = files.named_by_option("PATH", path)
    return _lines(file, predictor) if suffix == ".txt" else _table(file, predictor)


def _lines(file: File, predictor: Predictor) -> list[Row] | None:
    lines = [(number, line.strip()) for number, line in enumerate(file.lines(), 1) if line.strip()]
    if all("|" in line or line.split()[0].lower().endswith(AUDIO_SUFFIXES) for _, line in lines):  # a list of clips
        return None
    return [{"id": str(number), "prompt": line, **predictor.row_for(line)} for number, line in lines]


def _table(file: File, predictor: Predictor) -> list[Row] | None:
    rows = []
    try:
        for row in read_table(file, lambda names: not names.isdisjoint(predictor.prompt_columns)):
            if isinstance(row, Skip):
                raise BadRecord(row.reason, row.detail, row.source)
            if not row.header.keys().isdisjoint(predictor.media_columns):
                return None
            cells = {key: None if cell == "" else cell for key, cell in row.named_cells.items()}
            rows.append(dict.fromkeys(row.header) | cells)
    except NotThisTable:
        return None
    return rows
