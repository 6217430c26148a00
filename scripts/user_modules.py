"""Importing the user's code that a flag names: `--plugin`, and a function such as `--transform file.py:name`."""

import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from polycorpus.errors import CorpusError, OptionError

_FUNCTION = re.compile(r"[^=]+\.py:[A-Za-z_]\w*")


def import_plugin(plugin: str) -> None:
    """Import a file or a module by its name, so that spawned workers, which inherit the path, can import it too."""
    path = Path(plugin).resolve()
    is_file = path.suffix == ".py"
    sys.path.insert(0, str(path.parent if is_file else Path.cwd()))
    name = path.stem if is_file else plugin
    try:
        module = import_module(name)
    except ImportError as error:
        raise CorpusError(f"Cannot import --plugin {plugin}: {error}") from error
    if is_file and Path(module.__file__ or "").resolve() != path:
        raise CorpusError(f"Cannot import --plugin {plugin}: `{name}` is another module's name. Rename the file.")


def is_function_name(text: str) -> bool:
    """Return whether the text is like `file.py:name`."""
    return bool(_FUNCTION.fullmatch(text))


def load_function(text: str) -> Callable[..., Any]:
    """Return the function that `file.py:name` names."""
    file, _, name = text.rpartition(":")
    function = getattr(_run_file(Path(file).resolve()), name, None)
    if not callable(function):
        raise OptionError(f"{file} defines no function `{name}`.")
    return function


def _run_file(path: Path) -> ModuleType:
    """Run a file as it is now, under a name that no other module has. It may import the files beside it."""
    try:
        code = compile(path.read_bytes(), path, "exec")
    except (OSError, SyntaxError) as error:
        raise OptionError(f"Cannot load {path}: {error}") from error
    module = ModuleType(f"user_file_{path.stem.replace('.', '_')}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)  # since a worker on another machine could not import it
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(code, vars(module))
    return module
