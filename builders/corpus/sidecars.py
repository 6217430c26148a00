"""Pairing media with the small files that share their names. `Corpus.sidecars` is the way in."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from polycorpus.builders.corpus.file import File, fold, stem
from polycorpus.builders.corpus.notes import is_note
from polycorpus.builders.formats.tables.json_values import read_document
from polycorpus.builders.formats.tables.rows import TableRow, transformed_rows
from polycorpus.builders.formats.tables.transform import MissingColumn
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip

OtherStems = Callable[[File], Iterable[str]]


class _Candidate(NamedTuple):
    file: File
    stems: list[tuple[str, int]]  # the paths that its media may have, the likeliest first, each with its ending's rank


def pair_sidecars(
    media: Sequence[File],
    files: Iterable[File],
    endings: Sequence[str],
    media_stems: OtherStems | None = None,
    sidecar_stems: OtherStems | None = None,
    folder_key: Callable[[str], str] | None = None,
) -> dict[File, list[File]]:
    """Return the sidecars of each media file. The arguments are those of `Corpus.sidecars`."""
    ranked = sorted(enumerate(endings), key=lambda each: len(each[1]))  # `a_lyrics.txt` is first that of `a_lyrics.mp3`
    unpaired = []
    for file in files:
        lower = file.path.lower()
        stems = [(file.path[: -len(ending)], rank) for rank, ending in ranked if lower.endswith(ending)]
        if stems:
            if sidecar_stems:
                stems += [(path, stems[0][1]) for path in sidecar_stems(file)]
            unpaired.append(_Candidate(file, stems))
    keys: list[Callable[[str], str]] = [str, fold]
    if folder_key is not None:
        keys.append(lambda path: fold(folder_key(path)))
    paired: dict[File, list[tuple[int, File]]] = defaultdict(list)
    for key in keys:
        if unpaired:
            unpaired = _pair(_by_stem(media, media_stems, key), unpaired, key, paired)
    for several in paired.values():
        several.sort(key=lambda each: each[0])
    return {file: [sidecar for _, sidecar in paired[file]] for file in media if file in paired}


def lone_sidecars(files: Iterable[File], paired: Mapping[File, Sequence[File]]) -> list[File]:
    """Return the files that lie among sidecars of their own suffix, and so have probably lost their media."""
    sidecars = {sidecar for several in paired.values() for sidecar in several}
    homes = {(posixpath.dirname(file.path), file.suffix) for file in sidecars}
    among = (file for file in files if (posixpath.dirname(file.path), file.suffix) in homes)
    return [file for file in among if file not in sidecars and not is_note(file)]


def sidecar_rows(file: File, value: Mapping[str, Any] | None = None) -> list[TableRow | Skip]:
    """Return the object in a JSON sidecar as a row. `transform=` may make several of it, or a `Skip`.

    Args:
        file: The sidecar.
        value: Its object, if the caller has read it already.

    Raises:
        BadRecord: The file does not hold one object, or lacks a column that `transform=` reads.
    """
    if value is None:
        values = read_document(file)
        if len(values) != 1 or not isinstance(values[0], Mapping):
            raise BadRecord("malformed record", "a sidecar .json must hold one object", file.name)
        value = values[0]
    try:
        return transformed_rows(value, file.name, file)
    except MissingColumn as error:
        raise BadRecord("sidecar that transform cannot read", str(error), file.name) from error


def _by_stem(media: Sequence[File], media_stems: OtherStems | None, key: Callable[[str], str]) -> dict[str, list[File]]:
    index: dict[str, list[File]] = {}
    for file in media:
        paths = {file.path, stem(file.path)}
        if media_stems:
            paths.update(media_stems(file))
        for name in set(map(key, paths)):
            index.setdefault(name, []).append(file)
    return index


def _pair(
    media: dict[str, list[File]],
    candidates: list[_Candidate],
    key: Callable[[str], str],
    paired: dict[File, list[tuple[int, File]]],
) -> list[_Candidate]:
    """Add to `paired` the candidates that fit under `key`, and return the others.

    Unless the names are exact, a pair must be the only reading: one recording, and one sidecar for each ending.
    """
    is_exact = key is str
    fitting, rest = [], []
    for candidate in candidates:
        for path, rank in candidate.stems:
            if key(path) in media:
                fitting.append((candidate.file, rank, media[key(path)]))
                break
        else:
            rest.append(candidate)
    if is_exact:
        for file, rank, owners in fitting:
            for owner in owners:
                paired[owner].append((rank, file))
        return rest
    spellings = Counter(key(file.path) for file, _, _ in fitting)
    taken = {(owner, rank) for _, _, owners in fitting for owner in owners for rank, _ in paired.get(owner, ())}
    for file, rank, owners in fitting:
        stems = {stem(owner.path) for owner in owners}
        is_one_recording = len(stems) == len(set(map(key, stems)))  # perhaps in several formats, or by two microphones
        if is_one_recording and len(set(map(posixpath.dirname, stems))) == 1 and spellings[key(file.path)] == 1:
            for owner in owners:
                if (owner, rank) not in taken:
                    paired[owner].append((rank, file))
    return rest
