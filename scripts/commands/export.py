"""A build in the Hub's layout: `data/<split>-00000-of-00001.parquet`, `processor/` and a card.

All of it is first written to a scratch folder, so that a destination is touched only when there is a whole to send.
"""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from datasets.info import DatasetInfosDict
from datasets.table import embed_table_storage
from datasets.utils.py_utils import convert_file_size_to_int
from huggingface_hub import DatasetCard

from polycorpus.errors import CorpusError
from polycorpus.filtered import report_for_card
from polycorpus.hub.card import CARD_NAME, parse_card, set_section, stamp_of
from polycorpus.hub.outside import name_outside_files
from polycorpus.hub.snippets import PROCESSOR_FOLDER, Origin
from polycorpus.reports import Report
from polycorpus.scripts.flags import add_flag

_ROW_GROUP_BYTES = 2**25  # a stream, and the Hub's viewer, fetch a whole group to get at one row
_LINKED_ROWS = 64  # embedded at a time, where rows point to files of unknown size


def add_shard_flag(parser: Any) -> None:
    def size(text: str) -> int:
        if (count := int(text) if text.isdecimal() else convert_file_size_to_int(text)) < 1:
            raise ValueError(text)
        return count

    described = "of a Parquet file's rows, before compression (default: %(default)s)"
    add_flag(parser, "max_shard_size", type=size, default="500MB", metavar="SIZE", help=described)


@dataclass
class Export:
    files: dict[str, Path]  # by their names at the destination; without the card
    info: Any  # DatasetInfo
    summary: Report
    stamp: str | None
    model: str | None
    family: str
    outside: list[str]  # the files from outside the corpus folder

    def card(self, earlier: str, name: str, *, on_hub: bool) -> DatasetCard:
        """Return the README `earlier`, with its default configuration now describing these rows."""
        card = readable_card(earlier, name)
        DatasetInfosDict({"default": self.info}).to_dataset_card_data(card.data)
        has_processor = any(file.startswith(f"{PROCESSOR_FOLDER}/") for file in self.files)
        origin = Origin(name, on_hub, has_processor=has_processor, model=self.model, family=self.family)
        set_section(card, self.summary, self.info, origin, self.stamp)
        return card


def readable_card(text: str, name: str) -> DatasetCard:
    try:
        return parse_card(text)
    except (ValueError, yaml.YAMLError) as error:
        raise CorpusError(f"The {CARD_NAME} of {name} has a broken YAML header: {error}") from error


@contextmanager
def exported(data: Any, processor: Any, flags: argparse.Namespace) -> Iterator[Export]:
    outside = name_outside_files(data.values())
    # Beside the Arrow cache, since the system's scratch space is often far smaller than a corpus.
    cache = os.path.expanduser(flags.cache_dir or datasets.config.HF_DATASETS_CACHE)
    with tempfile.TemporaryDirectory(prefix="polycorpus-export-", dir=cache) as scratch:
        folder, first = Path(scratch), next(iter(data.values()))
        (folder / "data").mkdir()
        splits = datasets.SplitDict()
        for name, split in data.items():
            size = _write_split(split, str(name), folder / "data", flags.max_shard_size)
            splits.add(datasets.SplitInfo(str(name), num_bytes=size, num_examples=len(split)))
        info = datasets.DatasetInfo(
            features=first.features,
            splits=splits,
            download_size=sum(path.stat().st_size for path in (folder / "data").iterdir()),
            dataset_size=sum(split.num_bytes for split in splits.values()),
        )
        if processor is not None:
            processor.save_pretrained(folder / PROCESSOR_FOLDER)
            _forget_folders(folder / PROCESSOR_FOLDER)
        files = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
        from_hub = flags.processor not in (None, "default") and not os.path.exists(flags.processor)
        summary = report_for_card(list(data.values()))
        assert summary
        yield Export(
            files, info, summary, stamp_of(first), flags.processor if from_hub else None, flags.family, outside
        )


def _write_split(split: Any, name: str, folder: Path, shard_bytes: int) -> int:
    """Returns the size of the rows in memory."""
    total = filled = number = 0

    def shard_of(group: pa.Table) -> int:
        nonlocal total, filled, number
        if filled and filled + group.nbytes > shard_bytes:
            filled, number = 0, number + 1
        total, filled = total + group.nbytes, filled + group.nbytes
        return number

    paths = []
    with datasets.utils.tqdm(desc=f"Writing {name}", total=len(split), unit=" rows", delay=1) as progress:
        for shard, groups in groupby(_row_groups(split, min(shard_bytes, _ROW_GROUP_BYTES)), shard_of):
            paths.append(folder / f"{name}-{shard:05d}")
            with pq.ParquetWriter(paths[-1], split.features.arrow_schema, write_page_index=True) as writer:
                for group in groups:
                    writer.write_table(group, row_group_size=len(group))
                    progress.update(len(group))
    for path in paths:
        path.rename(f"{path}-of-{len(paths):05d}.parquet")
    return total


def _row_groups(split: Any, most_bytes: int) -> Iterator[pa.Table]:
    """The rows with their media embedded, in groups of at most `most_bytes`, or of one row."""
    pending: list[pa.Table] = []
    size = 0
    for piece in _pieces(split, most_bytes):
        if pending and size + piece.nbytes > most_bytes:
            yield pa.concat_tables(pending)
            pending, size = [], 0
        pending.append(piece)
        size += piece.nbytes
    yield pa.concat_tables(pending)


def _pieces(split: Any, most_bytes: int) -> Iterator[pa.Table]:
    def halved(table: pa.Table) -> Iterator[pa.Table]:
        if len(table) == 1 or table.nbytes <= most_bytes:
            yield table
        else:
            yield from halved(table.slice(0, len(table) // 2))
            yield from halved(table.slice(len(table) // 2))

    features = split.features.values()
    has_media = any(isinstance(getattr(each, "feature", each), datasets.Audio | datasets.Image) for each in features)
    for batch in split.data.to_batches(_LINKED_ROWS if has_media else None):
        table = pa.Table.from_batches([batch]).replace_schema_metadata(split.features.arrow_schema.metadata)
        yield from halved(embed_table_storage(table) if has_media else table)


def _forget_folders(folder: Path) -> None:
    """transformers and diffusers note in a config the folder that it was loaded from."""

    def forget(settings: dict[str, Any]) -> dict[str, Any]:
        noted = (key for key in ("_name_or_path", "name_or_path") if isinstance(settings.get(key), str))
        return settings | {key: os.path.basename(settings[key]) for key in noted if os.path.isabs(settings[key])}

    for path in folder.rglob("*config.json"):
        text = path.read_text(encoding="utf-8")
        if (settings := json.loads(text, object_hook=forget)) != json.loads(text):
            path.write_text(json.dumps(settings, indent=2), encoding="utf-8")
