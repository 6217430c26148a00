"""One input file, wherever it is: on disk, in a zip archive or behind a URL."""

import codecs
import io
import os
import posixpath
import re
import struct
import unicodedata
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import IO, Any

import fsspec
import pyarrow as pa
from huggingface_hub.utils import httpx

from polycorpus.builders.corpus.stamps import note_read
from polycorpus.builders.formats.compression import COMPRESSIONS, DAMAGE, decompressed
from polycorpus.builders.formats.kept_content import START_BYTES, WHOLE_BYTES, Replay
from polycorpus.builders.formats.streams import MAX_EXPANSION, Reopened, allowed_bytes, drain, read_line
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.errors import BadRecord, TransientError
from polycorpus.media.read_errors import passing_cause, read_failure
from polycorpus.store import is_disk_full

MAX_FILE_BYTES = 2**31 - 2**20  # for files read whole: an Arrow cell holds just under 2 GiB
_SMALL_BYTES = 2**25  # cheap to hold in memory, or to fetch twice
_SHORT_TEXT = 2**13
_SMALL_PARQUET_BYTES = 2**21  # quicker to read whole than to open again
_CHECKS_REMEMBERED = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(path: str) -> bool:
    return "://" in path and bool(_URL.match(path))


def has_surrogates(text: str) -> bool:
    """File names and JSON escapes can yield half a character, which Arrow and tokenizers refuse."""
    return not text.isascii() and bool(_SURROGATE.search(text))


def stem(name: str) -> str:
    """Return the name without its suffix, as `splitext` does, which is several times slower.

    >>> [stem(name) for name in ("a.b/c.d.wav", "a.b/c", "a/.wav", "a..wav")]
    ['a.b/c.d', 'a.b/c', 'a/.wav', 'a.']
    """
    rest, _, last = name.rpartition(".")
    return rest if rest[-1:] not in "./" and "/" not in last else posixpath.splitext(name)[0]


def fold(path: str) -> str:
    """Return the form in which names are compared: as on Windows and macOS, case and the form of accents are lost."""
    return unicodedata.normalize("NFC", path).casefold()


def format_suffix(name: str) -> str:
    """Return the suffix that tells the format, in lower case: ".jsonl" for "A.JSONL.gz"."""
    suffix = _last_suffix(name)
    return _last_suffix(stem(name)) if suffix in COMPRESSIONS else suffix


def _last_suffix(name: str) -> str:
    return name[len(stem(name)) :].lower()


def filesystem(url: str, storage: Mapping[str, Any]) -> Any:
    protocol = url.partition("://")[0]
    return fsspec.filesystem(protocol, **storage.get(protocol, {}))


