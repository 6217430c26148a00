"""The members of a zip archive, from its index. `File.open` compares each one's checksum."""

import io
import posixpath
import stat
import zipfile
from collections import defaultdict
from contextlib import suppress
from typing import IO

from polycorpus.builders.corpus.file import File, is_url, zip_errors
from polycorpus.builders.formats.archives.members import Member, check_expansion
from polycorpus.errors import BadRecord

_READABLE = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UTF8_FLAG = 0x800
_MAX_LINK_BYTES = 4096
_NAMES_CHECKED = 4  # of each suffix


def zip_members(archive: File) -> list[Member]:
    with archive.open() as stream, zip_errors():
        count = _stated_count(stream)
        check_expansion(archive, 0, count)
        with zipfile.ZipFile(stream) as opened:
            entries = opened.infolist()
            # Old programs let the count wrap round, or stop at its highest value.
            if (len(entries) - count) % 2**16 and not len(entries) > count == 0xFFFF:
                raise zipfile.BadZipFile(f"its index lists {len(entries):,} of {count:,} members")
            check_expansion(archive, sum(entry.file_size for entry in entries), len(entries))
            if any(entry.flag_bits & 1 or entry.compress_type not in _READABLE for entry in entries if entry.file_size):
                raise BadRecord("unreadable archive", "it is encrypted or uses Deflate64; unpack it first")
            if not is_url(archive.stored):
                _check_names(opened)
            return [_member(entry, opened, archive) for entry in entries if not entry.filename.endswith("/")]


def _stated_count(stream: IO[bytes]) -> int:
    """Return the number of members that the archive's last record gives, which zipfile does not look at."""
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - 2**16 - 98))
    tail = stream.read()
    end = tail.rfind(b"PK\5\6", 0, -18)
    if end >= 76 and tail.startswith(b"PK\6\6", end - 76):  # Zip64
        return int.from_bytes(tail[end - 44 : end - 36], "little")
    return int.from_bytes(tail[end + 10 : end + 12], "little") if end >= 0 else 0


def _check_names(opened: zipfile.ZipFile) -> None:
    """Raise if a name is damaged in the index, which has no checksum: the member would pass for another format.

    Opening a member compares its name with a second copy. Damage makes a name unlike the rest, so a few will do.
    """
    alike: dict[tuple[str, bool, int], list[zipfile.ZipInfo]] = defaultdict(list)
    for entry in opened.infolist():
        if entry.file_size:
            name = entry.filename
            alike[posixpath.splitext(name)[1], "/." in f"/{name}", name.count("/")].append(entry)
    for entries in alike.values():
        for entry in entries[:_NAMES_CHECKED]:
            opened.open(entry).close()


def _member(entry: zipfile.ZipInfo, opened: zipfile.ZipFile, archive: File) -> Member:
    if stat.S_ISLNK(entry.external_attr >> 16):
        with opened.open(entry) as link:
            return Member(_name(entry), "link", link.read(_MAX_LINK_BYTES).decode(errors="replace"))
    return Member(_name(entry), "file", "", entry.file_size, entry.CRC, archive.stored, entry.filename)


def _name(entry: zipfile.ZipInfo) -> str:
    """Return a member's name. macOS writes names in UTF-8 without the flag that says so."""
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename
