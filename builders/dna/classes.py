"""Where the names of classes come from: `label_values`, the words in a column, or a Parquet file's own features."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.parquet import read_features
from polycorpus.errors import BadRecord

MOST_CLASSES = 10_000
BACKGROUND = "background"


def names_of_values(values: Mapping[str, float], *, background: bool) -> list[str]:
    """Return a name for each class from 0 up, or none if the numbers are not classes.

    >>> names_of_values({"Pathogenic": 2, "Likely": 2, "Benign": 1}, background=False)
    ['LABEL_0', 'Benign', 'Pathogenic/Likely']
    """
    if not all(0 <= number < MOST_CLASSES and number % 1 == 0 for number in values.values()):
        return []
    words: dict[int, list[str]] = defaultdict(list)
    for word, number in values.items():
        words[int(number)].append(word)
    if background and BACKGROUND not in values:
        words[0].append(BACKGROUND)
    return ["/".join(words[number]) or f"LABEL_{number}" for number in range(max(words) + 1)]


def distinct_words(words: Iterable[str]) -> list[str] | None:
    """Return the words in alphabetical order, blind to letter case, or None if they are too many to be classes."""
    spellings: dict[str, str] = {}
    for word in words:
        spellings[word.lower()] = min(word, spellings.get(word.lower(), word))
        if len(spellings) > MOST_CLASSES:
            return None
    return [spellings[key] for key in sorted(spellings)]


def stored_feature(file: File, column: str) -> Any:
    """Return the feature that `datasets` has written into a Parquet file for a column, or None."""
    if file.suffix != ".parquet":
        return None
    try:
        return read_features(file).get(column)
    except (BadRecord, pa.ArrowException, ValueError, TypeError, KeyError):  # its rows can do without names
        return None
