"""WebDataset shards: numbered tar archives in which the files of each sample lie together. They are never unpacked."""

import io
import posixpath
import re
import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, islice
from typing import IO

from polycorpus.builders.corpus.file import File, format_suffix, stem
from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.formats.archives.tars import read_tar
from polycorpus.builders.formats.streams import BLOCK
from polycorpus.errors import BadRecord, TransientError
from polycorpus.evaluation import split_role
from polycorpus.media.suffixes import MEDIA_SUFFIXES
from polycorpus.reports import Skip

SHARD_SUFFIX = ".tar"  # among a builder's suffixes, it says that the builder reads shards
MAX_SAMPLE_BYTES = 2**30
_NUMBERED = re.compile(r"\d\.tar(\.\w+)?$", re.IGNORECASE)
_NO_SAMPLE = re.compile(r"(^|/)(\.[^/]|__[^/]*__(/|$)|__MACOSX/)")
_SAMPLES_TRIED = 3

_Entry = tuple[str, tarfile.TarInfo, IO[bytes] | None]


@dataclass(slots=True, unsafe_hash=True)
class HeldFile(File):
    """A member of a shard, in memory."""

    content: bytes = field(default=b"", compare=False, repr=False)

    def _open_member(self) -> IO[bytes]:
        return io.BytesIO(self.content)


def sample_key(name: str) -> str:
    """Return what a sample's files share: their name up to its first dot.

    >>> sample_key("v1.0/cat.left.jpg")
    'v1.0/cat'
    """
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.partition(".")[0])


def shard_series(archive: File) -> str | None:
    """Return what the shards of one series have in common; None where the name is not that of a shard."""
    is_named = archive.suffix == SHARD_SUFFIX and _NUMBERED.search(archive.path)
    return re.sub(r"\d+", "0", archive.path) if is_named else None


def is_shard(archive: File) -> bool:
    """Return whether it begins with samples of media and JSON or text. Raises `BadRecord` if it is damaged."""
    with archive.open() as stream, closing(_entries(archive, stream)) as entries:
        names = islice((name for name, _, _ in entries), 100)
        samples = [[*files] for _, files in islice(groupby(names, sample_key), _SAMPLES_TRIED)]
    suffixes = [set(map(format_suffix, files)) for files in samples]
    in_split_folder = any(split_role(folder) for files in samples for folder in files[0].split("/")[:-1])
    whole = [each for each in suffixes if each & {".json", ".txt"} and each.intersection(MEDIA_SUFFIXES)]
    return 2 * len(whole) > len(samples) and not in_split_folder and not any(map(_are_several, samples))


def _are_several(names: list[str]) -> bool:
    """Return whether files of one key are samples with a dot in their names, such as `cat.1.jpg` with `cat.1.txt`."""
    media = {stem(name) for name in names if format_suffix(name) in MEDIA_SUFFIXES}
    return len(media & {stem(name) for name in names if format_suffix(name) in (".json", ".txt")}) > 1


def read_shard(shard: File) -> Iterator[list[File] | Skip]:
    """Yield the files of each sample, in one pass. After damage, a `Skip` stands for the rest of the shard."""
    try:
        with shard.open_decompressed(), shard.open() as stream:  # the first compares a compressed shard's checksum
            for _, entries in groupby(_entries(shard, stream), lambda entry: sample_key(entry[0])):
                yield _sample(shard, entries)
    except TransientError:
        raise
    except BadRecord as error:
        yield as_skip(error, posixpath.basename(shard.path))


def _entries(shard: File, stream: IO[bytes]) -> Generator[_Entry, None, None]:
    """Yield the name, the header and the content of each member that belongs to a sample."""
    try:
        for entry, content in read_tar(shard, stream):
            name = posixpath.normpath("/" + entry.name).lstrip("/")
            if not entry.isdir() and not _NO_SAMPLE.search(name):
                yield name, entry, content
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
        raise _damaged(error) from error


def _sample(shard: File, entries: Iterator[_Entry]) -> list[File] | Skip:
    files: dict[str, File] = {}
    room = MAX_SAMPLE_BYTES
    for name, entry, content in entries:
        shown = posixpath.join(shard.name, name)
        if content is None:
            return Skip(shown, "archive member that is not a file", "pack the files themselves (tar --dereference)")
        if name in files:
            return Skip(shown, "name repeated in the archive", "each sample of a shard needs a name of its own")
        room -= entry.size + tarfile.BLOCKSIZE
        if room < 0:
            return Skip(shown, "sample too large", f"over the limit of {MAX_SAMPLE_BYTES:,} bytes; unpack the shard")
        try:
            held = b"".join(iter(partial(content.read, BLOCK), b""))
        except tarfile.TarError as error:
            raise _damaged(error) from error
        path, stamp = f"{shard.path}/{name}", f"{shard.stamp}/{entry.offset}"
        files[name] = HeldFile(shown, path, entry.size, stamp, "", name, columns=shard.columns, content=held)
    if _are_several(list(files)):
        detail = "a dot ends a sample's name, so these are taken for one; rename them, or unpack the shard"
        return Skip(next(iter(files.values())).name, "several samples of one name", detail)
    return list(files.values())


def _damaged(error: Exception) -> BadRecord:
    return BadRecord("unreadable archive", f"damaged or cut off ({error}), so the rest is not read; copy it again")
