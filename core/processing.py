"""`process`: plain rows, after any `filter` or `map`, to the processed rows that a build would give."""

import dataclasses
import json
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import Audio, Dataset, DatasetDict, Features, Image, IterableDataset, IterableDatasetDict, List, Value

import polycorpus
from polycorpus.arguments import check_whole
from polycorpus.conversion import Conversion
from polycorpus.digest import digest
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.filtered import derived_description, whole_reports
from polycorpus.hub.pushable import CorpusDataset, CorpusDatasetDict
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor, holds_numbers
from polycorpus.reports import Report, Skip, stored_fields
from polycorpus.rows.cells import cell_value
from polycorpus.rows.checksums import add_checksums as seal
from polycorpus.rows.checksums import add_row_checksums as seal_row
from polycorpus.store import Store

logger = logging.getLogger("polycorpus")
_SKIPS = "_skips"  # a column, so that they are cached with the rows
_ROWS_A_BATCH = 16


def process(dataset: Any, processor: RowProcessor, *, num_proc: int | None = None) -> Any:
    """The rows as `load_dataset(..., processor=processor)` gives them, cached beside the rows that they come from.

    A row that the processor refuses is left out, with a warning, and `report` lists it. Rows that are processed
    already are encoded anew from their plain columns.

    Args:
        dataset: A `Dataset`, a stream, a dict of either, or a list of rows.
        processor: One for the rows' kind of corpus.
        num_proc: Processes to share the work on a `Dataset`.
    """
    if not isinstance(processor, RowProcessor):
        raise OptionError(f"process takes a polycorpus processor, not a {type(processor).__name__}.")
    if num_proc is not None:
        check_whole("num_proc", num_proc)
    if isinstance(dataset, IterableDatasetDict):
        return IterableDatasetDict({name: _stream(split, processor, name) for name, split in dataset.items()})
    if isinstance(dataset, IterableDataset):
        return _stream(dataset, processor, str(dataset.split or "train"))
    if isinstance(dataset, DatasetDict):
        return CorpusDatasetDict(_datasets(dataset, processor, num_proc))
    if isinstance(dataset, Dataset):
        return next(iter(_datasets({str(dataset.split or "train"): dataset}, processor, num_proc).values()))
    if isinstance(dataset, Mapping | str | os.PathLike):
        raise OptionError(f"process takes a dataset or a list of rows, not a {type(dataset).__name__}.")
    if not (plain := list(dataset)):
        return []
    rows, skips = _loose_rows(Conversion.of(processor, plain[0], "train"), plain, range(len(plain)))
    _tell(len(rows), skips)
    return rows


def _datasets(splits: Mapping[str, Dataset], processor: RowProcessor, num_proc: int | None) -> dict[str, Dataset]:
    if num_proc and num_proc > 1 and processor.on_accelerator():
        raise OptionError("Workers cannot share a processor on a GPU: leave out num_proc, or move it to the CPU.")
    done, skips, fingerprint = {}, [], processor.fingerprint()
    for name, split in splits.items():
        done[name], own = _dataset(split, processor, fingerprint, str(name), num_proc)
        skips += own
    counts = {str(name): len(split) for name, split in done.items()}
    _tell(sum(counts.values()), skips)
    reports = whole_reports(splits.values())
    built = reports[0] if len(reports) == 1 else Report(processor.kinds[0], 1, {}, {}, {}, {}, "none", [])
    reasons = Counter(built.reasons) + Counter(skip.reason for skip in skips)
    changes: dict[str, Any] = {"splits": counts, "reasons": dict(reasons), "skipped": [*skips, *built.skipped]}
    if skips:
        changes["_skips_file"] = "none"  # the build's lacks the new ones
    summary = dataclasses.replace(built, **changes)
    for split in done.values():
        split.info.description = derived_description(summary, splits.values(), split)
    return done


