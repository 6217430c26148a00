"""Train a model to predict the labels of DNA: of regions of a genome, or of a table of sequences."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from datasets import Dataset
from transformers import AutoModelForSequenceClassification

from polycorpus.collators.dna import DataCollatorForDNA
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.evaluation import split_role
from polycorpus.families.dna import REGION_RECIPE
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.rows.classes import class_names
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.dna_run import load_model, sampled, start
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.training.label_metrics import classification_metrics, regression_metrics


def main(argv: Sequence[str] | None = None) -> Result:
    run, processor = start(REGION_RECIPE, argv)
    if run.flags.objective is None:
        run.flags.objective = "regression" if getattr(run.flags, "builder.signal", None) else "classification"
    return train_on_labels(run, processor)


def train_on_labels(run: Run, processor: DNAProcessor, **builder_options: Any) -> Result:
    collator = DataCollatorForDNA(processor, **run.options(DataCollatorForDNA, soft_masked_weight=None))
    data = run.load(processor, **builder_options)
    if "label" not in data["train"].features:
        raise OptionError(f"--objective {collator.objective} needs labels: name their column with --label-column.")
    splits = {name: kept for name, rows in data.items() if (kept := _labelled(name, rows)) is not None}
    if "train" not in splits:
        raise CorpusError("No training row has a label.")

    names = class_names(data["train"]) or []
    head = _head(run, splits, collator, len(names))
    if len(names) == head["num_labels"]:
        head |= {"id2label": dict(enumerate(names)), "label2id": {name: number for number, name in enumerate(names)}}
    model = load_model(run, processor, AutoModelForSequenceClassification, pad_token_id=processor.pad_token_id, **head)
    new_parts = [name for name, part in model.named_children() if part is not model.base_model and [*part.parameters()]]
    model = run.with_lora(model, task_type="SEQ_CLS", modules_to_save=[*new_parts, "pooler"])
    metrics = classification_metrics if collator.objective == "classification" else regression_metrics
    trainer = run.train(model, sampled(run, splits), collator, compute_metrics=metrics)
    run.save(trainer, processor)
    for name in [name for name in splits if split_role(name) == "test"]:
        found = trainer.evaluate(splits[name], metric_key_prefix=name)
        trainer.log_metrics(name, found)
        trainer.save_metrics(name, found)
    return run.result(trainer, data)


def _labelled(name: str, rows: Any) -> Any:
    """Without the rows that lack a label; None if all do, as in a test set whose answers are withheld."""
    if not isinstance(rows, Dataset):
        return rows.filter(lambda label: label is not None, input_columns="label")
    known = np.flatnonzero(rows.select_columns("label").with_format("arrow")[:]["label"].is_valid())
    if len(known) == len(rows):
        return rows
    message = f"{len(rows) - len(known):,} of the {len(rows):,} rows of {name} have no label, and are left out."
    warnings.warn(message, CorpusWarning, stacklevel=2)
    return rows.select(known) if len(known) else None


def _head(run: Run, splits: dict[str, Any], collator: DataCollatorForDNA, named: int) -> dict[str, Any]:
    """Return what the config has to say of the labels, of which `named` have names."""
    first = collator([next(iter(splits["train"]))])["labels"]
    if collator.objective == "regression" or first.ndim == 2:
        problem = "regression" if collator.objective == "regression" else "multi_label_classification"
        return {"num_labels": first.numel(), "problem_type": problem}
    if run.flags.streaming and not run.flags.num_labels and named < 2:
        raise OptionError("A stream does not tell how many classes it has: give --num-labels.")
    classes = {name: rows.unique("label") for name, rows in splits.items() if not run.flags.streaming}
    if classes and len(classes["train"]) < 2:
        cure = "Give --negatives 1, or a file for each label." if run.kind == "regions" else "See --label-column."
        raise OptionError(f"Every training row has the label {classes['train'][0]:g}. {cure}")
    needed = max(int(max(map(max, classes.values()), default=1)) + 1, named)
    if needed > (run.flags.num_labels or needed):
        raise OptionError(f"--num-labels {run.flags.num_labels} is too few for the label {needed - 1}.")
    return {"num_labels": run.flags.num_labels or needed, "problem_type": "single_label_classification"}


if __name__ == "__main__":
    exit_on_error(main)
