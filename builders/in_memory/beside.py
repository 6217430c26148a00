"""Building a `Dataset`'s processed rows, and caching them beside its own files as `Dataset.map` does."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import datasets
import pyarrow as pa
from datasets import Dataset, DatasetInfo, Features
from datasets.table import InMemoryTable, MemoryMappedTable

import polycorpus
from polycorpus.builders.engine.reads import Reads
from polycorpus.builders.in_memory.pipeline import MemoryPipeline
from polycorpus.digest import digest
from polycorpus.errors import TransientError
from polycorpus.filtered import derived_description, filtered_description, whole_reports
from polycorpus.hub.pushable import CorpusDataset
from polycorpus.reports import Report, describe, parse_description
from polycorpus.store import disk_full_errors

_NO_SKIPS_FILE = "none"  # the report then lists the first skips only


def build_beside(pipeline: MemoryPipeline, splits: Mapping[str, Dataset]) -> tuple[dict[str, Dataset], Report]:
    """Return the processed splits, and the report of this processing alone."""
    pipeline.recipe()  # takes the processor's fingerprint before `configure`, as a build does, to share its results
    pipeline.start()
    key = _cache_key(pipeline, splits)
    folder = _cache_folder(splits)
    tables: dict[str, datasets.table.Table]
    if not any(map(len, splits.values())):
        tables, summary = {}, Report(pipeline.kind_class.KIND, 1, {}, {}, {}, {}, _NO_SKIPS_FILE, [])
        features = Features({**next(iter(splits.values())).features, **pipeline.features()})
    else:
        tables, summary = _read_cached(folder, key) or _build(pipeline, folder, key)
        features = Features.from_arrow_schema(next(iter(tables.values())).schema)

    whole = _with_earlier_report(summary, splits)
    done = {}
    for name in dict.fromkeys([*splits, *tables]):
        table = tables[name] if name in tables else InMemoryTable(features.arrow_schema.empty_table())
        named = datasets.NamedSplit(name)
        rows = CorpusDataset(table, DatasetInfo(features=features), named, fingerprint=digest(key, name))
        rows._is_mapped = any(getattr(split, "_is_mapped", True) for split in splits.values())
        description = derived_description(whole, splits.values(), rows)
        if pipeline.options.where or pipeline.options.exclude:
            description = filtered_description(description, rows)
        rows.info.description = description
        if pipeline.array_columns():
            rows.set_format("numpy", columns=pipeline.array_columns(), output_all_columns=True, dtype=None)
        done[name] = rows
    return done, summary


def _cache_key(pipeline: MemoryPipeline, splits: Mapping[str, Dataset]) -> str:
    files = pipeline.builder.files
    return digest(
        [polycorpus.__version__, pipeline.kind_class.KIND, pipeline.builder_class.KIND, pipeline.recipe()],
        [step.fingerprint() for step in pipeline.steps],
        [[name, split._fingerprint] for name, split in splits.items()],
        [files.root, sorted(pipeline.exclusion.ids), [files.listed[path].stamp for path in sorted(files.named)]],
    )


def _cache_folder(splits: Mapping[str, Dataset]) -> Path | None:
    """Return the folder of the rows' files, or None if they are in memory."""
    files = [file["filename"] for split in splits.values() for file in split.cache_files]
    return Path(files[0]).parent if files else None


def _arrow_path(folder: Path, key: str, split: str) -> Path:
    return folder / f"cache-{key}-{split}.arrow"  # `cleanup_cache_files` knows such a name


def _read_cached(folder: Path | None, key: str) -> tuple[dict[str, datasets.table.Table], Report] | None:
    if folder is None or not datasets.is_caching_enabled():
        return None
    try:
        (summary,) = parse_description((folder / f"cache-{key}.report").read_text(encoding="utf-8"))
        paths = {split: _arrow_path(folder, key, split) for split in summary.splits}
        return {split: MemoryMappedTable.from_file(str(path)) for split, path in paths.items()}, summary
    except (FileNotFoundError, ValueError, pa.ArrowException):  # gone or damaged, and so made anew
        return None


def _build(pipeline: MemoryPipeline, folder: Path | None, key: str) -> tuple[dict[str, datasets.table.Table], Report]:
    reads = Reads()
    with (
        disk_full_errors(folder or Path(tempfile.gettempdir())),
        tempfile.TemporaryDirectory(prefix=".process-", dir=folder) as scratch,
    ):
        _, summary = pipeline.write(Path(scratch), "rows", reads)
        if reads.failures:  # or the skip would be cached for good
            source, reason = reads.failures[0][1][0]
            detail = next((skip.detail for skip in summary.skipped if skip.source == source), "")
            raise TransientError(reason, detail, source)
        carried = set(pipeline.column_names())
        summary = dataclasses.replace(
            summary,
            kind=pipeline.kind_class.KIND,
            unused={name: what for name, what in summary.unused.items() if what != "a file" and name not in carried},
            _skips_file=_NO_SKIPS_FILE,
        )
        written = {split: Path(scratch, f"rows-{split}.arrow") for split in summary.splits}
        if folder is None:
            return {split: InMemoryTable.from_file(str(path)) for split, path in written.items()}, summary
        tables = {}
        for split, path in written.items():
            tables[split] = MemoryMappedTable.from_file(str(path.replace(_arrow_path(folder, key, split))))
        Path(scratch, "report").write_text(describe(summary), encoding="utf-8")
        os.replace(Path(scratch, "report"), folder / f"cache-{key}.report")
    return tables, summary


def _with_earlier_report(summary: Report, splits: Mapping[str, Dataset]) -> Report:
    """Return the report of the build that the rows come from, if there is one, brought up to date."""
    reports = whole_reports(splits.values())
    if len(reports) != 1:
        return summary
    (built,) = reports
    return dataclasses.replace(
        built,
        splits=dict.fromkeys(splits, 0) | summary.splits,
        reasons=dict(Counter(built.reasons) + Counter(summary.reasons)),
        skipped=[*summary.skipped, *built.skipped],
        doubts=list(dict.fromkeys([*built.doubts, *summary.doubts])),
        _skips_file=_NO_SKIPS_FILE if summary.reasons else built._skips_file,  # the build's lacks the new skips
    )
