"""From `data_dir`, `data_files` or `repo_id` to lists of files.

`datasets` would guess splits from file names and drop the files that match none, so the listing is done here.
"""

import glob
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import datasets

from polycorpus.builders.corpus.collector import collector_paused
from polycorpus.builders.corpus.file import File, filesystem, is_url
from polycorpus.builders.corpus.hub_inputs import (
    check_reachable,
    declared_splits,
    read_card,
    repository_root,
    splits_by_name,
)
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.paths import absolute, join
from polycorpus.builders.formats.archives import archive_stem
from polycorpus.builders.formats.tables.columns import Columns
from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.hub.card import has_section
from polycorpus.hub.client import hub_errors, retried


class Location(NamedTuple):
    """Where the user said that the corpus is."""

    data_dir: Any = None
    data_files: Any = None
    repo_id: str | None = None
    repo_config: str | None = None
    revision: str | None = None
    token: str | bool | None = None
    storage_options: Mapping[str, Any] | None = None


class Inputs(NamedTuple):
    files: Corpus
    by_split: dict[str, list[File]]
    named_by: Literal["user", "card", "nobody", "list"]  # who named the splits; in a "list" of files, no name marks one


@collector_paused()
def list_inputs(
    location: Location, suffixes: tuple[str, ...], cache_root: Path, columns: Columns, official: bool
) -> Inputs:
    """Without `official`, the splits of a card all count as train."""
    listing = partial(
        _list_inputs, location, partial(Corpus, suffixes=suffixes, cache_root=cache_root, columns=columns), official
    )
    if not location.repo_id and "hf://" not in f"{location.data_dir} {location.data_files}":
        inputs = listing()
    else:
        with hub_errors(f"Cannot read {location.repo_id or location.data_dir or location.data_files}"):
            inputs = retried(listing)
    if official or isinstance(location.data_files, Mapping):
        return inputs
    return inputs._replace(by_split={"train": list(dict.fromkeys(chain(*inputs.by_split.values())))})


def _list_inputs(location: Location, make_files: Callable[..., Corpus], official: bool) -> Inputs:
    data_dir, data_files = location.data_dir, location.data_files
    if location.repo_id:
        data_dir, declared = _hub_location(location)
        data_files = data_files or declared
    elif location.repo_config or location.revision:
        raise OptionError("repo_config and revision describe a Hub dataset: give repo_id too.")
    if data_dir is None and data_files is None:
        raise OptionError("Say where the corpus is: give data_dir, data_files or repo_id.")

    base = None if data_dir is None else absolute(data_dir)
    patterns = {} if data_files is None else _patterns_by_split(data_files, base)
    every_pattern = [pattern for group in patterns.values() for pattern in group]
    root = base or _common_folder(every_pattern)
    storage = _storage([root, *every_pattern], location)
    for url in filter(is_url, [root, *every_pattern]):
        filesystem(url, storage).invalidate_cache()  # fsspec remembers listings for the life of the process
    for url in filter(lambda url: url.startswith("hf://"), every_pattern or [root]):
        check_reachable(url, storage)
    files = make_files(root, storage=storage)
    if patterns:
        by_split = {split: _expand(group, files) for split, group in patterns.items()}
        if isinstance(location.data_files, Mapping) or set(by_split) != {"train"}:
            return Inputs(files, by_split, "user")
        is_list = all(each in files.listed for each in every_pattern)
        return Inputs(files, by_split, "list" if is_list and not _holds_some_out(by_split["train"]) else "nobody")
    if archive_stem(root) is None and not files.is_folder(root):
        if files.find(root) is None:
            raise OptionError(f"data_dir={str(data_dir)!r}: there is no such folder.")
        files.root = posixpath.dirname(root)
        return Inputs(files, {"train": files.add(root, any_suffix=True)}, "list")
    card = read_card(root, storage) if not location.repo_id and archive_stem(root) is None else ""
    if has_section(card):
        # What `build --out` or a push wrote: its card tells the splits, and the saved processor is no data.
        by_split = _by_card(card, files)
        if by_split:
            return Inputs(files, by_split, "user")
    elif official and card.lstrip().startswith("---"):
        # A clone of someone's Hub dataset. Its card may be for another loader, so one that does not fit is passed over.
        with suppress(OptionError):
            cloned = make_files(root, storage=storage)
            by_split = _by_card(card, cloned)
            if "train" in by_split and any(map(is_held_out, by_split)):
                cloned.add(root)  # so that the rest is accounted for
                return Inputs(cloned, by_split, "card")
    if not files.is_folder(root) and files.find(root) is None:
        raise OptionError(f"data_dir={str(data_dir)!r}: there is no such archive.")
    files.is_whole = True
    return Inputs(files, {"train": files.add(root)}, "nobody")


