"""What an archive lists, and how much it may hold."""

from typing import Literal, NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.streams import MAX_EXPANSION
from polycorpus.errors import BadRecord

ALWAYS_ALLOWED_BYTES = 2**30
MAX_MEMBERS = 10_000_000


class Member(NamedTuple):
    name: str
    kind: Literal["file", "link", "hard link", "special"]
    target: str = ""  # of a link
    size: int = 0
    checksum: int = 0
    stored: str = ""  # the unpacked copy, or the zip archive
    zip_name: str | None = None


def allowed_content(archive: File) -> int:
    return max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * archive.size)


def expands_too_far(archive: File) -> BadRecord:
    limits = f"over {MAX_EXPANSION} times its size or {MAX_MEMBERS:,} files"
    return BadRecord("archive expands too far", f"{limits}; unpack it yourself if you trust it", archive.name)


def check_expansion(archive: File, size: int, members: int) -> None:
    if size > allowed_content(archive) or members > MAX_MEMBERS:
        raise expands_too_far(archive)
