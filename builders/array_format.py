"""Processed rows serve some of their columns as NumPy arrays, a format that two methods of `Dataset` mishandle.

`map`, `filter` and `concatenate_datasets` keep the format and return the stock class, so no subclass can help. Both
wraps pass any other dataset through untouched.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from datasets import Dataset, Value


def mend_array_format() -> None:
    for name, mended in (("to_iterable_dataset", _stream), ("map", _map)):
        original = getattr(Dataset, name)
        if not hasattr(original, "serves_polycorpus"):
            setattr(Dataset, name, _for_our_format(original, mended))


def _for_our_format(original: Callable[..., Any], mended: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: Dataset, *args: Any, **kwargs: Any) -> Any:
        shown = self.format
        is_ours = shown["type"] == "numpy" and shown["format_kwargs"] == {"dtype": None} and shown["output_all_columns"]
        return mended(original, self, *args, **kwargs) if is_ours else original(self, *args, **kwargs)

    method.serves_polycorpus = True  # type: ignore[attr-defined]
    return method


def _stream(original: Callable[..., Any], dataset: Dataset, *args: Any, **kwargs: Any) -> Any:
    """The stock method refuses a format of some columns only."""
    return original(dataset.with_format(None), *args, **kwargs)


def _map(original: Callable[..., Any], dataset: Dataset, function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The stock method formats every column, and NumPy ends a file's bytes at a zero. `flatten_indices` maps too."""
    cells = {name: getattr(feature, "feature", feature) for name, feature in dataset.features.items()}
    given = inspect.signature(original).bind(dataset, function, *args, **kwargs).arguments
    if Value("binary") not in cells.values() or given.get("input_columns") or inspect.iscoroutinefunction(function):
        return original(dataset, function, *args, **kwargs)
    arrays = {name: cells[name].dtype for name in dataset.format["columns"] if isinstance(cells[name], Value)}
    function = function and functools.partial(_with_arrays, function, arrays, bool(given.get("batched")))
    mapped = original(dataset.with_format(None), function, *args, **kwargs)
    shown = [name for name in mapped.column_names if name in arrays or name not in cells]
    return mapped.with_format("numpy", shown, output_all_columns=True, dtype=None)


def _with_arrays(
    function: Any, arrays: Mapping[str, str], batched: bool, rows: Mapping[str, Any], *args: Any, **kwargs: Any
) -> Any:
    def as_array(cell: Any, dtype: str) -> Any:
        return np.array(cell, dtype) if isinstance(cell, list) else cell

    shown = {
        name: [as_array(cell, dtype) for cell in rows[name]] if batched else as_array(rows[name], dtype)
        for name, dtype in arrays.items()
    }
    return function({**rows, **shown}, *args, **kwargs)