def _holds_some_out(files: list[File]) -> bool:
    """Return whether one of several files is named for a held-out split, as in a list that `glob.glob` made."""
    return len(files) > 1 and any(is_held_out(part) for file in files for part in file.name.split("/"))


def _by_card(card: str, files: Corpus) -> dict[str, list[File]]:
    folder, declared = declared_splits(card, files.root, None) or (".", None)
    patterns = _patterns_by_split(declared, join(files.root, folder)) if declared else {}
    return {split: _expand(group, files) for split, group in patterns.items()}


def _hub_location(location: Location) -> tuple[str, dict[str, list[str]] | None]:
    assert location.repo_id
    wanted_as_is = location.data_dir is None and location.data_files is None
    if location.repo_config and not wanted_as_is:
        raise OptionError("repo_config chooses the files of a Hub dataset: leave out data_dir and data_files.")
    name = os.fspath(location.repo_id)
    root = repository_root(name, location.revision, location.token)
    if not wanted_as_is:
        return join(root, os.fspath(location.data_dir or ".")), None
    card = read_card(root, _storage([root], location))
    folder, declared = declared_splits(card, name, location.repo_config) or (".", None)
    return join(root, folder), declared or splits_by_name(root, location.repo_config, location.token)


def _storage(paths: list[str], location: Location) -> dict[str, Any]:
    given = dict(location.storage_options or {})
    protocols = {path.partition("://")[0] for path in paths if is_url(path)} - {"hf"}
    storage = {protocol: given.get(protocol, given) for protocol in protocols}
    return {**storage, "hf": {"endpoint": datasets.config.HF_ENDPOINT, "token": location.token, **given.get("hf", {})}}


def _patterns_by_split(data_files: Any, base: str | None) -> dict[str, list[str]]:
    by_split = {}
    for split, group in (data_files if isinstance(data_files, Mapping) else {"train": data_files}).items():
        if not re.fullmatch(r"\w+", str(split)) or str(split) == "all":
            raise OptionError(f"data_files: {str(split)!r} cannot name a split; use letters, digits and _.")
        patterns = [os.fspath(each) for each in ([group] if isinstance(group, str | os.PathLike) else group)]
        if not patterns:
            raise OptionError(f"data_files: the split {str(split)!r} has no files.")
        by_split[str(split)] = [
            absolute(each) if base is None or is_url(each) or os.path.isabs(each) else join(base, each)
            for each in patterns
        ]
    return by_split


def _split_at_wildcard(pattern: str) -> tuple[str, str]:
    """The longest leading folder that is meant literally, and the rest."""
    folder = posixpath.dirname(pattern)
    while glob.has_magic(folder) and not os.path.isdir(folder):
        folder = posixpath.dirname(folder)
    return folder, pattern[len(folder) :].lstrip("/")


def _common_folder(patterns: list[str]) -> str:
    folders = [_split_at_wildcard(pattern)[0].split("/") for pattern in patterns]
    return "/".join(os.path.commonprefix(folders)) or "/"


def _expand(patterns: list[str], files: Corpus) -> list[File]:
    found: dict[str, File] = {}
    for pattern in patterns:
        folder, rest = _split_at_wildcard(pattern)
        if files.find(pattern) or files.is_folder(pattern):
            found.update((file.path, file) for file in files.add(pattern, any_suffix=True))
            continue
        if is_url(pattern):
            remote = filesystem(pattern, files.storage)
            names = [name.removeprefix(remote._strip_protocol(folder)).lstrip("/") for name in remote.glob(pattern)]
        else:
            names = glob.glob(rest, root_dir=folder, recursive=True)
        paths = [join(folder, Path(name).as_posix()) for name in sorted(names) if "__MACOSX" not in name]
        paths = files.without_outputs(folder, paths)
        matches = [file for path in paths if not files.is_folder(path) for file in files.add(path)]
        if not matches:
            raise OptionError(f"data_files: no file that this builder reads matches {pattern!r}.")
        found.update((file.path, file) for file in matches)
    return list(found.values())
