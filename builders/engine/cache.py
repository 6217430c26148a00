"""Which build a load is served, and when a new one is made.

    polycorpus_<kind>/<key>/0.0.0/<number>/   a build; the key covers the options, and the files' names and sizes
    polycorpus_<kind>/<key>.lock              held while a load chooses or builds
    polycorpus_<kind>/latest/<request>        the build that these arguments last got, whatever the files were

A load is served the newest of a key's builds that is intact and whose files still have the same content. A stale one
is never overwritten, since a running job may still be reading it. Without the Hub, `latest` alone says what to serve.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import datasets
from filelock import FileLock, Timeout
from huggingface_hub import is_offline_mode

import polycorpus
from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.engine.contents import Contents
from polycorpus.builders.engine.convert import Job
from polycorpus.builders.engine.reads import CHANGED, Reads, Stamps, local_stamps, outside
from polycorpus.builders.engine.request import Request
from polycorpus.errors import CorpusError
from polycorpus.hub.outside import OUTSIDE_FILE
from polycorpus.seal import is_intact, read_checked, sealed_checksums, write_checked, write_manifest

_LATEST = "latest"


class Cache:
    """One load's view of the builds of its kind, which are in `folder`."""

    def __init__(self, folder: Path, request: Request) -> None:
        self.folder = folder
        self.request = request
        self.reads = Reads()  # a build fills it
        self.pointer = folder / _LATEST / request.name()
        self.is_offline = request.uses_hub() and (is_offline_mode() or datasets.config.HF_HUB_OFFLINE)
        self.chosen = self._last_served() if self.is_offline else None

    def offline_build(self) -> dict[str, Any] | None:
        """Return the arguments that lead a `DatasetBuilder` to the last build, if nothing can be listed offline."""
        if not (self.is_offline and self.chosen):
            return None
        info = datasets.DatasetInfo.from_directory(str(self.chosen))
        return {"config_id": self.chosen.parents[1].name, "hash": self.chosen.name, "info": info}

    def require_files(self) -> None:
        """Raise if the corpus is on the Hub, and that is offline."""
        if self.is_offline:
            raise self._needs_hub("it can be neither built anew nor streamed")

    def choose(self, builds: Path, files: Corpus) -> Path:
        """Return the build to serve, among those of one key; or else a folder that does not exist."""
        self.builds = builds
        self.files = files
        self.contents = Contents(files)
        self.chosen = None
        for build in _newest_first(builds):
            with suppress(FileNotFoundError):  # no lock is held yet
                if is_intact(build) and self.contents.match(build):
                    self.reads, self.chosen = Reads.load(build), build
                    return build
        return _after(_newest(builds), builds)

    def prepare(self, build: Callable[[Path], None], job: Callable[[], Job], *, force: bool) -> Path:
        """Return the folder to serve, after building it if need be. `build` replaces a folder's content."""
        if self.is_offline and self.chosen and not force:
            return self.chosen
        self.require_files()
        self.builds.mkdir(parents=True, exist_ok=True)
        with _lock(self.builds.parent):
            earlier = self.chosen
            if not (earlier and earlier.is_dir()):  # another process may have built it, or pruned it, since
                self.choose(self.builds, self.files)
            served = self.chosen
            if served is None or force:
                served = self._build(build, served)
            elif served == earlier and self.reads.failures and not self.reads.still_fail(job()):
                served = self._build(build, None)
            self._point_to(served)
        self.chosen = served
        return served

    def _needs_hub(self, problem: str) -> CorpusError:
        return CorpusError(f"{self.request} needs the Hub, and in offline mode {problem}. Unset HF_HUB_OFFLINE.")

    def _build(self, build: Callable[[Path], None], replaced: Path | None) -> Path:
        newest = _newest(self.builds)
        folder = replaced or _after(newest, self.builds)
        if newest and not is_intact(newest):
            _remove(newest)
        self.reads = Reads()
        try:
            build(folder)
        except CorpusError:
            self._check_unchanged({})  # a half-saved manifest may be the true cause
            raise
        try:
            self.contents.save_hashes(folder, self.reads, self.request.options)
            stamps = self._check_unchanged(self.reads.files)
        except CorpusError:
            _remove(folder)
            raise
        read = (path for path, stamp in stamps.items() if stamp)
        (folder / OUTSIDE_FILE).write_text(json.dumps(outside(read, self.request.folders(self.files))))
        write_manifest(folder)
        if newest and newest != folder and sealed_checksums(newest) == sealed_checksums(folder):
            _remove(folder)
            folder = newest
        self.contents.save_stamps(folder, self.reads)
        return folder

    def _check_unchanged(self, probed: Stamps) -> Stamps:
        """Raise if a file changed during the build, and return the stamps of the local files."""
        stamps = local_stamps(self.files, probed)
        changed = [path for path, stamp in probed.items() if stamp == CHANGED and is_url(path)]
        differing = (path for path, stamp in stamps.items() if stamp and self.files.stamp(path) != stamp)
        changed += filter(os.path.exists, differing)  # one that has gone has no second version, and is a skip
        changed = list(dict.fromkeys(changed + self.request.changed_remotely(self.files)))
        if changed:
            more = f" and {len(changed) - 1} more files" if changed[1:] else ""
            raise CorpusError(
                f"{self.files.shown(changed[0]) or os.path.basename(changed[0])}{more} changed during the build, so "
                "its rows could mix two versions, and were not kept. Load again when nothing is writing there: what "
                "was encoded or downloaded so far is kept."
            )
        return stamps

    def _point_to(self, build: Path) -> None:
        pointer = {"build": build.relative_to(self.folder).as_posix(), "version": polycorpus.__version__}
        if read_checked(self.pointer) != pointer:
            self.pointer.parent.mkdir(exist_ok=True)
            write_checked(self.pointer, pointer)

    def _last_served(self) -> Path:
        """Return the build that these arguments last got. Only its files on this machine can be checked."""
        pointer = read_checked(self.pointer)
        if not pointer or pointer["version"] != polycorpus.__version__:
            raise self._needs_hub("only an earlier load with the same arguments can be repeated")
        build = self.folder / pointer["build"]
        if not is_intact(build):
            raise self._needs_hub("its cached build, which is damaged or gone, cannot be made anew")
        if not Contents(self.request.local_files()).match_offline(build):
            raise self._needs_hub("it cannot be built anew, though its files on this machine have changed")
        return build


