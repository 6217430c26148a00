"""Training a model to predict the labels of DNA: of regions of a genome, or of a table of sequences."""

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, PreTrainedConfig

from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.recipes.dna_base import BaseDNARecipe
from polycorpus.recipes.run import Rows, Run, Splits
from polycorpus.rows.classes import class_names
from polycorpus.training.class_names import other_numbers
from polycorpus.training.saving import MODEL_SETTINGS_NAME


class LabelRecipe(BaseDNARecipe):
    """Trains a new head, for classification or regression.

    Args:
        run: What was asked for.
        builder_options: Those that the recipe's own options stand for.
    """

    def __init__(self, run: Run, **builder_options: Any) -> None:
        super().__init__(run)
        self._builder_options = builder_options
        if not self.options.objective:
            self.options.objective = "regression" if run.corpora.builder_options.get("signal") else "classification"

    def data(self) -> Splits:
        data = self.run.load(self.loaded_processor, **self._builder_options)
        if "label" not in data["train"].features:
            objective = self.options.objective
            raise OptionError(f"--objective {objective} needs labels: name their column with --label-column.")
        labelled = {name: _labelled_rows(name, rows) for name, rows in data.items()}
        self._labelled = {name: rows for name, rows in labelled.items() if rows is not None}
        if "train" not in self._labelled:
            raise CorpusError("No training row has a label.")
        return data

    def splits(self, data: Splits) -> Splits:
        return super().splits(self._labelled)

    def model(self, data: Splits) -> torch.nn.Module:
        processor, names = self.loaded_processor, class_names(data["train"]) or []
        known = self._known_classes()
        if names and names != known and set(names) <= set(known):  # a new head would lose what the model has learned
            raise other_numbers(known, names)
        head = self._head_settings(len(names))
        if len(names) == head["num_labels"]:
            head["id2label"] = dict(enumerate(names))
            head["label2id"] = {name: number for number, name in enumerate(names)}
        loader = AutoModelForSequenceClassification
        model = self.load_model(loader, processor, pad_token_id=processor.pad_token_id, **head)
        children = model.named_children()
        new_parts = [name for name, part in children if part is not model.base_model and list(part.parameters())]
        return self.run.with_lora(model, task_type="SEQ_CLS", modules_to_save=[*new_parts, "pooler"])

    def prediction_settings(self) -> dict[str, Any]:
        return {"max_length": self.options.max_length}

    def _known_classes(self) -> list[str]:
        """Return the classes of `--model`, if it is a classifier or the adapter of one."""
        checkpoint = Checkpoint(self.run.options.model)
        if self.options.from_scratch:
            return []
        if (path := checkpoint.file(MODEL_SETTINGS_NAME)) is not None:
            config = json.loads(Path(path).read_bytes())["config"]
        else:
            config = PreTrainedConfig.get_config_dict(self.run.base_model)[0]
        names = config.get("id2label", {})
        return [names[number] for number in sorted(names, key=int)]

    def _head_settings(self, named: int) -> dict[str, Any]:
        """Return what the config has to say of the labels, of which `named` have names."""
        labels = self.collator(None)([next(iter(self._labelled["train"]))])["labels"]
        if self.options.objective == "regression":
            return {"num_labels": labels.numel(), "problem_type": "regression"}
        if labels.ndim == 2:
            return {"num_labels": labels.numel(), "problem_type": "multi_label_classification"}
        needed, asked = max(self._count_classes(named), named), self.options.num_labels
        if asked and needed > asked:
            raise OptionError(f"--num-labels {asked} is too few for the label {needed - 1}.")
        return {"num_labels": asked or needed, "problem_type": "single_label_classification"}

    def _count_classes(self, named: int) -> int:
        """Return one more than the highest label of any split. A stream is not read, and counts as 2."""
        if self.run.options.streaming:
            if not self.options.num_labels and named < 2:
                raise OptionError("A stream does not tell how many classes it has: give --num-labels.")
            return 2
        classes = {name: rows.unique("label") for name, rows in self._labelled.items()}
        if len(classes["train"]) < 2:
            is_regions = self.run.kind == "regions"
            fix = "Give --negatives 1, or a file for each label." if is_regions else "See --label-column."
            raise OptionError(f"Every training row has the label {classes['train'][0]:g}. {fix}")
        return int(max(max(labels) for labels in classes.values())) + 1


def _labelled_rows(name: str, rows: Rows) -> Rows | None:
    """Return the rows that have a label, or None if none has, as in a test set whose answers are withheld."""
    if not isinstance(rows, Dataset):
        return rows.filter(lambda label: label is not None, input_columns="label")
    known = np.flatnonzero(rows.select_columns("label").with_format("arrow")[:]["label"].is_valid())
    if len(known) == len(rows):
        return rows
    message = f"{len(rows) - len(known):,} of the {len(rows):,} rows of {name} have no label, and are left out."
    warnings.warn(message, CorpusWarning, stacklevel=2)
    return rows.select(known) if len(known) else None
