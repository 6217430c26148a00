"""Multilingual LibriSpeech: `mls_german/train/transcripts.txt`, and `audio/10/5/10_5_000000.flac` or `.opus`."""

import re
from collections.abc import Iterator
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES
from polycorpus.builders.speech.layouts.lists import ClipList, keyed_lines
from polycorpus.builders.speech.turns import base_name
from polycorpus.reports import Skip

_ID = re.compile(r"(\d+)_(\d+)_\d+")  # speaker, book, number
_LANGUAGES = {"english": "en", "german": "de", "dutch": "nl", "french": "fr"}
_LANGUAGES |= {"spanish": "es", "italian": "it", "portuguese": "pt", "polish": "pl"}


class MultilingualLibriSpeech(ClipList):
    """The name of the corpus's folder tells the language. A book is one recording."""

    def accepts(self, file: File) -> bool:
        if base_name(file).lower() != "transcripts.txt":
            return False
        return any(_ID.fullmatch(id) for _, id, _ in islice(keyed_lines(file), HEADER_SEARCH_LINES))

    def read(self, manifest: File) -> Iterator[Record | Skip]:
        named = re.findall(r"mls_([a-z]+)", manifest.path)
        language = _LANGUAGES.get(named[-1], "") if named else ""
        for place, id, text in keyed_lines(manifest):
            parts = _ID.fullmatch(id)
            if not parts or "\t" in text:
                yield Skip(place, "malformed record", "expected an id such as 10_5_000000, a tab and the text")
                continue
            path = f"audio/{parts[1]}/{parts[2]}/{id}"
            clip = self.finder.by_id(path, manifest)
            if clip.file is None:  # so that the report names the file that the corpus would have
                clip = self.finder.by_id(f"{path}.flac", manifest)
            cells = {"speaker": parts[1], "text": text, "language": language}
            yield from self.records(manifest, place, cells, clip, id=id, group=id.rpartition("_")[0])
