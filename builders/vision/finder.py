"""From a record's cell to its image or video: embedded, among the corpus's files, in `image_dir` or on the web."""

import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from urllib.parse import quote, unquote, urlsplit

from polycorpus.builders.corpus.file import File, fold, is_url, stem
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.names import split_of
from polycorpus.builders.corpus.paths import absolute, is_within, join
from polycorpus.builders.corpus.resolving import AmbiguousFile, MissingFile
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.downloads import is_web_url, shown_url
from polycorpus.builders.vision.example import MediaReference
from polycorpus.credentials import without_credentials
from polycorpus.digest import digest_bytes
from polycorpus.errors import BadRecord, OptionError, TransientError
from polycorpus.evaluation import split_role
from polycorpus.media.image import IMAGE_SUFFIXES, embedded_bytes, named_path

_COCO_PREFIX = re.compile(r"^(coco|abstract_v002)_[a-z]+\d{4}_")
_DOCVQA = re.compile(r"(train|val|test)_v1\.0(_withQT)?")
_BUCKETS = ("gs://", "s3://")
_LONGEST_NAME = 1000  # the cell may be a whole file, in a spelling that we do not know


class MediaFinder:
    """Adds to `Corpus.resolve` what only pictures have: ids, `image_dir` and `image_base_url`."""

    def __init__(self, corpus: Corpus, image_dir: str | None, base_url: str | None, allow_urls: bool) -> None:
        self.corpus, self.base_url, self.allow_urls = corpus, base_url, allow_urls
        self.folders = () if image_dir is None else (_list_image_dir(corpus, image_dir),)

    def find(self, cell: object, manifest: File) -> MediaReference:
        """Return what a cell of the manifest embeds or names. Raises `BadRecord` if that cannot be had."""
        if isinstance(cell, File):
            return self._reference(cell)
        content = embedded_bytes(cell)
        if content is not None:
            return MediaReference(digest_bytes(content), content=content)
        path = named_path(cell)
        if is_web_url(path):
            return self._on_the_web(path)
        if path.startswith(_BUCKETS) and not is_url(self.corpus.root):  # an export for a cloud, beside local copies
            path = without_credentials(path).partition("://")[2]
        try:
            return self._reference(self.corpus.resolve(path, manifest, folders=self.folders))
        except MissingFile as error:
            return self._elsewhere(path, manifest, error)

    def file_at(self, path: str, manifest: File) -> File | None:
        """Return the file of any format that a path in the manifest names, if there is one."""
        if is_url(path):
            return None
        try:
            return self.corpus.resolve(path, manifest, folders=self.folders)
        except TransientError:
            raise
        except BadRecord:
            return None

    def has_file(self, path: str, manifest: File) -> bool:
        return self.file_at(path, manifest) is not None

    def by_ending(self, ending: str, manifest: File) -> File | None:
        """Return the listed file whose path ends in all of `ending`, if there is one."""
        return self._only(self.corpus.ending_in(ending, manifest, folders=self.folders), ending)

    def by_id(self, id: str, manifest: File) -> File | None:
        """Return the listed picture that has this id as its name. Of several, take the one in the manifest's split."""
        files = self._pictures_by_id.get(_id_key(posixpath.basename(id.strip())), [])
        if "/" in id:
            return self.by_ending(id, manifest) if files else None
        if len(files) > 1:
            split = split_of(manifest.name)
            files = [file for file in files if split_of(self._reference(file).name) == split] or files
        return self._only(files, id)

    def is_id(self, text: str) -> bool:
        """Return whether a listed picture has this id as its name."""
        return _id_key(text) in self._pictures_by_id

    @cached_property
    def _pictures_by_id(self) -> dict[str, list[File]]:
        """Each picture under its name, its stem and its COCO id."""
        index: dict[str, list[File]] = defaultdict(list)
        for file in self.corpus.listed.values():
            if file.suffix in IMAGE_SUFFIXES:
                name = fold(posixpath.basename(file.path))
                for key in set(map(_id_key, (name, stem(name), _COCO_PREFIX.sub("", stem(name))))):
                    index[key].append(file)
        return dict(index)

    def _only(self, files: list[File], reference: str) -> File | None:
        if len(files) > 1:
            names = " and ".join(self._reference(file).name for file in files[:2])
            raise AmbiguousFile("ambiguous image", f"both {names} match; give data_files and image_dir", reference)
        return files[0] if files else None

    def _reference(self, file: File) -> MediaReference:
        """Return the reference to a file. One in an `image_dir` outside the corpus is named by its path in there."""
        if self.folders and is_within(file.path, self.folders[0]) and not is_within(file.path, self.corpus.root):
            file = replace(file, name=file.path[len(self.folders[0]) + 1 :])
        return MediaReference(file.name, file)

    def _on_the_web(self, url: str) -> MediaReference:
        is_under_base = self.base_url and is_within(url, self.base_url) and "/../" not in unquote(url)
        if not (self.allow_urls or is_under_base):
            raise BadRecord("URL not fetched: pass allow_urls=True", source=shown_url(url))
        return MediaReference(url, url=url)

    def _elsewhere(self, path: str, manifest: File, error: MissingFile) -> MediaReference:
        """Look for a missing file where well-known downloads have it, and then under `image_base_url`."""
        relative = posixpath.normpath(path.replace("\\", "/")).lstrip("/")
        if relative.startswith("../"):
            raise error
        for place in _shipped_places(relative, manifest):
            with suppress(BadRecord):
                return self._reference(self.corpus.resolve(place, manifest, folders=self.folders))
        if self.base_url is None:
            fix = "correct the path, or say where the images are with image_dir or image_base_url"
            raise MissingFile(error.reason, fix, error.source[:_LONGEST_NAME]) from None
        base = urlsplit(self.base_url)
        url_path = f"{base.path.rstrip('/')}/{quote(relative, errors='replace')}"
        return MediaReference(relative, url=base._replace(path=url_path).geturl())


def id_text(id: object) -> str:
    """Return an id as text. pandas writes the ids of a column with gaps as 7.0."""
    return re.sub(r"^(\d+)\.0$", r"\1", str(id).strip())


def _id_key(id: str) -> str:
    return fold(id).lstrip("0") or "0"


def _list_image_dir(corpus: Corpus, image_dir: str) -> str:
    """Add the folder or archive to the corpus's listing, and return its path."""
    if is_web_url(image_dir):
        raise OptionError("image_dir is a folder or an archive; give a web address as image_base_url.")
    paths = [absolute(image_dir)]
    if not is_url(image_dir):
        paths.append(join(corpus.root, image_dir))
    for path in paths:
        if any(is_within(each, path) and each.lower().endswith(IMAGE_SUFFIXES) for each in corpus.listed):
            return path
        if corpus.is_folder(path) or (archive_stem(path) and corpus.find(path)):
            corpus.add(path, unpack=True)
            return path
    raise OptionError(f"image_dir={image_dir!r}: there is no such folder or archive.")


def _shipped_places(path: str, manifest: File) -> list[str]:
    """Return where DocVQA's and VizWiz's downloads have a picture. With `data_files` it is in no listing."""
    folder, name = posixpath.split(path)
    manifest_stem = stem(posixpath.basename(manifest.name))
    if folder == "documents" and _DOCVQA.fullmatch(manifest_stem):
        return [f"spdocvqa_images/{name}", name]
    if not folder and split_role(manifest_stem):
        return [f"{manifest_stem}/{name}"]
    return []
