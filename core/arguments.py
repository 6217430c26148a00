"""Checks of the numbers that users give to functions. The options of classes are declared with `option`."""

import math
from numbers import Integral, Real
from typing import Any

from polycorpus.errors import OptionError


def check_number(
    name: str, value: Any, least: int = 0, most: int | None = None, *, optional: bool = False, whole: bool = False
) -> None:
    """Raise an `OptionError` unless the value is a finite number from `least` to `most`.

    NumPy's integers are whole numbers. True and False are not numbers. With `optional`, None passes too.
    """
    if optional and value is None:
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and least <= value < math.inf and (most is None or value <= most):
        return
    number = "a whole number" if whole else "a number"
    limit = "up" if most is None else f"to {most:,}"
    or_none = ", or None" if optional else ""
    raise OptionError(f"{name} must be {number} from {least:,} {limit}{or_none}, not {value!r}.")


def check_whole(name: str, value: Any, least: int = 1, most: int | None = None, *, optional: bool = False) -> None:
    """Raise an `OptionError` unless the value is a whole number from `least` to `most`."""
    check_number(name, value, least, most, optional=optional, whole=True)
