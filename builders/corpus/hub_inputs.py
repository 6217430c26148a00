"""A Hub dataset as a corpus: pinning it to one commit, and reading its splits from its card."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import datasets
import yaml
from datasets.data_files import sanitize_patterns
from datasets.utils.metadata import MetadataConfigs

from polycorpus.builders.corpus.file import filesystem, is_url, open_stored
from polycorpus.builders.corpus.paths import absolute, join
from polycorpus.errors import OptionError
from polycorpus.hub.card import CARD_NAME, parse_card
from polycorpus.hub.client import hub_api

Patterns = dict[str, list[str]]  # by split

_TABLE_LOADERS = ("parquet", "json", "csv")
_LONGEST_CARD = 2**24


def repository_root(repo_id: str, revision: str | None, token: str | bool | None) -> str:
    if os.path.isdir(repo_id):
        if revision:
            raise OptionError(f"{repo_id} is a local folder, which has no revision {revision!r}.")
        return absolute(repo_id)
    details = hub_api(token).dataset_info(repo_id, revision=revision)
    return f"hf://datasets/{details.id}@{details.sha}"


def check_reachable(url: str, storage: Mapping[str, Any]) -> None:
    """Raise the Hub's refusal, which `isdir` and `glob` would take for an empty folder."""
    try:
        filesystem(url, storage).resolve_path(url)
    except (ValueError, NotImplementedError) as error:
        raise OptionError(f"{url} names no dataset: write hf://datasets/OWNER/NAME/PATH.") from error


def read_card(root: str, storage: Mapping[str, Any]) -> str:
    """The README under `root`, or ""."""
    path = join(root, CARD_NAME)
    if is_url(path):
        try:  # `isfile` would take a failed request for a missing file
            filesystem(path, storage).info(path)
        except FileNotFoundError:
            return ""
    elif not Path(path).is_file():
        return ""
    with open_stored(path, storage) as stream:
        return stream.read(_LONGEST_CARD).decode("utf-8-sig", errors="replace")


def declared_splits(card: str, name: str, config: str | None) -> tuple[str, Patterns | None] | None:
    """The folder and the files of a card's configuration; None if the card has none.

    `datasets` would resolve these too, but keeps only the formats that it knows: no MIDI, no FASTA, no sidecars.
    """
    try:
        configs = MetadataConfigs.from_dataset_card_data(parse_card(card).data)
        chosen = config or (configs and configs.get_default_config_name())
    except (ValueError, yaml.YAMLError) as error:
        raise OptionError(f"The {CARD_NAME} of {name} has a broken YAML header: {error}") from error
    if not configs and config in (None, "default"):
        return None
    if chosen not in configs:
        wrong = f"has no configuration {config!r}" if config else "has several configurations"
        raise OptionError(f"{name} {wrong}. Give repo_config, one of: {', '.join(configs) or 'default'}.")
    folder, files = configs[chosen].get("data_dir") or ".", configs[chosen].get("data_files")
    patterns = {str(split): list(each) for split, each in sanitize_patterns(files).items()} if files else None
    for path in (folder, *(pattern for group in (patterns or {}).values() for pattern in group)):
        if is_url(path) or os.path.isabs(path) or ".." in path.replace("\\", "/").split("/"):
            raise OptionError(f"The {CARD_NAME} of {name} names {path!r}, which is outside the dataset.")
    return folder, patterns


def splits_by_name(root: str, config: str | None, token: str | bool | None) -> Patterns | None:
    """Where a card lists no files, `datasets` goes by their names. That suits tables; among media it drops files."""
    name, _, commit = root.removeprefix("hf://datasets/").partition("@") if is_url(root) else (root, "", None)
    try:
        stock = datasets.load_dataset_builder(name, config, revision=commit, token=token)
    except (FileNotFoundError, ValueError):
        return None
    by_split = {str(split): list(files) for split, files in stock.config.data_files.items()}
    return by_split if stock.name in _TABLE_LOADERS and set(by_split) != {"train"} else None
