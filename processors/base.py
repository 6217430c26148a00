"""The base of every processor: saving, loading and identity.

`ProcessorMixin` accepts only the parts that transformers knows, and saves no weights, so ours are held outside it.
"""

import inspect
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from transformers import AutoModel, GenerationConfig, PreTrainedModel, ProcessorMixin
from transformers.utils import cached_file

from polycorpus.credentials import is_credential, public_cell
from polycorpus.digest import digest
from polycorpus.errors import CorpusError, OptionError
from polycorpus.hub.ownership import PROCESSOR_NAME, processor_folder
from polycorpus.processors.frozen import FrozenPart
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.protocol import LengthLimits, Row
from polycorpus.store import Store
from polycorpus.user_code import code_digest, is_users

# Not processor_config.json: a model's stock processor may be saved in the same folder.
CONFIG_NAME = PROCESSOR_NAME
_HUB_ARGUMENTS = ("cache_dir", "force_download", "local_files_only", "token", "revision", "trust_remote_code")


@dataclass(frozen=True)
class Checkpoint:
    """A folder or a Hub repository to load parts from."""

    name: str
    subfolder: str = ""
    hub: Mapping[str, Any] = field(default_factory=dict)

    def file(self, name: str) -> str | None:
        """The local path of one file, downloaded if need be; None if there is no such file."""
        hub = {key: value for key, value in self.hub.items() if key != "trust_remote_code"}
        return cached_file(
            self.name, name, subfolder=self.subfolder, _raise_exceptions_for_missing_entries=False, **hub
        )

    @whole_weights()
    def load(self, loader: Any, part: str = "", **arguments: Any) -> Any:
        """`loader.from_pretrained` on this checkpoint, or on its subfolder `part`."""
        subfolder = "/".join(name for name in (self.subfolder, part) if name)
        if loader is AutoModel:  # it would take a LoRA saved at the top, and load that one's base model instead
            arguments["adapter_kwargs"] = {"subfolder": subfolder}
        return loader.from_pretrained(self.name, subfolder=subfolder, **self.hub, **arguments)


