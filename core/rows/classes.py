"""The names of what a row's `label` stands for.

They are kept in the column's feature, which travels with the rows: through streams, mixes, Parquet and the Hub.
One class a row is a `ClassLabel`. `datasets` has no feature for named targets, so their names are JSON in the `id` of
the column's `Value`.
"""

import json
from collections.abc import Sequence
from typing import Any

from datasets import ClassLabel, List, Value

_TARGETS = "targets: "


def class_names(rows: Any) -> list[str] | None:
    """Return the names of a model's outputs, in order, or None if these rows have none.

    They name the classes of a single label, or the entries of a list of labels, or the targets of a regression.
    They suit a model only if it has as many outputs: a single target may be trained as classes too, and the reverse.

    Args:
        rows: One split, as a `Dataset` or a stream. Any other object has no names.
    """
    features = getattr(rows, "features", None)
    feature = features.get("label") if isinstance(features, dict) else None
    if isinstance(feature, ClassLabel):
        return list(feature.names)
    names, bins = named_targets(feature)
    if bins:
        return [f"{name}:{number}" for name in names for number in range(bins)]
    return names or None


def target_feature(dtype: str, names: Sequence[str], *, several: bool, bins: int = 0) -> Value | List:
    """Return the feature of one number a row, of a list of them, or with `bins` of a list of lists."""
    number = Value(dtype, id=_TARGETS + json.dumps([list(names), bins]) if names else None)
    if bins:
        return List(List(number))
    return List(number) if several else number


def named_targets(feature: Any) -> tuple[list[str], int]:
    """Return the names and the bins that `target_feature` was given."""
    while isinstance(feature, List):
        feature = feature.feature
    if not isinstance(feature, Value) or not (feature.id or "").startswith(_TARGETS):
        return [], 0
    names, bins = json.loads(feature.id.removeprefix(_TARGETS))
    return names, bins
