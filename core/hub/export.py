"""Rows as files in the Hub's layout: `data/<split>-00000-of-00001.parquet`, `processor/` and a card.

All of it is first written to a scratch folder, so that a destination is touched only when there is a whole to send.
"""

import json
import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, DatasetInfo
from datasets.features.features import require_storage_embed
from datasets.info import DatasetInfosDict
from datasets.table import embed_table_storage
from huggingface_hub import DatasetCard

from polycorpus.hub.card import DATA_FOLDER, remove_section, set_section, stamp_of
from polycorpus.hub.snippets import PROCESSOR_FOLDER, Origin
from polycorpus.reports import Report

_ROW_GROUP_BYTES = 2**25  # a stream, and the Hub's viewer, fetch a whole group to get at one row
_LINKED_ROWS = 64  # embedded at a time, where rows point to files of unknown size
_SELECTED_ROWS = 1000  # gathered at a time, where rows were selected or shuffled


@dataclass(frozen=True)
class Sharding:
    """How rows become Parquet files.

    Args:
        max_bytes: Of a shard's rows, before compression.
        counts: The number of shards of the splits for which it is given. It wins over `max_bytes`.
        folder: Where the shards lie at the destination.
        embeds_files: Whether the media files that rows point to are copied into the rows.
    """

    max_bytes: int
    counts: Mapping[str, int | None] = field(default_factory=dict)
    folder: str = DATA_FOLDER
    embeds_files: bool = True


@dataclass
class Export:
    """The files that wait in a scratch folder, and what their card is to say."""

    files: dict[str, Path]  # by their names at the destination; without the card
    info: DatasetInfo
    summary: Report | None  # None for rows that the build's report no longer describes
    stamp: str | None
    model: str | None = None  # the Hub name that the processor came from
    family: str | None = None
    outside: list[str] = field(default_factory=list)  # the files from outside the corpus folder

    def describe(
        self, card: DatasetCard, name: str, *, on_hub: bool, config: str = "default", info: DatasetInfo | None = None
    ) -> None:
        """Make one configuration of a card describe these rows. `info` also counts other splits, if any stay."""
        info = info or self.info
        DatasetInfosDict({config: info}).to_dataset_card_data(card.data)
        if self.summary is None:
            remove_section(card, config)
            return
        has_processor = any(file.startswith(f"{PROCESSOR_FOLDER}/") for file in self.files)
        origin = Origin(name, on_hub, config, has_processor, self.model, self.family)
        set_section(card, self.summary, info, origin, self.stamp)


@contextmanager
def exported(
    splits: Mapping[str, Dataset],
    summary: Report | None,
    sharding: Sharding,
    *,
    processor: Any = None,
    cache_dir: str | None = None,
) -> Iterator[Export]:
    """Write the splits and the processor to a scratch folder, which is deleted afterwards."""
    # Beside the Arrow cache, since the system's scratch space is often far smaller than a corpus.
    cache = os.path.expanduser(cache_dir or datasets.config.HF_DATASETS_CACHE)
    os.makedirs(cache, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="polycorpus-export-", dir=cache) as name:
        scratch = Path(name)
        first = next(iter(splits.values()))
        info = DatasetInfo(features=first.features, splits=datasets.SplitDict(), dataset_size=0)
        for split, rows in splits.items():
            size = _write_split(rows, str(split), scratch, sharding)
            info.splits.add(datasets.SplitInfo(str(split), num_bytes=size, num_examples=len(rows)))
            info.dataset_size += size
        files = {_shard_name(sharding, path): path for split in splits for path in sorted(scratch.glob(f"{split}-*"))}
        info.download_size = sum(path.stat().st_size for path in files.values())
        if processor is not None:
            processor.save_pretrained(scratch / PROCESSOR_FOLDER)
            forget_folders(scratch / PROCESSOR_FOLDER)
            saved = sorted(path for path in (scratch / PROCESSOR_FOLDER).rglob("*") if path.is_file())
            files |= {path.relative_to(scratch).as_posix(): path for path in saved}
        yield Export(files, info, summary, stamp_of(first))


