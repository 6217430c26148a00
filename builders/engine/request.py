"""What a load asks for, apart from what the files hold at the time."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets

from polycorpus.builders.corpus.file import is_url
from polycorpus.builders.corpus.inputs import Inputs, Location
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import absolute, parents
from polycorpus.builders.options import Options
from polycorpus.digest import digest


@dataclass
class Request:
    location: Location
    listing: Callable[[], Inputs]
    cache_root: Path
    options: Options
    recipe: str  # a digest of the options, the processor and the builder's code

    def __str__(self) -> str:
        return next(self._hub_names(vars(self.options)), "The corpus")

    def name(self) -> str:
        """The same for every load of this corpus with these options, from any working folder and with any token."""
        where = self.location
        if where.repo_id:
            repository = absolute(where.repo_id) if os.path.isdir(where.repo_id) else where.repo_id
            place = [repository, _each(os.fspath, where.data_dir), _each(os.fspath, where.data_files)]
        else:
            place = [
                _each(absolute, where.data_dir),
                _each(os.fspath if where.data_dir else absolute, where.data_files),
            ]
        named = [absolute(text) for text in _texts(vars(self.options)) if os.path.exists(text)]  # maybe relative
        hub = [datasets.config.HF_ENDPOINT, where.revision or "main"] if self.uses_hub() else None
        return digest(self.recipe, place, named, where.repo_config, hub)

    def uses_hub(self) -> bool:
        return any(self._hub_names(vars(self.options)))

    def local_files(self) -> Corpus:
        """The listing, if the corpus itself is not on the Hub; else an empty one."""
        return Corpus("", (), {}, self.cache_root) if any(self._hub_names()) else self.listing().files

    def changed_remotely(self, files: Corpus) -> list[str]:
        """By listing again, since a file system may describe a file otherwise when it is asked for that one alone."""
        if self.location.repo_id or not any(map(is_url, files.listed)):  # a repository is read at one commit
            return []
        now = self.listing().files.listed
        return [path for path, file in files.listed.items() if now.get(path, file).stamp != file.stamp]

    def folders(self, files: Corpus) -> list[str]:
        """The local folders that the user gave as the corpus. The common folder of `data_files` may be far wider."""
        if self.location.repo_id or self.location.data_dir is not None:
            return [] if is_url(files.root) else [files.root]
        patterns = [path for path in map(absolute, _texts(self.location.data_files)) if not is_url(path)]
        return [next(filter(os.path.isdir, (path, *parents(path)))) for path in patterns]

    def _hub_names(self, options: Any = None) -> Iterator[str]:
        where = self.location
        if where.repo_id and not os.path.isdir(where.repo_id):
            yield os.fspath(where.repo_id)
        yield from (text for text in _texts([where.data_dir, where.data_files, options]) if text.startswith("hf://"))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple | set):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


def _each(change: Callable[[str], str], paths: Any) -> dict[str, list[str]]:
    """One path, several, or several for each split, in one form."""
    by_split = paths if isinstance(paths, Mapping) else {"train": paths}
    return {str(split): list(map(change, _texts(group))) for split, group in by_split.items()}
