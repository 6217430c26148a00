"""Finding the file that a manifest names. `Corpus.resolve` is the way in."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from polycorpus.builders.corpus.file import File, fold, is_url, stem
from polycorpus.builders.corpus.mentions import Mention, find_mentions
from polycorpus.builders.corpus.names import Match, NameIndex, path_parts, split_of
from polycorpus.builders.corpus.paths import as_path, folders_up_to, is_absolute, is_within, join
from polycorpus.errors import BadRecord

if TYPE_CHECKING:
    from polycorpus.builders.corpus.listing import Corpus

_LONGEST_TAIL = 4  # parts of a path that are tried on disk


class MissingFile(BadRecord):
    """No file fits the reference, or the one that has its name may belong to another record."""


class AmbiguousFile(BadRecord):
    """Several files fit the reference equally well."""


class Claim(NamedTuple):
    """How well a reference fits a file. Of two claims the greater is the better, field by field."""

    is_exact: bool
    parts: int
    in_same_split: bool
    in_own_folder: bool


class Resolver:
    """The indexes of one listing. Each is made when first needed, so a corpus whose paths are right needs none."""

    def __init__(self, corpus: "Corpus") -> None:
        self.corpus = corpus
        self._claims: dict[str, dict[File, list[tuple[Claim, Mention]]]] = {}  # for names that several tables have

    def resolve(
        self,
        reference: str,
        manifest: File,
        folders: Sequence[str],
        suffixes: Sequence[str],
        *,
        prefer_inside: bool,
        shared: bool,
    ) -> File:
        """Return the file that the manifest means. See `Corpus.resolve`."""
        path = as_path(reference)
        spellings = [path]
        if suffixes and not path.lower().endswith(tuple(suffixes)):
            spellings = [path + suffix for suffix in suffixes] + spellings
        file = self._by_path(spellings, manifest, folders)
        home = posixpath.dirname(manifest.path)
        if file is None:
            return self._by_name(reference, spellings, manifest, folders, shared)
        if prefer_inside and not is_within(file.path, home):
            try:
                copy = self._by_name(reference, spellings, manifest, folders, shared=True, ignore_folder=True)
            except (MissingFile, AmbiguousFile):
                return file
            if is_within(copy.path, home):
                return copy
        return file

    def candidates(self, path: str, manifest: File, folders: Sequence[str]) -> list[str]:
        """Return the places that a path may mean. A remote manifest can name nothing outside its corpus."""
        root, is_remote = self.corpus.root, is_url(manifest.path)
        if is_url(path):
            if is_remote and is_within(join(path, "."), root):
                return [join(path, ".")]
            raise BadRecord("URL not fetched", "only http(s) URLs can be, with allow_urls=True", path)
        if is_absolute(path):
            return [] if is_remote else [posixpath.normpath(path)]
        preferred = [join(folder, path) for folder in folders if is_within(join(folder, path), folder)]
        above = [join(folder, path) for folder in folders_up_to(root, manifest.path)]
        return preferred + [each for each in above if not is_remote or is_within(each, root)]

    @cached_property
    def names(self) -> NameIndex:
        return NameIndex(self.corpus.listed.values())

    @cached_property
    def other_names(self) -> set[str]:
        """The folded names of the files whose formats the builder does not read."""
        return {fold(posixpath.basename(name)) for name in self.corpus.others}

    @cached_property
    def _has_archives(self) -> bool:
        return any(file.stored != file.path for file in self.corpus.listed.values())

    @cached_property
    def _folders(self) -> set[tuple[str, str]]:
        """Each folder that holds files, folded, with each of their suffixes."""
        return {(fold(path.rpartition("/")[0]), file.suffix) for path, file in self.corpus.listed.items()}

    @cached_property
    def _mentions(self) -> dict[str, list[Mention]]:
        return find_mentions(list(self.corpus.listed.values()), self.names)

    @cached_property
    def _named_folders(self) -> set[tuple[File, str]]:
        """Each table with each folder that a correct path in it spells."""
        listed = (mentions for name, mentions in self._mentions.items() if name in self.names)
        examples = {(each.table, posixpath.dirname(each.reference)): each for mentions in listed for each in mentions}
        named = set()
        for (table, folder), mention in examples.items():
            with suppress(BadRecord):
                file = self._by_path([mention.reference], table, ()) if folder else None
                if file:
                    named.add((table, posixpath.dirname(file.path)))
        return named

    def _by_path(self, spellings: list[str], manifest: File, folders: Sequence[str]) -> File | None:
        """Return the file at one of the places that the path may mean, in the listing or on disk."""
        listed = self.corpus.listed
        for path in spellings:  # there may be many places, and asking the disk for each is slow
            for folder in folders:
                if f"{folder}/{path}" in listed:
                    return listed[f"{folder}/{path}"]
            if len(spellings) > 1:
                for place in self.candidates(path, manifest, folders):
                    if place in listed:
                        return listed[place]
        places = [place for path in spellings for place in self.candidates(path, manifest, folders)]
        if len(spellings) > 1 and any(fold(posixpath.basename(path)) in self.names for path in spellings):
            places = [place for place in places if fold(posixpath.basename(place)) in self.names]
        for place in places:
            file = listed.get(place)
            if file is None and self._has_archives:
                file = self._only([each for each in self.names.at(place) if each.stored != each.path], spellings[-1])
            file = file or self.corpus.find(place)
            if file:
                return file
        for place in places:
            file = self._only(self.names.at(place), spellings[-1])
            if file:
                return file
        return None

    def _by_name(
        self,
        reference: str,
        spellings: list[str],
        manifest: File,
        folders: Sequence[str],
        shared: bool,
        ignore_folder: bool = False,
    ) -> File:
        shown = self.corpus.shown(reference)
        matches = [(path, self._match(path, manifest, folders)) for path in spellings]
        path, match = max(matches, key=lambda each: each[1].parts)
        if not match.files:
            if not self.candidates(path, manifest, folders):
                raise BadRecord("path outside a remote corpus", "a remote manifest cannot name it", shown)
            raise MissingFile("missing file", "correct the path, or restore the file", shown)
        file = match.files[0]
        others = [each for _, other in matches if other.parts == match.parts for each in other.files[:2]]
        self._only([file, *(each for each in others if stem(each.path) != stem(file.path))], reference)
        self._only(match.files, reference)
        if not ignore_folder and self._names_another_folder(path, match.parts, file, manifest, folders):
            detail = f"{file.name} has its name, but lies in another folder than the one named; correct the path"
            raise MissingFile("missing file", detail, shown)
        rival = self._rival(file, Mention(path, manifest), match.parts, shared)
        if rival is not None:
            detail = f"{file.name} has its name, but another entry may mean that file (in {rival.table.name})"
            raise MissingFile("missing file", f"{detail}; correct the path", shown)
        return file

    def _match(self, path: str, manifest: File, folders: Sequence[str]) -> Match:
        """Return the files that end in most of the path. With `data_files`, they may not be in the listing."""
        match = self.names.best(path, manifest, folders)
        if not self.corpus.is_whole:
            parts = path_parts(path)
            for count in range(min(len(parts), _LONGEST_TAIL), match.parts, -1):
                file = self._by_path(["/".join(parts[-count:])], manifest, folders)
                if file:
                    return Match(count, [file])
        return match

    def _only(self, files: list[File], reference: str) -> File | None:
        if len(files) > 1:
            detail = f"both {files[0].name} and {files[1].name} match; give its path"
            raise AmbiguousFile("ambiguous file name", detail, self.corpus.shown(reference))
        return files[0] if files else None

    def _names_another_folder(self, path: str, parts: int, file: File, manifest: File, folders: Sequence[str]) -> bool:
        """Return whether the path means another folder than the file's, so that its own file is lost and not moved.

        That is so if the path's folder is there with such files, or the manifest calls the file's folder otherwise.
        """
        if parts == len(path_parts(path)):
            return False
        places = self.candidates(path, manifest, folders)
        if any((fold(posixpath.dirname(place)), file.suffix) in self._folders for place in places):
            return True
        return parts == 1 and (manifest, posixpath.dirname(file.path)) in self._named_folders

    def _rival(self, file: File, ours: Mention, parts: int, shared: bool) -> Mention | None:
        """Return another reference that means a different recording or picture, and fits the file at least as well."""
        name = fold(posixpath.basename(file.path))
        mentions = self._mentions.get(name, [])
        if not mentions or mentions == [ours]:
            return None
        if name not in self._claims:
            self._claims[name] = self._all_claims(mentions)
        claim = self._claim(file, ours, parts, is_exact=False)
        for other_claim, other in self._claims[name].get(file, ()):
            if other.table == ours.table:
                is_rival = other_claim >= claim and _folded_parts(other) != _folded_parts(ours)
            elif shared:
                # A table above ours speaks of the whole corpus. One that lies with the file, elsewhere, has it alone.
                is_above = is_within(ours.table.path, posixpath.dirname(other.table.path))
                is_rival = other_claim.in_own_folder and not claim.in_own_folder and not is_above
            else:
                is_rival = other_claim >= claim and not _may_mean_the_same(ours, other)
            if is_rival:
                return other
        return None

    def _all_claims(self, mentions: list[Mention]) -> dict[File, list[tuple[Claim, Mention]]]:
        claims: dict[File, list[tuple[Claim, Mention]]] = defaultdict(list)
        for mention in mentions:
            try:
                exact = self._by_path([mention.reference], mention.table, ())
            except BadRecord:
                continue
            match = self._match(mention.reference, mention.table, ())
            file = exact or (match.files[0] if len(match.files) == 1 else None)
            if file is not None:
                claims[file].append((self._claim(file, mention, match.parts, is_exact=exact is not None), mention))
        return claims

    def _claim(self, file: File, mention: Mention, parts: int, *, is_exact: bool) -> Claim:
        split = split_of(posixpath.dirname(file.name))
        in_same_split = split is not None and split == split_of(mention.table.name)
        return Claim(is_exact, parts, in_same_split, self.names.lies_in(file, posixpath.dirname(mention.table.path)))


def _folded_parts(mention: Mention) -> list[str]:
    return path_parts(fold(mention.reference))


def _may_mean_the_same(one: Mention, other: Mention) -> bool:
    """Return whether the tables lie together, are not for different splits, and one path is the end of the other."""
    splits = {split_of(one.table.name), split_of(other.table.name)} - {None}
    are_together = posixpath.dirname(one.table.path) == posixpath.dirname(other.table.path)
    shorter, longer = sorted((_folded_parts(one), _folded_parts(other)), key=len)
    return are_together and len(splits) < 2 and longer[-len(shorter) :] == shorter
