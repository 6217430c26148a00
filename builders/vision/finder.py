"""Finding the image that a record names: beside the manifest, in `image_dir`, in an archive or on the web."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from polycorpus.builders.corpus.file import File, fold, is_url, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import absolute, is_within, join, parents
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.archives.shards import HeldFile
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, OptionError
from polycorpus.evaluation import split_role
from polycorpus.media.image import IMAGE_SUFFIXES, embedded_bytes, named_path

_COCO_PREFIX = re.compile(r"^(coco|abstract_v002)_[a-z]+\d{4}_")
_DOCVQA = re.compile(r"(train|val|test)_v1\.0(_withQT)?")
_LONGEST_NAME = 1000  # the cell may be a whole file, in a spelling that we do not know


class Found(NamedTuple):
    """An image or a video, not read yet. One of `file`, `url` and `content` is set."""

    key: str  # the same wherever records name this picture
    file: File | None = None
    url: str | None = None
    content: bytes | None = None

    @property
    def name(self) -> str:
        return self.file.name if self.file else shown_url(self.url) if self.url else ""

    @property
    def identity(self) -> str:
        """Shards name the same picture differently."""
        return digest_bytes(self.file.content) if isinstance(self.file, HeldFile) else self.key

    @property
    def weight(self) -> int:
        return self.file.size if self.file else len(self.content or b"")


class Finder:
    def __init__(self, files: Corpus, image_dir: str | None, base_url: str | None, allow_urls: bool) -> None:
        self.files, self.base_url, self.allow_urls = files, base_url, allow_urls
        self.folders = () if image_dir is None else (self._list(image_dir),)

    def find(self, cell: Any, manifest: File) -> Found:
        if isinstance(cell, File):
            return self._found(cell)
        if (content := embedded_bytes(cell)) is not None:
            return Found(digest_bytes(content), content=content)
        reference = named_path(cell)
        if is_web_url(reference):
            under_base = self.base_url and is_within(reference, self.base_url) and "/../" not in unquote(reference)
            if not (self.allow_urls or under_base):
                raise BadRecord("URL not fetched: pass allow_urls=True", source=shown_url(reference))
            return Found(reference, url=reference)
        try:
            file = self._file(reference, manifest)
        except BadRecord as error:
            relative = posixpath.normpath(reference.replace("\\", "/")).lstrip("/")
            if error.reason != "missing file" or relative.startswith("../"):
                raise
            for place in _shipped_places(relative, manifest):
                with suppress(BadRecord):
                    return self._found(self._file(place, manifest))
            if self.base_url is None:
                cure = "correct the path, or say where the images are with image_dir or image_base_url"
                raise BadRecord(error.reason, cure, error.source[:_LONGEST_NAME]) from None
            base = urlsplit(self.base_url)
            path = f"{base.path.rstrip('/')}/{quote(relative, errors='replace')}"
            return Found(relative, url=base._replace(path=path).geturl())
        return self._found(file)

    def listed_as(self, ending: str, manifest: File) -> File | None:
        """The listed picture whose path ends so, or whose name is this id; of several, that of the manifest's split."""
        ending = fold(ending.strip().replace("\\", "/"))
        name = posixpath.basename(ending)
        files = self._by_name.get(ending if ending.count("/") == 1 else name.lstrip("0") or "0", [])
        files = [file for file in files if "/" not in ending or fold(file.path).endswith(f"/{ending}")]
        if len(files) > 1:
            own = [file for file in files if _split_of(self._found(file).name) == _split_of(manifest.name)]
            if len(own) != 1:
                names = " and ".join(self._found(file).name for file in files[:2])
                raise BadRecord("ambiguous image", f"both {names} match; give data_files and image_dir", ending)
            files = own
        return files[0] if files else None

    def has_stem(self, text: str) -> bool:
        return (fold(text).lstrip("0") or "0") in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, list[File]]:
        """Under its name, its stem, COCO's id (all without leading zeros), and its folder's name with its own."""
        index: dict[str, list[File]] = defaultdict(list)
        for file in self.files.listed.values():
            if file.suffix in IMAGE_SUFFIXES:
                folder, name = fold(file.path).split("/")[-2:]
                names = (name, stem(name), _COCO_PREFIX.sub("", stem(name)))
                for key in {f"{folder}/{name}", *(each.lstrip("0") or "0" for each in names)}:
                    index[key].append(file)
        return dict(index)

    def _found(self, file: File) -> Found:
        if self.folders and is_within(file.path, self.folders[0]) and not is_within(file.path, self.files.root):
            file = replace(file, name=file.path[len(self.folders[0]) + 1 :])
        return Found(file.name, file)

    def _list(self, image_dir: str) -> str:
        if is_web_url(image_dir):
            raise OptionError("image_dir is a folder or an archive; give a web address as image_base_url.")
        for path in (absolute(image_dir), *([] if is_url(image_dir) else [join(self.files.root, image_dir)])):
            if any(is_within(each, path) and each.lower().endswith(IMAGE_SUFFIXES) for each in self.files.listed):
                return path
            if self.files.is_folder(path) or (archive_stem(path) and self.files.find(path)):
                self.files.add(path, unpack=True)
                return path
        raise OptionError(f"image_dir={image_dir!r}: there is no such folder or archive.")

    def _file(self, reference: str, manifest: File) -> File:
        listed = self.files.listed
        for path in self.files.candidates(reference, manifest, folders=self.folders):
            if path in listed:
                return listed[path]
            members = self._packed.members_at(path)
            if len(members) > 1:
                names = " and ".join(member.name for member in members[:2])
                raise BadRecord("ambiguous image", f"both {names} match; give image_dir", self.files.shown(reference))
            if members:
                return members[0]
        return self.files.resolve(reference, manifest, folders=self.folders)

    @cached_property
    def _packed(self) -> "Packed":
        return Packed(self.files, self.folders)


