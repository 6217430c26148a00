"""Which rows are for evaluation."""

import re
from functools import lru_cache
from typing import Any

from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

_ROLES = {
    **dict.fromkeys(("train", "training", "trainset", "trainval", "trn"), "train"),
    **dict.fromkeys(
        ("validation", "valid", "val", "valset", "validset", "minival", "eval", "evaluation"), "validation"
    ),
    **dict.fromkeys(("dev", "devset", "devel", "development"), "validation"),
    **dict.fromkeys(("test", "testing", "testset", "tst", "devtest", "testdev", "heldout", "holdout"), "test"),
}


def split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(maxsize=4096)
def split_role(name: str) -> str | None:
    """Return what a split of this name is for: "train", "validation", "test", or None if the name does not tell.

    >>> [split_role(name) for name in ("train-clean-100", "val2017", "TEST", "train_val", "validated", "train_test")]
    ['train', 'validation', 'test', 'train', None, None]
    """
    roles = {_ROLES.get(word) for word in split_words(name)}
    if {"train", "test"} <= roles:
        return None
    return next((role for role in ("train", "test", "validation") if role in roles), None)


def is_held_out(name: object) -> bool:
    return split_role(str(name)) in ("validation", "test")


def as_eval(dataset: Any) -> Any:
    """Return the same rows with `split` set to "validation": collators then neither augment them nor vary their masks.

    Args:
        dataset: A `Dataset`, a stream, a dict of either, or a list of rows.
    """
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        return type(dataset)({name: as_eval(split) for name, split in dataset.items()})
    if isinstance(dataset, Dataset):
        shown = dataset.format
        marked = dataset.with_format(None)
        if "split" in marked.column_names:
            marked = marked.remove_columns("split")
        marked = marked.add_column("split", ["validation"] * len(marked))
        columns = shown["columns"] if shown["columns"] != dataset.column_names else None
        if columns is not None and not shown["output_all_columns"]:
            columns = list(dict.fromkeys([*columns, "split"]))
        return marked.with_format(shown["type"], columns, shown["output_all_columns"], **shown["format_kwargs"])
    if isinstance(dataset, IterableDataset):
        return dataset.map(_mark)
    return [_mark(row) for row in dataset]


def _mark(row: Any) -> dict[str, Any]:
    return {**row, "split": "validation"}
