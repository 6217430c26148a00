"""The copy of a tar archive in the cache: a numbered file for each member, and an index. It is made anew if damaged."""

import json
import os
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import xxhash

from polycorpus.builders.corpus.copies import kept_copy
from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.archives.members import Member
from polycorpus.builders.formats.archives.tars import read_tar
from polycorpus.builders.formats.streams import BLOCK
from polycorpus.errors import BadRecord

_INDEX = "index.json"


def tar_members(archive: File, scratch: Path) -> list[Member]:
    folder = kept_copy(archive, scratch / "unpacked", partial(_unpack, archive))
    members = [Member(*fields) for fields in json.loads((folder / _INDEX).read_bytes())]
    return [member._replace(stored=f"{folder}{os.sep}{member.stored}") for member in members]


def _unpack(archive: File, folder: Path) -> None:
    with archive.open() as stream:
        try:
            members = list(_copies(read_tar(archive, stream), folder))
        except (tarfile.TarError, ValueError, IndexError, RecursionError) as error:
            detail = f"damaged, cut off or not a tar ({error}); copy it again, or unpack what is left yourself"
            raise BadRecord("unreadable archive", detail) from error
    (folder / _INDEX).write_text(json.dumps(members))


def _copies(entries: Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]], folder: Path) -> Iterator[Member]:
    for number, (entry, content) in enumerate(entries):
        if content is not None:
            checksum = xxhash.xxh3_64()
            with (folder / str(number)).open("wb") as copy:
                while block := content.read(BLOCK):
                    checksum.update(block)
                    copy.write(block)
            yield Member(entry.name, "file", "", entry.size, checksum.intdigest(), str(number))
        elif entry.issym() or entry.islnk():
            yield Member(entry.name, "link" if entry.issym() else "hard link", entry.linkname)
        elif not entry.isdir() and entry.type not in (b"D", b"V"):  # GNU's folder listings and volume labels
            yield Member(entry.name, "special")
