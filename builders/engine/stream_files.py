"""Noticing that a manifest has changed under a stream, whose rows would then come from two versions of the corpus."""

from collections.abc import Iterable

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.stamps import content_hash, local_stamp, without_inode
from polycorpus.builders.engine.plan import SplitAssignment, SplitPlan
from polycorpus.errors import CorpusError
from polycorpus.media.suffixes import MEDIA_SUFFIXES

_HASHED_BYTES = 2**25  # in all, so that the first row does not wait
_HASHED_FILES = 256
_FILES_A_SOURCE = 16  # more are its records' own files, each of which is read whole and once


class StreamFiles:
    """The local files that a stream's sources are read from. The smaller ones are hashed, and survive a `touch`."""

    def __init__(self, files: Corpus, plan: SplitPlan) -> None:
        self._scratch = files.scratch
        tables = {file.name: file for file in files.listed.values() if file.suffix not in MEDIA_SUFFIXES}
        self._by_source: dict[tuple[str, int], list[File]] = {}
        for given, sources in plan.sources.items():
            for number, source in enumerate(sources):
                own = [tables.get(source.name), *(source.files if len(source.files) <= _FILES_A_SOURCE else ())]
                self._by_source[given, number] = [file for file in own if file and _is_plain(file)]
        watched = {file.path: file for each in self._by_source.values() for file in each}
        self._stamps = {path: file.stamp for path, file in watched.items()}
        self._hashes: dict[str, str | None] = {}
        room = _HASHED_BYTES
        for file in sorted(watched.values(), key=lambda file: file.size)[:_HASHED_FILES]:
            room -= file.size
            if room <= 0:
                break
            found = content_hash(file.path, file.stamp, self._scratch)
            self._hashes[file.path] = found if local_stamp(file.path) == file.stamp else None

    def check(self, chunk: Iterable[SplitAssignment]) -> None:
        """Raise if a file that these records were read from is not what it was when the stream was loaded."""
        for source in {(placed.given_split, placed.source_number) for placed in chunk}:
            for file in self._by_source.get(source, ()):
                if self._has_changed(file.path):
                    raise CorpusError(
                        f"{file.name} changed after the stream was loaded, so its rows could mix two versions. "
                        "Call load_dataset again."
                    )

    def _has_changed(self, path: str) -> bool:
        stamp = local_stamp(path)
        if stamp is None or without_inode(stamp) == without_inode(self._stamps[path]):
            return False  # one that has gone has no second version
        if not self._hashes.get(path) or content_hash(path, stamp, self._scratch) != self._hashes[path]:
            return True
        self._stamps[path] = stamp
        return False


def _is_plain(file: File) -> bool:
    return file.local_path == file.path
