"""Multilingual LibriSpeech: `mls_german/train/transcripts.txt`, and `audio/10/5/10_5_000000.flac` or `.opus`."""

import re
from collections.abc import Iterator
from itertools import islice

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.records import Record
from polycorpus.builders.formats.tables.delimited import HEADER_SEARCH_LINES
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.builders.speech.clips import ClipFinder
from polycorpus.builders.speech.layouts.librispeech import keyed_lines
from polycorpus.builders.speech.turns import base_name, utterance
from polycorpus.reports import Skip

_ID = re.compile(r"(\d+)_(\d+)_\d+")  # speaker, book, number
_LANGUAGES = {"english": "en", "german": "de", "dutch": "nl", "french": "fr"}
_LANGUAGES |= {"spanish": "es", "italian": "it", "portuguese": "pt", "polish": "pl"}


def is_mls(file: File) -> bool:
    ids = (id for _, id, _ in islice(keyed_lines(file), HEADER_SEARCH_LINES))
    return base_name(file).lower() == "transcripts.txt" and any(map(_ID.fullmatch, ids))


def read_mls(manifest: File, finder: ClipFinder) -> Iterator[Record | Skip]:
    language = _LANGUAGES.get("".join(re.findall(r"mls_([a-z]+)", manifest.path)[-1:]), "")
    for place, id, text in keyed_lines(manifest):
        if not (parts := _ID.fullmatch(id)) or "\t" in text:
            yield Skip(place, "malformed record", "expected an id such as 10_5_000000, a tab and the text")
            continue
        row = TableRow(place, {"speaker": parts[1], "text": text, "language": language}, is_text=True)
        clip = finder.by_id(f"audio/{parts[1]}/{parts[2]}/{id}", manifest)
        clip = clip if clip.file else finder.by_id(f"audio/{parts[1]}/{parts[2]}/{id}.flac", manifest)
        yield utterance(clip, row, manifest, id, group=id.rpartition("_")[0])
