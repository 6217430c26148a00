"""ACE-Step's manifests, of songs or of tensors: finding all their files, and telling which files they leave out."""

import posixpath
from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import parents
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip


def relocate(
    references: Iterable[str], manifest: File, files: Corpus, *, prefer_beside: bool = False
) -> dict[str, File | BadRecord]:
    """Return the file that each reference means, or why there is none."""
    found: dict[str, File | BadRecord] = {}
    for reference in dict.fromkeys(references):
        try:
            found[reference] = files.resolve(reference, manifest, prefer_inside=prefer_beside)
        except BadRecord as error:
            found[reference] = error
    return found


def split_by_manifest(media: list[File], named: dict[File, set[str]]) -> tuple[list[File], list[Skip]]:
    """The media that no manifest speaks for, and a note on each file that the manifest above it leaves out."""
    listed = set().union(*named.values())
    folders = {posixpath.dirname(manifest.path): manifest for manifest in named}
    loose, left_out = [], []
    for file in (file for file in media if file.path not in listed):
        if above := next((folders[folder] for folder in parents(file.path) if folder in folders), None):
            left_out.append(Skip(file.name, "not in the manifest", f"to use it, add it to {above.name}", fault=False))
        else:
            loose.append(file)
    return loose, left_out
