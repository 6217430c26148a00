"""`process`: a `Dataset`, a stream or a list of rows through the pipeline of a build."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from polycorpus.arguments import check_whole
from polycorpus.builders.base import CorpusBuilder
from polycorpus.builders.engine.exclusion import EXCLUDED
from polycorpus.builders.engine.stream import StreamReader, plan_shards
from polycorpus.builders.engine.workers import local_executor
from polycorpus.builders.formats.tables.memory import undecoded_stream
from polycorpus.builders.in_memory.beside import build_beside
from polycorpus.builders.in_memory.pipeline import SURVEYED_ROWS, MemoryPipeline
from polycorpus.builders.in_memory.row_ids import has_content_ids, row_numbers
from polycorpus.builders.pipeline import check_processor
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.filtered import whole_reports
from polycorpus.hub.pushable import CorpusDatasetDict
from polycorpus.protocol import Row, RowProcessor
from polycorpus.registry import KINDS, builder_class
from polycorpus.reports import Report

logger = logging.getLogger("polycorpus")


def process(
    dataset: Any,
    processor: RowProcessor | None = None,
    kind: str | None = None,
    *,
    num_proc: int | None = None,
    **options: Any,
) -> Any:
    """Return the rows that `load_dataset("./builders/<kind>", ...)` would make of these.

    The rows keep their ids, their splits and the columns that the builder does not read. A row that cannot be used
    is left out with a warning, and `report` lists it. Rows that are processed already are encoded anew.

    Args:
        dataset: A `Dataset`, a stream, a dict of either, or a list of rows.
        processor: One for the rows' kind of corpus. Without one, the result has plain rows.
        kind: The builder's name, such as "speech". By default, the processor or the rows' report tells it.
        num_proc: Processes to share the work on a `Dataset`.
        options: Those of the builder, such as `where` or `validation_fraction`.

    Returns:
        The type that was given; but a dict of splits where an option or a column divides a `Dataset` or a stream.
    """
    if not (processor is None or isinstance(processor, RowProcessor)):
        raise OptionError(f"process takes a polycorpus processor, not a {type(processor).__name__}.")
    if num_proc is not None:
        check_whole("num_proc", num_proc)
    if isinstance(dataset, IterableDatasetDict):
        return IterableDatasetDict(_process_streams(dataset, processor, kind, options))
    if isinstance(dataset, DatasetDict):
        return CorpusDatasetDict(_process_datasets(dataset, processor, kind, options, num_proc))
    if isinstance(dataset, IterableDataset):
        streams = _process_streams({_split_name(dataset): dataset}, processor, kind, options)
        return IterableDatasetDict(streams) if len(streams) > 1 else streams.popitem()[1]
    if isinstance(dataset, Dataset):
        name = _split_name(dataset)
        splits = _process_datasets({name: dataset}, processor, kind, options, num_proc)
        return splits[name] if list(splits) == [name] else CorpusDatasetDict(splits)
    if isinstance(dataset, Mapping | str | PathLike):
        raise OptionError(f"process takes a dataset or a list of rows, not a {type(dataset).__name__}.")
    return _process_list(list(dataset), processor, kind, options)


def _split_name(dataset: Dataset | IterableDataset) -> str:
    """Return the split that a dataset was loaded as: train for `train[:10]`, and for one that names none."""
    match = re.match(r"\w+", str(dataset.split or ""))
    return match[0] if match else "train"


def _choose_builder(
    processor: RowProcessor | None, kind: str | None, columns: Iterable[str], reports: Iterable[Report] = ()
) -> type[CorpusBuilder]:
    if kind is not None:
        if kind not in KINDS:
            raise OptionError(f"There is no kind {kind!r}. The kinds are: {', '.join(KINDS)}.")
        check_processor(kind, processor)
        return builder_class(kind)
    possible = [each for each in (KINDS if processor is None else processor.kinds) if each in KINDS]
    for summary in reports:
        if summary.kind in possible:
            return builder_class(summary.kind)
    if processor is None or not possible:
        raise OptionError(f"Say which kind of corpus the rows are, with kind=. The kinds are: {', '.join(KINDS)}.")
    builders, columns = [builder_class(each) for each in possible], set(columns)
    fitting = [builder for builder in builders if columns.issuperset(builder.PLAIN_COLUMNS)]
    return max(fitting, key=lambda builder: len(builder.PLAIN_COLUMNS), default=builders[0])


def _process_datasets(
    splits: Mapping[str, Dataset],
    processor: RowProcessor | None,
    kind: str | None,
    options: Mapping[str, Any],
    num_proc: int | None,
) -> dict[str, Dataset]:
    splits = {str(name): split for name, split in splits.items()}
    if not splits:
        return {}
    for name, split in splits.items():
        if split.format["type"] == "custom":
            raise OptionError(
                f"process reads the stored rows, but the {name} split has a transform from with_transform or "
                "set_transform. Apply it with dataset.with_format(None).map(transform, batched=True), "
                "or drop it with dataset.with_format(None)."
            )
    first = next(iter(splits.values()))
    builder = _choose_builder(processor, kind, first.column_names, whole_reports(splits.values()))
    pipeline = MemoryPipeline(builder, processor, options, splits, _cache_root(first))
    pipeline.check_excluded_numbers({name: len(split) for name, split in splits.items()})
    pipeline.executor = local_executor(num_proc)
    done, summary = build_beside(pipeline, splits)
    _warn(summary)
    return done


def _process_list(
    rows: list[Row], processor: RowProcessor | None, kind: str | None, options: Mapping[str, Any]
) -> list[Row]:
    if not rows:
        return []
    builder = _choose_builder(processor, kind, rows[0])
    pipeline = MemoryPipeline(builder, processor, options, {"train": rows}, _cache_root())
    pipeline.start()
    pipeline.settle_copies()
    done, skips = pipeline.loose_rows()
    pipeline.tally.check()
    if skips and not done:
        raise CorpusError(f"No row could be processed. The first of {len(skips)}: {skips[0]}")
    reasons = Counter(skip.reason for skip in skips)
    pipeline.builder.review(len(done), reasons)
    excluded = pipeline.exclusion.ids
    if excluded and not (reasons[EXCLUDED] or pipeline.options.limit or pipeline.options.where):
        pipeline.builder.doubt(min(excluded), "no row has an id that exclude lists", "see the rows' `id` column")
    _warn(Report(builder.KIND, 1, {"": len(done)}, reasons, {}, {}, "", skips, doubts=pipeline.doubts()))
    return done


def _process_streams(
    streams: Mapping[str, IterableDataset], processor: RowProcessor | None, kind: str | None, options: Mapping[str, Any]
) -> dict[str, IterableDataset]:
    """Survey the first rows of all the splits, and then encode each as it is read, unless its rows need each other."""
    given = {str(name): undecoded_stream(stream) for name, stream in streams.items()}
    heads = {name: list(islice(stream, SURVEYED_ROWS)) for name, stream in given.items()}
    filled = [name for name, head in heads.items() if head]
    if not filled:
        return given
    builder = _choose_builder(processor, kind, heads[filled[0]][0])
    features = given[filled[0]].features
    pipeline = MemoryPipeline(builder, processor, options, heads, _cache_root(), features=features)
    pipeline.sharded = {name for name in filled if given[name].num_shards > 1}
    lengths = {name: len(head) if len(head) < SURVEYED_ROWS else None for name, head in heads.items()}
    pipeline.check_excluded_numbers(lengths)
    are_short = len(filled) > 1 and None not in lengths.values()  # so that seeking leaks costs little
    if _must_be_read_whole(pipeline) or (are_short and pipeline.options.check_leaks is None):
        features = features or Features.from_arrow_schema(pa.Table.from_pylist(pipeline.sample_rows()).schema)
        whole = {name: given[name] for name in filled}
        return _read_whole(MemoryPipeline(builder, processor, options, whole, _cache_root(), features=features))
    pipeline.start()
    pipeline.builder.is_sample = True
    pipeline.start_stream()
    for name in filled:
        given[name] = given[name].map(
            _process_batch,
            fn_kwargs={"pipeline": pipeline, "split": name, "length": lengths[name]},
            batched=True,
            batch_size=processor.batch_size if processor else 1,
            with_indices=True,
            remove_columns=list(dict.fromkeys(column for row in heads[name] for column in row)),
        )
    return given


def _must_be_read_whole(pipeline: MemoryPipeline) -> bool:
    """Return whether a stream's rows need each other, or `exclude` needs their numbers across several shards."""
    needs_others = not pipeline.reads_rows_alone()
    excluded = pipeline.excluded_ids()
    if not excluded or pipeline.sharded.isdisjoint(pipeline.splits_without_ids()):
        return needs_others
    is_numbered = needs_others or bool(row_numbers(excluded))
    if is_numbered and has_content_ids(excluded):
        raise OptionError(
            "exclude lists ids that start with content-, but with these options the stream's rows are numbered. "
            "Give the stream an `id` column, and list those ids."
        )
    return is_numbered


