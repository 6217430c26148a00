"""THCHS-30: `data/A2_0.wav.trn` has a line each of words, pinyin and phones.

In `train/`, `dev/` and `test/`, the file of that name holds only the path of the one in `data/`.
"""

import posixpath
from collections.abc import Iterator
from functools import partial

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record, Source, as_skip
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.rewriting import row_turn, turn_source, utterances
from polycorpus.builders.speech.turns import base_name
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip


class Thchs30:
    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        every = files.take(file for file in files.with_suffix(".trn") if file.name.lower().endswith(".wav.trn"))
        in_splits = {base_name(file) for file in every if not _is_in_data(file)}
        wanted = [file for file in every if not (_is_in_data(file) and base_name(file) in in_splits)]
        if wanted:
            source = turn_source(self.finder, "", partial(self.read, wanted), files=every)
            files.manifests.append(source)
            yield source

    def read(self, transcripts: list[File]) -> Iterator[Record | Skip]:
        for file in transcripts:
            try:
                text = _first_line(file)
                if text.endswith(".wav.trn"):
                    text = _first_line(self.finder.corpus.resolve(text, file))
            except BadRecord as error:
                yield as_skip(error, file.name)
                continue
            name = stem(base_name(file))
            # "l =" is a leftover of the corpus's tools in a few sentences.
            row = TableRow(file.name, {"speaker": name.partition("_")[0], "text": text.replace(" l =", "")})
            yield from utterances(row_turn(row, self.finder.at(name, file)), row, file, self.finder, id=stem(name))


def _is_in_data(file: File) -> bool:
    return posixpath.basename(posixpath.dirname(file.path)) == "data"


def _first_line(file: File) -> str:
    return file.read_text().strip().partition("\n")[0].strip()
