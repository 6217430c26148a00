"""ACE-Step's manifests, of songs or of tensors, and finding their files on another machine.

ACE-Step saves paths as its process saw them: absolute, or relative to its working folder, on any system.
"""

import posixpath
from collections import Counter
from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus, is_within, parents
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

_LONGEST_TAIL = 4  # parts of a path


def relocate(
    references: Iterable[str], manifest: File, files: Corpus, *, prefer_beside: bool = False
) -> dict[str, File | BadRecord]:
    """The file that each reference means, or why there is none.

    A path that leads nowhere is matched by its last parts, but never to a file that another reference means.
    With `prefer_beside`, so is one that leads out of the manifest's folder: a copy is read, not its original.
    """
    home = posixpath.dirname(manifest.path) if prefer_beside else None
    found = {reference: _resolve(reference, manifest, files) for reference in dict.fromkeys(references)}
    settled = {reference: file.path for reference, file in found.items() if isinstance(file, File) and _at(file, home)}
    tails = {reference: _by_tail(reference, manifest, files, home) for reference in found if reference not in settled}
    guesses = {reference: guess for reference, guess in tails.items() if guess}
    # Of several references that end like one file, the one that agrees with it furthest has it, if there is one.
    best = dict.fromkeys(settled.values(), _LONGEST_TAIL + 1)
    for file, parts in guesses.values():
        best[file.path] = max(parts, best.get(file.path, 0))
    rivals = Counter((file.path, parts) for file, parts in guesses.values())
    for reference, (file, parts) in guesses.items():
        if parts == best[file.path] and rivals[file.path, parts] == 1:
            found[reference] = file
        elif isinstance(found[reference], BadRecord):
            detail = f"{file.name} has its name, but another entry may mean that file; correct the path"
            found[reference] = BadRecord("missing file", detail, files.shown(reference))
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


def _resolve(reference: str, manifest: File, files: Corpus) -> File | BadRecord:
    try:
        return files.resolve(reference, manifest)
    except BadRecord as error:
        return error


def _at(file: File, home: str | None) -> bool:
    return home is None or is_within(file.path, home)


def _by_tail(reference: str, manifest: File, files: Corpus, home: str | None) -> tuple[File, int] | None:
    """The file that the reference ends with in the most parts, and in how many."""
    parts = [part for part in reference.strip().replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for count in range(min(len(parts), _LONGEST_TAIL), 0, -1):
        file = _resolve("/".join(parts[-count:]), manifest, files)
        if isinstance(file, File) and _at(file, home):
            return file, count
    return None
