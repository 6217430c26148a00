"""Options as dataclass fields. Each is declared once, and its checks and its flag both come from that declaration."""

import dataclasses
import difflib
import inspect
import os
from collections.abc import Mapping
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from polycorpus.errors import OptionError

Parsed = TypeVar("Parsed")


class OptionTypeError(OptionError):
    """A value that is not of its option's type. The command exits with status 2 for it."""


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    kw_only: bool = False,
    is_path: bool = False,
) -> Any:
    """Declare a dataclass field that is checked against its annotation, and becomes a flag of the commands.

    Args:
        default: Its value when none is given.
        help: One line for `--help`.
        minimum: The least number allowed.
        maximum: The greatest number allowed.
        kw_only: Whether it can be given only by its name.
        is_path: Whether it names files or URLs, which run.yaml makes absolute and strips of credentials.
    """
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "is_path": is_path}
    return dataclasses.field(default=default, metadata=metadata, kw_only=kw_only or dataclasses.MISSING)


def options_of(cls: type) -> list[tuple[dataclasses.Field, Any]]:
    """Return the fields that `option` made, with their types. A class that declares fields becomes a dataclass here."""
    for each in reversed(cls.__mro__):
        if dataclasses.is_dataclass(each) and inspect.get_annotations(each) and "__init__" not in vars(each):
            dataclasses.dataclass(each, eq=False, frozen=each.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    fields = [field for field in dataclasses.fields(cls) if "help" in field.metadata]
    hints = get_type_hints(cls) if any(isinstance(field.type, str) for field in fields) else {}
    return [(field, hints.get(field.name, field.type)) for field in fields]


def option_values(cls: type, holder: object) -> dict[str, Any]:
    """Return the attributes of `holder` that `cls` declares as options, by name."""
    return {field.name: getattr(holder, field.name) for field, _ in options_of(cls)}


def parse_options(cls: type[Parsed], given: Mapping[str, Any], others: tuple[str, ...] = ()) -> Parsed:
    """Return the dataclass `cls`, made from a user's arguments, each of which is checked.

    Args:
        cls: A dataclass of options.
        given: The arguments, by name.
        others: The names that the caller has taken already. An error lists them too.
    """
    fields = {field.name: (field, hint) for field, hint in options_of(cls)}
    for name in given:
        if name not in fields:
            known = [*fields, *others]
            guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
            raise OptionError(f"Unknown option {name!r}.{guess} The options are: {', '.join(known)}.")
    return cls(**{name: checked(*fields[name], value) for name, value in given.items()})


def checked(field: dataclasses.Field, hint: Any, value: Any) -> Any:
    """Return an option's value as a plain Python object, or raise if its type or its range is wrong."""
    value = checked_type(field.name, hint, value)
    if isinstance(value, Real):
        low, high = field.metadata.get("minimum"), field.metadata.get("maximum")
        if low is not None and not value >= low:  # written so that NaN fails
            raise OptionError(f"{field.name} must be at least {low}, not {value!r}.")
        if high is not None and not value <= high:
            raise OptionError(f"{field.name} must be at most {high}, not {value!r}.")
    return value


def checked_type(name: str, hint: Any, value: Any) -> Any:
    """Return a value as the plain Python type that `hint` names, or raise an `OptionTypeError`.

    >>> checked_type("seed", int | None, np.int64(3))
    3
    """
    try:
        return _conform(value, hint)
    except TypeError:
        expected = hint.__name__ if type(hint) is type else str(hint)
        expected = expected.replace("typing.", "").replace("collections.abc.", "")
        raise OptionTypeError(f"{name} must be {expected}, not {value!r}.") from None


def alternatives(hint: Any) -> list[Any]:
    """Return the types that a hint allows, apart from None.

    >>> alternatives(int | str | None), alternatives(int)
    ([<class 'int'>, <class 'str'>], [<class 'int'>])
    """
    if get_origin(hint) in (UnionType, Union):
        return [each for each in get_args(hint) if each is not NoneType]
    return [hint]


def _conform(value: Any, hint: Any) -> Any:
    """Convert a value to the type of `hint`, so that equal options give equal cache keys, or raise a `TypeError`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (UnionType, Union):
        for choice in arguments:
            try:
                return _conform(value, choice)
            except TypeError:
                continue
    elif origin is Literal:
        for choice in arguments:
            if isinstance(value, bool) == isinstance(choice, bool) and value == choice:  # True equals 1
                return choice
    elif origin is list:
        if isinstance(value, list | tuple):
            return [_conform(item, arguments[0]) for item in value]
        if isinstance(value, set | frozenset):
            items = [_conform(item, arguments[0]) for item in value]
            return sorted(items, key=lambda item: (type(item).__name__, item))
    elif origin is dict:
        if isinstance(value, Mapping):
            return {_conform(key, arguments[0]): _conform(item, arguments[1]) for key, item in value.items()}
    elif hint is bool:
        if isinstance(value, bool | np.bool_):
            return bool(value)
    elif hint in (int, float):
        allowed = Integral if hint is int else Real
        if isinstance(value, allowed) and not isinstance(value, bool):
            return hint(value)
    elif hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif isinstance(value, origin or hint):
        return value
    raise TypeError
