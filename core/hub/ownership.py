"""Which files of an export or a repository polycorpus wrote, and so may replace.

The card's header lists them for each configuration, under `generated_files`. A series of shards takes one line.
"""

import fnmatch
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from datasets.data_files import sanitize_patterns
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard

from polycorpus.errors import OptionError
from polycorpus.hub.card import CARD_NAME, DATA_FOLDER, has_section, parse_card
from polycorpus.hub.snippets import PROCESSOR_FOLDER

PROCESSOR_NAME = "polycorpus_processor.json"
STAGING = ".polycorpus-upload"  # hidden, so that no reader takes it for rows unless the card says so

_RECORD = "generated_files"
_SHARD = re.compile(r"(?P<split>[\w.]+)-\d{5,}-of-(?P<count>\d{5,})\.parquet")


def is_shard_name(name: str) -> bool:
    return bool(_SHARD.fullmatch(posixpath.basename(name)))


def split_of(shard: str) -> str:
    return posixpath.basename(shard).partition("-")[0]


def _series(name: str) -> str:
    """Return the pattern for a shard and its siblings. Any other name stands for itself.

    >>> _series("data/train-00001-of-00003.parquet"), _series("processor/config.json")
    ('data/train-[0-9]*-of-00003.parquet', 'processor/config.json')
    """
    folder, base = posixpath.split(name)
    shard = _SHARD.fullmatch(base)
    return name if shard is None else posixpath.join(folder, f"{shard['split']}-[0-9]*-of-{shard['count']}.parquet")


def split_patterns(card: DatasetCard, config: str) -> dict[str, list[str]]:
    """Return the files that the card names for each split of a configuration."""
    files = MetadataConfigs.from_dataset_card_data(card.data).get(config, {}).get("data_files")
    return {str(split): list(each) for split, each in sanitize_patterns(files).items()} if files else {}


def staged_in_use(card: DatasetCard) -> set[str]:
    """Return the folders inside `STAGING` that any configuration of the card reads."""
    configs = MetadataConfigs.from_dataset_card_data(card.data)
    patterns = [each for config in configs for group in split_patterns(card, config).values() for each in group]
    return {"/".join(each.split("/")[:2]) for each in patterns if each.startswith(f"{STAGING}/")}


def processor_folder(export: Path) -> str | None:
    """Return the subfolder of a local export that holds the processor of its rows, if there is one."""
    folder = PROCESSOR_FOLDER
    if (export / STAGING).is_dir() and (export / CARD_NAME).is_file():  # an export was interrupted
        card = parse_card((export / CARD_NAME).read_text(encoding="utf-8-sig"))
        staged = [f"{each}/{PROCESSOR_FOLDER}" for each in staged_in_use(card)]
        folder = next((each for each in staged if (export / each).is_dir()), folder)
    return folder if (export / folder / PROCESSOR_NAME).is_file() else None


def leftovers(card: DatasetCard, present: Iterable[str]) -> list[str]:
    """Return the staged files that the card does not name."""
    in_use = tuple(f"{folder}/" for folder in staged_in_use(card))
    return sorted(name for name in present if name.startswith(f"{STAGING}/") and not name.startswith(in_use))


def written_files(text: str, present: Collection[str], config: str = "default") -> set[str]:
    """Return those of the `present` files that polycorpus wrote for a configuration, given the card's text."""
    card = parse_card(text)
    record = (card.data.get(_RECORD) or {}).get(config)
    if record is not None:
        return {name for name in present if _series(name) in record}
    if not has_section(card.text, config):
        return set()
    # Earlier releases kept no list.
    has_processor = config == "default" and f"{PROCESSOR_FOLDER}/{PROCESSOR_NAME}" in present
    processor = {name for name in present if has_processor and name.startswith(f"{PROCESSOR_FOLDER}/")}
    return processor | declared_shards(card, present, config)


def declared_shards(card: DatasetCard, present: Iterable[str], config: str) -> set[str]:
    """Return the numbered shards that the card names as a configuration's rows."""
    patterns = [each for group in split_patterns(card, config).values() for each in group]
    shards = (name for name in present if is_shard_name(name) and not name.startswith(f"{STAGING}/"))
    return {name for name in shards if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)}


def declare_stock_shards(card: DatasetCard, present: Iterable[str]) -> None:
    """If a card names no files, have it name the shards in `data/`, which `datasets` has found there by their names."""
    if MetadataConfigs.from_dataset_card_data(card.data):
        return
    shards = (name for name in present if is_shard_name(name) and posixpath.dirname(name) == DATA_FOLDER)
    files = [{"split": split, "path": f"{DATA_FOLDER}/{split}-*"} for split in dict.fromkeys(map(split_of, shards))]
    if files:
        MetadataConfigs({"default": {"data_files": files}}).to_dataset_card_data(card.data)


@dataclass
class Replacement:
    """New files in place of those that polycorpus wrote before.

    Args:
        new: The names of the new files, without the card.
        present: The names of all that the destination holds.
        ours: Those of `present` that polycorpus wrote.
        kept: Those of `ours` that stay, such as the shards of other splits.
        config: The configuration that the new files belong to.
        adds_splits: Whether the card goes on naming its other splits.
    """

    new: Collection[str]
    present: Collection[str]
    ours: set[str]
    kept: frozenset[str] = frozenset()
    config: str = "default"
    adds_splits: bool = False

    @property
    def outdated(self) -> list[str]:
        """The files to delete. Those that are overwritten are not among them."""
        return sorted(self.ours - self.kept - set(self.new))

    def refuse_overwriting(self, place: str) -> None:
        series = set(map(_series, self.new))
        foreign = sorted(name for name in self.present if name not in self.ours and _series(name) in series)
        if foreign:
            raise OptionError(
                f"polycorpus did not write {foreign[0]} in {place}, and will not replace it. "
                "Choose another destination, or delete that file."
            )

    def point_card(self, card: DatasetCard, staging: str | None = None) -> None:
        """Have the card name the new shards, in their final place or in the folder `staging`, and list our files."""
        patterns = split_patterns(card, self.config) if self.adds_splits else {}
        for split, shard in {split_of(name): name for name in self.new if is_shard_name(name)}.items():
            patterns[split] = [f"{staging}/{split}-*" if staging else self._pattern(shard)]
        files = [{"split": split, "path": each[0] if len(each) == 1 else each} for split, each in patterns.items()]
        settings = MetadataConfigs.from_dataset_card_data(card.data).get(self.config, {})
        default = {"default": True} if settings.get("default") else {}
        MetadataConfigs({self.config: {"data_files": files, **default}}).to_dataset_card_data(card.data)
        listed = {*self.new, *(self.ours if staging else self.kept)}  # the old ones are still to be deleted
        card.data[_RECORD] = {**(card.data.get(_RECORD) or {}), self.config: sorted(set(map(_series, listed)))}

    def _pattern(self, shard: str) -> str:
        """Return the usual pattern for a shard's split, unless that would take in a file of the user's."""
        start = posixpath.join(posixpath.dirname(shard), f"{split_of(shard)}-")
        is_shared = any(name.startswith(start) and name not in self.ours for name in self.present)
        return _series(shard) if is_shared else f"{start}*"