def _process_batch(
    batch: Mapping[str, list[Any]], numbers: list[int], *, pipeline: MemoryPipeline, split: str, length: int | None
) -> Row:
    """Process one batch of a stream, whose `length` is None unless the survey has met its end."""
    plain = [dict(zip(batch, cells, strict=True)) for cells in zip(*batch.values(), strict=True)]
    rows, skips = pipeline.process_batch(split, plain, numbers, is_last=numbers[-1] + 1 == length)
    for skip in skips:
        logger.warning("Skipped %s", skip)
    return {name: [row[name] for row in rows] for name in pipeline.column_names()}


def _read_whole(pipeline: MemoryPipeline) -> dict[str, IterableDataset]:
    """Return streams that read their input as a streaming load reads files: more than once, where a survey needs it."""
    from polycorpus.builders.sharded import ShardedExamples

    pipeline.start()
    pipeline.start_stream()
    features = pipeline.features()
    reader = StreamReader(pipeline.job, features, pipeline.array_columns())
    streams = {}
    for name in pipeline.job.plan.names:
        examples = ShardedExamples(
            reader.examples, {"split": name, "shards": plan_shards(pipeline.job.plan, name)}, features
        )
        streams[name] = IterableDataset(examples, datasets.DatasetInfo(features=features), datasets.NamedSplit(name))
    return streams


def _warn(summary: Report) -> None:
    if summary.reasons:
        warnings.warn(str(summary), CorpusWarning, stacklevel=4)
    for doubt in summary.doubts:
        warnings.warn(doubt, CorpusWarning, stacklevel=4)


def _cache_root(dataset: Dataset | None = None) -> Path:
    """Return the cache of the build that the rows come from, whose costly results are then shared."""
    files = [] if dataset is None else dataset.cache_files
    for file in files:
        for folder in Path(file["filename"]).parents:
            if folder.name.startswith("polycorpus_"):
                return folder.parent
    return Path(datasets.config.HF_DATASETS_CACHE).expanduser()