def id_text(id: Any) -> str:
    """pandas writes the ids of a column with gaps as 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(id).strip())


def _shipped_places(reference: str, manifest: File) -> list[str]:
    """Where the picture lies in a download whose records say otherwise: DocVQA's, or VizWiz's train.json and train/."""
    (folder, name), own = posixpath.split(reference), stem(posixpath.basename(manifest.name))
    if folder == "documents" and _DOCVQA.fullmatch(own):
        return [f"spdocvqa_images/{name}", name]
    return [f"{own}/{name}"] if not folder and split_role(own) else []


def _split_of(name: str) -> str | None:
    return next(filter(None, map(split_role, name.split("/"))), None)


class Packed:
    """Images named as if their archives had been unpacked. A lookup takes no longer with many archives."""

    def __init__(self, files: Corpus, image_dirs: tuple[str, ...]) -> None:
        self.files, self.image_dirs = files, image_dirs
        members: dict[str, list[File]] = defaultdict(list)
        for file in files.listed.values():
            if file.stored != file.path and (archive := next(filter(archive_stem, parents(file.path)), None)):
                members[archive].append(file)
        self.tops: dict[str, str] = {}  # by archive: the one folder that holds all its files, with a slash; or ""
        self.by_own_folder: dict[str, list[str]] = defaultdict(list)
        self.beside: dict[str, list[File]] = defaultdict(list)  # by `fold` of the path if unpacked beside the archive
        for archive, inside in members.items():
            names = [file.path[len(archive) + 1 :] for file in inside]
            tops = {name[: name.find("/") + 1] for name in names}
            self.tops[archive] = top = tops.pop() if len(tops) == 1 else ""
            for folder in (archive, archive_stem(archive) or archive):
                self.by_own_folder[folder].append(archive)
            for name, file in zip(names, inside, strict=True):
                for inner in {name, name.removeprefix(top)}:
                    self.beside[fold(posixpath.join(posixpath.dirname(archive), inner))].append(file)

    def members_at(self, path: str) -> list[File]:
        if not self.tops:
            return []
        inside = (self.files.listed.get(each) or self.files.listed_like(each) for each in self._in_own_folder(path))
        beside = self.beside.get(fold(path), [])
        exact = [file for file in beside if posixpath.basename(file.path) == posixpath.basename(path)]
        return sorted({*filter(None, inside), *(exact or beside)}, key=lambda file: file.path)

    def _in_own_folder(self, path: str) -> Iterator[str]:
        for folder in parents(path):
            for archive in self.by_own_folder.get(folder, ()):
                top, inner = self.tops[archive], path[len(folder) + 1 :]
                yield from (f"{archive}/{inner}", f"{archive}/{top}{inner}")
                if top and folder == archive and archive in self.image_dirs and f"/{top}" in f"/{inner}":
                    yield f"{archive}/{top}{path.rpartition(f'/{top}')[2]}"  # coco/train2017/1.jpg in train2017.zip
