"""Naming the files from outside the corpus folder that rows may carry, before the rows leave the cache.

A manifest can name any file that its user can read. The list stays in the build's folder: it holds local paths.
"""

import json
import warnings
from collections.abc import Iterable
from pathlib import Path

from datasets import Dataset

from polycorpus.errors import CorpusWarning
from polycorpus.reports import Description

OUTSIDE_FILE = "outside.json"
_SHOWN = 20


def name_outside_files(splits: Iterable[Dataset]) -> list[str]:
    """Warn of the outside files that the splits may carry, and return them all."""
    descriptions = [split.info.description for split in splits]
    builds = [each for each in descriptions if isinstance(each, Description)]
    lists = {folder / OUTSIDE_FILE for each in builds for folder in each.folders}
    lists = set(filter(Path.exists, lists))
    found = sorted({path for file in lists for path in json.loads(file.read_bytes())})
    if found:
        # One of each folder comes first, so that a thousand pictures cannot hide the one stray file.
        firsts = {Path(path).parent: path for path in reversed(found)}
        shown = sorted(list(dict.fromkeys([*firsts.values(), *found]))[:_SHOWN])
        lines = [path if path.isprintable() else ascii(path) for path in shown]
        if len(found) > len(shown):
            lines.append(f"and {len(found) - len(shown)} more: see {', '.join(sorted(map(str, lists)))}")
        files = "1 file that lies" if len(found) == 1 else f"{len(found)} files that lie"
        message = f"The rows may carry the content of {files} outside the corpus folder:"
        warnings.warn("\n  ".join([message, *lines]), CorpusWarning, stacklevel=3)
    return found
