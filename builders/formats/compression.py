"""gzip, bzip2, xz and Zstandard, of any number of streams. A cut, a wrong checksum or stray bytes at the end raise."""

import bz2
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
from isal import igzip, isal_zlib

from polycorpus.builders.formats.streams import BLOCK, Expanded
from polycorpus.errors import BadRecord

COMPRESSIONS = {".gz": "gzip", ".bgz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".xz": "xz"}
DAMAGE: tuple[Any, ...] = (EOFError, zlib.error, isal_zlib.error, lzma.LZMAError)  # and an OSError without a number
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00|\x5d\x00\x00\x80",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a frame to skip
}
_BGZF_BLOCK = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\x00BC\x02\x00(..)", re.DOTALL)  # then its size, less one
_BGZF_END_BYTES = 28


def compression_of(stream: IO[bytes]) -> str | None:
    """Return the compression that the first bytes show, and rewind. A browser may decompress, yet keep the name."""
    head = stream.read(10)
    stream.seek(0)
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head)), None)


@contextmanager
def decompressed(stream: IO[bytes], compression: str, limit: int, refusal: BadRecord) -> Iterator[io.BufferedReader]:
    """Open the content of a seekable stream. Past `limit` bytes, reading raises `refusal`."""
    reader: io.IOBase
    if compression == "gzip":
        _check_bgzip_end(stream)
        reader = igzip.IGzipFile(fileobj=stream, mode="rb")
    elif compression == "zstd":
        reader = pa.CompressedInputStream(stream, compression)
    else:
        reader = _Streams(stream, bz2.BZ2Decompressor if compression == "bz2" else lzma.LZMADecompressor)
    with reader:
        yield io.BufferedReader(Expanded(reader, limit, refusal), BLOCK)


def _check_bgzip_end(stream: IO[bytes]) -> None:
    """Raise if a bgzip file lacks its empty last block. A job that was killed leaves valid gzip otherwise."""
    if _BGZF_BLOCK.match(stream.read(18)):
        stream.seek(max(0, stream.seek(0, io.SEEK_END) - 2**16))
        tail = stream.read()
        for block in _BGZF_BLOCK.finditer(tail):
            size = int.from_bytes(block[1], "little") + 1
            if block.start() + size == len(tail) and size > _BGZF_END_BYTES and any(tail[-4:]):
                raise EOFError("it lacks the block with which bgzip ends a file")
    stream.seek(0)


class _Streams(io.RawIOBase):
    """Joined streams. `bz2.open` and `lzma.open` take a damaged second one for padding, and end in silence."""

    def __init__(self, stream: IO[bytes], start: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor]) -> None:
        self.stream = stream
        self.start = start
        self.decompressor = start()

    def readinto(self, buffer: Any) -> int:
        content = b""
        while not content:
            block = b""
            if self.decompressor.eof:
                block = self.decompressor.unused_data.lstrip(b"\0")
                while not block:
                    block = self.stream.read(2**16)
                    if not block:
                        return 0
                    block = block.lstrip(b"\0")
                self.decompressor = self.start()
            elif self.decompressor.needs_input:
                block = self.stream.read(2**16)
                if not block:
                    raise EOFError("it ends inside a compressed stream")
            content = self.decompressor.decompress(block, len(buffer))
        buffer[: len(content)] = content
        return len(content)
