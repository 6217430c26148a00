"""Which rows are for evaluation."""

import re
from enum import IntEnum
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
    **dict.fromkeys(("traindata", "trainingset", "trainingdata"), "train"),
    **dict.fromkeys(("valdata", "validdata", "validationset", "evalset", "evaldata", "devdata"), "validation"),
    **dict.fromkeys(("testdata", "testingset", "testmini", "minitest", "teststd"), "test"),
    "validate": "validation",
}
_CHINESE_NAMES = {"训练集": " train ", "验证集": " validation ", "测试集": " test "}
# Words that say nothing of what a folder holds, as in "Test Set" and "val_images".
_PLAIN_WORDS = {
    *("data", "dataset", "set", "sets", "split", "subset", "files", "samples", "examples", "corpus", "my", "our"),
    *("images", "imgs", "audio", "wav", "wavs", "clips", "midi", "songs", "final", "public", "private", "v", "of"),
}
_EVERYDAY_WORDS = {"development", "evaluation", "testing"}


def split_words(name: str) -> list[str]:
    if not name.isascii():
        for chinese, english in _CHINESE_NAMES.items():
            name = name.replace(chinese, english)
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    return re.sub(r"\b(held|hold) out\b", r"\1out", words).split()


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


def is_surely_held_out(name: str, *, is_manifest: bool = False) -> bool:
    """Return whether a name means a held-out split even where nothing beside it is named for training.

    >>> [is_surely_held_out(name) for name in ("Test Set", "dev-clean", "Crash Test Dummies", "child_development")]
    [True, True, False, False]
    """
    words = set(split_words(name))
    others = words - _PLAIN_WORDS - _ROLES.keys()
    if not is_held_out(name) or (others and " " in name):
        return False
    return is_manifest or not others or (len(others) == 1 and words.isdisjoint(_EVERYDAY_WORDS))


class Tier(IntEnum):
    """How firmly a split is held out. Of the same content in two splits, the one of the lower tier keeps it."""

    GIVEN = 0  # validation or test, by the corpus or the user
    UNKNOWN = 1  # a name such as `ood`, which may be meant for either use
    DRAWN = 2  # by validation_fraction
    TRAIN = 3


def split_tier(name: str, *, is_drawn: bool = False) -> Tier:
    if split_role(name) == "train":
        return Tier.TRAIN
    if is_drawn:
        return Tier.DRAWN
    return Tier.GIVEN if is_held_out(name) else Tier.UNKNOWN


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
