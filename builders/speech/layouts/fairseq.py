"""fairseq's wav2vec manifests: `train.tsv` has a folder and then each clip's path and length, and `train.wrd` the text.

`train.ltr` spells the same text, with a space after each letter and `|` after each word.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.layouts import ManifestLayout
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.formats.tables.table import RawRecord
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.table import TableReader
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_CLIP = re.compile(r"[^\t]+\t\d+\s*")


class Wav2VecManifests(ManifestLayout):
    SUFFIXES = (".tsv",)

    def __init__(self, finder: ClipFinder) -> None:
        self.finder = finder

    def source(self, corpus: Corpus, file: File) -> Source | None:
        top = list(islice(file.lines(), 2))
        if len(top) < 2 or "\t" in top[0].strip() or not _CLIP.fullmatch(top[1]):
            return None
        texts = corpus.find(f"{stem(file.path)}.wrd") or corpus.find(f"{stem(file.path)}.ltr")
        if texts is None:
            return None
        clips, lines = (
            sum(1 for line in file.lines() if line.strip()) - 1,
            list(map(bool, map(str.strip, texts.lines()))),
        )
        if len(lines) < clips or any(lines[clips:]):
            detail = f"it has {len(lines)} lines for the {clips} clips of {file.name}, and only their order pairs them"
            raise BadRecord("transcripts that do not match their list", detail, texts.name)
        return replace(TableReader(file, self.finder, records=partial(_records, texts)).source(), files=[texts])


def _records(texts: File, file: File) -> Iterator[RawRecord | Skip]:
    lines = ((number, line.strip()) for number, line in enumerate(file.lines(), 1) if line.strip())
    _, folder = next(lines)
    for (number, line), text in zip(lines, texts.lines(), strict=False):
        if texts.suffix == ".ltr":
            text = " ".join("".join(text.split()).split("|"))
        path = line.partition("\t")[0]
        audio = path if path.startswith("/") else f"{folder.rstrip('/')}/{path}"
        yield RawRecord(f"{file.name}:{number}", {"audio": audio, "text": text.strip()}, is_text=True)
