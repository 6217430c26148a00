"""The files of one corpus: listing them, finding the ones that manifests name, and noting every one looked at."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from polycorpus.builders.corpus.file import File, filesystem, fold, format_suffix, is_url, open_stored
from polycorpus.builders.corpus.own_outputs import OwnOutputs
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.corpus.stamps import local_stamp, local_status
from polycorpus.builders.formats.archives import archive_stem, list_members
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX, is_shard, shard_series
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.credentials import may_hold_credentials, without_credentials
from polycorpus.errors import BadRecord, OptionError, TransientError
from polycorpus.evaluation import split_role
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip

_PATH = attrgetter("path")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_MEDIA = frozenset(MEDIA_SUFFIXES)
_LOCAL: Mapping[str, Any] = {}  # the storage options that every local file shares
_CONTENT_KEYS = ("blob_id", "ETag", "etag", "md5Hash", "mtime", "LastModified", "updated", "created")


def absolute(location: str | os.PathLike[str]) -> str:
    location = os.fspath(location).removeprefix("file://")
    return location.rstrip("/") if is_url(location) else Path(os.path.abspath(os.path.expanduser(location))).as_posix()


def join(folder: str, relative: str) -> str:
    scheme, separator, rest = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(rest, relative))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def parents(path: str) -> Iterator[str]:
    """Every folder above `path`, the nearest first."""
    while (folder := posixpath.dirname(path)) != path:
        yield (path := folder)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


class Corpus:
    """Everything under `root` that a builder reads goes through here, so that the cache can watch it.

    Listed files are part of the cache key. Any other path that is looked at, found or not, is noted in `probed`
    and checked again at the next load.
    """

    def __init__(
        self,
        root: str,
        suffixes: tuple[str, ...],
        storage: Mapping[str, Any],
        cache_root: Path,
        columns: Columns | None = None,
    ) -> None:
        self.root, self.suffixes, self.storage = root, frozenset(suffixes), storage
        self.cache_root = cache_root
        self.scratch = cache_root / "polycorpus"
        self.listed: dict[str, File] = {}
        self.columns = columns
        self.others: list[str] = []  # the names of the files of other formats
        self.outputs: list[str] = []  # the names of the folders that polycorpus wrote, which are not read
        self.named: set[str] = set()  # the paths of those that options name
        self.links: dict[str, str] = {}  # a listed folder's other name, where that tells a split
        self.is_whole = False  # whether `root` was listed as a whole
        self.skips: list[Skip] = []
        self.probed: dict[str, str | None] = {}
        self._are_shards: dict[str, bool] = {}  # by series

    def add(self, location: str, *, any_suffix: bool = False, unpack: bool = False) -> list[File]:
        """List a file, a folder or an archive. Returns its files of the builder's formats, sorted by path.

        For a builder that reads them, a WebDataset shard is one file, unless `unpack`.
        """
        if posixpath.basename(location).startswith("._"):  # `Path.glob` and remote globs match them
            return []
        file = self._stat(location)
        found = [file] if file else sorted(self._walk(location), key=_PATH)
        stems = [archive_stem(each.path) for each in found]
        may_repeat = file is None and any(stems)
        folders = {path for each in found for path in self._folders(each.path)} if may_repeat else set()
        files = []
        for each, stem in zip(found, stems, strict=True):
            if stem is None:
                if each.suffix in self.suffixes or (file and any_suffix):
                    files.append(each)
                elif not file:
                    self.others.append(each.name)
            elif stem in folders:
                self.skips.append(Skip(each.name, "archive beside a folder of its name", "read the folder only", False))
            elif not unpack and self._is_shard(each):
                files.append(each)
            else:
                self.listed.pop(each.path, None)
                files += self._members(each, required=file is not None)
        columns = self.columns
        files = [f if f.suffix in _MEDIA or f.columns is columns else replace(f, columns=columns) for f in files]
        self.listed.update(zip(map(_PATH, files), files, strict=True))
        for index in ("_by_folded_path", "_bare_names"):
            self.__dict__.pop(index, None)
        return files

    def without_outputs(self, top: str, paths: list[str]) -> list[str]:
        """Return those of a glob's matches below `top` that polycorpus did not write."""
        outputs = OwnOutputs(top, self._entries, self._head)
        kept = [path for path in paths if not outputs.holds(path)]
        self.outputs += map(self.shown, outputs.folders)
        return kept

    def is_folder(self, location: str) -> bool:
        return filesystem(location, self.storage).isdir(location) if is_url(location) else os.path.isdir(location)

    def named_by_option(self, name: str, location: str) -> File:
        """The file that an option such as `genome=` names, relative to the working folder or else to the corpus."""
        for path in (absolute(location), *([] if is_url(location) else [join(self.root, location)])):
            if file := self._stat(path):
                self.listed[path] = file
                self.named.add(path)
                return file
        raise OptionError(f"{name}={location!r}: there is no such file.")

    def find(self, path: str) -> File | None:
        if file := self.listed.get(path):
            return file
        file = self._stat(path)
        if file or is_url(path) or not may_hold_credentials(path):  # layouts try parts of a URL as paths
            self.probed[path] = file.stamp if file else None
        return file

    def listed_like(self, path: str) -> File | None:
        """The one listed file that Windows or macOS would open for `path`."""
        return self._by_folded_path.get(fold(path))

    def has_name(self, reference: str) -> bool:
        """Whether any file of the corpus, in any folder, has the name that this path ends in."""
        return fold(posixpath.basename(reference.replace("\\", "/"))) in self._bare_names

    def resolve(self, reference: str, manifest: File, *, folders: tuple[str, ...] = ()) -> File:
        """The file that `manifest` names: in `folders`, the manifest's folder, then its parents up to the root."""
        candidates = self.candidates(reference, manifest, folders=folders)
        for path in candidates:
            if file := self.find(path):
                return file
        for path in candidates:
            if file := self.listed_like(path):
                return file
        raise BadRecord("missing file", "correct the path, or restore the file", self.shown(reference))

    def candidates(self, reference: str, manifest: File, *, folders: tuple[str, ...] = ()) -> list[str]:
        remote = is_url(manifest.path)
        reference = reference.strip().replace("\\", "/").removeprefix("file://")
        if is_url(reference):
            if remote and is_within(join(reference, "."), self.root):
                return [join(reference, ".")]
            raise BadRecord("URL not fetched", "only http(s) URLs can be, with allow_urls=True", reference)
        if _ABSOLUTE.match(reference):
            paths = [] if remote else [posixpath.normpath(reference)]
        else:
            paths = [join(folder, reference) for folder in self._folders(manifest.path)]
            paths = [path for path in paths if not remote or is_within(path, self.root)]
            paths[:0] = [path for folder in folders if is_within(path := join(folder, reference), folder)]
        if not paths:
            raise BadRecord("path outside a remote corpus", "a remote manifest cannot name it", self.shown(reference))
        return paths

    def shown(self, path: str) -> str:
        """A name for rows and reports, which never hold this machine's folders."""
        path = path.strip().replace("\\", "/")
        root = self.root
        if "://" in path:
            path, root = without_credentials(path), without_credentials(root)
        if is_within(path, root):
            return path[len(root) :].lstrip("/")
        return posixpath.basename(path) if _ABSOLUTE.match(path) or is_url(path) else path

    def stamp(self, path: str) -> str | None:
        """Return the stamp that a file has now, or None if there is no such file."""
        if not is_url(path):
            return local_stamp(path)
        file = self._stat(path)
        return None if file is None else file.stamp

    def take_probed(self) -> dict[str, str | None]:
        probed, self.probed = self.probed, {}
        return probed

    @cached_property
    def _by_folded_path(self) -> dict[str, File | None]:
        index: dict[str, File | None] = {}
        for path, file in self.listed.items():
            key = fold(path)
            index[key] = None if key in index else file
        return index

    @cached_property
    def _bare_names(self) -> set[str]:
        return {fold(posixpath.basename(name)) for name in (*self.listed, *self.others)}

    def _folders(self, path: str) -> Iterator[str]:
        yield (folder := posixpath.dirname(path))
        while folder != self.root and is_within(folder, self.root):
            yield (folder := posixpath.dirname(folder))

    def _is_shard(self, archive: File) -> bool:
        """The first of a series tells for all, since there may be thousands on a remote disk."""
        if SHARD_SUFFIX not in self.suffixes or (series := shard_series(archive)) is None:
            return False
        if series not in self._are_shards:
            try:
                self._are_shards[series] = is_shard(archive)
            except TransientError:
                raise
            except BadRecord:  # listing its members reports the damage
                return False
        return self._are_shards[series]

    def _members(self, archive: File, *, required: bool) -> list[File]:
        try:
            members = list_members(archive, self.scratch)
        except BadRecord as error:
            if required:
                raise error.at(posixpath.basename(archive.path)) from error
            self.skips.append(as_skip(error, archive.name))
            return []
        for skip in (each for each in members if isinstance(each, Skip)):
            if not any(map(_is_hidden, skip.source[len(archive.name) :].split("/"))):
                self.skips.append(replace(skip, fault=skip.fault and format_suffix(skip.source) in self.suffixes))
        files = []
        by_path = {each.path: each for each in members if isinstance(each, File)}
        # An archive of one folder stands for that folder.
        top = posixpath.dirname(os.path.commonprefix(list(by_path))) if required and by_path else archive.path
        outputs = OwnOutputs.among(top, by_path, lambda path, size: _member_head(by_path.get(path), size))
        for member in sorted(by_path.values(), key=_PATH):
            if any(map(_is_hidden, member.path[len(archive.path) :].split("/"))) or outputs.holds(member.path):
                continue
            if archive_stem(member.path) is not None:
                self.skips.append(Skip(member.name, "archive inside an archive", "unpack the outer one"))
            elif member.suffix in self.suffixes:
                files.append(member)
            else:
                self.others.append(member.name)
        self.outputs += map(self.shown, outputs.folders)
        return files

    def _entries(self, folder: str) -> list[str]:
        if not is_url(folder):
            return os.listdir(folder or "/")
        found = filesystem(folder, self.storage).ls(folder, detail=False)
        return [posixpath.basename(name.rstrip("/")) for name in found]

    def _head(self, path: str, size: int) -> bytes:
        with open_stored(path, self.storage) as stream:
            return stream.read(size)

    def _stat(self, path: str) -> File | None:
        if not is_url(path):
            return _local_file(self.shown(path), path)
        try:
            details = filesystem(path, self.storage).info(path)
        except FileNotFoundError:
            return None
        return self._remote_file(path, details) if details["type"] == "file" else None

    def _remote_file(self, url: str, details: Mapping[str, Any]) -> File:
        content = next((details[key] for key in _CONTENT_KEYS if details.get(key)), "")
        stamp = f"{details['size']}:{content}".replace("/", "-")
        return File(self.shown(url), url, details["size"] or 0, stamp, url, storage=self.storage)

    def _walk(self, top: str) -> Iterator[File]:
        return self._walk_remote(top) if is_url(top) else self._walk_local(top)

    def _walk_remote(self, top: str) -> Iterator[File]:
        remote, found = filesystem(top, self.storage), {}
        for name, details in remote.find(top, detail=True).items():
            inner = name.removeprefix(remote._strip_protocol(top).rstrip("/") + "/")
            if not any(map(_is_hidden, inner.split("/"))):
                found[f"{top}/{inner}"] = details
        outputs = OwnOutputs.among(top, found, self._head)
        yield from (self._remote_file(url, details) for url, details in found.items() if not outputs.holds(url))
        self.outputs += map(self.shown, outputs.folders)

    def _walk_local(self, top: str) -> Iterator[File]:
        outputs = OwnOutputs(top, self._entries, self._head)

        def unreadable(error: OSError) -> None:
            self.skips.append(Skip(self.shown(error.filename), "unreadable folder", str(error.strerror)))

        seen = dict.fromkeys({os.path.realpath(self.cache_root)} - {os.path.realpath(top)}, "")
        for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                if seen[real] and split_role(os.path.basename(folder)):
                    self.links[self.shown(seen[real])] = self.shown(folder)
                subfolders.clear()
                continue
            seen[real] = folder
            folder = Path(folder).as_posix().rstrip("/")
            ours = outputs.names_in(folder, subfolders + names)
            if ours is None:
                subfolders.clear()
                continue
            subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name) and name not in ours)
            prefix = self.shown(f"{folder}/-")[:-1]
            for name in names:
                if _is_hidden(name) or name in ours:
                    continue
                path = f"{folder}/{name}"
                shown = self.shown(path) if "\\" in name or name[-1].isspace() else prefix + name
                if not ((suffix := format_suffix(name)) in self.suffixes or archive_stem(name)):
                    self.others.append(shown)
                else:
                    file = _local_file(shown, path, None if suffix in _MEDIA else self.columns)
                    # A broken link is listed, so that whoever reads it reports it.
                    yield file or File(shown, path, 0, "broken", path + "/missing")
        self.outputs += map(self.shown, outputs.folders)


def _member_head(member: File | None, size: int) -> bytes:
    if member is None:
        return b""
    with member.open() as stream:
        return stream.read(size)


def _local_file(name: str, path: str, columns: Columns | None = None) -> File | None:
    status = local_status(path)
    return None if status is None else File(name, path, status[0], status[1], path, None, _LOCAL, columns)
