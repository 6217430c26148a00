"""Reading a tar archive to its very end. On its own, tarfile stops in silence at a header that is cut or damaged."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import nullcontext
from typing import IO, Any, Self, cast

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.archives.members import allowed_content, check_expansion, expands_too_far
from polycorpus.builders.formats.compression import compression_of, decompressed
from polycorpus.builders.formats.streams import BLOCK

_MAX_HEADER_BYTES = 2**24


def read_tar(archive: File, stream: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Yield each member with its content, if any. Trust none before the last, when checksums are compared."""
    compression = compression_of(stream)
    limit, refusal = allowed_content(archive), expands_too_far(archive)
    count = size = 0
    with decompressed(stream, compression, limit, refusal) if compression else nullcontext(stream) as content:
        forward = _Forward(content)
        while True:  # `cat` joins archives, as it does shards
            opened: Any = tarfile.TarFile(fileobj=cast(IO[bytes], forward), tarinfo=_StrictHeader)
            while entry := opened.next():
                opened.members.clear()
                count, size = count + 1, size + entry.size
                check_expansion(archive, size, count)
                is_file = entry.isfile() or entry.type not in (*tarfile.SUPPORTED_TYPES, b"D", b"M", b"V")
                yield entry, opened.extractfile(entry) if is_file else None
            end = forward.tell()
            if not forward.skip_zeros():
                return
            # With no checksum, only their place tells the padding between two archives from members wiped out.
            if forward.tell() == end or not (compression or forward.tell() % tarfile.RECORDSIZE == 0):
                raise tarfile.ReadError(f"zeros at byte {end - tarfile.BLOCKSIZE:,}, where a header should be")


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            fault = "no end marker" if str(error) == "empty header" else error
            raise tarfile.ReadError(f"{fault} at byte {archive.offset:,}") from error


class _Forward:
    """All that tarfile needs of a stream that cannot go back. Unlike its own such wrapper, it never reads ahead."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream, self.position, self.ahead = stream, 0, io.BytesIO()

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:  # content is read in blocks
            raise tarfile.ReadError(f"a header of {size:,} bytes")
        content = self.ahead.read(size)
        content += self.stream.read(size - len(content))
        self.position += len(content)
        return content

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        if position < self.position:
            raise tarfile.ReadError("a header that points backwards")
        while position > self.position and self.read(min(position - self.position, BLOCK)):
            pass

    def skip_zeros(self) -> bool:
        """Read past any zeros, and return whether anything follows them."""
        while block := self.read(BLOCK):
            if block != bytes(len(block)):
                rest = block.lstrip(b"\0")
                self.ahead, self.position = io.BytesIO(rest + self.ahead.read()), self.position - len(rest)
                return True
        return False
