"""Splits that a corpus gives as lists of its files: `test.txt` with a name on each line, or a `split.json`."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress

from polycorpus.builders.corpus.file import File, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import is_held_out, split_role

LIST_SUFFIX = ".txt"
_SIDECAR_NUMBER = re.compile(r"\d{5}")  # more digits than a year has
_LINES_TRIED = 20
_LONGEST_NAME = 255
_MOST_BYTES = 2**28


def listed_splits(corpus: Corpus, read_otherwise: Set[str]) -> dict[str, str]:
    """Return the split of each media file that a list names, by its name. A file that any list holds out is held out.

    Args:
        corpus: The files. Its `split_lists` gets the names of the lists that count.
        read_otherwise: The names of the files that are manifests.
    """
    marks: dict[str, str] = {}
    lists: dict[str, set[str]] = {}  # the names of the lists of each split
    for file in _candidates(corpus, read_otherwise):
        for role, references in _read_lists(file):
            for media in _named_files(corpus, file, references):
                lists.setdefault(role, set()).add(file.name)
                if not is_held_out(marks.get(media.name)):
                    marks[media.name] = role
    if "train" in lists and "train" not in marks.values():  # the folds of a cross-validation hold out every file
        return {}
    corpus.split_lists.update(*lists.values())
    return marks


def is_named_as_list(name: str) -> bool:
    """Return whether a file's name is that of a list of one split."""
    base_name = stem(posixpath.basename(name))
    if _SIDECAR_NUMBER.search(base_name):
        return False
    return name.lower().endswith(LIST_SUFFIX) and split_role(base_name) is not None


def _candidates(corpus: Corpus, read_otherwise: Set[str]) -> list[File]:
    suffixes = corpus.media_suffixes
    if not suffixes:
        return []
    listed = corpus.listed.values()
    texts = [file for file in listed if file.suffix in (LIST_SUFFIX, ".json") and file.name not in read_otherwise]
    if not texts:
        return []
    media_stems = {stem(file.name) for file in listed if file.suffix in suffixes}  # test.txt describes test.jpg
    unpaired = (file for file in texts if stem(file.name) not in media_stems)
    return [file for file in unpaired if _may_be_list(file.name) and file.size <= _MOST_BYTES]


def _may_be_list(name: str) -> bool:
    base_name = posixpath.basename(name).lower()
    return "split" in base_name if base_name.endswith(".json") else is_named_as_list(name)


def _read_lists(file: File) -> Iterator[tuple[str, list[str]]]:
    """Yield each split of which the file has a list, with the list's entries."""
    try:
        if file.suffix != ".json":
            role = split_role(stem(posixpath.basename(file.name))) or ""
            yield role, [line.strip() for line in file.lines() if line.strip()]
            return
        document = read_document(file)
    except TransientError:
        raise
    except BadRecord:
        return
    if len(document) == 1 and isinstance(document[0], Mapping):
        for key, entries in document[0].items():
            role = split_role(key) or ""
            if role and isinstance(entries, list) and all(isinstance(each, str | int) for each in entries):
                yield role, list(map(str, entries))


def _named_files(corpus: Corpus, file: File, references: Sequence[str]) -> list[File]:
    """Return the media that the entries name, or none if the first entries name none."""
    found: list[File] = []
    for number, reference in enumerate(references):
        if number == _LINES_TRIED and not found:
            break
        first_cell = reference.split(maxsplit=1)[0] if reference.strip() else ""
        if first_cell.lower().endswith(corpus.media_suffixes):  # a class may follow it
            reference = first_cell
        if 0 < len(reference) <= _LONGEST_NAME:
            with suppress(BadRecord):
                found.append(corpus.resolve(reference, file, suffixes=corpus.media_suffixes, shared=True))
    return [each for each in found if each.suffix in corpus.media_suffixes]
