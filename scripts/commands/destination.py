"""Where `build --out` writes. At every moment its card names the old rows or the new, whole.

The new files go to a hidden folder, the card is turned to that folder, `data/` and `processor/` are brought up to date
behind it, and the card is turned back. The next export tidies up after one that was cut off.
"""

import os
import posixpath
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any
from uuid import uuid4

import fsspec
from datasets.utils import tqdm
from huggingface_hub import DatasetCard

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.paths import absolute
from polycorpus.builders.formats.downloads import shown_url
from polycorpus.errors import CorpusError, OptionError
from polycorpus.hub.card import CARD_NAME, DATA_FOLDER, has_section, readable_card
from polycorpus.hub.client import hub_errors
from polycorpus.hub.export import Export
from polycorpus.hub.ownership import STAGING, Replacement, is_shard_name, leftovers, written_files
from polycorpus.hub.snippets import PROCESSOR_FOLDER


class Destination:
    """A folder or an fsspec URL. It is checked before the build, which may take hours."""

    def __init__(self, out: str, *corpora: str) -> None:
        location = absolute(out)
        self.is_local = not is_url(location)
        self.shown = out if self.is_local else shown_url(location)
        self.failure = f"Cannot write to {self.shown}"
        try:
            # Local names never pass through fsspec's parser, which reads "::" in them as syntax.
            found = (fsspec.filesystem("file"), location) if self.is_local else fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise OptionError(f"{self.failure}: {error}") from error
        self.files: Any = found[0]
        self.root: str = found[1]
        if not out or location in map(absolute, corpora):
            raise OptionError("--out needs a folder of its own, apart from the corpus.")
        with hub_errors(self.failure):
            if self.files.isfile(self.root):
                raise OptionError(f"{self.failure}: it is a file, not a folder.")
            earlier = self._read_card()
            readable_card(earlier, self.shown)
            if not has_section(earlier) and any(map(_is_in_our_place, self._present())):
                raise OptionError(
                    f"{self.failure}: polycorpus did not write its data/ or {PROCESSOR_FOLDER}/, and will not replace "
                    "them. Choose another folder, or delete them."
                )

    def write(self, export: Export) -> None:
        try:
            with hub_errors(self.failure):
                self._replace(export)
        except OSError as error:
            raise CorpusError(f"{self.failure}: {error}. Any rows that it holds are whole; build again.") from error

    def _replace(self, export: Export) -> None:
        earlier, present = self._read_card(), self._present()
        change = Replacement(export.files, present, written_files(earlier, present))
        change.refuse_overwriting(self.shown)
        card = readable_card(earlier, self.shown)
        self._delete(leftovers(card, present))  # which makes room
        export.describe(card, posixpath.basename(self.root), on_hub=False)
        staging = f"{STAGING}/{uuid4().hex}"
        staged = {name: f"{staging}/{name.removeprefix(f'{DATA_FOLDER}/')}" for name in export.files}
        try:
            for name, path in tqdm(export.files.items(), desc="Saving", unit=" files", delay=1):
                self.files.put_file(os.fspath(path), self._made_room_for(staged[name]))
        except BaseException:
            with suppress(Exception):  # the next export tries again
                self.files.rm(f"{self.root}/{staging}", recursive=True)
            raise
        change.point_card(card, staging)
        self._write_card(card)
        self._delete(sorted(change.ours))
        for name, source in staged.items():
            self._copy(source, name)
        change.point_card(card)
        self._write_card(card)
        self._delete(leftovers(card, self._present()))

    def _write_card(self, card: DatasetCard) -> None:
        """Write it all at once. An object store does so by itself."""
        content, path = str(card).encode(), f"{self.root}/{CARD_NAME}"
        if not self.is_local:
            self.files.pipe_file(path, content)
            return
        partial = self._made_room_for(f"{STAGING}/{CARD_NAME}")
        self.files.pipe_file(partial, content)
        os.replace(partial, path)

    def _copy(self, source: str, name: str) -> None:
        source, target = f"{self.root}/{source}", self._made_room_for(name)
        if not self.is_local:
            self.files.cp_file(source, target)
            return
        try:
            os.link(source, target)
        except OSError:  # a file system without hard links
            shutil.copyfile(source, target)

    def _made_room_for(self, name: str) -> str:
        path = f"{self.root}/{name}"
        self.files.makedirs(posixpath.dirname(path), exist_ok=True)
        return path

    def _delete(self, names: Iterable[str]) -> None:
        """Delete files, and the local folders that this leaves empty."""
        for name in names:
            self.files.rm_file(f"{self.root}/{name}")
            if self.is_local:
                with suppress(OSError):  # a folder that still holds something
                    for parent in PurePosixPath(name).parents[:-1]:
                        os.rmdir(f"{self.root}/{parent}")

    def _read_card(self) -> str:
        path = f"{self.root}/{CARD_NAME}"
        try:
            return str(self.files.cat_file(path).decode("utf-8-sig")) if self.files.exists(path) else ""
        except UnicodeDecodeError as error:
            raise OptionError(f"{self.failure}: its {CARD_NAME} is not UTF-8 text.") from error

    def _present(self) -> list[str]:
        self.files.invalidate_cache()
        tops = [f"{self.root}/{top}" for top in (DATA_FOLDER, PROCESSOR_FOLDER, STAGING)]
        paths = [path for top in tops if self.files.isdir(top) for path in self.files.find(top)]
        return [path.removeprefix(f"{self.root}/") for path in paths]


def _is_in_our_place(name: str) -> bool:
    return name.startswith(f"{PROCESSOR_FOLDER}/") or (name.startswith(f"{DATA_FOLDER}/") and is_shard_name(name))
