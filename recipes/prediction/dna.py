"""Predicting from DNA: a sequence's label, a variant's score, or what follows a sequence."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from datasets import Value
from datasets.features.features import FeatureType

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.dna import DataCollatorForDNA
from polycorpus.collators.variants import DataCollatorForVariants
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.base import Family
from polycorpus.families.dna import DNAPredictorOptions, VariantsPredictorOptions
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.collated import CollatedPredictor, LabelPredictor, has_label_head
from polycorpus.recipes.prediction.generation import ContinuingPredictor, Start
from polycorpus.rows.dna import LABEL_COLUMNS, sequence_text
from polycorpus.training.callbacks.variant_scores import batch_scores, suited_collator
from polycorpus.training.gpn import register_gpn
from polycorpus.training.models.causality import is_causal


class DNAPredictor(CollatedPredictor):
    """Gives the model whole sequences, with nothing masked. This class itself only gives embeddings."""

    options: DNAPredictorOptions
    processor: DNAProcessor

    @classmethod
    def for_model(cls, family: Family, model: Any, processor: DNAProcessor, settings: Mapping[str, Any]) -> Predictor:
        predictor = cls(family, model, processor, {"embeddings": settings.get("embeddings", False)})
        if predictor.options.embeddings:
            return cls(family, model, processor, settings)
        if has_label_head(predictor.model):
            return DNALabelPredictor(family, model, processor, settings)
        if not is_causal(predictor.model, processor) or not predictor.model.can_generate():
            raise OptionError(
                f"{type(stock_model(model)).__name__} has no head for labels, and does not generate. It can score "
                "variants, or give each sequence's vector with embeddings=True (--embeddings)."
            )
        return DNAContinuationPredictor(family, model, processor, settings)

    @classmethod
    def load_processor(cls, family: Family, source: str, given: Mapping[str, Any], options: Any) -> DNAProcessor:
        register_gpn(source)
        return DNAProcessor.from_pretrained(source, **given)

    @cached_property
    def collator(self) -> DataCollatorForDNA:
        return DataCollatorForDNA(self.processor, objective="classification", max_length=self.options.max_length)

    def row_for(self, prompt: str) -> Row:
        return {"seq": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        unlabelled = {name: cell for name, cell in row.items() if name not in LABEL_COLUMNS}
        for piece in super().pieces(unlabelled):
            yield piece._replace(length=len(piece.content["seq"]))


class DNALabelPredictor(DNAPredictor, LabelPredictor):
    """Predicts the label of a sequence or a region."""


class DNAContinuationPredictor(ContinuingPredictor):
    """Has a causal model go on from each sequence. The prediction is that sequence, followed by the new bases."""

    suffix = ".fa"
    defaults = {"do_sample": True, "top_k": 50, "max_new_tokens": 100}

    processor: DNAProcessor

    def row_for(self, prompt: str) -> Row:
        return {"seq": prompt}

    def pieces(self, row: Row) -> Iterator[Piece]:
        cell = row.get("sequence") if row.get("seq") is None else row["seq"]
        if cell is None:
            raise BadRecord("no sequence", "it needs the column `seq` or `sequence`")
        bases = sequence_text(cell)
        yield self.piece(row, self.processor.prompt(bases)["input_ids"][0].tolist(), bases)

    def predict(self, contents: list[Start], trial: ModelTrial) -> list[str]:
        added = self.continuations(contents)
        return [start.text + self.processor.decode(ids) for start, ids in zip(contents, added, strict=True)]


class VariantsPredictor(DNAPredictor):
    """Scores variants with a language model, as `score_variants` does."""

    options: VariantsPredictorOptions  # type: ignore[assignment]

    @classmethod
    def for_model(cls, family: Family, model: Any, processor: DNAProcessor, settings: Mapping[str, Any]) -> Predictor:
        predictor = cls(family, model, processor, settings)
        if predictor.options.embeddings:
            raise OptionError("A variant has a score, and no embedding. For those of its window, read it as DNA.")
        if has_label_head(predictor.model):
            raise OptionError(f"Variants are scored by a language model, not by a {type(predictor.model).__name__}.")
        return predictor

    @cached_property
    def collator(self) -> DataCollatorForVariants:  # type: ignore[override]
        options = {"max_length": self.options.max_length, "both_strands": self.options.both_strands}
        return suited_collator(self.model, DataCollatorForVariants(self.processor, **options))  # type: ignore[arg-type]

    def pieces(self, row: Row) -> Iterator[Piece]:
        for piece in super().pieces(row):
            yield piece._replace(group=piece.length)

    def predict(self, contents: list[Row], trial: ModelTrial) -> list[float]:
        return batch_scores(trial, self.collator, contents).tolist()

    def features(self) -> dict[str, FeatureType | None]:
        return {"prediction": Value("float64")}
