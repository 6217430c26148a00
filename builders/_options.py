"""The options of `load_dataset`. Each is declared once, here or in a builder, and the command line reads them too."""

import dataclasses
import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from types import UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin, get_type_hints

from polycorpus._errors import OptionError


def option(default: Any, help: str, *, minimum: float | None = None, maximum: float | None = None) -> Any:
    return dataclasses.field(default=default, metadata={"help": help, "minimum": minimum, "maximum": maximum})


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every builder takes. Values are checked against their annotations; `__post_init__` checks the rest."""

    validation_fraction: float = option(0.0, "share of the groups that go to a validation split", minimum=0)
    seed: int = option(42, "decides which groups those are")
    limit: int | None = option(None, "read only the first N source records of each given split", minimum=1)
    on_error: Literal["skip", "raise"] = option("skip", "report a bad record and go on, or stop at it")

    def __post_init__(self) -> None:
        if not self.validation_fraction < 1:
            raise OptionError(f"validation_fraction must be below 1, not {self.validation_fraction}.")

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        hints = get_type_hints(cls)
        values = {}
        for name, value in given.items():
            if name not in fields:
                known = [*fields, "processor", "repo_id", "repo_config"]
                guess = "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
                raise OptionError(f"Unknown option {name!r}.{guess} This builder takes: {', '.join(known)}.")
            try:
                values[name] = value = _conform(value, hints[name])
            except TypeError:
                expected = str(getattr(hints[name], "__name__", "") if type(hints[name]) is type else hints[name])
                raise OptionError(f"{name} must be {expected.replace('typing.', '')}, not {value!r}.") from None
            low, high = fields[name].metadata.get("minimum"), fields[name].metadata.get("maximum")
            if value is not None and low is not None and not value >= low:
                raise OptionError(f"{name} must be at least {low}, not {value!r}.")
            if value is not None and high is not None and not value <= high:
                raise OptionError(f"{name} must be at most {high}, not {value!r}.")
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class WebOptions(Options):
    """For builders whose manifests may point to the web."""

    allow_urls: bool = option(False, "fetch the http(s) URLs that manifests name")
    download_timeout: float = option(30.0, "seconds to wait for a server", minimum=0.001)
    retry_attempts: int = option(3, "tries for each download", minimum=1)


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