@dataclass(slots=True)  # never changed; but `frozen` would take a quarter of a listing's time
class File:
    name: str  # relative to the corpus, with forward slashes: what rows and reports show
    path: str  # absolute, or a URL; an archive counts as a folder
    size: int
    stamp: str  # changes when the content does
    stored: str  # what to open: `path` itself, its unpacked copy, or the zip archive that holds `member`
    member: str | None = None
    storage: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # fsspec options by protocol
    columns: Columns | None = field(default=None, compare=False, repr=False)  # how to read it, unless it is media
    suffix: str = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.suffix = format_suffix(self.path)

    def __hash__(self) -> int:
        return hash(self.path)

    @property
    def local_path(self) -> str | None:
        """A path that other programs can open, if there is one."""
        return None if self.member or is_url(self.stored) else self.stored

    @property
    def content_size(self) -> int | None:
        """The size of the content, which is not known for a compressed file."""
        return None if self._compression or self.suffix == ".parquet" else self.size

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the bytes as stored, seekable. Any failure to read or decode them inside the block names this file."""
        with self._naming_errors(), self._open_bytes() as stream:
            yield stream

    def _open_bytes(self) -> IO[bytes]:
        if self.stored == self.path:
            note_read(self.path, self.stamp)
        if self.member is not None:
            return self._open_member()
        is_small_parquet = self.suffix == ".parquet" and self.size <= _SMALL_PARQUET_BYTES and not self._compression
        if not (is_small_parquet and self.columns and self.local_path):
            return open_stored(self.stored, self.storage)
        kept = self.columns.kept.of(self.path, self.stamp)
        if not kept.is_whole:
            with open_stored(self.stored, self.storage) as stream:
                self.columns.kept.extend(self.path, self.stamp, kept, stream.read())
            kept.is_whole = True
        return io.BytesIO(kept.content)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except BadRecord as error:
            if passing_cause(error) and not isinstance(error, TransientError):
                raise read_failure(error, self.name) from error
            raise error.at(error.source or self.name) from error
        except UnicodeEncodeError:  # a write inside the block
            raise
        except UnicodeError as error:
            if self._encoding != "utf-8-sig":
                raise BadRecord(f"not {self._encoding} text", "encoding= is for every text file", self.name) from error
            fix = 'save the file as UTF-8, or name its encoding, as in encoding="cp1252"'
            raise BadRecord("not UTF-8 text", fix, self.name) from error
        except FileNotFoundError as error:
            # It was there when it was listed, and can come back with the same stamp.
            raise (BadRecord if self.stamp == "broken" else TransientError)("missing file", source=self.name) from error
        except Exception as error:
            if is_disk_full(error):  # a write inside the block, which is no fault of this file
                raise
            if passing_cause(error):
                raise read_failure(error, self.name) from error
            if not isinstance(error, (OSError, *DAMAGE, zipfile.BadZipFile, pa.ArrowException, httpx.HTTPError)):
                raise
            detail = getattr(error, "strerror", None) or str(error)
            if is_url(self.stored) or isinstance(error, MemoryError):  # a broken connection looks like a cut file
                raise TransientError("unreadable file", detail, self.name) from error
            detail = detail if getattr(error, "errno", None) else f"damaged, cut off or of another format ({detail})"
            raise BadRecord("unreadable file", detail, self.name) from error

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        """Open the content. A checksum comes last, so a compressed file is read through before any of it is used."""
        self._check_compressed(self._decompressed)
        with self._decompressed() as stream:
            yield stream

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the text, without a BOM and with every line ending as "\\n". What is read is kept in memory."""
        self._check_compressed(self._replayed)
        with self._replayed() as stream, self._as_text(stream) as text:
            yield text

    def lines(self) -> Iterator[str]:
        with self.open_text() as text:
            while line := read_line(text):
                yield line.removeprefix("\ufeff")  # `cat` leaves the BOM of each file that it joins

    def check_size(self, limit: int) -> None:
        if self.size > limit:
            raise BadRecord("file too large", f"{self.size:,} bytes, over the limit of {limit:,}", self.name)

    def read_bytes(self, limit: int = MAX_FILE_BYTES) -> bytes:
        self.check_size(limit)
        with self.open() as stream:
            content = stream.read()
        if self.stored == self.path:
            note_read(self.path, self.stamp, content)
        return content

    def read_text(self, limit: int = 2**24) -> str:
        """Return the whole of a small text file, such as a sidecar."""
        with self.open_decompressed() as content, self._as_text(content) as stream:
            text = stream.read(min(limit + 1, _SHORT_TEXT))  # a read sets aside all the memory that it may need
            if len(text) == _SHORT_TEXT:
                text += stream.read(limit + 1 - len(text))
        if len(text) > limit:
            raise BadRecord("file too large", f"over the limit of {limit:,} characters", self.name)
        return text

    def quick_bytes(self) -> bytes | None:
        """Return a short, plain, local UTF-8 file, for a pass over very many. None for any other, or on a failure."""
        path = self.local_path
        if self.size >= _SHORT_TEXT or self._compression or not path or self._encoding != "utf-8-sig":
            return None
        try:
            with open(path, "rb", buffering=0) as stream:
                content = stream.read(_SHORT_TEXT)
        except OSError:
            return None
        return content if len(content) == self.size else None

    @property
    def _encoding(self) -> str:
        encoding = self.columns.encoding if self.columns else None
        if encoding is None or codecs.lookup(encoding).name == "utf-8":
            return "utf-8-sig"
        return encoding

    def _as_text(self, content: IO[bytes]) -> IO[str]:
        return io.TextIOWrapper(content, encoding=self._encoding)

    @contextmanager
    def _replayed(self) -> Iterator[IO[bytes]]:
        """Open the content, and take from memory as much of it as an earlier reader has left there."""
        if self.columns is None or not self.stored:
            with self._decompressed() as stream:
                yield stream
            return
        kept = self.columns.kept.of(self.path, self.stamp)
        keep = partial(self.columns.kept.extend, self.path, self.stamp, kept)
        limit = WHOLE_BYTES if self.size <= WHOLE_BYTES else START_BYTES
        if self.stored == self.path:
            note_read(self.path, self.stamp)
        # An error that passed through the stack would form a cycle, and keep a refused line's memory alive.
        with self._naming_errors(), closing(ExitStack()) as stack:
            open_file: Callable[[], AbstractContextManager[IO[bytes]]] = self._decompressed
            if self.local_path and not self._compression:
                open_file = partial(self.columns.kept.borrow, kept, self._open_bytes)
            yield io.BufferedReader(Replay(kept, keep, limit, lambda: stack.enter_context(open_file())))

    def _check_compressed(self, open_content: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        version = (self.path, self.stamp, self.size)
        if not self._compression or not self._can_read_twice or version in _checked:
            return
        with open_content() as stream:
            drain(stream)
        if len(_checked) >= _CHECKS_REMEMBERED:
            _checked.clear()
        _checked.add(version)

    @property
    def _compression(self) -> str | None:
        if self.suffix and self.path.endswith(self.suffix):
            return COMPRESSIONS.get(self.suffix)
        return COMPRESSIONS.get(_last_suffix(self.path))

    @property
    def _can_read_twice(self) -> bool:
        return self.size <= _SMALL_BYTES or not is_url(self.stored)

    @contextmanager
    def _decompressed(self) -> Iterator[IO[bytes]]:
        with self.open() as stream:
            if self._compression is None:
                yield stream
                return
            detail = f"over {MAX_EXPANSION} times its size; decompress it yourself if you trust it"
            refusal = BadRecord("compressed file expands too far", detail)
            with decompressed(stream, self._compression, allowed_bytes(self.size), refusal) as content:
                yield content

    def _open_member(self) -> IO[bytes]:
        """zipfile compares a checksum only at a member's end, which a reader of one segment or column never reaches."""
        if self.size <= _SMALL_BYTES:
            with _zip_stream(self) as stream:
                return io.BytesIO(stream.read(self.size + 1))
        if self._can_read_twice:
            _check_member(replace(self, columns=None))  # or the cache would hold on to the kept content
        return _zip_stream(self)


# Many rows may come from one file. A failure is not remembered, and a changed file has another stamp.
_checked: set[tuple[str, str, int]] = set()


@lru_cache(maxsize=_CHECKS_REMEMBERED)
def _check_member(file: File) -> None:
    with _zip_stream(file) as stream:
        drain(stream)


def _zip_stream(file: File) -> IO[bytes]:
    archive = _Archive(file.stored, file.stamp.split("/")[0], os.getpid(), file.storage)
    with zip_errors():
        return (_remote_zip if is_url(file.stored) else _local_zip)(archive).open(file.member or "")


@contextmanager
def zip_errors() -> Iterator[None]:
    """zipfile meets a damaged header with errors of many classes."""
    try:
        yield
    except (ValueError, KeyError, RuntimeError, OverflowError, struct.error) as error:
        raise zipfile.BadZipFile(str(error)) from error


def open_stored(location: str, storage: Mapping[str, Any]) -> IO[bytes]:
    # Local names never pass through fsspec, which reads "::" and brackets in them as syntax.
    return filesystem(location, storage).open(location, "rb") if is_url(location) else open(location, "rb")


@dataclass(frozen=True)
class _Archive:
    location: str
    stamp: str
    process: int  # a forked worker must not share its parent's file position
    storage: Mapping[str, Any] = field(compare=False)


# A manifest may name the members of many archives in any order, and reading an index takes as long as it is.
@lru_cache(maxsize=1024)
def _local_zip(archive: _Archive) -> zipfile.ZipFile:
    return zipfile.ZipFile(Reopened(archive.location))


@lru_cache(maxsize=16)  # each holds a block of its file
def _remote_zip(archive: _Archive) -> zipfile.ZipFile:
    return zipfile.ZipFile(open_stored(archive.location, archive.storage))
