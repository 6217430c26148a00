"""What a builder returns: the stock containers, which keep their report fit to share and push it as a card."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

from datasets import Dataset, DatasetDict

from polycorpus.filtered import filtered_description, is_filtered, report_for_card
from polycorpus.hub.outside import name_outside_files
from polycorpus.hub.staged_push import staged_push


def _staying_ours(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For the methods that return a stock container, which would push outside files without a word."""

    @functools.wraps(stock)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        made = stock(self, *args, **kwargs)
        if isinstance(made, DatasetDict):
            return _filtered_alike(made)
        if made is not self:
            made.__class__, made._is_mapped = CorpusDataset, self._is_mapped or stock.__name__ == "map"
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
        return _push(super().push_to_hub, [self], args, kwargs)


class CorpusDatasetDict(DatasetDict):
    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        return _push(super().push_to_hub, list(self.values()), args, kwargs)

    def save_to_disk(self, *args: Any, **kwargs: Any) -> None:
        DatasetDict.save_to_disk(_filtered_alike(self), *args, **kwargs)


for _name in (
    *("map", "filter", "shuffle", "sort", "cast", "cast_column"),
    *("remove_columns", "select_columns", "rename_column", "rename_columns"),
):
    setattr(CorpusDatasetDict, _name, _staying_ours(getattr(DatasetDict, _name)))


def _filtered_alike(splits: DatasetDict) -> CorpusDatasetDict:
    """Each split's report covers all the splits, so one that lost no row could still name those that another lost."""
    made = CorpusDatasetDict(splits)
    whole = [name for name, split in splits.items() if isinstance(split, Dataset) and not is_filtered(split)]
    for name in whole if len(whole) < len(splits) else ():
        made[name] = copy.deepcopy(splits[name])  # which shares the rows
        made[name].info.description = filtered_description(splits[name].info.description, splits[name])
    return made


def _push(stock: Callable[..., Any], splits: list[Dataset], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    given = inspect.signature(stock).bind(*args, **kwargs).arguments
    name_outside_files(splits)
    if given["repo_id"].startswith("buckets/"):  # a bucket has no commits
        return stock(*args, **kwargs)
    is_mapped = any(getattr(split, "_is_mapped", True) for split in splits)
    return staged_push(stock, given, splits[0], None if is_mapped else report_for_card(splits))
