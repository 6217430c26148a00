"""A flag, made from the declaration of an option, and how its text becomes a value."""

import dataclasses
import enum
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from polycorpus.options import OptionTypeError, alternatives, checked, checked_type
from polycorpus.scripts.user_modules import is_function_name, load_function

TRUTHS = dict.fromkeys(("true", "yes", "on", "t", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "f", "n", "0"), False
)


class Form(enum.Enum):
    """How a flag is written."""

    VALUE = "--name VALUE"
    SWITCH = "--name, --name false or --no-name"
    OPTIONAL = "--name VALUE, or --name for true"
    REPEATED = "--name A --name B"
    SEVERAL = "--name A B"


@dataclass(frozen=True)
class Flag:
    """One flag or positional argument.

    Args:
        name: With underscores, as in a YAML file.
        hint: The type of its value.
        help: One line for `--help`.
        form: How it is written.
        owner: The class whose field it is, if any.
        field: That field, if `option` declared it.
        title: The heading under which `--help` lists it.
        is_path: Whether it names files or URLs, which run.yaml makes absolute and strips of credentials.
        is_positional: Whether its value is given without its name.
    """

    name: str
    hint: Any = str
    help: str = ""
    form: Form = Form.VALUE
    owner: type | None = None
    field: dataclasses.Field | None = None
    title: str = "options"
    is_path: bool = False
    is_positional: bool = False

    @classmethod
    def of(cls, field: dataclasses.Field, hint: Any, owner: type, title: str, list_form: Form) -> "Flag":
        """Return the flag of an option. If the option is always a list, the flag has the form `list_form`."""
        choices = alternatives(hint)
        if choices == [bool]:
            form = Form.SWITCH
        elif bool in choices:
            form = Form.OPTIONAL
        elif all(get_origin(choice) is list for choice in choices):
            form = list_form
        else:
            form = Form.VALUE
        help = field.metadata["help"]
        if field.default not in (None, "") and field.default is not False:
            help += f" (default: {field.default})"
        return cls(field.name, hint, help, form, owner, field, title, field.metadata["is_path"])

    @property
    def shown(self) -> str:
        """Its name in messages."""
        return self.name.upper() if self.is_positional else "--" + self.name.replace("_", "-")

    @property
    def is_list(self) -> bool:
        """Whether each text is one item of its value."""
        return self.form in (Form.REPEATED, Form.SEVERAL)

    @property
    def metavar(self) -> str:
        if self.is_positional:
            return self.name.upper()
        return _metavar(self._item_hint if self.is_list else self.hint)

    def read(self, texts: Sequence[str]) -> Any:
        """Return the value that the flag's texts stand for, or raise an `OptionTypeError`.

        A flag that is given twice has its last value, but a flag of pairs has the pairs of both.
        """
        if self.is_list:
            value = [parse_value(text, self._item_hint) for text in texts]
        else:
            value = _merged([parse_value(text, self.hint) for text in texts])
        return checked_type(self.name, self.hint, value)

    def check(self, value: Any) -> None:
        """Raise an `OptionError` if the value is outside the option's range."""
        if self.field is not None:
            checked(self.field, self.hint, value)

    @property
    def _item_hint(self) -> Any:
        return get_args(alternatives(self.hint)[0])[0]


def parse_value(text: str, hint: Any) -> Any:
    """Read text as the type that `hint` names. Text that is no such value comes back as it is, for a check to refuse.

    It may be JSON, `true`, `a,b,c` for a list, `a=1,b=2` for a dict, or `file.py:name` for a function.

    >>> parse_value("speaker=Ann,Bo, lang=de", dict[str, Any] | None), parse_value("Ann=0", dict[str, int])
    ({'speaker': ['Ann', 'Bo'], 'lang': 'de'}, {'Ann': 0})
    """
    choices = alternatives(hint)
    by_origin = {get_origin(choice): choice for choice in choices}
    if choices == [str]:
        return text
    if choices == [bool]:
        return TRUTHS.get(text.lower(), text)
    if bool in choices and text.lower() in ("true", "false"):
        return text.lower() == "true"
    for literal in get_args(by_origin.get(Literal)):
        if str(literal) == text or (isinstance(literal, bool) and TRUTHS.get(text.lower()) is literal):
            return literal
    if Callable in by_origin and is_function_name(text):
        return load_function(text)
    if text.startswith(("[", "{")):
        with suppress(ValueError):
            return json.loads(text)
    if int in choices or float in choices:
        number = _number(text, choices)
        if number is not None:
            return number

    is_path = str in choices and (os.path.exists(text) or "://" in text.partition("=")[0])  # a URL's query has "=" too
    items = [item.strip() for item in text.split(",")]
    if dict in by_origin and is_path:
        return text
    if dict in by_origin and "=" in items[0]:
        return _pairs(items, get_args(by_origin[dict])[1])
    if list in by_origin and (str not in choices or ("," in text and not os.path.exists(text))):
        return _items(items, get_args(by_origin[list])[0])
    return text


def _number(text: str, choices: list[Any]) -> int | float | None:
    """Return the number that the text is, if any. Where text would do too, `007` stays text."""
    with suppress(ValueError):
        whole = int(text)
        if str not in choices or str(whole) == text:
            return whole
    if float in choices:
        with suppress(ValueError):
            return float(text)
    return None


def _items(items: Sequence[str], hint: Any) -> list[Any]:
    if NoneType in get_args(hint):
        return [item or None for item in items]
    if hint in (int, float):
        return [parse_value(item, hint) for item in items]
    return [item for item in items if item]  # so `a,` is a list of one


def _pairs(items: Sequence[str], hint: Any) -> dict[str, Any]:
    """Read `NAME=VALUE` items. An item with no name is one more value for the name before it."""
    # Digits stay text, which a cell compares as a number too: "007" may be an id.
    value_hint = bool | str if hint is Any else hint
    values: dict[str, list[Any]] = {}
    for item in items:
        if "=" in item:
            name, _, item = map(str.strip, item.partition("="))
        values.setdefault(name, []).append(parse_value(item, value_hint))
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def _merged(values: Sequence[Any]) -> Any:
    merged = values[0]
    for value in values[1:]:
        if isinstance(merged, dict) and isinstance(value, dict):
            repeated = merged.keys() & value.keys()
            if repeated:
                raise OptionTypeError(f"{', '.join(repeated)} is given twice: write NAME=A,B")
            value = merged | value
        merged = value
    return merged


def _metavar(hint: Any) -> str:
    names: dict[Any, str] = {int: "N", float: "X", str: "TEXT", bool: "true|false", list: "A,B", dict: "NAME=A,NAME=B"}
    names[Callable] = "FILE.py:NAME"
    shown = []
    for choice in alternatives(hint):
        if get_origin(choice) is Literal:
            shown.append("{" + ",".join(map(str, get_args(choice))) + "}")
        else:
            shown.append(names.get(get_origin(choice) or choice, "VALUE"))
    return "|".join(dict.fromkeys(shown))
