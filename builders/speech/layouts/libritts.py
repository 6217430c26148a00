"""LibriTTS and LibriTTS-R: `19_198.trans.tsv` beside the clips, with each one's id, text and normalized text.

`19_198.book.tsv` also lists the sentences that the corpus left out.
"""

from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.speech.layouts.lists import ClipList, keyed_lines
from polycorpus.reports import Skip


class LibriTTS(ClipList):
    """Ids are speaker_chapter_paragraph_sentence. A chapter is one recording."""

    SUFFIXES = (".tsv",)

    def reserve(self, corpus: Corpus, files: Unclaimed) -> None:
        files.take(file for file in files.with_suffix(".tsv") if file.name.lower().endswith(".book.tsv"))

    def accepts(self, file: File) -> bool:
        return file.name.lower().endswith(".trans.tsv")

    def read(self, manifest: File) -> Iterator[Record | Skip]:
        for place, id, rest in keyed_lines(manifest):
            texts = rest.split("\t")
            if len(texts) > 2:
                yield Skip(place, "row with too many cells", "expected an id, the text and the normalized text")
                continue
            cells = {"speaker": id.partition("_")[0], "original": texts[0], "text": texts[-1]}
            clip = self.finder.by_id(id, manifest)
            yield from self.records(manifest, place, cells, clip, id=id, group="_".join(id.split("_")[:2]))
