"""The held-out loss, for a family that has no better metric. It is kept by row, for intervals and groups."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from transformers import CsmForConditionalGeneration

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.base import Family, resolve
from polycorpus.options import options_of
from polycorpus.protocol import Row
from polycorpus.recipes.metrics.base import Example, Measurement, Metric
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.scoring.task import Task
from polycorpus.registry import encode_plain_row
from polycorpus.training.losses.choice import choose_objective
from polycorpus.training.losses.objectives import Batch, Objective, TokenLoss
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.models.causality import is_causal
from polycorpus.training.models.csm import CSMForTraining

_WITH_ADDED_TOKENS = ("midi", "codec_lm")  # the families that teach any causal model new tokens


class LossPredictor(Predictor):
    """Gives each row `[term, (sum, count)]` of the loss that training optimises. `settings` are for the collator."""

    def __init__(self, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> None:
        if processor is None and family.name == "music":  # the pipeline holds its encoders
            processor = resolve(str(family.processor)).from_acestep(model)
        self.family, self.processor = family, processor
        self.model = _with_loss(model)
        self.collator = self._make_collator(settings)

    def builder_options(self) -> dict[str, Any]:
        """Build the rows as a recipe does, so that a long piece is scored in all its windows."""
        options = {"processor": self.processor} if self.family.processor else {}
        limit = {"midi": "window", "speech": "max_length"}.get(self.family.kinds[0])
        if limit is not None:
            options[limit] = getattr(self.collator, "max_length", None)
        return options

    def pieces(self, row: Row) -> Iterator[Piece]:
        rows = [{**row, "split": "validation"}]
        is_encoded = all(row.get(name) is not None for name in self.collator.processed_columns)
        if self.collator.processor is None and self.family.processor and not is_encoded:  # a song, for its latents
            parts, _ = encode_plain_row(self.family.kinds[0], self.processor, self.processor.stamp(), rows[0])
            rows = [rows[0] | part for part in parts]
        for ready in (each for member in rows for each in self.collator.prepare(member)):
            self._check_vocabulary(ready)
            length = int(ready.get("length") or 0)
            # Padding changes the outputs of a convolutional model of DNA.
            yield Piece(ready, length, length if self.family.name == "dna" else None)

    def predict(self, contents: list[Row], trial: ModelTrial) -> list[np.ndarray]:
        batch = self.collator(contents)
        objective = choose_objective(self.model, self.collator, batch)
        splits_by_row = isinstance(objective, TokenLoss) and len(batch["labels"]) == len(contents)
        if len(contents) > 1 and not splits_by_row:
            return [self.predict([row], trial)[0] for row in contents]
        outputs = trial.run(accepted_inputs(self.model, batch))
        if objective is None or not splits_by_row:
            return [_batch_sums(objective, batch, outputs)]
        sums = []
        for index in range(len(contents)):
            own = {name: value[index : index + 1] for name, value in batch.items() if torch.is_tensor(value)}
            total = objective.reference(own, {"logits": outputs["logits"][index : index + 1]}, 0.0)
            sums.append(np.array([[total.item(), objective.counts(own).item()]]))
        return sums

    def columns(self, outputs: list[np.ndarray]) -> Row:
        return {"prediction": np.sum(outputs, axis=0)}

    def _check_vocabulary(self, row: Mapping[str, Any]) -> None:
        if self.family.name in _WITH_ADDED_TOKENS and np.max(row["input_ids"]) >= self.model.config.vocab_size:
            raise BadRecord("token that the model lacks", "it was not trained with this processor's vocabulary")

    def _make_collator(self, settings: Mapping[str, Any]) -> CorpusCollator:
        declared: dict[str, Any] = {field.name: field.default for field, _ in options_of(self.family.options)}
        unknown = sorted(settings.keys() - declared.keys())
        if unknown:
            raise OptionError(
                f"This model is scored by its loss, which takes no {unknown[0]}. Its options are those of its "
                f"collator: {', '.join(declared)}."
            )
        options: dict[str, Any] = {}
        if "padding_free" in declared:
            options["padding_free"] = False
        if self.family.name == "dna":
            options["objective"] = "clm" if is_causal(self.model, self.processor) else "mlm"
        positions = getattr(getattr(self.model, "config", None), "max_position_embeddings", None) or 0
        if self.family.name in _WITH_ADDED_TOKENS and positions > 1:
            options["max_length"] = min(declared["max_length"] or positions, positions)
        return self.family.make_collator(self.processor, **options | dict(settings))


class LossTask(Task):
    def reference(self, row: Row) -> Example:
        return Example(row["id"], None, None)

    def with_prediction(self, example: Example, columns: Row) -> Example:
        return replace(example, scores=columns["prediction"])

    def all_metrics(self) -> Sequence[Metric]:
        return [Metric("loss", _loss, higher_is_better=False, is_share=False)]

    def notes(self, examples: Sequence[Example]) -> list[str]:
        if "speech" not in self.family.kinds:
            return []
        return ["For the WER of the speech that the model makes, name a recognizer, such as openai/whisper-small."]

    def check_baseline(self, baseline: Task) -> None:
        super().check_baseline(baseline)
        if _labelling(self) != _labelling(baseline):
            raise OptionError(
                "The baseline has another vocabulary, objective or context than the model, so their losses cannot "
                "be compared. For two contexts, give the max_length that both can take."
            )


def _labelling(task: Task) -> list[Any]:
    """Return all that decides which labels a row has."""
    assert isinstance(task.predictor, LossPredictor)
    stamp = None if task.processor is None else task.processor.stamp()
    return [stamp, *(getattr(task.predictor.collator, name, None) for name in ("objective", "max_length"))]


def _loss(examples: Sequence[Example]) -> Measurement:
    sums = np.stack([example.scores for example in examples])
    return Measurement(lambda rows: float(_sum_of_means(sums[rows].sum(0))), _sum_of_means(sums))


def _sum_of_means(sums: np.ndarray) -> np.ndarray:
    """Return the loss from `[..., term, (sum, count)]`, or NaN where there is no label at all."""
    totals, counts = sums[..., 0], sums[..., 1]
    return np.where(counts.any(-1), (totals / np.where(counts > 0, counts, 1)).sum(-1), np.nan)


def _batch_sums(objective: Objective | None, batch: Batch, outputs: Any) -> np.ndarray:
    """Return the sums of a whole batch. A loss that only the user knows counts once for each row."""
    if objective is None:
        return np.array([[float(outputs["loss"] if isinstance(outputs, Mapping) else outputs[0]), 1.0]])
    counts = objective.counts(batch).cpu()
    means = torch.where(counts > 0, objective.terms(batch, outputs, 0.0).cpu(), 0)
    return torch.stack([means * counts, counts], dim=1).double().numpy()


def _with_loss(model: Any) -> torch.nn.Module:
    """Return a module that computes the training loss with this model's own weights."""
    if hasattr(model, "transformer") and hasattr(model, "condition_encoder"):  # ACE-Step's pipeline
        return AceStepForTraining(model.transformer, model.condition_encoder.null_condition_emb)
    if not isinstance(model, torch.nn.Module):
        raise OptionError(f"evaluate takes a loaded model, not a {type(model).__name__}. See polycorpus.load_model.")
    stock = stock_model(model)
    if isinstance(stock, CsmForConditionalGeneration) and not isinstance(stock, CSMForTraining):
        twin = copy.copy(stock)
        twin.__class__ = CSMForTraining
        twin.loss_type = "ForCausalLM"
        return twin
    return model
