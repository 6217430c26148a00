"""LibriTTS and LibriTTS-R: `19_198.trans.tsv` beside the clips, with each one's id, text and normalized text.

`19_198.book.tsv` also lists the sentences that the corpus left out.
"""

from collections.abc import Iterator

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.table import object_row
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.librispeech import keyed_lines
from polycorpus.builders.speech.turns import utterance
from polycorpus.reports import Skip


def is_libritts(file: File) -> bool:
    return file.name.lower().endswith(".trans.tsv")


def is_libritts_book(file: File) -> bool:
    return file.name.lower().endswith(".book.tsv")


def read_libritts(manifest: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    """Ids are speaker_chapter_paragraph_sentence; a chapter is one recording."""
    for place, id, rest in keyed_lines(manifest):
        if len(texts := rest.split("\t")) > 2:
            yield Skip(place, "row with too many cells", "expected an id, the text and the normalized text")
            continue
        row = object_row({"speaker": id.partition("_")[0], "original": texts[0], "text": texts[-1]}, place, manifest)
        row.is_text = True
        yield utterance(finder.by_id(id, manifest), row, manifest, id, group="_".join(id.split("_")[:2]))
