"""Letting `load_dataset` find our builders.

`datasets` dropped loading scripts in 4.0 and has no plug-in point, so `install` wraps the function that
`load_dataset` asks for a builder. If that or another private name moves, only a load of ours fails, and says why.
"""

import functools
import inspect
import os
from importlib import import_module
from pathlib import Path
from typing import Any

import datasets
import datasets.load

from polycorpus.builders.array_format import mend_array_format
from polycorpus.internals import moved, require
from polycorpus.registry import KINDS, builder_class

_ADAPTER = "polycorpus.builders.adapter"
_BUILDER_HOOKS = ("_download_and_prepare", "_build_cache_dir", "_as_dataset", "_get_dataset_fingerprint")


def install() -> None:
    _find_our_builders()
    mend_array_format()


def _find_our_builders() -> None:
    # The second is public, and is wrapped only so that there is somewhere to say that the first has gone.
    hook = "dataset_module_factory" if hasattr(datasets.load, "dataset_module_factory") else "load_dataset_builder"
    original = getattr(datasets.load, hook)
    if hasattr(original, "serves_polycorpus"):
        return

    @functools.wraps(original)
    def factory(path: Any, *args: Any, **kwargs: Any) -> Any:
        kind = _kind_at(os.fspath(path))
        if kind is None:
            return original(path, *args, **kwargs)
        require(datasets.load, "dataset_module_factory", "DatasetModule")
        require(datasets.GeneratorBasedBuilder, *_BUILDER_HOOKS)
        revision = inspect.signature(original).bind(path, *args, **kwargs).arguments.get("revision")
        # With no `data_files` here, `datasets` lists nothing and guesses no splits.
        arguments = {"revision": revision, "builder_class": _import_builder(kind)}
        return datasets.load.DatasetModule(_ADAPTER, "0", arguments)

    factory.serves_polycorpus = True  # type: ignore[attr-defined]
    setattr(datasets.load, hook, factory)


def _import_builder(kind: str) -> type:
    try:
        import_module(_ADAPTER)
        return builder_class(kind)
    except ImportError as error:
        if (error.name or "").startswith("datasets"):
            raise moved(f"what this names ({error})") from None
        raise


def _kind_at(path: str) -> str | None:
    folder = Path(path.replace("\\", "/"))
    if folder.name not in KINDS or folder.parent.name != "builders":
        return None
    if folder.exists():
        # Our folder, installed or in a checkout; not a user's own of that name.
        ours = (folder / f"{folder.name}.py").is_file() and (folder.parent / "bridge.py").is_file()
        return folder.name if ours else None
    return folder.name if path.replace("\\", "/").rstrip("/") == f"./builders/{folder.name}" else None