def _dataset(
    dataset: Dataset, processor: RowProcessor, fingerprint: str, split: str, num_proc: int | None
) -> tuple[Dataset, list[Skip]]:
    table = dataset.with_format("arrow")
    conversion = Conversion.of(processor, (table[:1].to_pylist() or [dict.fromkeys(dataset.features)])[0], split)
    kept = {name: _undecoded(each) for name, each in dataset.features.items() if name not in conversion.dropped}
    features = Features({name: Value("string") for name in ("id", "source", "split")} | kept | conversion.added)
    features["id"] = Value("string")
    skips = []
    if len(dataset):
        with processor.remembering_in(Store(_cache_root(dataset) / "polycorpus", fingerprint)):
            result = table.map(
                _table_rows,
                fn_kwargs={"conversion": conversion, "schema": features.arrow_schema},
                batched=True,
                batch_size=max(processor.batch_size, _ROWS_A_BATCH),
                with_indices=True,
                with_rank=True,
                features=Features({**features, _SKIPS: Value("string")}),
                num_proc=num_proc if num_proc and num_proc > 1 else None,
                # Given, so that `datasets` does not pickle the processor to hash it.
                new_fingerprint=digest(polycorpus.__version__, dataset._fingerprint, fingerprint, split),
                desc="Processing",
            )
        if result.data.column(_SKIPS).null_count < len(result):
            marks = result.data.column(_SKIPS)
            skips = [Skip(*fields) for cell in marks.drop_null().to_pylist() for fields in json.loads(cell)]
            result = result.select(marks.is_null().to_numpy().nonzero()[0], keep_in_memory=True)
        result = result.remove_columns(_SKIPS).with_format(None)
    else:
        result = Dataset(features.arrow_schema.empty_table())
    result.__class__, result._is_mapped = CorpusDataset, getattr(dataset, "_is_mapped", True)
    if arrays := [name for name, feature in processor.features().items() if holds_numbers(feature)]:
        result.set_format("numpy", columns=arrays, output_all_columns=True, dtype=None)
    return result, skips


def _table_rows(
    table: pa.Table, numbers: list[int], rank: int | None, *, conversion: Conversion, schema: pa.Schema
) -> pa.Table:
    """The processed rows, and a last one of nulls that lists the skips, if there are any."""
    if rank is not None and (torch := sys.modules.get("torch")):
        torch.set_num_threads(1)  # a thread pool that the parent has used deadlocks after a fork
    rows, skips = conversion(table.to_pylist(), numbers)
    listed = (
        [{STAMP_COLUMN: conversion.stamp, _SKIPS: json.dumps([stored_fields(skip) for skip in skips])}] if skips else []
    )
    return seal(_as_table([*rows, *listed], schema.append(pa.field(_SKIPS, pa.string()))))


def _stream(stream: IterableDataset, processor: RowProcessor, split: str) -> IterableDataset:
    stream = stream.with_format(None)
    if (first := next(iter(stream), None)) is None:
        return stream
    return stream.map(
        _streamed_rows,
        fn_kwargs={"conversion": Conversion.of(processor, first, split)},
        batched=True,
        batch_size=processor.batch_size,
        with_indices=True,
        remove_columns=list(first),
    )


def _streamed_rows(batch: Mapping[str, list[Any]], numbers: list[int], *, conversion: Conversion) -> Row:
    plain = [dict(zip(batch, cells, strict=True)) for cells in zip(*batch.values(), strict=True)]
    rows, skips = _loose_rows(conversion, plain, numbers)
    for skip in skips:
        logger.warning("Skipped %s", skip)
    return {name: [row.get(name) for row in rows] for name in conversion.columns(batch)}


def _loose_rows(conversion: Conversion, plain: Sequence[Row], numbers: Iterable[int]) -> tuple[list[Row], list[Skip]]:
    """Their new columns pass through Arrow, to come out as a build's do."""
    rows, skips = conversion(plain, numbers)
    typed = _as_table(rows, Features(conversion.added).arrow_schema)
    for name, feature in conversion.added.items():
        cells = map(cell_value, typed[name]) if holds_numbers(feature) else typed[name].to_pylist()
        for row, cell in zip(rows, cells, strict=True):
            row[name] = cell
    sealed = (seal_row(row) for row in rows)
    return [{name: row.get(name) for name in conversion.columns(row) if name[:1] != "_"} for row in sealed], skips


def _as_table(rows: list[Row], schema: pa.Schema) -> pa.Table:
    try:
        return pa.Table.from_pylist(rows, schema)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError) as error:
        raise OptionError(f"A processed row does not fit the features that were declared: {error}") from error


def _tell(kept: int, skips: list[Skip]) -> None:
    if not skips:
        return
    if not kept:
        raise CorpusError(f"No row could be processed. The first of {len(skips)}: {skips[0]}")
    summary = Report("", 1, {"": kept}, Counter(skip.reason for skip in skips), {}, {}, "", skips)
    warnings.warn(str(summary), CorpusWarning, stacklevel=4)


def _undecoded(feature: Any) -> Any:
    """Processed rows leave decoding to the collator."""
    if isinstance(feature, List):
        return dataclasses.replace(feature, feature=_undecoded(feature.feature))
    return dataclasses.replace(feature, decode=False) if isinstance(feature, Audio | Image) else feature


def _cache_root(dataset: Dataset) -> Path:
    """That of the build which the rows come from, whose costly results are then shared."""
    folders = (folder for file in dataset.cache_files for folder in Path(file["filename"]).parents)
    built = next((folder for folder in folders if folder.name.startswith("polycorpus_")), None)
    return built.parent if built else Path(datasets.config.HF_DATASETS_CACHE).expanduser()
