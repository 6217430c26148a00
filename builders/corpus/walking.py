"""Walking the folders and archives of a corpus, on disk or remote."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polycorpus.builders.corpus.file import File, filesystem, format_suffix, is_url, open_stored
from polycorpus.builders.corpus.own_outputs import OwnOutputs
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.corpus.stamps import local_status
from polycorpus.builders.formats.archives import archive_stem, list_members
from polycorpus.builders.formats.archives.shards import SHARD_SUFFIX, is_shard, shard_series
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import split_role
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip

if TYPE_CHECKING:
    from polycorpus.builders.corpus.listing import Corpus

_PATH = attrgetter("path")
_MEDIA = frozenset(MEDIA_SUFFIXES) - {".srt", ".vtt"}  # subtitles are text, which `encoding=` applies to
_LOCAL: Mapping[str, Any] = {}  # the storage options that every local file shares
_CONTENT_KEYS = ("blob_id", "ETag", "etag", "md5Hash", "mtime", "LastModified", "updated", "created")


def with_options(file: File, columns: Columns | None) -> File:
    """Return the file with the options for reading it. Media needs none."""
    if file.suffix in _MEDIA or file.columns is columns:
        return file
    return replace(file, columns=columns)


class Walker:
    """Finds files, and notes in the corpus what it passes over: other formats, our own outputs and faults."""

    def __init__(self, corpus: "Corpus") -> None:
        self.corpus = corpus
        self._are_shards: dict[str, bool] = {}  # by series

    def without_outputs(self, top: str, paths: list[str]) -> list[str]:
        outputs = OwnOutputs(top, self._entries, self._head)
        kept = [path for path in paths if not outputs.holds(path)]
        self.corpus.outputs += map(self.corpus.shown, outputs.folders)
        return kept

    def is_shard(self, archive: File) -> bool:
        """Return whether it is a WebDataset shard. The first of a series tells for all, as there may be thousands."""
        series = shard_series(archive)
        if SHARD_SUFFIX not in self.corpus.suffixes or series is None:
            return False
        if series not in self._are_shards:
            try:
                self._are_shards[series] = is_shard(archive)
            except TransientError:
                raise
            except BadRecord:  # listing its members reports the damage
                return False
        return self._are_shards[series]

    def members(self, archive: File, *, required: bool) -> list[File]:
        """Return an archive's files of the builder's formats. Damage is an error only if it is `required`."""
        try:
            members = list_members(archive, self.corpus.scratch)
        except BadRecord as error:
            if required:
                raise error.at(posixpath.basename(archive.path)) from error
            self.corpus.skips.append(as_skip(error, archive.name))
            return []
        for skip in (each for each in members if isinstance(each, Skip)):
            if not any(map(_is_hidden, skip.source[len(archive.name) :].split("/"))):
                self.corpus.skips.append(
                    replace(skip, fault=skip.fault and format_suffix(skip.source) in self.corpus.suffixes)
                )
        files = []
        by_path = {each.path: each for each in members if isinstance(each, File)}
        # An archive of one folder stands for that folder.
        top = posixpath.dirname(os.path.commonprefix(list(by_path))) if required and by_path else archive.path
        outputs = OwnOutputs.among(top, by_path, lambda path, size: _member_head(by_path.get(path), size))
        for member in sorted(by_path.values(), key=_PATH):
            if any(map(_is_hidden, member.path[len(archive.path) :].split("/"))) or outputs.holds(member.path):
                continue
            if archive_stem(member.path) is not None:
                self.corpus.skips.append(Skip(member.name, "archive inside an archive", "unpack the outer one"))
            elif member.suffix in self.corpus.suffixes:
                files.append(member)
            else:
                self.corpus.others.append(member.name)
        self.corpus.outputs += map(self.corpus.shown, outputs.folders)
        return files

    def _entries(self, folder: str) -> list[str]:
        if not is_url(folder):
            return os.listdir(folder or "/")
        found = filesystem(folder, self.corpus.storage).ls(folder, detail=False)
        return [posixpath.basename(name.rstrip("/")) for name in found]

    def _head(self, path: str, size: int) -> bytes:
        with open_stored(path, self.corpus.storage) as stream:
            return stream.read(size)

    def stat(self, path: str) -> File | None:
        if not is_url(path):
            return _local_file(self.corpus.shown(path), path)
        try:
            details = filesystem(path, self.corpus.storage).info(path)
        except FileNotFoundError:
            return None
        return self._remote_file(path, details) if details["type"] == "file" else None

    def _remote_file(self, url: str, details: Mapping[str, Any]) -> File:
        content = next((details[key] for key in _CONTENT_KEYS if details.get(key)), "")
        stamp = f"{details['size']}:{content}".replace("/", "-")
        return File(self.corpus.shown(url), url, details["size"] or 0, stamp, url, storage=self.corpus.storage)

    def walk(self, top: str) -> Iterator[File]:
        return self._walk_remote(top) if is_url(top) else self._walk_local(top)

    def _walk_remote(self, top: str) -> Iterator[File]:
        remote, found = filesystem(top, self.corpus.storage), {}
        for name, details in remote.find(top, detail=True).items():
            inner = name.removeprefix(remote._strip_protocol(top).rstrip("/") + "/")
            if not any(map(_is_hidden, inner.split("/"))):
                found[f"{top}/{inner}"] = details
        outputs = OwnOutputs.among(top, found, self._head)
        yield from (self._remote_file(url, details) for url, details in found.items() if not outputs.holds(url))
        self.corpus.outputs += map(self.corpus.shown, outputs.folders)

    def _walk_local(self, top: str) -> Iterator[File]:
        outputs = OwnOutputs(top, self._entries, self._head)

        def unreadable(error: OSError) -> None:
            self.corpus.skips.append(Skip(self.corpus.shown(error.filename), "unreadable folder", str(error.strerror)))

        seen = dict.fromkeys({os.path.realpath(self.corpus.cache_root)} - {os.path.realpath(top)}, "")
        for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
            real = os.path.realpath(folder)
            if real in seen:
                if seen[real] and split_role(os.path.basename(folder)):
                    self.corpus.links[self.corpus.shown(seen[real])] = self.corpus.shown(folder)
                subfolders.clear()
                continue
            seen[real] = folder
            folder = Path(folder).as_posix().rstrip("/")
            ours = outputs.names_in(folder, subfolders + names)
            if ours is None:
                subfolders.clear()
                continue
            subfolders[:] = sorted(name for name in subfolders if not _is_hidden(name) and name not in ours)
            prefix = self.corpus.shown(f"{folder}/-")[:-1]
            for name in names:
                if _is_hidden(name) or name in ours:
                    continue
                path = f"{folder}/{name}"
                shown = self.corpus.shown(path) if "\\" in name or name[-1].isspace() else prefix + name
                suffix = format_suffix(name)
                if not (suffix in self.corpus.suffixes or archive_stem(name)):
                    self.corpus.others.append(shown)
                else:
                    file = _local_file(shown, path, None if suffix in _MEDIA else self.corpus.columns)
                    # A broken link is listed, so that whoever reads it reports it.
                    yield file or File(shown, path, 0, "broken", path + "/missing")
        self.corpus.outputs += map(self.corpus.shown, outputs.folders)


def _member_head(member: File | None, size: int) -> bytes:
    if member is None:
        return b""
    with member.open() as stream:
        return stream.read(size)


def _local_file(name: str, path: str, columns: Columns | None = None) -> File | None:
    status = local_status(path)
    return None if status is None else File(name, path, status[0], status[1], path, None, _LOCAL, columns)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
