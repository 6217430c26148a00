"""Streams that keep reading within bounds: of size, and of open files."""

import io
import os
from typing import IO, Any

from polycorpus.errors import BadRecord

MAX_EXPANSION = 200  # of anything compressed, in times its size
MAX_LINE_BYTES = 2**28
BLOCK = 2**20
_ALWAYS_ALLOWED_BYTES = 2**26


def allowed_bytes(size: int) -> int:
    """The most that `size` compressed bytes may hold."""
    return max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * size)


def drain(stream: IO[bytes]) -> None:
    """Read to the end, which is where a decompressor compares its checksum."""
    while stream.read(BLOCK):
        pass


def read_line(text: IO[str]) -> str:
    line = text.readline(BLOCK)
    if len(line) < BLOCK or line.endswith("\n"):
        return line
    held = bytearray(line.encode())  # as text, one emoji would make every character take four bytes
    while line and not line.endswith("\n"):
        held += (line := text.readline(BLOCK)).encode()
        if len(held) > MAX_LINE_BYTES:
            raise BadRecord("line too long", f"over the limit of {MAX_LINE_BYTES:,} bytes")
    return held.decode()


class Expanded(io.RawIOBase):
    """What a compressed file holds, which is known only by reading it. Past `limit` bytes, it raises `refusal`."""

    def __init__(self, stream: Any, limit: int, refusal: BadRecord) -> None:
        self.stream, self.left, self.refusal = stream, limit, refusal

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.stream.readinto(buffer)
        self.left -= count
        if self.left < 0:
            raise self.refusal
        return count


class Reopened(io.RawIOBase):
    """A local file that is open only during a read, so that any number of them can be kept."""

    def __init__(self, path: str) -> None:
        self.path, self.position = path, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = os.path.getsize(self.path) if whence == os.SEEK_END else self.position if whence else 0
        if origin + offset < 0:
            raise OSError("seek before the start of the file")
        self.position = origin + offset
        return self.position

    def readinto(self, buffer: Any) -> int:
        with open(self.path, "rb", buffering=0) as file:
            file.seek(self.position)
            count = file.readinto(buffer)
        self.position += count
        return count
