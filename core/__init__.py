"""From a folder of speech, pictures, MIDI, DNA or songs to a running Hugging Face `Trainer`.

Importing this package lets `datasets.load_dataset("./builders/<name>", ...)` find its builders.
The names in `__all__` are the public API; every submodule is private.
"""

from importlib import import_module as _import_module
from typing import Any as _Any

from polycorpus.registry import PUBLIC_NAMES as _PUBLIC_NAMES

__version__ = "0.3.0"
__all__ = sorted(_PUBLIC_NAMES)


def __getattr__(name: str) -> _Any:
    # Names load on first use, which keeps torch and transformers out of `import polycorpus`.
    if name not in _PUBLIC_NAMES:
        raise AttributeError(f"module 'polycorpus' has no attribute {name!r}")
    return getattr(_import_module(f"polycorpus.{_PUBLIC_NAMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_import_module("polycorpus.builders.bridge").install()
# Runs when transformers' `Trainer` is imported, or now if it has been.
_import_module("wrapt").register_post_import_hook("polycorpus.training.trainer:install", "transformers.trainer")
# The same for Lightning, under both of its names.
for _module, _hook in {
    "lightning.pytorch.trainer.connectors.data_connector": "wrap_trainer",
    "pytorch_lightning.trainer.connectors.data_connector": "wrap_trainer",
    "lightning.fabric.fabric": "wrap_fabric",
    "lightning_fabric.fabric": "wrap_fabric",
}.items():
    _import_module("wrapt").register_post_import_hook(f"polycorpus.training.loader.lightning_hook:{_hook}", _module)
