"""Users' own classes and functions as part of a cache key.

The key comes from the code that is loaded, not from its file, which may have been edited since, or be a notebook.
It follows the helpers and constants that the code names, so an edit elsewhere in a script costs no build. It holds all
of an object's attributes, but for counters and logs that nothing reads.
"""

import dis
import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from datasets.fingerprint import Hasher

from polycorpus.digest import digest

_LIBRARIES = {"polycorpus", "transformers", "datasets", "torch", *sys.stdlib_module_names} - {"__main__"}
_WRAPPED = ("__func__", "__wrapped__", "fget", "func")  # of methods, decorators, properties and partials
_CONVERTERS = ("encode_row", "encode_rows", "convert", "read")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL", "LOAD_DEREF")
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")


def is_users(value: Any) -> bool:
    return _package(value) != "polycorpus"


def code_digest(value: Any) -> str | None:
    """Return a digest of a function, a class, or an object's class and attributes; None for one of ours."""
    owner = value.func if isinstance(value, partial) else value
    owner = owner if inspect.isroutine(owner) or inspect.isclass(owner) else type(owner)
    return digest(_Walk(_package(owner)).describe(value)) if is_users(owner) else None


def methods_digest(cls: type) -> str:
    """Return a digest of the methods of a class and of its bases in the same package, without what they name."""
    walk = _Walk(_package(cls))
    own = [each for each in cls.__mro__ if _package(each) == _package(cls)]
    return digest(walk.describe([function.__code__ for function in _functions(own)]))


