"""WebDataset shards, such as Emilia's: each sample is a clip with a `.json` or a `.txt`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.archives.shards import read_shard, sample_key
from polycorpus.builders.formats.tables.columns import SPLIT_COLUMNS
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES
from polycorpus.builders.speech.layouts.sidecars import SIDECAR_COLUMNS, Pairs
from polycorpus.builders.speech.pairs import SIDECAR_SUFFIXES, Pair, Sidecar
from polycorpus.reports import Question, Skip


def shard_sources(shards: list[File], members: Sequence[str]) -> list[Source]:
    """Looking for a `split` in the samples costs a pass over all of them, so the first one tells whether to."""
    first = (entry for shard in shards for entry in _read(shard, members) if isinstance(entry, Record))
    has_split = any(name in record.rows[0].cells for record in islice(first, 1) for name in SPLIT_COLUMNS)
    return [Source(each.name, partial(_read, each, members), SIDECAR_COLUMNS, (), has_split) for each in shards]


def _read(shard: File, members: Sequence[str]) -> Iterator[Record | Skip]:
    for sample in read_shard(shard):
        if isinstance(sample, Skip):
            yield sample
            continue
        audio = [file for file in sample if file.suffix in RECORDING_SUFFIXES]
        ranked = (file for suffix in SIDECAR_SUFFIXES for file in sample if file.suffix == suffix)
        sidecars = [Sidecar(file) for file in sorted(ranked, key=lambda file: ".original." in file.name)]
        if len(audio) > 1:
            by_ending = {file.name.removeprefix(f"{sample_key(file.name)}."): file for file in audio}
            if named := [by_ending[ending] for ending in members if ending in by_ending]:
                audio = named
            else:
                fix = f'it has {", ".join(by_ending)}; name the one to read, as in shard_members=["{min(by_ending)}"]'
                yield Question(audio[0].name, "sample with several clips", fix)
        if audio or sidecars:
            yield from Pairs([Pair(next(iter(audio), None), sidecars)]).read()
        else:
            yield Skip(sample[0].name, "no audio", "this sample has neither audio nor a transcript")
