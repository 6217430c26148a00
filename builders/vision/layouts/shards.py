"""WebDataset shards: each sample is a picture or a video, or several, with a `.json` or a `.txt`."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX, read_shard, sample_key
from polycorpus.builders.formats.tables.columns import has_possible_split
from polycorpus.builders.vision.example import Example
from polycorpus.builders.vision.layouts.file_sets import FileSet, read_file_set
from polycorpus.builders.vision.layouts.rows import with_cells
from polycorpus.builders.vision.reader import Entry, RecordReader
from polycorpus.builders.vision.roles import MEDIA_COLUMNS, MEDIA_SUFFIXES
from polycorpus.reports import Question, Skip
from polycorpus.rows.vision.values import is_list

_DOWNLOAD_LOGS = (".parquet", "_stats.json")  # what img2dataset writes beside each shard


@dataclass
class ShardLayout:
    reader: RecordReader
    members: Sequence[str]  # `shard_members=`

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        """Pass over img2dataset's logs, whose captions would make them look like manifests."""
        shards = files.with_suffix(SHARD_SUFFIX)
        logs = {f"{archive_stem(shard.path)}{ending}" for shard in shards for ending in _DOWNLOAD_LOGS}
        if logs:
            files.take(file for file in files if file.path in logs)

    def claim(self, corpus: Corpus, files: Unclaimed) -> list[Source]:
        shards = files.with_suffix(SHARD_SUFFIX)
        if not shards:
            return []
        first = next((entry for entry in self._read(shards[0]) if isinstance(entry, Record)), None)
        has_split = first is not None and has_possible_split(first.rows[0].cells)
        return [
            Source(
                shard.name,
                partial(self._read, shard),
                joins_tables=has_split,
                content_bytes=shard.content_size,
                is_kept_for_streams=True,
            )
            for shard in shards
        ]

    def _read(self, shard: File) -> Iterator[Entry]:
        for files in read_shard(shard):
            if isinstance(files, Skip):
                yield files
            else:
                yield from self._read_sample(files)

    def _read_sample(self, files: list[File]) -> Iterator[Entry]:
        key = sample_key(files[0].name)
        sample = FileSet(key, self._media(key, files), _main(files, ".json"), _main(files, ".txt"), is_in_shard=True)
        if not (sample.media or sample.json or sample.text):
            yield Skip(files[0].name, "file that is part of no sample", "unpack the shard if it is to be read")
            return
        for entry in read_file_set(self.reader, sample):
            if isinstance(entry, Record):
                _list_unread_files(entry, key, files)
                yield from self._ask_about_order(entry, sample)
            yield entry

    def _media(self, key: str, files: list[File]) -> list[File]:
        """Return a sample's media: those that `shard_members` names, or else all, by their numbers."""
        media = sorted((file for file in files if file.suffix in MEDIA_SUFFIXES), key=_natural_order)
        named = [file for ending in self.members for file in media if file.name == f"{key}.{ending}"]
        return named or media

    def _ask_about_order(self, record: Record[Example], sample: FileSet) -> Iterator[Question]:
        endings = [file.name.removeprefix(f"{sample.id}.") for file in sample.media if file in record.files]
        if len(endings) <= 1 or set(endings) <= set(self.members):
            return
        are_listed = any(is_list(record.rows[0].get(name)) for name in MEDIA_COLUMNS)
        are_numbered = all(re.search(r"\d", stem(f"-.{ending}")) for ending in endings)
        if not (are_listed or are_numbered):
            fix = f"name those to read, in their order, as in shard_members={json.dumps(endings)}"
            yield Question(sample.id, "a sample has several media, with no numbers", fix)


def _list_unread_files(record: Record[Example], key: str, files: list[File]) -> None:
    """Give the record an empty column for each file that it does not read, so that the report names each kind once."""
    row = record.rows[0]
    endings = [file.name.removeprefix(f"{key}.") for file in files if file not in record.files]
    record.rows = (with_cells(row, {ending: None for ending in endings if ending not in row.cells}),)


def _main(files: list[File], suffix: str) -> File | None:
    """Return `1.json` rather than `1.extra.json`."""
    return min((file for file in files if file.suffix == suffix), key=lambda file: len(file.name), default=None)


def _natural_order(file: File) -> list[str]:
    return [piece.zfill(12) if piece.isdigit() else piece for piece in re.split(r"(\d+)", file.name)]
