"""Columns whose names often mean something else, so that only their cells show whether they tell splits."""

from collections import Counter
from collections.abc import Iterable

from polycorpus.evaluation import is_held_out, split_role, split_words


def tells_splits(column: str, marks: Iterable[str]) -> bool:
    """Return whether all of a column's marks name splits, on both sides. It stops reading at one that does not.

    fastai's `is_valid` holds out the smaller part. Where most rows have it, it says that they are sound.

    >>> tells_splits("mode", ["train", "test"]), tells_splits("mode", ["train", "test", "major"])
    (True, False)
    """
    counts: Counter[bool] = Counter()
    for mark in filter(None, marks):
        role = split_role(mark)
        if role is None or (role == "train" and len(split_words(mark)) > 1):  # `coco_train` says where it came from
            return False
        counts[is_held_out(mark)] += 1
    return len(counts) == 2 and (column != "is_valid" or counts[True] <= counts[False])
