"""Where the names of classes come from: `label_values`, or a Parquet file's own features."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa
from datasets.features.features import FeatureType

from polycorpus.builders.corpus.file import File
from polycorpus.builders.formats.tables.columns import Columns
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


def stored_feature(file: File, column: str) -> FeatureType | None:
    """Return the feature that `datasets` has written into a Parquet file for a column, if the cells are the file's."""
    if file.suffix != ".parquet":
        return None
    options = file.columns or Columns()
    if options.transformer is not None or (options.pattern is not None and column in options.pattern.names):
        return None
    try:
        return read_features(file).get(column)
    except (BadRecord, pa.ArrowException, ValueError, TypeError, KeyError):  # its rows can do without names
        return None
