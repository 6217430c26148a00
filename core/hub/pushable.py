"""What a builder returns: the stock containers, which keep their report fit to share and push it as a card."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from datasets import Dataset, DatasetDict
from huggingface_hub import CommitInfo

from polycorpus.filtered import filtered_description, is_filtered, report_for_card
from polycorpus.hub.outside import name_outside_files
from polycorpus.hub.push import push_splits


def _staying_ours(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method that returns a stock container, which would push outside files without a word."""

    @functools.wraps(stock)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        made = stock(self, *args, **kwargs)
        if isinstance(made, DatasetDict):
            return _filtered_alike(made)
        if made is not self:
            made.__class__ = CorpusDataset
            made._is_mapped = self._is_mapped or stock.__name__ == "map"
            description = self.info.description
            made.info.description = filtered_description(description, made) if len(made) < len(self) else description
        return made

    return method


class CorpusDataset(Dataset):
    _is_mapped = False  # then the build's report no longer describes the rows

    select = _staying_ours(Dataset.select)  # `shuffle`, `shard` and `sort` come through here too
    map = _staying_ours(Dataset.map)
    filter = _staying_ours(Dataset.filter)
    train_test_split = _staying_ours(Dataset.train_test_split)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        arguments = _named_arguments(super().push_to_hub, args, kwargs)
        name_outside_files([self])
        if _is_bucket(arguments["repo_id"]):
            return super().push_to_hub(**arguments)
        split = str(arguments.pop("split", None) or self.split or "train")
        arguments["num_shards"] = {split: arguments.get("num_shards")}
        return _push({split: self}, arguments, keeps_other_splits=True)


class CorpusDatasetDict(DatasetDict):
    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        arguments = _named_arguments(super().push_to_hub, args, kwargs)
        name_outside_files(self.values())
        if _is_bucket(arguments["repo_id"]):
            return super().push_to_hub(**arguments)
        return _push({str(split): rows for split, rows in self.items()}, arguments, keeps_other_splits=False)

    def save_to_disk(self, *args: Any, **kwargs: Any) -> None:
        DatasetDict.save_to_disk(_filtered_alike(self), *args, **kwargs)


for _name in (
    *("map", "filter", "shuffle", "sort", "cast", "cast_column"),
    *("remove_columns", "select_columns", "rename_column", "rename_columns"),
):
    setattr(CorpusDatasetDict, _name, _staying_ours(getattr(DatasetDict, _name)))


def _filtered_alike(splits: DatasetDict) -> CorpusDatasetDict:
    """Mark all the splits as filtered if any is: each one's report covers them all, and could name the lost rows."""
    made = CorpusDatasetDict(splits)
    whole = [name for name, split in splits.items() if isinstance(split, Dataset) and not is_filtered(split)]
    if len(whole) == len(splits):
        return made
    for name in whole:
        made[name] = copy.deepcopy(splits[name])  # which shares the rows
        made[name].info.description = filtered_description(splits[name].info.description, splits[name])
    return made


def _push(splits: dict[str, Dataset], arguments: dict[str, Any], *, keeps_other_splits: bool) -> CommitInfo:
    is_mapped = any(getattr(rows, "_is_mapped", True) for rows in splits.values())
    summary = None if is_mapped else report_for_card(list(splits.values()))
    return push_splits(splits, summary, keeps_other_splits=keeps_other_splits, **arguments)


def _named_arguments(stock: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(inspect.signature(stock).bind(*args, **kwargs).arguments)


def _is_bucket(repo_id: str) -> bool:
    """Return whether the destination is a bucket. It has no commits, so `datasets` pushes to it."""
    return repo_id.startswith("buckets/")
