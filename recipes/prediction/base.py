"""`Predictor`: how one family turns rows into predictions. The loop, the batches and the ranks are in loop.py."""

import inspect
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from datasets import List, Value
from datasets.features.features import FeatureType

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import model_device, stock_model
from polycorpus.digest import hash_text
from polycorpus.errors import OptionError
from polycorpus.families.base import Family, resolve
from polycorpus.options import parse_options
from polycorpus.processors.base import CONFIG_NAME, Checkpoint, CorpusProcessor
from polycorpus.protocol import Row
from polycorpus.recipes.corpora import load_processor
from polycorpus.training.loading import load_model


class Piece(NamedTuple):
    """One entry of a batch: a whole row, or a part of one, such as a window of a long recording."""

    content: Any  # what the predictor needs in order to build the model's inputs
    length: int  # pieces of similar length share a batch
    group: Hashable = None  # pieces of different groups never do


class Predictor:
    """The base of every predictor. A subclass defines `pieces` and `predict`.

    Args:
        family: That of the model. Its record declares the options.
        model: The model, which may be inside the wrappers of PEFT, DDP or `torch.compile`.
        processor: The one that the model was trained with.
        settings: The user's options.
    """

    suffix: ClassVar[str] = ""  # of a file that holds one prediction, such as ".wav"
    takes_batches: ClassVar[bool] = True  # if not, each row is done and handed on before the next is read
    prompt_columns: ClassVar[tuple[str, ...]] = ()  # a table with one of these holds prompts, and is no corpus,
    media_columns: ClassVar[tuple[str, ...]] = ()  # unless it also has one of these

    options: Any

    def __init__(self, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> None:
        self.family = family
        self.model: Any = _unwrapped(model)
        self.processor = processor
        self.options = parse_options(family.predictor_spec().options, settings, ("batch_size", "keep_columns"))

    @classmethod
    def for_model(cls, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> "Predictor":
        """Return the predictor that serves a model. A subclass may choose another class by the model's head."""
        return cls(family, model, processor, settings)

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> Any:
        """Load a checkpoint's processor, for a command. `given` are the flags for it, and `options` the predictor's."""
        return processor_of_model(family, source)

    @classmethod
    def load_model(cls, family: Family, name: str, processor: Any, arguments: Mapping[str, Any]) -> Any:
        """Load a saved model or an adapter, for a command. `arguments` are for `from_pretrained`."""
        return load_model(name, **arguments)

    def builder_options(self) -> dict[str, Any]:
        """Return the builder's options that this model calls for. The user's flags win over them."""
        return {}

    @property
    def device(self) -> torch.device:
        return model_device(self.model)

    def row_for(self, prompt: str) -> Row:
        """Return the row that a text stands for, such as that of `--prompt`."""
        raise OptionError(f"The family {self.family.name} predicts from rows, and takes no prompt.")

    def seed_of(self, row: Row) -> int:
        """Return the seed of all that is drawn for a row, from the option `seed` and the row's id."""
        return hash_text(f"{self.options.seed} {row['id']}") >> 2

    def pieces(self, row: Row) -> Iterable[Piece]:
        """Return what the model is given for a plain or processed row. Raises `BadRecord` for an unusable row."""
        raise NotImplementedError

    def predict(self, contents: list[Any], trial: ModelTrial) -> Sequence[Any]:
        """Return an output for each piece of a batch."""
        raise NotImplementedError

    def hidden_states(self, contents: list[Any], trial: ModelTrial) -> Sequence[torch.Tensor]:
        """Return the last hidden states `[positions, width]` of each piece of a batch, without padding."""
        raise OptionError(f"The family {self.family.name} gives no embeddings.")

    def columns(self, outputs: list[Any]) -> Row:
        """Return a row's `prediction` and any other columns, from the outputs of its pieces."""
        return {"prediction": outputs[0] if len(outputs) == 1 else outputs}

    def features(self) -> dict[str, FeatureType | None]:
        """Return the types of those columns. One that is None follows from its values."""
        return {"prediction": Value("string")}

    def on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a batch on the model's device, with its floats in the model's type."""
        dtype = getattr(self.model, "dtype", None)
        moved = dict(inputs)
        for name, value in inputs.items():
            if isinstance(value, torch.Tensor):
                moved[name] = value.to(self.device, dtype if value.is_floating_point() else None)
        return moved


class Embedder(Predictor):
    """Gives each row the mean of the last hidden states, for the inputs that another predictor builds."""

    def __init__(self, inner: Predictor) -> None:
        self.family, self.model, self.processor, self.options = (
            inner.family,
            inner.model,
            inner.processor,
            inner.options,
        )
        self._inner = inner

    def builder_options(self) -> dict[str, Any]:
        return self._inner.builder_options()

    def row_for(self, prompt: str) -> Row:
        return self._inner.row_for(prompt)

    def pieces(self, row: Row) -> Iterable[Piece]:
        return self._inner.pieces(row)

    def predict(self, contents: list[Any], trial: ModelTrial) -> list[tuple[np.ndarray, int]]:
        by_piece = self._inner.hidden_states(contents, trial)
        return [(states.float().sum(0).cpu().numpy(), len(states)) for states in by_piece]

    def columns(self, outputs: list[tuple[np.ndarray, int]]) -> Row:
        sums, counts = zip(*outputs, strict=True)
        return {"prediction": (np.sum(sums, axis=0) / sum(counts)).tolist()}

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": List(Value("float32"))}


def processor_of_model(family: Family, source: str) -> CorpusProcessor | None:
    """Return a checkpoint's processor. One that cannot be made from a model's own files starts as its default."""
    loader = resolve(family.processor or CorpusProcessor)
    reads_models = inspect.getattr_static(loader, "load_stock") is not vars(CorpusProcessor)["load_stock"]
    if not reads_models and not Checkpoint(source).file(CONFIG_NAME):
        source = "default"
    return load_processor(family.kinds[0], source, family.name)


def last_hidden_states(trial: ModelTrial, inputs: Mapping[str, Any], mask: torch.Tensor) -> list[torch.Tensor]:
    """Run a model without its head, and return each sequence's states where `mask` is set."""
    model = trial.model
    states = getattr(model, "base_model", model)(**inputs)[0]
    if states.shape[:2] != mask.shape:
        raise OptionError(f"{type(model).__name__} gives no hidden state for each token, so it has no embeddings.")
    return [own[is_real.bool().to(own.device)] for own, is_real in zip(states, mask, strict=True)]


def _unwrapped(model: Any) -> Any:
    """Return the model inside any wrappers. A LoRA's layers stay in it, but a learned prompt would not."""
    if not isinstance(model, torch.nn.Module):
        raise OptionError(
            f"predict takes a loaded model, not a {type(model).__name__}. Load it with polycorpus.load_model."
        )
    inner = stock_model(model)
    adapter = getattr(getattr(model, "module", model), "active_peft_config", None)
    if getattr(adapter, "is_prompt_learning", False):
        raise OptionError("predict supports adapters that change the weights, such as LoRA, but no learned prompts.")
    return inner
