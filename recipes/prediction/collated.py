"""Predictors whose inputs are a collator's batch: classifiers, regressors, and the families that users register."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import torch
from datasets import List, Value
from datasets.features.features import FeatureType

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial, logits_in
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import BadRecord, OptionError
from polycorpus.options import option_values
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor, last_hidden_states

Compute = Callable[[list[Row]], Sequence[torch.Tensor]]

_TARGETS = ("labels", "label", "loss_weight")
_NOT_INPUTS = ("soft_masked", "metadata")


class CollatedPredictor(Predictor):
    """Builds its batches with the family's collator, as an evaluation does: nothing is augmented."""

    _padding_is_harmless: bool | None = None  # until a batch with padding has been tried

    @cached_property
    def collator(self) -> CorpusCollator:
        """The family's collator. It pads, since a packed batch has no output for each row."""
        options = option_values(self.family.options, self.options)
        if "padding_free" in options:
            options["padding_free"] = False
        return self.family.make_collator(self.processor, **options)

    def pieces(self, row: Row) -> Iterator[Piece]:
        for ready in self.collator.prepare({**row, "split": "validation"}):
            yield Piece(ready, int(ready.get("length") or 0))

    def inputs(self, rows: list[Row]) -> dict[str, Any]:
        """Return the collator's batch without its targets, on the model's device."""
        batch = self.collator(rows)
        return self.on_device({name: value for name, value in batch.items() if name not in _TARGETS})

    def model_inputs(self, rows: list[Row]) -> dict[str, Any]:
        """Return what the model's `forward` takes of `inputs`. Raises `BadRecord` for a row that is too long for it."""
        inputs = {name: value for name, value in self.inputs(rows).items() if name not in _NOT_INPUTS}
        mask = inputs.get("attention_mask")
        if mask is None:
            return accepted_inputs(self.model, inputs)
        self._check_length(mask.shape[1])
        # A model that takes no mask is not refused for the padding: `as_if_alone` sees to that.
        accepted = accepted_inputs(self.model, inputs | {"attention_mask": torch.ones_like(mask)})
        return {name: inputs[name] for name in accepted}

    def hidden_states(self, contents: list[Row], trial: ModelTrial) -> Sequence[torch.Tensor]:
        def compute(rows: list[Row]) -> list[torch.Tensor]:
            mask = self.inputs(rows).get("attention_mask")
            if mask is None:
                raise OptionError(f"Embeddings need an attention_mask, but {type(self.collator).__name__} gives none.")
            return last_hidden_states(trial, self.model_inputs(rows), mask)

        return self.as_if_alone(compute, contents, trial)

    def as_if_alone(self, compute: Compute, rows: list[Row], trial: ModelTrial) -> Sequence[torch.Tensor]:
        """Return `compute(rows)`, or each row's own result if padding changes it, as in a convolutional model."""
        if self._padding_is_harmless or len(rows) == 1:
            return compute(rows)
        mask = self.inputs(rows).get("attention_mask")
        if mask is None or mask.all():
            return compute(rows)
        if self._padding_is_harmless is None:
            shortest = int(mask.flatten(1).sum(1).argmin())
            together = compute(rows)

            def alone() -> torch.Tensor:
                return compute([rows[shortest]])[0]

            self._padding_is_harmless = not trial.difference(together[shortest], alone(), alone, worst=True)
            if self._padding_is_harmless:
                return together
        return [compute([row])[0] for row in rows]

    def _check_length(self, length: int) -> None:
        """Refuse more tokens than a model has learned positions for. Rotary positions have no such end."""
        config = getattr(self.model, "config", None)
        positions = getattr(config, "max_position_embeddings", None) or 0
        tables = (module for module in self.model.modules() if isinstance(module, torch.nn.Embedding))
        if 1 < positions < length and any(table.num_embeddings == positions for table in tables):
            detail = f"{length:,} tokens, where it has {positions:,} positions; give max_length to cut the rows"
            raise BadRecord("row too long for the model", detail)


class LabelPredictor(CollatedPredictor):
    """Predicts with a head for classification or regression.

    `prediction` is a class's name, a list of names where several may apply, a number, or a list of numbers.
    A classifier adds `probabilities`, by the classes' names.
    """

    @cached_property
    def problem_type(self) -> str:
        """What the head was trained for, in the words of transformers' `config.problem_type`."""
        config = self.model.config
        return config.problem_type or ("regression" if config.num_labels == 1 else "single_label_classification")

    @cached_property
    def class_names(self) -> list[str]:
        """The name of each output, in order. Where names repeat, their numbers tell them apart."""
        names = [str(name) for _, name in sorted(self.model.config.id2label.items())]
        if len(set(names)) == len(names):
            return names
        return [f"{name}:{number}" for number, name in enumerate(names)]

    def predict(self, contents: list[Row], trial: ModelTrial) -> list[torch.Tensor]:
        def compute(rows: list[Row]) -> list[torch.Tensor]:
            return list(logits_in(trial.run(self.model_inputs(rows))).float().cpu())

        return list(self.as_if_alone(compute, contents, trial))

    def columns(self, outputs: list[torch.Tensor]) -> Row:
        logits = outputs[0] if len(outputs) == 1 else torch.stack(outputs).mean(0)
        if self.problem_type == "regression":
            return {"prediction": logits.item() if len(logits) == 1 else logits.tolist()}
        is_single = self.problem_type == "single_label_classification"
        shares = logits.double().softmax(-1) if is_single else logits.double().sigmoid()
        probabilities = dict(zip(self.class_names, shares.tolist(), strict=True))
        if is_single:
            return {"prediction": self.class_names[int(logits.argmax())], "probabilities": probabilities}
        present = [name for name, share in probabilities.items() if share > 0.5]
        return {"prediction": present, "probabilities": probabilities}

    def features(self) -> dict[str, FeatureType | None]:
        if self.problem_type == "regression":
            return {"prediction": Value("float64") if len(self.class_names) == 1 else List(Value("float64"))}
        is_single = self.problem_type == "single_label_classification"
        return {
            "prediction": Value("string") if is_single else List(Value("string")),
            "probabilities": dict.fromkeys(self.class_names, Value("float64")),
        }


def has_label_head(model: torch.nn.Module) -> bool:
    """Return whether the model gives one class or number, or one list of them, for a whole row."""
    heads = ("ForSequenceClassification", "ForAudioClassification", "ForImageClassification")
    return any(cls.__name__.endswith(heads) for cls in type(model).__mro__)
