"""LibriSpeech: `19-198.trans.txt` beside the clips, with `19-198-0001 THE WORDS` for each."""

from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.turns import utterance
from polycorpus.reports import Skip


def is_librispeech(file: File) -> bool:
    return file.name.lower().endswith(".trans.txt")


def read_librispeech(manifest: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    """Ids are speaker-chapter-number; a chapter is one recording."""
    for place, id, text in keyed_lines(manifest):
        row = TableRow(place, {"speaker": id.partition("-")[0], "text": text}, is_text=True)
        yield utterance(finder.by_id(id, manifest), row, manifest, id, group=id.rpartition("-")[0])


def keyed_lines(file: File) -> Iterator[tuple[str, str, str]]:
    """The place, the first word and the rest of each line that is not blank."""
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            key, *rest = line.strip().split(maxsplit=1)
            yield f"{file.name}:{number}", key, "".join(rest)
