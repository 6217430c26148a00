"""Predicting with a family that a user has registered, through its own collator."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets.features.features import FeatureType
from safetensors.torch import load_model as load_weights
from transformers.utils import SAFE_WEIGHTS_NAME

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.families.base import Family
from polycorpus.processors.tokens import IGNORE
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.collated import CollatedPredictor, LabelPredictor, has_label_head
from polycorpus.recipes.prediction.generation import ContinuingPredictor, Start

_TOKEN_INPUTS = {"input_ids", "attention_mask", "labels"}


class RegisteredPredictor(CollatedPredictor):
    """Calls the family's `predict` function. Without one, `for_model` chooses by the model's head."""

    @classmethod
    def for_model(cls, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> Predictor:
        if family.predict is not None or settings.get("embeddings"):
            return cls(family, model, processor, settings)
        inner = cls(family, model, processor, {}).model
        if has_label_head(inner):
            return LabelPredictor(family, model, processor, settings)
        if getattr(inner, "can_generate", bool)() and not inner.config.is_encoder_decoder:
            return TokenPredictor(family, model, processor, settings)
        raise _needs_function(family, f"{type(inner).__name__} is neither a classifier nor a causal language model")

    @classmethod
    def load_model(cls, family: Family, name: str, processor: Any, arguments: Mapping[str, Any]) -> Any:
        """Load a transformers model. The family's `recipe` makes any other, which then gets the saved weights."""
        try:
            return super().load_model(family, name, processor, arguments)
        except (CorpusError, ValueError):
            weights = Path(name, SAFE_WEIGHTS_NAME)
            if family.load_model is None or not weights.is_file():
                raise
        if arguments.get("load_in_4bit") or "attn_implementation" in arguments or "16" in arguments["dtype"]:
            raise OptionError(
                f"The family {family.name} loads its model with a function of its own: leave out --load-in-4bit, "
                "--attn-implementation and --dtype."
            )
        model = family.load_model(name, processor)
        if not hasattr(model, "save_pretrained"):  # one that has it was loaded by its `from_pretrained`
            load_weights(model, weights)
        return model

    def predict(self, contents: list[Row], trial: ModelTrial) -> Sequence[Any]:
        assert self.family.predict is not None
        outputs = self.family.predict(self.model, self.processor, self.inputs(contents))
        if len(outputs) != len(contents):
            raise OptionError(
                f"The predict function of {self.family.name} gave {len(outputs)} predictions for {len(contents)} rows."
            )
        return [each.tolist() if hasattr(each, "tolist") else each for each in outputs]

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": None}


class TokenPredictor(ContinuingPredictor, CollatedPredictor):
    """Has a causal model write a row's answer, which starts at its first label, or go on from a row that is all labels.

    The prediction is what the processor's `decode` makes of the new tokens, or else their ids.
    """

    def pieces(self, row: Row) -> Iterator[Piece]:
        for each in CollatedPredictor.pieces(self, row):
            batch = self.collator([each.content])
            if "input_ids" not in batch or batch["input_ids"].shape[:-1] != (1,) or batch.keys() - _TOKEN_INPUTS:
                raise _needs_function(self.family, f"its batch has {', '.join(batch)}, and not one sequence of tokens")
            is_real = batch.get("attention_mask", torch.ones_like(batch["input_ids"])).bool()
            ids = batch["input_ids"][is_real].tolist()
            labels = batch["labels"][is_real].tolist() if "labels" in batch else []
            first_label = next((place for place, label in enumerate(labels) if label != IGNORE), 0)
            if not ids:
                raise BadRecord("no tokens", "its processor gives it none")
            yield self.piece(row, ids[:first_label] or ids)

    def predict(self, contents: list[Start], trial: ModelTrial) -> list[Any]:
        decode = self.processor.decode if _decodes(self.processor) else list
        return [decode(ids) for ids in self.continuations(contents)]

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": None}


def _decodes(processor: Any) -> bool:
    """Return whether the processor has a tokenizer, or a `decode` that is not the one of transformers' base class."""
    defining = next((cls for cls in type(processor).__mro__ if "decode" in vars(cls)), None)
    return hasattr(processor, "tokenizer") or (defining is not None and defining.__name__ != "ProcessorMixin")


def _needs_function(family: Family, cause: str) -> OptionError:
    return OptionError(
        f"The family {family.name} cannot predict by itself: {cause}. Give polycorpus.register a function "
        "predict=, which takes the model, the processor and a batch, and returns a prediction for each row."
    )
