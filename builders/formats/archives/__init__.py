"""Archives as folders. A zip is read in place; a tar, which has no index, is unpacked once, unless it is a shard."""

import posixpath
from collections.abc import Iterator, Mapping
from pathlib import Path

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.archives.members import Member
from polycorpus.builders.formats.archives.unpacked import tar_members
from polycorpus.builders.formats.archives.zips import zip_members
from polycorpus.reports import Skip

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
_MAX_LINKS = 40  # in one path, as on Linux


def archive_stem(path: str) -> str | None:
    """Return `path` without its archive suffix; None for any other file."""
    lower = path.lower()
    if not lower.endswith(ARCHIVE_SUFFIXES):
        return None
    return next(path[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if lower.endswith(suffix))


def list_members(archive: File, scratch: Path) -> list[File | Skip]:
    """Return the files that unpacking would leave, and a `Skip` for every other member but the folders."""
    members = zip_members(archive) if archive.path.lower().endswith(".zip") else tar_members(archive, scratch)
    return list(_entries(archive, members))


def _entries(archive: File, members: list[Member]) -> Iterator[File | Skip]:
    by_name: dict[str, Member] = {}
    for member in members:
        name = _inner(member.name)
        if member.kind == "hard link":  # to what had that name at this point
            member = by_name.get(_inner(member.target), member)
        earlier = by_name.get(name)
        if earlier:
            differs = (earlier.size, earlier.checksum, earlier.target) != (member.size, member.checksum, member.target)
            detail = "only the last of them is read, as unpacking would leave it"
            yield Skip(posixpath.join(archive.name, name), "name repeated in the archive", detail, differs)
        by_name[name] = member
    for name, member in by_name.items():
        shown, found = posixpath.join(archive.name, name), member
        if member.kind == "link":
            found = by_name.get(_followed(name, by_name), member)
        if found.kind == "file":
            path, stamp = f"{archive.path}/{name}", f"{archive.stamp}/{found.size}"
            yield File(shown, path, found.size, stamp, found.stored, found.zip_name, archive.storage)
        elif found.kind == "special":
            yield Skip(shown, "archive member that is not a file", "it is a device, a pipe or part of another volume")
        else:
            detail = f"it points to {member.target[:200]!r}; pack the files themselves (tar --dereference)"
            yield Skip(shown, "link to no file in the archive", detail)


def _inner(name: str) -> str:
    # Members are looked up by this name, never written under it, and ".." cannot lead out of the archive.
    return posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")


def _followed(name: str, by_name: Mapping[str, Member]) -> str:
    """Return where a path leads, through links to files and folders; "" if out of the archive or round in a circle."""
    behind: list[str] = []
    ahead, links = name.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            if not behind:
                return ""
            behind.pop()
            continue
        member = by_name.get("/".join([*behind, part]))
        if member and member.kind == "link":
            links += 1
            if links > _MAX_LINKS or member.target.startswith("/"):
                return ""
            ahead += member.target.split("/")[::-1]
        elif part not in ("", "."):
            behind.append(part)
    return "/".join(behind)