def _package(value: Any) -> str:
    return str(value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", "")).partition(".")[0]


class _Walk:
    """Describes a value as JSON, following the user's code but not that of libraries."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.seen: dict[int, tuple[int, Any]] = {}
        self.open: set[int] = set()  # the containers that are being described, since one may hold itself

    def describe(self, value: Any) -> Any:
        if isinstance(value, str | bytes | int | float | None):
            return repr(value)
        if isinstance(value, Mapping | list | tuple | Set):
            return self._container(value)
        if id(value) in self.seen:
            return self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        if isinstance(value, CodeType):
            return value.co_code.hex(), value.co_names, self.describe(value.co_consts)
        if inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value):
            if not self._follows(value) or inspect.ismodule(value):
                return value.__name__, self.describe(getattr(value, "__wrapped__", None))
            return self._function(value) if inspect.isfunction(value) else self._class(value)
        if self._follows(type(value)) and hasattr(value, "__dict__"):
            return self.describe([type(value), self._state(value)])
        inner = _unwrapped(value)
        if inner:
            return self.describe([inner, *(getattr(value, name, None) for name in ("args", "keywords", "__self__"))])
        own_class = self.describe(type(value)) if self._follows(type(value)) else None
        with suppress(Exception):  # pickling a lock, a file or a connection, which hold no setting, fails in any way
            return [own_class, Hasher.hash(value)] if own_class else Hasher.hash(value)
        is_standard = _package(type(value)) in sys.stdlib_module_names - {"types", "argparse", "__main__"}
        return [own_class, type(value).__name__, None if is_standard else self.describe(_attributes(value))]

    def _container(self, value: Mapping[Any, Any] | list[Any] | tuple[Any, ...] | Set[Any]) -> Any:
        if id(value) in self.open:
            return "itself"
        self.open.add(id(value))
        items: list[Any]
        if isinstance(value, Mapping):
            items = [(self.describe(key), self.describe(each)) for key, each in value.items()]
        else:
            items = [digest(self.describe(each)) for each in value]
            if isinstance(value, Set):
                items.sort()
        if self._follows(type(value)):
            items.append(self.describe([type(value), _attributes(value)]))
        factory = getattr(value, "default_factory", None)
        if factory:
            items.append(self.describe(factory))
        self.open.remove(id(value))
        return items

    def _follows(self, value: Any) -> bool:
        package = _package(value)
        is_installed = "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))
        return package not in _LIBRARIES and (package == self.package or not is_installed)

    def _function(self, function: Any) -> Any:
        names, tallies = sorted(_names(function.__code__)), _tallies([function])
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        values = {name: function.__globals__[name] for name in names if name in function.__globals__}
        values |= {name: cell.cell_contents for name, cell in cells}
        for module in [each for each in values.values() if inspect.ismodule(each) and self._follows(each)]:
            values |= {f"{module.__name__}.{name}": vars(module)[name] for name in names if name in vars(module)}
        kept = {name: each for name, each in values.items() if name not in tallies}
        return self.describe([function.__code__, function.__defaults__, function.__kwdefaults__, kept, vars(function)])

    def _class(self, cls: type) -> Any:
        members = [(name, each) for own in cls.__mro__ if self._follows(own) for name, each in vars(own).items()]
        idle = {"_abc_impl", *_tallies(_functions(each for each in cls.__mro__ if self._follows(each)))}
        kept = [(name, each) for name, each in members if callable(each) or not (name in idle or name[:2] == "__")]
        return self.describe([[own.__name__ for own in cls.__mro__], kept])

    def _state(self, instance: Any) -> dict[str, Any]:
        """Return the attributes, but for those that only our own base classes name: those speak for themselves."""
        classes = type(instance).__mro__
        functions = _functions(cls for cls in classes if self._follows(cls))
        ours = [cls for cls in classes if not is_users(cls)]
        theirs = {name for cls in classes if self._follows(cls) for name in vars(cls)}
        theirs.update(*(_names(each.__code__) for each in functions))
        internal = {name for cls in ours for name in vars(cls)}
        internal.update(*(_stored_names(each.__code__) for each in _functions(ours)))
        idle = (internal - theirs) | _tallies(functions)
        return {name: each for name, each in sorted(_attributes(instance).items()) if name not in idle}


def _attributes(value: Any) -> dict[str, Any]:
    members = (member for cls in type(value).__mro__ if "__slots__" in vars(cls) for member in vars(cls).items())
    slots = (name for name, each in members if inspect.ismemberdescriptor(each) and hasattr(value, name))
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def _unwrapped(value: Any) -> Any:
    return next((getattr(value, name) for name in _WRAPPED if hasattr(value, name)), None)


def _functions(classes: Iterable[type]) -> list[FunctionType]:
    members = [member for cls in classes for member in vars(cls).values()]
    return [each for each in (*members, *map(_unwrapped, members)) if inspect.isfunction(each)]


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_inner(each)


def _names(code: CodeType) -> set[str]:
    return {name for each in _with_inner(code) for name in each.co_names}


def _stored_names(code: CodeType) -> set[str]:
    steps = (step for each in _with_inner(code) for step in dis.get_instructions(each))
    return {step.argval for step in steps if step.opname == "STORE_ATTR"}


def _tallies(functions: Iterable[FunctionType]) -> set[str]:
    """Return the names that the conversion adds to, as in `calls += 1` or `log.append(...)`, and nothing reads."""
    loads, additions, converting = Counter[str](), Counter[str](), set[str]()
    for function in functions:
        for code in _with_inner(function.__code__):
            steps = [step for step in dis.get_instructions(code) if step.opname not in ("SWAP", "EXTENDED_ARG")]
            loads.update(step.argval for step in steps if step.opname in _LOADS)
            loads.update(each for each in code.co_consts if isinstance(each, str))  # as `getattr` takes a name
            added = [name for name in map(_added_to, steps, steps[1:]) if name]
            additions.update(added)
            converting.update(added if function.__name__ in _CONVERTERS else ())
    return {name for name in converting if loads[name] == additions[name]}


def _added_to(step: dis.Instruction, then: dis.Instruction) -> str | None:
    if step.argrepr == "+=" and then.opname in _STORES:
        return str(then.argval)
    return str(step.argval) if step.opname in _LOADS and then.argval == "append" else None
