"""WebDataset shards, such as Emilia's: each sample is a clip with a `.json` or a `.txt`."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX, read_shard, sample_key
from polycorpus.builders.formats.tables.columns import has_possible_split
from polycorpus.builders.speech.clips import RECORDING_SUFFIXES, ClipFinder
from polycorpus.builders.speech.layouts.sidecars import PairReader
from polycorpus.builders.speech.pairs import SIDECAR_SUFFIXES, Pair, Sidecar, is_transcript, sidecar_rank
from polycorpus.builders.speech.rewriting import turn_columns
from polycorpus.builders.speech.transcripts.markup import TranscriptCleaner
from polycorpus.reports import Question, Skip


class WebDataset:
    """Shards that no manifest describes. `members` are the endings of the clips to read, where a sample has several."""

    def __init__(self, finder: ClipFinder, members: Sequence[str], cleaner: TranscriptCleaner | None) -> None:
        self.finder, self.members, self.cleaner = finder, members, cleaner

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        shards = files.with_suffix(SHARD_SUFFIX)
        # Looking for a `split` in the samples costs a pass over all of them, so the first one tells whether to.
        records = (entry for shard in shards for entry in self.read(shard) if isinstance(entry, Record))
        has_split = any(has_possible_split(record.rows[0].cells) for record in islice(records, 1))
        for shard in shards:
            yield Source(shard.name, partial(self.read, shard), turn_columns(self.finder), joins_tables=has_split)

    def read(self, shard: File) -> Iterator[Record | Skip]:
        for sample in read_shard(shard):
            if isinstance(sample, Skip):
                yield sample
            else:
                yield from self._read_sample(sample)

    def _read_sample(self, sample: Sequence[File]) -> Iterator[Record | Skip]:
        audio = [file for file in sample if file.suffix in RECORDING_SUFFIXES]
        transcripts = sorted((file for file in sample if file.suffix in SIDECAR_SUFFIXES), key=sidecar_rank)
        transcripts = [file for file in transcripts if is_transcript(file)]
        if len(audio) > 1:
            by_ending = {file.name.removeprefix(f"{sample_key(file.name)}."): file for file in audio}
            named = [by_ending[ending] for ending in self.members if ending in by_ending]
            if named:
                audio = named
            else:
                fix = f'it has {", ".join(by_ending)}; name the one to read, as in shard_members=["{min(by_ending)}"]'
                yield Question(audio[0].name, "sample with several clips", fix)
        if audio or transcripts:
            pair = Pair(next(iter(audio), None), [Sidecar(file) for file in transcripts])
            yield from PairReader([pair], self.finder, self.cleaner).read()
        else:
            yield Skip(sample[0].name, "no audio", "this sample has neither audio nor a transcript")
