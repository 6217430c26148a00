"""Plain rows that reach a collator, through the same layouts and the same encoder as a build's."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import PIL.Image

from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.encode import Encoder, cut_to_limit
from polycorpus.builders.in_memory.pipeline import MemoryPipeline
from polycorpus.builders.in_memory.plain_rows import PlainRows
from polycorpus.builders.pipeline import SHARED_COLUMNS
from polycorpus.errors import BadRecord, CorpusError
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor
from polycorpus.registry import builder_class
from polycorpus.reports import Skip
from polycorpus.rows.checksums import CHECKSUMS_COLUMN

_GIVE_TO_PROCESS = "A collator takes no such options: give them to polycorpus.process(dataset, processor, ...) first."


def encode_row(kind: str, processor: RowProcessor, stamp: str, row: Mapping[str, Any]) -> tuple[list[Row], list[Skip]]:
    """Return the processed rows that one row becomes, and the parts that were left out. Raises `BadRecord`."""
    encoder = Encoder(processor, stamp, processor.encode_rows, partial(cut_to_limit, processor))
    plain, skips = plain_rows(builder_class(kind), processor, row, {})
    record = Record(str(row.get("id", "")), "", "", None)
    rows: list[Row] = []
    for watched, output in encoder.encode_watched(plain):
        for result in encoder.finish_output(record, watched, output, set()):
            if isinstance(result, Skip):
                skips.append(result)
            else:
                del result[CHECKSUMS_COLUMN]  # nothing can edit the row before it is collated
                rows.append(result)
    return rows, skips


def plain_rows(
    builder: type[CorpusBuilder], processor: RowProcessor, row: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[list[Row], list[Skip]]:
    """Return the kind's plain rows for a row of any table. Nothing is read from disk but the row's own media."""
    is_built = row.keys() >= {*SHARED_COLUMNS, *builder.PLAIN_COLUMNS}
    has_nothing_to_read = row.keys() <= set(SHARED_COLUMNS)  # the collator then says which columns it lacks
    if is_built or has_nothing_to_read or row.get(STAMP_COLUMN) is not None:
        return [dict(row)], []
    if builder.PROCESSORS_READ_TABLES and not _has_media_under_another_name(builder, row):
        return [dict(row)], []
    cache_root = Path(datasets.config.HF_DATASETS_CACHE)
    sample_rate = getattr(processor, "sample_rate", None)
    pipeline = MemoryPipeline(builder, None, options, {"row": [row]}, cache_root, sample_rate=sample_rate)
    if pipeline.builder_class is PlainRows:
        return [dict(row)], []
    if not pipeline.reads_rows_alone():
        raise CorpusError(
            f"A collator sees one row at a time, but rows with the columns {', '.join(row)} must be read together. "
            "Call polycorpus.process(dataset, processor) first."
        )
    pipeline.start()
    pipeline.builder.is_sample = pipeline.builder.is_batch = True
    pipeline.builder._usage.questions.closing = _GIVE_TO_PROCESS
    rows, skips = pipeline.loose_rows()
    if not rows:
        skip = skips[0] if skips else Skip("", "no record")
        source = "" if skip.source.startswith("row#") or skip.source == "row" else skip.source
        raise BadRecord(skip.reason, skip.detail.removesuffix("(in row#1)").strip(), source)
    for plain in rows:  # the position of a row in a table of one says nothing
        for name in SHARED_COLUMNS:
            if row.get(name) is None:
                del plain[name]
    return rows, skips


def _has_media_under_another_name(builder: type[CorpusBuilder], row: Mapping[str, Any]) -> bool:
    known = {name for names in builder.COLUMNS.values() for name in names}
    for name in row.keys() - known:
        cell = row[name]
        if isinstance(cell, list) and cell:
            cell = cell[0]
        if isinstance(cell, PIL.Image.Image) or (isinstance(cell, Mapping) and cell.keys() == {"bytes", "path"}):
            return True
    return False
