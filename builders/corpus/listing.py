"""The files of one corpus, and the one way each to find a named file, a sidecar and a side table."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any

from polycorpus.builders.corpus.file import File, filesystem, fold, is_url, stem
from polycorpus.builders.corpus.names import path_parts
from polycorpus.builders.corpus.paths import absolute, as_path, folders_up_to, is_absolute, is_within, join
from polycorpus.builders.corpus.resolving import Resolver
from polycorpus.builders.corpus.side_tables import ReadRows, SideTables
from polycorpus.builders.corpus.sidecars import OtherStems, pair_sidecars
from polycorpus.builders.corpus.stamps import local_stamp
from polycorpus.builders.corpus.walking import Walker, with_options
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.builders.formats.tables.rows import TableRow, with_path_columns
from polycorpus.credentials import may_hold_credentials, without_credentials
from polycorpus.errors import BadRecord, OptionError
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip

_PATH = attrgetter("path")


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
        self.split_lists: set[str] = set()  # the names of the files whose lists of media tell the splits
        self.links: dict[str, str] = {}  # a listed folder's other name, where that tells a split
        self.is_whole = False  # whether `root` was listed as a whole
        self.skips: list[Skip] = []
        self.probed: dict[str, str | None] = {}
        self._walker = Walker(self)
        self._start_afresh()

    def add(self, location: str, *, any_suffix: bool = False, unpack: bool = False) -> list[File]:
        """List a file, a folder or an archive, and return its files of the builder's formats, sorted by path.

        For a builder that reads them, a WebDataset shard is one file, unless `unpack`.
        """
        if posixpath.basename(location).startswith("._"):  # `Path.glob` and remote globs match them
            return []
        file = self._walker.stat(location)
        found = [file] if file else sorted(self._walker.walk(location), key=_PATH)
        stems = [archive_stem(each.path) for each in found]
        may_repeat = file is None and any(stems)
        folders = {path for each in found for path in folders_up_to(self.root, each.path)} if may_repeat else set()
        files = []
        for each, unpacked_name in zip(found, stems, strict=True):
            if unpacked_name is None:
                if each.suffix in self.suffixes or (file and any_suffix):
                    files.append(each)
                elif not file:
                    self.others.append(each.name)
            elif unpacked_name in folders:
                self.skips.append(Skip(each.name, "archive beside a folder of its name", "read the folder only", False))
            elif not unpack and self._walker.is_shard(each):
                files.append(each)
            else:
                self.listed.pop(each.path, None)
                files += self._walker.members(each, required=file is not None)
        files = [with_options(each, self.columns) for each in files]
        self.listed.update(zip(map(_PATH, files), files, strict=True))
        self._start_afresh()
        return files

    def without_outputs(self, top: str, paths: list[str]) -> list[str]:
        """Return those of a glob's matches below `top` that polycorpus did not write."""
        return self._walker.without_outputs(top, paths)

    def is_folder(self, location: str) -> bool:
        return filesystem(location, self.storage).isdir(location) if is_url(location) else os.path.isdir(location)

    def named_by_option(self, name: str, location: str) -> File:
        """Return the file that an option such as `genome=` names, from the working folder or else from the corpus."""
        paths = [absolute(location)]
        if not is_url(location):
            paths.append(join(self.root, location))
        for path in paths:
            file = self._walker.stat(path)
            if file:
                if self.columns is not None and self.columns.encoding:  # the other options are for the records
                    file = with_options(file, Columns(encoding=self.columns.encoding))
                self.listed[path] = file
                self.named.add(path)
                return file
        raise OptionError(f"{name}={location!r}: there is no such file.")

    def find(self, path: str) -> File | None:
        """Return the file at exactly this path, listed or not."""
        if path in self.listed:
            return self.listed[path]
        file = self._walker.stat(path)
        if file or is_url(path) or not may_hold_credentials(path):  # layouts try parts of a URL as paths
            self.probed[path] = file.stamp if file else None
        return with_options(file, self.columns) if file else None

    def resolve(
        self,
        reference: str,
        manifest: File,
        *,
        folders: Sequence[str] = (),
        suffixes: Sequence[str] = (),
        prefer_inside: bool = False,
        shared: bool = False,
    ) -> File:
        """Return the file that a manifest names.

        The path is tried in `folders`, in the manifest's folder and in its parents up to the root, also as if archives
        had been unpacked, and then in any letter case. Failing that, the file is the one in the corpus whose path ends
        in most of the reference, unless another record may mean that file.

        Args:
            reference: The path, as the manifest has it.
            manifest: The file that holds the reference.
            folders: Where to look first.
            suffixes: Those to try, in order, if the reference ends in none of them.
            prefer_inside: Where the path leads out of the manifest's folder, take a copy inside it, if there is one.
            shared: The table only describes files, so other tables may name the same ones.

        Raises:
            MissingFile: No file fits.
            AmbiguousFile: Several files fit equally well.
            BadRecord: The reference is a URL, or leads out of a remote corpus.
        """
        return self._resolver.resolve(
            reference, manifest, folders, suffixes, prefer_inside=prefer_inside, shared=shared
        )

    def ending_in(self, ending: str, manifest: File, *, folders: Sequence[str] = ()) -> list[File]:
        """Return the listed files whose paths end in all of `ending`. Of several, it prefers as `resolve` does."""
        match = self._resolver.names.best(as_path(ending), manifest, folders)
        return match.files if match.parts == len(path_parts(as_path(ending))) else []

    def sidecars(
        self,
        media: Sequence[File],
        endings: Sequence[str],
        *,
        among: Iterable[File] | None = None,
        media_stems: OtherStems | None = None,
        sidecar_stems: OtherStems | None = None,
        folder_key: Callable[[str], str] | None = None,
    ) -> dict[File, list[File]]:
        """Return the sidecars of each media file that has any, in the order of `endings`. Call it once for all media.

        `a.txt` and `a.wav.txt` belong to `a.wav`. Another letter case or form of accents counts where no file has the
        exact name and only one fits.

        Args:
            media: The files to pair. The disk is asked about those that are not listed.
            endings: What follows the media file's name, in lower case, such as ".txt" or "_lyrics.txt".
            among: The files that may be sidecars. By default, all that are listed.
            media_stems: Gives further paths, without a suffix, that a media file goes by.
            sidecar_stems: Gives further paths, without a suffix, that a sidecar's media may have.
            folder_key: Maps a path to what it shares with its partner, where each format has a folder of its own.
        """
        candidates = list(self.listed.values() if among is None else among)
        for file in media:
            if file.path not in self.listed:
                candidates += filter(None, (self.find(stem(file.path) + ending) for ending in endings))
        return pair_sidecars(media, dict.fromkeys(candidates), endings, media_stems, sidecar_stems, folder_key)

    def side_tables(
        self,
        media: Sequence[File],
        key_columns: Sequence[str],
        tables: Iterable[File],
        *,
        by_name: bool = True,
        read: ReadRows | None = None,
    ) -> SideTables:
        """Return what tables say about loose media files, which are the records themselves.

        Args:
            media: The files.
            key_columns: The columns that may name a file, by its path, its name or its name without a suffix.
            tables: The tables to try. One without a key column is noted in the result's `unread`.
            by_name: Whether a table's name, such as test.csv, tells the split of its files.
            read: Reads a table's rows, in place of `read_table(table, ..., by_path=False)`.
        """
        found = SideTables(self, media, key_columns, by_name=by_name)
        for table in tables:
            found.add_table(table, read)
        return found

    def path_row(self, file: File, row: TableRow | None = None) -> TableRow:
        """Return a loose file's row, or an empty one, with the columns of `path_pattern=`.

        Raises:
            BadRecord: The file's path does not match the pattern.
        """
        return with_path_columns(row or TableRow(file.name, {}), file.name, self.columns)

    @property
    def path_columns(self) -> list[str]:
        """The keys of the columns that `path_pattern=` makes."""
        if self.columns is None or self.columns.pattern is None:
            return []
        return list(self.columns.spelling(tuple(self.columns.pattern.names)))

    @cached_property
    def media_suffixes(self) -> tuple[str, ...]:
        """The suffixes of the media that the builder reads."""
        return tuple(suffix for suffix in MEDIA_SUFFIXES if suffix in self.suffixes and suffix not in (".srt", ".vtt"))

    def candidates(self, reference: str, manifest: File, *, folders: Sequence[str] = ()) -> list[str]:
        """Return the paths that `resolve` tries first."""
        return self._resolver.candidates(as_path(reference), manifest, folders)

    def has_name(self, reference: str) -> bool:
        """Return whether any file of the corpus, in any folder, has the name that this path ends in."""
        name = fold(posixpath.basename(as_path(reference)))
        return name in self._resolver.names or name in self._resolver.other_names

    def shown(self, path: str) -> str:
        """Return a name for rows and reports, which never hold this machine's folders."""
        path = path.strip().replace("\\", "/")
        root = self.root
        if "://" in path:
            path, root = without_credentials(path), without_credentials(root)
        if is_within(path, root):
            return path[len(root) :].lstrip("/")
        return posixpath.basename(path) if is_absolute(path) or is_url(path) else path

    def stamp(self, path: str) -> str | None:
        """Return the stamp that a file has now, or None if there is no such file."""
        if not is_url(path):
            return local_stamp(path)
        file = self._walker.stat(path)
        return None if file is None else file.stamp

    def take_probed(self) -> dict[str, str | None]:
        probed, self.probed = self.probed, {}
        return probed

    def __getstate__(self) -> dict[str, Any]:
        """The indexes are made again where they are needed."""
        return vars(self) | {"_resolver": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_afresh()

    def _start_afresh(self) -> None:
        """Forget the indexes of the listing, and let its tables find their media through this corpus."""
        self._resolver = Resolver(self)
        if self.columns is not None and self.columns.pattern is not None and self.media_suffixes:
            self.columns.media_name = self._media_name

    def _media_name(self, reference: str, table: File) -> str | None:
        """Return the name of the media file that a cell names, for `path_pattern=`. None for a URL or other text."""
        try:
            return self.resolve(reference, table, suffixes=self.media_suffixes).name
        except BadRecord:
            is_path = reference.strip().lower().endswith(self.media_suffixes) and not is_url(reference)
            return self.shown(reference) if is_path else None
