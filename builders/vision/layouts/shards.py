"""WebDataset shards: each sample is a picture or a video, or several, with a `.json` or a `.txt`."""

import json
import re
from functools import partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.archives.shards import read_shard, sample_key
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.vision.layouts.documents import joined
from polycorpus.builders.vision.layouts.sidecars import sample_entries
from polycorpus.builders.vision.reader import Entries, Reader
from polycorpus.builders.vision.roles import MEDIA_COLUMNS
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.reports import Question, Skip
from polycorpus.rows.vision.values import is_list


def other_than_accounts(tables: list[File], shards: list[File]) -> list[File]:
    """img2dataset writes a table and a `_stats.json` of its downloads beside each shard."""
    stems = {archive_stem(shard.path) for shard in shards}
    beside = (".parquet", "_stats.json")
    return [file for file in tables if not any(file.path.removesuffix(suffix) in stems for suffix in beside)]


def sources(reader: Reader, shards: list[File]) -> list[Source]:
    first = next((each for shard in shards[:1] for each in _read(reader, shard) if isinstance(each, Record)), None)
    tell_splits = first is not None and not first.rows[0].cells.keys().isdisjoint(SPLIT_COLUMNS)
    return [Source(shard.name, partial(_read, reader, shard), joins_tables=tell_splits) for shard in shards]


def _read(reader: Reader, shard: File) -> Entries:
    for files in read_shard(shard):
        if isinstance(files, Skip):
            yield files
            continue
        key = sample_key(files[0].name)
        media = sorted((file for file in files if file.suffix in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)), key=_by_numbers)
        if reader.shard_members and len(media) > 1:
            media = [file for end in reader.shard_members for file in media if file.name == f"{key}.{end}"] or media
        record, text = (_one(files, suffix) for suffix in (".json", ".txt"))
        if not (media or record or text):
            yield Skip(files[0].name, "file that is part of no sample", "unpack the shard if it is to be read")
            continue
        entries = sample_entries(reader, key, media, record, text, is_packed=True)
        if isinstance(entries[-1], Record):
            # The files that are not read count as columns, so that the report names each kind once.
            unread = [file.name.removeprefix(f"{key}.") for file in files if file not in entries[-1].files]
            row = entries[-1].rows[0]
            entries[-1].rows = (joined(row, {name: None for name in unread if name not in row.cells}),)
            used = [file.name.removeprefix(f"{key}.") for file in media if file in entries[-1].files]
            is_named = set(used) <= set(reader.shard_members) or _lists_media(row)
            if len(used) > 1 and not is_named and not all(re.search(r"\d", stem(f"-.{end}")) for end in used):
                fix = f"name those to read, in their order, as in shard_members={json.dumps(used)}"
                yield Question(key, "a sample has several media, with no numbers", fix)
        yield from entries


def _lists_media(row: TableRow) -> bool:
    return any(is_list(row.get(name)) for name in MEDIA_COLUMNS)


def _one(files: list[File], suffix: str) -> File | None:
    """`1.json` rather than `1.extra.json`."""
    return min((file for file in files if file.suffix == suffix), key=lambda file: len(file.name), default=None)


def _by_numbers(file: File) -> list[str]:
    return [piece.zfill(12) if piece.isdigit() else piece for piece in re.split(r"(\d+)", file.name)]
