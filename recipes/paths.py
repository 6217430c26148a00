"""The PATHs of a command, where a shell has expanded a glob or one of them is named for a held-out split."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from polycorpus.evaluation import is_surely_held_out, split_role


def unexpanded(paths: Sequence[str]) -> str | None:
    """Return the one path that several stand for, if they are just what a shell makes of a glob.

    Folders, and files of one name in several folders, are corpora to mix unless one is named for a held-out split.
    """
    parts = [Path(path).parts for path in paths]
    if len(set(paths)) < 2 or len(set(map(len, parts))) > 1 or not all(map(os.path.exists, paths)):
        return None
    columns = list(zip(*parts, strict=True))
    pattern = os.path.join(*map(_wildcard, columns))
    if not _matches_exactly(pattern, paths):
        return None
    differing = {name for names in columns if len(set(names)) > 1 for name in names}
    has_held_out = any(is_surely_held_out(name.partition(".")[0]) for name in differing)
    are_folders = set(map(os.path.isdir, paths))
    if are_folders == {False}:
        return pattern if has_held_out or len(set(columns[-1])) > 1 else None
    parent = os.path.dirname(paths[0].rstrip("/"))
    if (has_held_out or False in are_folders) and _matches_exactly(os.path.join(glob.escape(parent), "*"), paths):
        return parent or "."
    return None


def held_out_paths(paths: Sequence[str]) -> dict[str, str]:
    """Return the split of each local path that is named for a held-out one, unless all are.

    >>> held_out_paths([".", "hf://datasets/me/test"])
    {}
    """
    splits = {}
    for path in filter(os.path.exists, paths):
        name = Path(path).name.partition(".")[0]
        if is_surely_held_out(name, is_manifest=os.path.isfile(path)):
            splits[path] = str(split_role(name))
    return splits if len(splits) < len(paths) else {}


def _wildcard(names: Sequence[str]) -> str:
    """Return the narrowest pattern with one star that fits all the names.

    >>> _wildcard(["train.csv", "test.csv"]), _wildcard(["a.fa", "a.fa"]), _wildcard(["a.fa", "a.1.fa"])
    ('t*.csv', 'a.fa', 'a.*fa')
    """
    if len(set(names)) == 1:
        return names[0]
    start = os.path.commonprefix(list(names))
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _matches_exactly(pattern: str, paths: Sequence[str]) -> bool:
    return set(map(Path, glob.glob(pattern))) == set(map(Path, paths))
