"""The corpora that a command names: loading each with the same options, and mixing them. Nothing here imports torch."""

import inspect
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from datasets import load_dataset

from polycorpus.errors import OptionError
from polycorpus.families.base import resolve
from polycorpus.mixes.shares import Shares
from polycorpus.mixing import mix
from polycorpus.protocol import RowProcessor
from polycorpus.recipes.options import LoadOptions, MixOptions
from polycorpus.recipes.paths import held_out_paths, unexpanded
from polycorpus.registry import choose_family

_HUB_DATASET = re.compile(r"hf://datasets/(?P<name>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/?")


@dataclass
class Corpora:
    """One or more corpora of a kind.

    Args:
        kind: The builder that reads them.
        paths: For each, a folder, a file, a glob, a URL or `hf://datasets/NAME`.
        builder_options: Those that the user gave.
        loading: The other arguments of `load_dataset`.
        mixing: How several corpora are mixed.
    """

    kind: str
    paths: list[str]
    builder_options: dict[str, Any] = field(default_factory=dict)
    loading: LoadOptions = field(default_factory=LoadOptions)
    mixing: MixOptions = field(default_factory=MixOptions)

    def __post_init__(self) -> None:
        if self.mixing == MixOptions():
            whole = unexpanded(self.paths)
            self.paths = self.paths if whole is None else [whole]

    def load(self, processor: RowProcessor | None = None, **defaults: Any) -> Any:
        """Build every corpus and return its splits, or those of their mix. `defaults` are for `load_dataset`."""
        return self.load_each(lambda path: self.build(path, processor=processor, **defaults), processor)

    def load_each(self, load: Callable[[str], Any], processor: RowProcessor | None, seed: int = 0) -> Any:
        """Return what `load` gives for the one path, or the mix of what it gives for each."""
        if len(self.paths) == 1:
            if self.mixing != MixOptions():
                raise OptionError("--weights, --shared-speakers and the --mix flags are for two PATHs or more.")
            return load(self.paths[0])
        shares = self._shares()  # which refuses bad ones before the builds, which may take hours
        if len({os.path.abspath(path) for path in self.paths}) < len(self.paths):
            raise OptionError("A PATH is given twice. To repeat a corpus, give --weights.")
        return mix(
            {name: load(path) for name, path in zip(shares.names, self.paths, strict=True)},
            shares.weights,
            by=self.mixing.mix_by or "rows",
            temperature=shares.temperature,
            size=shares.size,
            seed=abs(self.builder_options.get("seed", seed)),
            processor=processor,
            shared_speakers=self.mixing.shared_speakers,
            check_leaks=self.builder_options.get("check_leaks"),
        )

    def build(self, path: str, **defaults: Any) -> Any:
        """Call `load_dataset` for one path. The user's options win over `defaults`."""
        loading = self.loading
        if defaults.get("streaming") and loading.num_proc:
            raise OptionError("A stream has no build to spread: use --dataloader-num-workers, not --num-proc.")
        arguments: dict[str, Any] = {**location_of(path), "cache_dir": loading.cache_dir, "num_proc": loading.num_proc}
        if loading.repo_config:
            arguments["repo_config"] = loading.repo_config
        if loading.revision:
            arguments["revision"] = loading.revision
        arguments |= defaults | self.builder_options
        if self.mixing.weights is None and arguments.get("official_splits", True):
            split = held_out_paths(self.paths).get(path)
            if split is not None:
                arguments |= {"data_dir": None, "data_files": {split: path}, "validation_fraction": 0.0}
        return load_dataset(f"./builders/{self.kind}", **arguments)

    def _shares(self) -> Shares:
        names, mixing = corpus_names(self.paths), self.mixing
        weights = None
        if mixing.weights is not None:
            if len(mixing.weights) != len(names):
                raise OptionError(f"--weights takes a number for each of the {len(names)} PATHs, such as 3,1.")
            weights = dict(zip(names, mixing.weights, strict=True))
        return Shares(tuple(names), weights, mixing.mix_by or "rows", mixing.mix_temperature, mixing.mix_size)


def location_of(path: str) -> dict[str, str]:
    """Return the arguments of `load_dataset` that stand for a path."""
    if "*" in path and not Path(path).exists():
        return {"data_files": path}
    repository = _HUB_DATASET.fullmatch(path)
    if repository is None:
        return {"data_dir": path}
    if repository["revision"]:
        return {"repo_id": repository["name"], "revision": unquote(repository["revision"])}
    return {"repo_id": repository["name"]}


def corpus_names(paths: Sequence[str]) -> list[str]:
    """Name each corpus after the last part of its path. Where those repeat, they are numbered.

    >>> corpus_names(["my books/", "talks/*.wav", "hf://datasets/me/news@v2"]), corpus_names(["a/t.csv", "b/t.csv"])
    (['my_books', 'talks', 'news_v2'], ['t.csv-1', 't.csv-2'])
    """
    names = []
    for path in paths:
        parts = PurePosixPath(urlsplit(path).path if "://" in path else os.path.abspath(path)).parts
        last = next((part for part in reversed(parts) if "*" not in part), "")
        names.append(re.sub(r"[^\w.-]+", "_", last).strip("_") or "corpus")
    if len(set(names)) == len(names):
        return names
    return [f"{name}-{place}" for place, name in enumerate(names, 1)]


def load_processor(kind: str, name: str | None, family: str | None = None) -> Any:
    """Return the processor that `--processor` names, or None if there is none."""
    chosen = choose_family(kind, name, family)
    if name is None or chosen is None or chosen.processor is None:
        return None
    loader = resolve(chosen.processor)
    if name != "default":
        try:
            return loader.from_pretrained(name)
        except (ValueError, KeyError) as error:  # what transformers makes of another kind of checkpoint
            raise OptionError(f"--processor {name}: {error}") from error
    if any(parameter.default is parameter.empty for parameter in inspect.signature(loader).parameters.values()):
        raise OptionError(f"There is no default {loader.__name__}: give --processor a model's Hub name or a folder.")
    return loader()
