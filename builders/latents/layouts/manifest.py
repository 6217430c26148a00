"""ACE-Step's manifest of tensor files: `{"samples": [paths]}`."""

import posixpath
from collections.abc import Callable, Iterator, Mapping

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.corpus.relocate import relocate
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.table import by_column_name
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import split_role
from polycorpus.reports import Skip

TENSOR_SUFFIXES = (".pt", ".safetensors")


def is_temporary(name: str) -> bool:
    return name.strip().lower().endswith(tuple(f".tmp{suffix}" for suffix in TENSOR_SUFFIXES))


def read_manifests(
    given: list[File], files: Corpus, ask: Callable[[str, str, str], None], *, official: bool
) -> dict[File, list[File | Skip]]:
    """A JSON file of another name than manifest.json is one if it lists a split, or if there is nothing else."""
    texts = [file for file in given if file.suffix == ".json" and not is_note(file)]
    manifests = [file for file in texts if posixpath.basename(file.name).lower() == "manifest.json"]
    has_samples = any(file.suffix != ".json" and not is_temporary(file.name) for file in given)
    listings = {file: list(_listing(file, files)) for file in (manifests if manifests or has_samples else texts)}
    splits, unread = {}, {}
    for file in texts if official else ():
        if split_role(posixpath.basename(file.name)):
            try:
                splits[file] = list(_listing(file, files))
            except TransientError:
                raise
            except BadRecord as error:
                unread[file] = f"{error.reason}: {error.detail}"
    roles = {split_role(posixpath.basename(file.name)) for file in splits}
    for file, fault in unread.items():
        if (roles | {split_role(posixpath.basename(file.name))}) != {"train"}:  # or no sample could be held out
            fix = f"{fault}; repair it, or pass official_splits=False to train on every sample"
            ask(file.name, "a file named for a split is not read", fix)
    if "train" not in roles or len(roles) < 2:
        return listings
    taken = {each for listing in splits.values() for each in listing if isinstance(each, File)}
    rest = {file: [each for each in listing if each not in taken] for file, listing in listings.items()}
    return rest | splits


def _listing(manifest: File, files: Corpus) -> Iterator[File | Skip]:
    values = read_document(manifest)
    is_object = len(values) == 1 and isinstance(values[0], Mapping)
    entries = by_column_name(values[0]).get("samples") if is_object else values
    if not isinstance(entries, list) or (entries and not any(isinstance(entry, str) for entry in entries)):
        detail = 'it must be {"samples": [paths of tensor files]}; songs are read by ./builders/music'
        raise BadRecord("not a manifest of tensor files", detail, manifest.name)
    paths = [entry for entry in entries if isinstance(entry, str)]
    found = relocate(paths, manifest, files, prefer_beside=True)
    for number, entry in enumerate(entries, 1):
        place = f"{manifest.name}#{number}"
        if not isinstance(entry, str):
            yield Skip(place, "malformed record", f"expected a path, found {type(entry).__name__}")
        elif is_temporary(entry):
            yield Skip(files.shown(entry), "temporary file", f"not a finished sample (in {place})", False)
        else:
            file = found[entry]
            yield as_skip(file, place) if isinstance(file, BadRecord) else file
