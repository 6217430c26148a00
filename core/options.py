"""Options as dataclass fields, declared once: the checks and the command's flags both come from them."""

import dataclasses
import difflib
import inspect
import os
from collections.abc import Mapping
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from polycorpus.errors import OptionError

Parsed = TypeVar("Parsed")


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    kw_only: bool = False,
    is_path: bool = False,
) -> Any:
    """A dataclass field that is checked against its annotation, and becomes a flag of the commands.

    Args:
        default: Its value when none is given.
        help: One line for `--help`.
        minimum: The least number allowed.
        maximum: The greatest.
        kw_only: Whether it can be given only by its name.
        is_path: Whether it names files or URLs, which run.yaml makes absolute and strips of credentials.
    """
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "is_path": is_path}
    return dataclasses.field(default=default, metadata=metadata, kw_only=kw_only or dataclasses.MISSING)


def options_of(cls: type) -> list[tuple[dataclasses.Field, Any]]:
    """The fields that `option` made, with their types. A class that declares fields becomes a dataclass here."""
    for each in reversed(cls.__mro__):
        if dataclasses.is_dataclass(each) and inspect.get_annotations(each) and "__init__" not in vars(each):
            dataclasses.dataclass(each, eq=False, frozen=each.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    fields = [field for field in dataclasses.fields(cls) if "help" in field.metadata]
    hints = get_type_hints(cls) if any(isinstance(field.type, str) for field in fields) else {}
    return [(field, hints.get(field.name, field.type)) for field in fields]


def parse_options(cls: type[Parsed], given: Mapping[str, Any], others: tuple[str, ...] = ()) -> Parsed:
    """`cls`, a dataclass, from a user's arguments. `others` are the names that its caller has taken already."""
    fields = {field.name: (field, hint) for field, hint in options_of(cls)}
    for name in given.keys() - fields.keys():
        known = [*fields, *others]
        guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
        raise OptionError(f"Unknown option {name!r}.{guess} The options are: {', '.join(known)}.")
    return cls(**{name: checked(*fields[name], value) for name, value in given.items()})


def checked(field: dataclasses.Field, hint: Any, value: Any) -> Any:
    try:
        value = _conform(value, hint)
    except TypeError:
        expected = hint.__name__ if type(hint) is type else str(hint).replace("typing.", "")
        raise OptionError(f"{field.name} must be {expected}, not {value!r}.") from None
    low, high = field.metadata.get("minimum"), field.metadata.get("maximum")
    if isinstance(value, Real) and low is not None and not value >= low:
        raise OptionError(f"{field.name} must be at least {low}, not {value!r}.")
    if isinstance(value, Real) and high is not None and not value <= high:
        raise OptionError(f"{field.name} must be at most {high}, not {value!r}.")
    return value


def _conform(value: Any, hint: Any) -> Any:
    """`value` as the plain Python type that `hint` names, so that equal options give equal cache keys."""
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
        if value in arguments:
            return value
    elif origin is list:
        if isinstance(value, list | tuple | set | frozenset):
            items = [_conform(item, arguments[0]) for item in value]
            return sorted(items) if isinstance(value, set | frozenset) else items
    elif origin is dict:
        if isinstance(value, Mapping):
            return {_conform(key, arguments[0]): _conform(item, arguments[1]) for key, item in value.items()}
    elif hint in (int, float):
        if isinstance(value, Integral if hint is int else Real) and not isinstance(value, bool):
            return hint(value)
    elif hint is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    elif isinstance(value, origin or hint):
        return value
    raise TypeError
