"""The content of the files that a build was made from, and whether it is still the same.

    hashes.json   each file's hash; sealed with the rows
    stamps.json   the stamp that each local file had when it last matched its hash
    quick.json    a digest of the listed files' stamps, and the stamps of the others: all that most loads read

A file has its stamp in place of a hash if it is remote, unreadable or too costly to hash, and None if it was missing.
No URL is stored with its credentials.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from datasets.utils import tqdm

from polycorpus.builders.corpus.file import format_suffix, is_url
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import is_within
from polycorpus.builders.corpus.stamps import content_hash, stamped_size
from polycorpus.builders.engine.reads import Reads, Stamps, local_stamps
from polycorpus.builders.options import Options
from polycorpus.credentials import without_credentials
from polycorpus.digest import digest_texts
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.seal import read_checked, write_checked

_HASHES, _STAMPS, _QUICK = "hashes.json", "stamps.json", "quick.json"
_SPARE_BYTES = 2**28  # hashed of the files that a build of part of a corpus may not need
_OPENING_BYTES = 2**15  # what opening a file costs, counted as bytes


class Contents:
    """One load's view of the files. It hashes each at most once, however many builds it is compared with."""

    def __init__(self, files: Corpus) -> None:
        self.files = files
        self._hashes: dict[tuple[str, str], str | None] = {}
        self._urls = {without_credentials(url): url for url in (files.root, *files.probed) if is_url(url)}

    def match(self, build: Path) -> bool:
        """Return whether the build's files still hold what they held. Their new stamps are saved if they do."""
        quick = read_checked(build / _QUICK)
        if quick and quick["listed"] == self._listed_digest and self._have_stamps(quick["probed"]):
            return True
        listed = local_stamps(self.files, {})
        stamps = self._matching_stamps(build, _saved_hashes(build), listed)
        if stamps is None:
            return False
        with suppress(OSError):  # which only costs the next load the same time
            self._save_stamps(build, stamps, listed)
        return True

    def match_offline(self, build: Path) -> bool:
        """Return whether the build's files on this machine still hold what they held."""
        hashes = {path: each for path, each in _saved_hashes(build).items() if not is_url(path)}
        return self._matching_stamps(build, hashes, local_stamps(self.files, {})) is not None

    def _matching_stamps(self, build: Path, hashes: Stamps, listed: Stamps) -> Stamps | None:
        """Return the stamps that the files have now, or None if the content of any differs from its hash."""
        if not listed.keys() <= hashes.keys():
            return None
        earlier = read_checked(build / _STAMPS) or {}
        stamps = {path: listed[path] if path in listed else self._stamp(path) for path in hashes}
        moved = [path for path, stamp in stamps.items() if stamp not in (hashes[path], earlier.get(path, ""))]
        if any(stamps[path] is None or hashes[path] is None or is_url(path) for path in moved):
            return None
        if any(self._hash(path, stamps[path]) != hashes[path] for path in _progress(moved)):
            return None
        is_steady = self._have_stamps({path: stamps[path] for path in moved})  # none was written while it was hashed
        return stamps if is_steady else None

    def save_hashes(self, build: Path, reads: Reads, options: Options) -> None:
        """Hash the files of a new build. The caller then checks that their stamps have not moved."""
        stamps = local_stamps(self.files, reads.files)
        hashes = _remote(reads.files) | stamps
        unhashed = {}
        for path, stamp in stamps.items():
            seen_stamp, seen_hash = reads.seen.get(path, (None, None))
            if seen_hash and seen_stamp == stamp:
                hashes[path] = seen_hash
            elif stamp and stamp[0].isdigit():
                unhashed[path] = stamp
        for path in _progress(_worth_hashing(unhashed, reads, options)):
            hashes[path] = self._hash(path, unhashed[path]) or unhashed[path]
        (build / _HASHES).write_text(json.dumps(hashes, sort_keys=True))

    def save_stamps(self, build: Path, reads: Reads) -> None:
        """Save the stamps of a new build's files, which spare later loads the hashing."""
        stamps = _remote(reads.files) | local_stamps(self.files, reads.files)
        self._save_stamps(build, stamps, local_stamps(self.files, {}))

    def _save_stamps(self, build: Path, stamps: Stamps, listed: Stamps) -> None:
        probed = {path: stamp for path, stamp in stamps.items() if path not in listed}
        write_checked(build / _STAMPS, stamps)
        write_checked(build / _QUICK, {"listed": self._listed_digest, "probed": probed})

    @cached_property
    def _listed_digest(self) -> str:
        return digest_texts([file.stamp for file in self.files.listed.values()])

    def _have_stamps(self, stamps: Mapping[str, str | None]) -> bool:
        return all(self._stamp(path) == stamp for path, stamp in stamps.items())

    def _stamp(self, path: str) -> str | None:
        if is_url(path):
            known = next((shown for shown in self._urls if is_within(path, shown)), None)
            if known is not None:  # put the credentials back
                path = self._urls[known] + path[len(known) :]
        return self.files.stamp(path)

    def _hash(self, path: str, stamp: str | None) -> str | None:
        if stamp is None:
            return None
        if (path, stamp) not in self._hashes:
            self._hashes[path, stamp] = content_hash(path, stamp, self.files.scratch)
        return self._hashes[path, stamp]


def _saved_hashes(build: Path) -> Stamps:
    return dict(json.loads((build / _HASHES).read_bytes()))


def _remote(probed: Stamps) -> Stamps:
    return {without_credentials(path): stamp for path, stamp in probed.items() if is_url(path)}


def _worth_hashing(stamps: dict[str, str], reads: Reads, options: Options) -> list[str]:
    """Return the paths to hash: all, unless that would cost a build of part of the corpus far more than its rows."""
    if options.limit:
        spare = set(stamps)
    elif options.where:
        spare = {path for path in stamps if path not in reads.seen and format_suffix(path) in MEDIA_SUFFIXES}
    else:
        return list(stamps)
    chosen = [path for path in stamps if path not in spare]
    room = _SPARE_BYTES
    for size, path in sorted((stamped_size(stamps[path]), path) for path in spare):
        room -= size + _OPENING_BYTES
        if room < 0:
            break
        chosen.append(path)
    return chosen


def _progress(paths: list[str]) -> Iterable[str]:
    return tqdm(paths, desc="Checking files", unit=" files", delay=1) if paths else paths
