"""Telling what polycorpus has written inside a corpus, so that it is never read back as data.

Each output is known by a mark of its own: a run by its run.yaml, a saved model by its processor's file, an export by
its card, a cache by its layout, a preview page by its title, and generated files by their predictions.jsonl.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Self

from polycorpus.errors import BadRecord
from polycorpus.hub.card import CARD_NAME, DATA_FOLDER, has_section
from polycorpus.hub.ownership import PROCESSOR_NAME, is_shard_name

_RUN_NAME, _RUN_MARK = "run.yaml", b"# Written by polycorpus"
_PAGE_MARK = b"<title>polycorpus "
_PREDICTIONS_NAME = "predictions.jsonl"
_PREDICTION = re.compile(rb'^\{"id": ".*?", "prediction": (?:"([^"/]+\.(?:wav|mid))")?', re.MULTILINE)
_HEAD_BYTES, _CARD_BYTES = 2**10, 2**24
_MARKS = frozenset({_RUN_NAME, PROCESSOR_NAME, CARD_NAME})
_CHECKPOINT = re.compile(r"checkpoint-\d+")
_SCRATCH_PARTS = frozenset({"results", "downloads", "unpacked", "genomes"})
# What lies beside a saved model or processor, for where that folder is the corpus itself.
_MODEL_FILE = re.compile(
    r"(\w+_)?config\.json|(tokenizer|special_tokens_map|added_tokens|vocab|normalizer|chat_template|trainer_state"
    r"|model_index|polycorpus_\w+|\w+_results)\.json|(vocab|merges)\.txt|training_args\.bin"
    r"|(model|adapter_model|audio_tokenizer|pytorch_lora_weights)(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|adapter|audio_tokenizer|frozen_encoder|base_model|vae|text_encoder|condition_encoder|tokenizer|transformer"
    r"|scheduler"
)
_RUN_FILE = re.compile(r"run\.yaml|sample\.(wav|txt|mid|fa)|(transcripts|predictions)_\w+\.jsonl|scores_[\w-]+\.tsv")


class OwnOutputs:
    """The outputs below one folder that the user has named. That folder itself is always read.

    Args:
        top: The folder, or an archive.
        entries: Gives the names of the files and folders in a folder.
        head: Gives the first so many bytes of a file.
    """

    def __init__(self, top: str, entries: Callable[[str], Collection[str]], head: Callable[[str, int], bytes]) -> None:
        self.top, self._entries, self._head = top.rstrip("/"), entries, head
        self.folders: list[str] = []  # those found to be outputs as a whole
        self._names: dict[str, Collection[str] | None] = {}

    @classmethod
    def among(cls, top: str, paths: Iterable[str], head: Callable[[str, int], bytes]) -> Self:
        """Make one for a listing that is known already, such as an archive's."""
        tree: dict[str, set[str]] = defaultdict(set)
        for path in paths:
            while len(path) > len(top):
                path, _, name = path.rpartition("/")
                if name in tree[path]:
                    break
                tree[path].add(name)
        return cls(top, lambda folder: tree.get(folder, ()), head)

    def holds(self, path: str) -> bool:
        """Return whether a file below `top` is an output, or lies in one."""
        folder, _, name = path.rpartition("/")
        if folder not in self._names:
            is_inside = len(folder) > len(self.top) and self.holds(folder)
            self._names[folder] = None if is_inside else self.names_in(folder, self._list(folder))
        names = self._names[folder]
        return names is None or name in names

    def names_in(self, folder: str, names: Collection[str]) -> Collection[str] | None:
        """Return which of a folder's `names` are outputs, or None if the whole folder is one."""
        marks = _MARKS.intersection(names)
        is_run = _RUN_NAME in marks and self._read(f"{folder}/{_RUN_NAME}").startswith(_RUN_MARK)
        is_saved = is_run or PROCESSOR_NAME in marks
        if folder != self.top and (is_saved or self._holds_checkpoints(folder, names) or self._is_cache(folder, names)):
            self.folders.append(folder)
            return None
        found = {name for name in names if name.endswith(".html") and _PAGE_MARK in self._read(f"{folder}/{name}")}
        if is_saved:
            found.update(name for name in names if _MODEL_FILE.fullmatch(name) or is_run and _RUN_FILE.fullmatch(name))
        if _PREDICTIONS_NAME in names:
            found.update(self._predictions(folder))
        if CARD_NAME in marks and self._is_export(folder):
            found.add(CARD_NAME)
        parent, _, own_name = folder.rpartition("/")
        if own_name == DATA_FOLDER and folder != self.top and self._is_export(parent):
            found.update(filter(is_shard_name, names))
            self.folders.append(parent)
        return found

    def _predictions(self, folder: str) -> list[str]:
        """Return the table that `predict` wrote, and its generated files unless the user has named their folder."""
        path = f"{folder}/{_PREDICTIONS_NAME}"
        if not _PREDICTION.match(self._read(path)):
            return []
        generated = [] if folder == self.top else _PREDICTION.findall(self._read(path, _CARD_BYTES))
        return [_PREDICTIONS_NAME, *(name.decode(errors="replace") for name in generated if name)]

    def _holds_checkpoints(self, folder: str, names: Collection[str]) -> bool:
        checkpoints = (name for name in names if name.startswith("checkpoint-") and _CHECKPOINT.fullmatch(name))
        return any(PROCESSOR_NAME in self._list(f"{folder}/{name}") for name in checkpoints)

    def _is_cache(self, folder: str, names: Collection[str]) -> bool:
        name = posixpath.basename(folder)
        if name == "polycorpus":
            return bool(names) and _SCRATCH_PARTS.issuperset(names)
        if name.startswith("polycorpus_"):
            return "latest" in names or any(each.startswith("default-") or each.endswith(".lock") for each in names)
        return name.startswith("polycorpus-export-")

    def _is_export(self, folder: str) -> bool:
        """The folder that the user names is not one: it is meant to be read."""
        if folder == self.top or CARD_NAME not in self._list(folder):
            return False
        return has_section(self._read(f"{folder}/{CARD_NAME}", _CARD_BYTES).decode(errors="replace"))

    def _list(self, folder: str) -> Collection[str]:
        with suppress(OSError):
            return self._entries(folder)
        return ()

    def _read(self, path: str, size: int = _HEAD_BYTES) -> bytes:
        with suppress(OSError, BadRecord):
            return self._head(path, size)
        return b""
