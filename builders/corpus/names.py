"""Finding a file by its name, where the path that a manifest gives leads nowhere."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from polycorpus.builders.corpus.file import File, fold
from polycorpus.builders.corpus.paths import is_within, parents
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.evaluation import split_role

_ANYWHERE = "*"
_FEW = 8  # files of one name, which are quicker to go through than to keep an index of


class Match(NamedTuple):
    """The files that fit a reference best. More than one makes it ambiguous."""

    parts: int  # how many of the reference's last parts their paths end with
    files: list[File]


class NameIndex:
    """The files of a corpus by name, compared as `fold` compares. No lookup takes longer in a larger corpus."""

    def __init__(self, files: Iterable[File]) -> None:
        self._by_name: dict[str, list[File]] = defaultdict(list)
        self._places: dict[str, dict[tuple[str, str], list[File]]] = {}  # for the names that many files have
        self._by_path: dict[str, dict[str, list[File]]] = {}  # the same
        members: dict[str, list[File]] = defaultdict(list)
        for file in files:
            self._by_name[fold(file.path.rpartition("/")[2])].append(file)
            if file.stored != file.path:
                members[next(filter(archive_stem, parents(file.path)), "")].append(file)
        members.pop("", None)
        self._archives = {file.path: archive for archive, inside in members.items() for file in inside}
        self._top_folders = {archive: _top_folder(archive, inside) for archive, inside in members.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def at(self, path: str) -> list[File]:
        """Return the files at a path, in any letter case, and as if archives had been unpacked."""
        folded = fold(path)
        files = self._paths_of(folded.rpartition("/")[2]).get(folded, [])
        if len(files) <= 1:
            return files
        return [file for file in files if path in self._paths(file)] or files

    def best(self, reference: str, manifest: File, folders: Iterable[str] = ()) -> Match:
        """Return the files whose paths end in most of the reference.

        Of several, it prefers those in `folders`, then in the manifest's folder, then in the manifest's split.
        """
        parts = path_parts(fold(reference))
        places = self._places_of(parts[-1]) if parts else {}
        home = fold(posixpath.dirname(manifest.path))
        for count in range(len(parts), 0, -1):
            tail = "/".join(parts[-count:])
            files = places.get((tail, _ANYWHERE))
            if not files:
                continue
            if len(files) > 1:
                scopes = [*map(fold, folders), home, f"split {split_of(manifest.name)}"]
                preferred = [places.get((tail, scope), []) for scope in scopes]
                if count < len(parts):  # the end of a path from another machine, which may start at the manifest
                    preferred.insert(0, self.at(f"{home}/{tail}"))
                files = next((some for some in preferred if len(some) == 1), files)
            return Match(count, files)
        return Match(0, [])

    def lies_in(self, file: File, folder: str) -> bool:
        return any(is_within(path, folder) for path in self._paths(file))

    def _paths_of(self, name: str) -> dict[str, list[File]]:
        """Return the files of one name by each folded path that they go by."""
        if name in self._by_path:
            return self._by_path[name]
        files = self._by_name.get(name, [])
        by_path: dict[str, list[File]] = {}
        for file in files:
            for path in set(map(fold, self._paths(file))):
                by_path.setdefault(path, []).append(file)
        if len(files) > _FEW:
            self._by_path[name] = by_path
        return by_path

    def _places_of(self, name: str) -> dict[tuple[str, str], list[File]]:
        """Return the files of one name by each end of their path, paired with each folder or split that holds them."""
        if name in self._places:
            return self._places[name]
        files = self._by_name.get(name, [])
        places: dict[tuple[str, str], list[File]] = {}
        for file in files:
            keys: set[tuple[str, str]] = set()
            for path in map(fold, self._paths(file)):
                scopes = [_ANYWHERE]
                if len(files) > 1:
                    scopes += parents(path)
                    split = split_of(posixpath.dirname(file.name))
                    scopes += [f"split {split}"] if split else []
                parts = path_parts(path)
                keys.update(("/".join(parts[start:]), scope) for start in range(len(parts)) for scope in scopes)
            for key in keys:
                places.setdefault(key, []).append(file)
        if len(files) > _FEW:
            self._places[name] = places
        return places

    def _paths(self, file: File) -> set[str]:
        """Return the file's path, and for an archive's member each path that unpacking may give it."""
        archive = self._archives.get(file.path)
        if archive is None:
            return {file.path}
        inner = file.path[len(archive) + 1 :]
        folders = (archive, archive_stem(archive), posixpath.dirname(archive))
        names = (inner, inner.removeprefix(self._top_folders[archive]))
        return {f"{folder}/{name}" for folder in folders for name in names}


def path_parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".", "..")]


def split_of(name: str) -> str | None:
    """Return the role of the split that a name below the corpus's root tells, if it tells one."""
    return next(filter(None, map(split_role, name.split("/"))), None)


def _top_folder(archive: str, members: list[File]) -> str:
    """Return the one folder that holds all of an archive's files, with its slash, or else ""."""
    names = (file.path[len(archive) + 1 :] for file in members)
    tops = {name[: name.find("/") + 1] for name in names}
    return tops.pop() if len(tops) == 1 else ""