def forget_folders(folder: Path) -> None:
    """Remove from the saved configs the local folders that transformers and diffusers loaded them from."""

    def forget(settings: dict[str, Any]) -> dict[str, Any]:
        noted = (key for key in ("_name_or_path", "name_or_path") if isinstance(settings.get(key), str))
        return settings | {key: os.path.basename(settings[key]) for key in noted if os.path.isabs(settings[key])}

    for path in folder.rglob("*config.json"):
        text = path.read_text(encoding="utf-8")
        settings = json.loads(text, object_hook=forget)
        if settings != json.loads(text):
            path.write_text(json.dumps(settings, indent=2), encoding="utf-8")


def _shard_name(sharding: Sharding, path: Path) -> str:
    return posixpath.normpath(f"{sharding.folder}/{path.name}")


def _write_split(rows: Dataset, split: str, folder: Path, sharding: Sharding) -> int:
    """Write one split's shards, and return the size of its rows in memory."""
    paths: list[Path] = []
    size = 0
    with datasets.utils.tqdm(desc=f"Writing {split}", total=len(rows), unit=" rows", delay=1) as progress:
        for groups in _shards(rows, sharding, sharding.counts.get(split)):
            paths.append(folder / f"{split}-{len(paths):05d}")
            with pq.ParquetWriter(paths[-1], rows.features.arrow_schema, write_page_index=True) as writer:
                for group in groups:
                    writer.write_table(group, row_group_size=len(group))
                    size += group.nbytes
                    progress.update(len(group))
    for path in paths:
        path.rename(f"{path}-of-{len(paths):05d}.parquet")
    return size


def _shards(rows: Dataset, sharding: Sharding, count: int | None) -> Iterator[Iterable[pa.Table]]:
    """Yield the row groups of each shard. A split without rows has one shard, which is empty."""
    if not len(rows):
        yield []
    elif count is not None:
        count = min(count, len(rows))
        for number in range(count):
            yield _row_groups(rows.shard(count, number, contiguous=True), _ROW_GROUP_BYTES, sharding.embeds_files)
    else:
        groups = _row_groups(rows, min(sharding.max_bytes, _ROW_GROUP_BYTES), sharding.embeds_files)
        for _, numbered in groupby(_numbered(groups, sharding.max_bytes), key=lambda pair: pair[0]):
            yield (group for _, group in numbered)


def _numbered(tables: Iterable[pa.Table], most_bytes: int) -> Iterator[tuple[int, pa.Table]]:
    """Yield each table with a number. The tables that share one hold at most `most_bytes`, or are a single table."""
    number = filled = 0
    for table in tables:
        if filled and filled + table.nbytes > most_bytes:
            number, filled = number + 1, 0
        filled += table.nbytes
        yield number, table


def _row_groups(rows: Dataset, most_bytes: int, embeds_files: bool) -> Iterator[pa.Table]:
    """Yield the rows in groups of at most `most_bytes`, or of one row."""
    pieces = (piece for table in _tables(rows, embeds_files) for piece in _halved(table, most_bytes))
    for _, numbered in groupby(_numbered(pieces, most_bytes), key=lambda pair: pair[0]):
        yield pa.concat_tables(piece for _, piece in numbered)


def _tables(rows: Dataset, embeds_files: bool) -> Iterator[pa.Table]:
    """Yield the rows in order, with all their columns whatever their format."""
    has_media = embeds_files and require_storage_embed(rows.features)
    if rows._indices is None:
        tables = (pa.Table.from_batches([batch]) for batch in rows.data.to_batches(_LINKED_ROWS if has_media else None))
    else:
        tables = rows.with_format("arrow").iter(_LINKED_ROWS if has_media else _SELECTED_ROWS)
    schema = rows.features.arrow_schema
    for table in tables:
        if len(table):
            table = table.select(schema.names).replace_schema_metadata(schema.metadata)
            yield embed_table_storage(table) if has_media else table


def _halved(table: pa.Table, most_bytes: int) -> Iterator[pa.Table]:
    if len(table) == 1 or table.nbytes <= most_bytes:
        yield table
    else:
        yield from _halved(table.slice(0, len(table) // 2), most_bytes)
        yield from _halved(table.slice(len(table) // 2), most_bytes)
