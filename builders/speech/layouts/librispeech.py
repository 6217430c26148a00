"""LibriSpeech: `19-198.trans.txt` beside the clips, with `19-198-0001 THE WORDS` for each."""

from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.speech.layouts.lists import ClipList, keyed_lines
from polycorpus.reports import Skip


class LibriSpeech(ClipList):
    """Ids are speaker-chapter-number. A chapter is one recording."""

    def accepts(self, file: File) -> bool:
        return file.name.lower().endswith(".trans.txt")

    def read(self, manifest: File) -> Iterator[Record | Skip]:
        for place, id, text in keyed_lines(manifest):
            cells = {"speaker": id.partition("-")[0], "text": text}
            clip = self.finder.by_id(id, manifest)
            yield from self.records(manifest, place, cells, clip, id=id, group=id.rpartition("-")[0])