class CorpusProcessor(ProcessorMixin):
    """The base of every processor. A subclass sets `kinds`, and defines `features` and `encode_row(s)`."""

    kinds: ClassVar[tuple[str, ...]]  # the builders that take it
    format_version: ClassVar[int] = 1  # of its saved files and of its processed columns
    batch_size: ClassVar[int] = 1  # the most rows that a build gives `encode_rows`; 64 for a class that defines it
    length_limits: ClassVar[LengthLimits] = LengthLimits()  # for speech rows, unless the user gives `max_length`
    chat_template: Any = None
    _store: Store | None = None

    def __init__(self) -> None:
        pass

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Everything calls `encode_rows`, so it must lead to whichever of the two the class has defined last."""
        super().__init_subclass__(**kwargs)
        one, many = cls.encode_row, cls.encode_rows
        last = next(vars(each) for each in cls.__mro__ if {"encode_row", "encode_rows"} & vars(each).keys())
        if "encode_rows" not in last:
            cls.encode_rows = lambda self, rows: [one(self, row) for row in rows]  # type: ignore[method-assign]
        elif one is CorpusProcessor.encode_row and many is not CorpusProcessor.encode_rows:
            cls.encode_row = lambda self, row: many(self, [row])[0]  # type: ignore[method-assign]
            cls.batch_size = vars(cls).get("batch_size", 64)

    def features(self) -> dict[str, Any]:
        """The `datasets` features of the columns that encoding adds, without `length`."""
        raise OptionError(f"{type(self).__name__} must define features().")

    def encode_row(self, row: Mapping[str, Any]) -> Any:
        """A dict of those columns and `length`, or a list of dicts where the row becomes several.

        It draws no random number, and raises `BadRecord` to have the row skipped. Under `left_out` it may list a
        `BadRecord` for each part that it has dropped. Keys that start with an underscore reach `cut_row` only.

        Args:
            row: A plain row of one of its `kinds`. Open media with `read_audio` and `read_image`.
        """
        raise OptionError(f"{type(self).__name__} must define encode_row or encode_rows.")

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> Sequence[Any]:
        """What `encode_row` gives for each of `rows`. After a `BadRecord`, a build tries them one by one."""
        return [self.encode_row(row) for row in rows]

    def cut_row(self, row: Row, max_length: int) -> Iterable[Row]:
        """A processed row as rows of at most `max_length`, where it can be cut. A longer one is skipped."""
        return [row]

    def identity(self) -> dict[str, str]:
        """What gives stored rows their meaning, such as {"vocabulary": digest}: the same in any library's version."""
        return {}

    def cache_state(self) -> Any:
        """JSON for whatever else changes the encoding, beyond the identity, the settings and the class's own code."""
        return None

    def settings(self) -> dict[str, Any]:
        """JSON to save, which `load_saved` gets back. By default, the constructor's plain arguments."""
        held = {name: vars(self).get(name, self) for name in inspect.signature(type(self)).parameters}
        return {name: each for name, each in held.items() if isinstance(each, str | int | float | list | tuple | dict)}

    def models(self) -> list[Any]:
        """The torch modules that it holds, for a build to copy to each GPU."""
        return []

    def frozen_part(self) -> FrozenPart | None:
        """Return the part of the user's model whose outputs the rows cache, if it was given one as `frozen=`."""
        return None

    def check_model(self, model: PreTrainedModel) -> None:
        """Raise a `CorpusError` if `model` would misread these rows. `Trainer` calls it before training."""

    def note_training_rows(self, rows: object) -> None:
        """Note what the saved model must know of its rows, such as their language. `Trainer` calls it before training.

        Args:
            rows: The training rows, in whatever form `Trainer` was given them.
        """

    def configure_generation(self, config: GenerationConfig) -> None:
        """Set what `generate` must know of the rows that a model was trained on, such as the token that ends them.

        Args:
            config: The model's generation settings, to change in place. `Trainer` saves them with the model.
        """

    def save_parts(self, folder: Path) -> None:
        """Write tokenizers and weights. A model may be saved in the same folder."""

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        """From what `save_pretrained` wrote. `given` are the user's overrides."""
        return cls(**{**settings, **given})

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        """For a model that polycorpus did not save."""
        raise CorpusError(f"{checkpoint.name} holds no saved {cls.__name__}: it has no {CONFIG_NAME}.")

    def remembered(self, make: Callable[[], bytes], *inputs: np.ndarray | str | int, scope: str | None = None) -> bytes:
        """A costly result, which a build keeps so that no later build computes it again.

        Args:
            make: Computes it, from this processor and `inputs` alone.
            inputs: What it is computed from.
            scope: A digest of the part that it depends on, such as a codec, if not on the whole processor.
        """
        return make() if self._store is None else self._store.remembered(make, inputs, scope)

    @contextmanager
    def remembering_in(self, store: Store) -> Iterator[None]:
        self._store = store
        try:
            yield
        finally:
            self._store = None
            store.close()

    def stamp(self) -> str:
        """Stored in each processed row, so that a collator can refuse another vocabulary or codec."""
        parts = (f"{name}={value}" for name, value in self.identity().items())
        return " ".join([f"{self._stored_name()}/{self.format_version}", *parts])

    def fingerprint(self) -> str:
        """A cache key: it changes whenever the encoding could."""
        own = [code] if (code := code_digest(self)) else []
        return digest(type(self).__qualname__, self.stamp(), self.settings(), self.cache_state(), *own)

    def on_accelerator(self) -> bool:
        """Whether it holds a model that forked workers cannot use."""
        return any(device_of(model).type != "cpu" for model in self.models())

    def is_customised(self) -> bool:
        """Whether a user's class does the encoding, so that no short cut may stand in for it."""
        return any(is_users(each) and "encode_rows" in vars(each) for each in type(self).__mro__)

    @classmethod
    def _stored_name(cls) -> str:
        """A user's subclass reads and writes what our class does."""
        return next(each.__name__ for each in cls.__mro__ if "kinds" in vars(each))

    @classmethod
    def get_attributes(cls) -> list[str]:
        return []

    @property
    def model_input_names(self) -> list[str]:
        return ["input_ids", "attention_mask"]

    def to_dict(self) -> dict[str, Any]:
        stored = {"processor_class": self._stored_name(), "format_version": self.format_version}
        settings = {name: each for name, each in self.settings().items() if not is_credential(name, each)}
        return {**stored, "settings": public_cell(settings)}

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **kwargs: Any
    ) -> list[str]:
        """Save all that `from_pretrained` needs, weights included.

        Args:
            save_directory: The folder, which may hold the model too.
            push_to_hub: Push it as well. `kwargs` are for that.
        """
        folder = Path(save_directory)
        folder.mkdir(parents=True, exist_ok=True)
        self.save_parts(folder)
        (folder / CONFIG_NAME).write_text(self.to_json_string(), encoding="utf-8")
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", folder.name), **kwargs)
        return [str(folder / CONFIG_NAME)]

    @classmethod
    def from_pretrained(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], *, subfolder: str = "", **kwargs: Any
    ) -> Self:
        """Load a saved processor, or make one for a model.

        Args:
            pretrained_model_name_or_path: A folder, or a name on the Hub.
            subfolder: Where in it the processor lies.
            kwargs: The usual Hub arguments, and constructor arguments as overrides.
        """
        hub = {name: kwargs.pop(name) for name in _HUB_ARGUMENTS if name in kwargs}
        checkpoint = Checkpoint(os.fspath(pretrained_model_name_or_path), subfolder, hub)
        try:
            if not subfolder and (exported := processor_folder(Path(checkpoint.name))):
                checkpoint = Checkpoint(checkpoint.name, exported, hub)
            path = checkpoint.file(CONFIG_NAME)
            if path is None:
                return cls.load_stock(checkpoint, **kwargs)
            stored = json.loads(Path(path).read_text(encoding="utf-8"))
            if stored["processor_class"] != cls._stored_name():
                raise OptionError(f"{checkpoint.name} holds a {stored['processor_class']}, not a {cls.__name__}.")
            if stored["format_version"] > cls.format_version:
                raise CorpusError(f"{checkpoint.name} was saved by a newer polycorpus: upgrade to load it.")
            return cls.load_saved(checkpoint, stored["settings"], **kwargs)
        except (OSError, json.JSONDecodeError) as error:
            raise CorpusError(f"Cannot load a {cls.__name__} from {checkpoint.name}: {error}") from error


def device_of(model: Any) -> torch.device:
    tensors = chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else ()
    return next((tensor.device for tensor in tensors), torch.device("cpu"))
