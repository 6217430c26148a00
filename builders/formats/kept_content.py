"""The content of manifests, kept in memory as it is read.

Every layout asks for a manifest's header, and a build passes over its records more than once. With what was read kept,
the header costs one open in all, and so does a whole manifest of ordinary size.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

WHOLE_BYTES = 2**24  # a manifest up to this size is kept whole
START_BYTES = 2**22  # of a larger one: enough for the first block that the JSON reader takes
_TOTAL_BYTES = 2**26
_MAX_FILES = 4096
_LEAST_READ = 2**16
_MAX_LEFT_OPEN = 8


@dataclass(slots=True)
class Kept:
    """The start of one file's decompressed content."""

    content: bytearray = field(default_factory=bytearray)
    is_whole: bool = False
    column_names: list[str] | None = None  # of a Parquet file


class KeptFiles:
    """What is kept of one corpus's files. The oldest make room, and nothing travels to another process."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], Kept] = {}
        self._size = 0
        self._left_open: dict[int, tuple[Kept, IO[bytes]]] | None = None  # by the `id` of what is kept

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return KeptFiles, ()

    def of(self, path: str, stamp: str) -> Kept:
        """Return what is kept of this version of a file, which at first is nothing."""
        if (path, stamp) not in self._files:
            while self._files and (self._size > _TOTAL_BYTES or len(self._files) >= _MAX_FILES):
                oldest = self._files.pop(next(iter(self._files)))
                self._size -= len(oldest.content)
            self._files[path, stamp] = Kept()
        return self._files[path, stamp]

    def extend(self, path: str, stamp: str, kept: Kept, block: bytes) -> None:
        """Add the next block to what is kept of a file."""
        kept.content += block
        if self._files.get((path, stamp)) is kept:
            self._size += len(block)

    @contextmanager
    def leaving_open(self) -> Iterator[None]:
        """Within the block, leave a local file open after a look at its header, for the first pass to go on with."""
        left_open: dict[int, tuple[Kept, IO[bytes]]] = {}
        self._left_open = left_open
        try:
            yield
        finally:
            self._left_open = None
            for _, stream in left_open.values():
                stream.close()

    @contextmanager
    def borrow(self, kept: Kept, open_file: Callable[[], IO[bytes]]) -> Iterator[IO[bytes]]:
        """Yield a seekable file at its start: the one that was left open, or else a new one."""
        if self._left_open and id(kept) in self._left_open:
            _, stream = self._left_open.pop(id(kept))
            stream.seek(0)
        else:
            stream = open_file()
        try:
            yield stream
        finally:
            self._give_back(kept, stream)

    def _give_back(self, kept: Kept, stream: IO[bytes]) -> None:
        left_open = self._left_open
        if left_open is not None and len(left_open) < _MAX_LEFT_OPEN and id(kept) not in left_open:
            was_a_look = not kept.is_whole and stream.seekable() and stream.tell() <= len(kept.content)
            if was_a_look:
                left_open[id(kept)] = kept, stream
                return
        stream.close()


class Replay(io.RawIOBase):
    """A file's content: first what is kept of it, and then the file itself, which is opened only if that is needed.

    Args:
        kept: The start of the content.
        keep: Adds a block to `kept`.
        limit: The size from which `kept` grows no more.
        open_file: Opens the content at its start. The caller closes it.
    """

    def __init__(self, kept: Kept, keep: Callable[[bytes], None], limit: int, open_file: Callable[[], IO[bytes]]):
        self._kept, self._keep, self._limit, self._open_file = kept, keep, limit, open_file
        self._position = 0
        self._stream: IO[bytes] | None = None
        self._stream_position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        kept = self._kept
        if self._position == len(kept.content) < self._limit and not kept.is_whole:
            size = max(len(buffer), _LEAST_READ)
            more = self._read_file(size)
            self._keep(more)
            kept.is_whole = len(more) < size  # a buffered stream gives less only at its end
        if self._position < len(kept.content) or kept.is_whole:
            block = bytes(kept.content[self._position : self._position + len(buffer)])
        else:
            block = self._read_file(len(buffer))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)

    def _read_file(self, size: int) -> bytes:
        if self._stream is None:
            self._stream = self._open_file()
        while self._stream_position < self._position:
            passed = self._stream.read(min(self._position - self._stream_position, START_BYTES))
            if not passed:
                raise EOFError("it became shorter while it was read")
            self._stream_position += len(passed)
        block = self._stream.read(size)
        self._stream_position += len(block)
        return block
