"""ACE-Step's manifest of tensor files: `{"samples": [paths]}`."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.manifest_folders import take_manifest_folders
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import Source, as_skip
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.builders.latents.records import TENSOR_SUFFIXES, LatentsReader, is_temporary
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import split_role
from polycorpus.reports import Skip

Listings = dict[File, list[File | Skip]]  # by manifest


@dataclass
class TensorManifestLayout:
    """A JSON file of another name than manifest.json counts if it lists a split, or if there is nothing else."""

    reader: LatentsReader
    ask: Callable[[str, str, str], None]
    official_splits: bool

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        candidates = [file for file in files.with_suffix(".json") if not is_note(file)]
        manifests = [file for file in candidates if posixpath.basename(file.name).lower() == "manifest.json"]
        has_samples = any(file.suffix != ".json" and not is_temporary(file.name) for file in files)
        if not manifests and not has_samples:
            manifests = candidates
        listings = {file: _listing(file, corpus) for file in manifests}
        splits = self._split_listings(candidates, corpus) if self.official_splits else {}
        if splits:
            in_splits = {entry for listing in splits.values() for entry in listing if isinstance(entry, File)}
            listings = {file: [each for each in listing if each not in in_splits] for file, listing in listings.items()}
            listings |= splits
        named = {file: [each for each in listing if isinstance(each, File)] for file, listing in listings.items()}
        samples = [file for file in files.with_suffix(*TENSOR_SUFFIXES) if not is_temporary(file.name)]
        take_manifest_folders(files, samples, named)
        for file, listing in listings.items():
            read = partial(self.reader.file_records, listing)
            yield Source(file.name, read, self.reader.columns, joins_tables=self.reader.is_transformed)

    def _split_listings(self, candidates: list[File], corpus: Corpus) -> Listings:
        """Return the manifests that are named for splits, if they name train and another."""
        listings: Listings = {}
        unread: dict[File, BadRecord] = {}
        for file in filter(_split_of, candidates):
            try:
                listings[file] = _listing(file, corpus)
            except TransientError:
                raise
            except BadRecord as error:
                unread[file] = error
        splits = set(map(_split_of, listings))
        for file, fault in unread.items():
            if splits | {_split_of(file)} != {"train"}:  # or no sample could be held out
                fix = "repair it, or pass official_splits=False to train on every sample"
                self.ask(file.name, "a file named for a split is not read", f"{fault.reason}: {fault.detail}; {fix}")
        return listings if "train" in splits and len(splits) > 1 else {}


def _split_of(manifest: File) -> str | None:
    return split_role(posixpath.basename(manifest.name))


def _listing(manifest: File, corpus: Corpus) -> list[File | Skip]:
    values = read_document(manifest)
    is_object = len(values) == 1 and isinstance(values[0], Mapping)
    entries = by_column_name(values[0]).get("samples") if is_object else values
    if not isinstance(entries, list) or (entries and not any(isinstance(entry, str) for entry in entries)):
        detail = 'it must be {"samples": [paths of tensor files]}; songs are read by ./builders/music'
        raise BadRecord("not a manifest of tensor files", detail, manifest.name)
    return [_named_file(entry, number, manifest, corpus) for number, entry in enumerate(entries, 1)]


def _named_file(entry: object, number: int, manifest: File, corpus: Corpus) -> File | Skip:
    place = f"{manifest.name}#{number}"
    if not isinstance(entry, str):
        return Skip(place, "malformed record", f"expected a path, found {type(entry).__name__}")
    if is_temporary(entry):
        return Skip(corpus.shown(entry), "temporary file", f"not a finished sample (in {place})", fault=False)
    try:
        return corpus.resolve(entry, manifest, prefer_inside=True)
    except BadRecord as error:
        return as_skip(error, place)