def prune(folder: Path) -> None:
    """Remove the builds of one kind that no load would be served: superseded, damaged or abandoned."""
    for key in [path for path in folder.iterdir() if path.is_dir() and path.name != _LATEST]:
        with suppress(Timeout), _lock(key, timeout=0):
            wanted = set(_pointed_to(folder, key))
            for build in [path for path in key.glob("*/*") if path.is_dir()]:
                if build not in wanted or not is_intact(build):
                    with FileLock(f"{build.with_suffix('')}_builder.lock", timeout=0):  # that of `datasets`
                        _remove(build)
            if not any(path.is_dir() for path in key.glob("*/*")):
                _remove(key)


def _pointed_to(folder: Path, key: Path) -> Iterator[Path]:
    for pointer in filter(None, map(read_checked, folder.glob(f"{_LATEST}/*"))):
        build = folder / pointer["build"]
        if key in build.parents:
            yield build


def _lock(key: Path, timeout: float = -1) -> FileLock:
    return FileLock(f"{key}.lock", timeout=timeout)


def _newest_first(builds: Path) -> list[Path]:
    numbered = (path for path in builds.glob("*") if path.name.isdecimal())
    return sorted(numbered, key=lambda path: int(path.name), reverse=True)


def _newest(builds: Path) -> Path | None:
    return next(iter(_newest_first(builds)), None)


def _after(newest: Path | None, builds: Path) -> Path:
    """Return the folder for the next build."""
    return builds / str(int(newest.name) + 1 if newest else 0)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # what stays behind is not intact, and so is never served
