"""Set-ups that would train wrongly with no error, refused before the first step."""

import warnings
from itertools import islice
from typing import Any

import datasets
import torch
import transformers
from accelerate.utils import broadcast_object_list
from torch.utils.data import IterableDataset

from polycorpus.checks.packing.trial import ROWS_SEEN, give_model, try_packing
from polycorpus.checks.trial.models import stock_model
from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.rows.classes import class_names
from polycorpus.training.models.acestep import AceStepForTraining
from polycorpus.training.ownership import is_ours, outer_modules
from polycorpus.training.ranks.sharded import is_sharded


def check_packing(trainer: "transformers.Trainer", dataset: Any) -> None:
    """Give the run's model to a collator that packs, and try a tiny batch on it, unless that has been done."""
    sharded = is_sharded(trainer)
    for collator in untried_collators(trainer.data_collator, trainer.model):
        if isinstance(dataset, IterableDataset) and not (trainer.args.dataloader_num_workers or sharded):
            continue  # the collator tries its first batch by itself, which saves reading the stream's start twice
        with same_random_numbers():
            rows = some_rows(dataset)
            if sharded:  # every rank must run the same layers
                [rows] = broadcast_object_list([rows])
            model = trainer.model_wrapped if sharded else trainer.model
            try_packing_rows(collator, trainer.data_collator, model, rows)


def untried_collators(collate: object, model: torch.nn.Module) -> list[SequenceCollator]:
    """Give the model to each collator in `collate` that packs, and return those that have yet to try it."""
    sequences = [collator for collator in collators_in(collate) if isinstance(collator, SequenceCollator)]
    return [collator for collator in sequences if collator.padding_free and give_model(collator, stock_model(model))]


def try_packing_rows(collator: SequenceCollator, collate: object, model: torch.nn.Module, rows: list[Any]) -> None:
    """Try packing on the rows, if `collator` can take them. It is `collate` itself, or lies inside it."""
    if rows and (collator is collate or _takes(collator, rows[0])):
        try_packing(collator, model, rows)


def some_rows(dataset: Any) -> list[Any]:
    """Return a stream's first rows, or rows spread evenly over any other dataset."""
    if isinstance(dataset, IterableDataset):
        return list(islice(dataset, ROWS_SEEN))
    if dataset is None or not len(dataset):
        return []
    indices = {len(dataset) * part // ROWS_SEEN for part in range(ROWS_SEEN)}
    return [dataset[index] for index in sorted(indices)]


def _takes(collator: SequenceCollator, row: Any) -> bool:
    """Return whether our collator can take the row as it is. A user's wrapper may make other rows for it."""
    return hasattr(row, "keys") and any(name in row for name in (*collator.processed_columns, *collator.plain_columns))


def refuse_training_what_is_cached(collate: object, model: torch.nn.Module) -> None:
    """Refuse to train a part whose outputs are cached. The model may be another instance than `frozen` was."""
    for collator in collators_in(collate):
        frozen = None if collator.processor is None else collator.processor.frozen_part()
        if frozen is not None:
            stock = stock_model(model)
            frozen.check(stock)
            frozen.check_weights(stock)


def refuse_unsuited_model(collate: object, model: torch.nn.Module) -> None:
    """Let each processor refuse a model that would misread its rows."""
    model = stock_model(model)
    for collator in collators_in(collate):
        if collator.processor is not None and isinstance(model, transformers.PreTrainedModel):
            collator.processor.check_model(model)


def refuse_other_classes(trainer: "transformers.Trainer", rows: object) -> None:
    """Refuse evaluation rows that number their classes otherwise, as splits from separate calls may."""
    trained = class_names(trainer.train_dataset)
    evaluated = class_names(rows)
    if trained and evaluated and evaluated != trained[: len(evaluated)]:
        raise CorpusError(
            f"The training rows number their classes as {trained}, but the evaluation rows as {evaluated}. "
            "Load all the splits in one call, or give each call the same label_values."
        )


def refuse_data_parallel(trainer: "transformers.Trainer") -> None:
    """Refuse several GPUs in one process."""
    is_quantized = any(getattr(trainer.model, f"is_loaded_in_{bits}bit", False) for bits in (4, 8))  # it stays on one
    count = trainer.args.n_gpu
    if count > 1 and not is_quantized:
        raise CorpusError(
            f"With {count} GPUs in one process, Trainer uses DataParallel, which splits packed batches, pixel_values "
            f"and lists wrongly. Launch with `torchrun --nproc-per-node {count} your_script.py` (for a recipe, "
            f"`torchrun --nproc-per-node {count} -m polycorpus.scripts train ...`), or set CUDA_VISIBLE_DEVICES=0."
        )


def refuse_smoothing_for_songs(model: object, arguments: "transformers.TrainingArguments | None") -> None:
    """Refuse label smoothing for ACE-Step, before `Trainer.__init__` fails on that model's missing config."""
    if arguments is None or not arguments.label_smoothing_factor or not isinstance(model, torch.nn.Module):
        return
    if any(isinstance(each, AceStepForTraining) for each in outer_modules(model)):
        raise OptionError("ACE-Step predicts no classes or tokens to smooth. Set label_smoothing_factor to 0.")


def refuse_misuse_of_sft(trainer: "transformers.Trainer") -> None:
    """Refuse what TRL's `SFTTrainer` would train wrongly: it takes a plain next-token loss of the hidden states."""
    if not any(each.__name__ == "SFTTrainer" and each.__module__.startswith("trl.") for each in type(trainer).__mro__):
        return
    collators = collators_in(trainer.data_collator)
    lost = []
    if is_ours(trainer.model):
        lost.append(f"the loss of {_our_name(trainer.model)}")
    lost += filter(None, map(_sft_conflict, collators))
    if lost:
        raise CorpusError(
            f"SFTTrainer computes a plain next-token loss of its own, which is wrong for {' and '.join(lost)}. "
            "Use transformers.Trainer or polycorpus.CorpusTrainer."
        )
    if not collators and {"vision", "speech"} & set(getattr(trainer.processing_class, "kinds", ())):
        raise CorpusError("TRL's own collators cannot use this processor: give SFTTrainer ours, as data_collator.")
    limit = trainer.args.max_length
    rows = trainer.train_dataset
    if collators and limit and not getattr(trainer, "_skip_prepare_dataset", False):
        fix = 'Give SFTConfig dataset_kwargs={"skip_prepare_dataset": True}, and the collator its own max_length.'
        if not (isinstance(rows, datasets.Dataset) and "length" in rows.column_names):
            warnings.warn(f"SFTTrainer cuts rows to {limit} tokens before the collator. {fix}", CorpusWarning, 3)
        elif "packed_lengths" not in rows.column_names and max(rows["length"][:], default=0) > limit:
            raise CorpusError(f"SFTTrainer has cut rows to their first {limit} tokens, before the collator. {fix}")


def _sft_conflict(collator: object) -> str | None:
    """Name the collator's batches, unless their labels are unshifted ids that all have the same weight."""
    batches = f"the batches of {type(collator).__name__}"
    for name, plain in (("objective", "clm"), ("shifted", False), ("soft_masked_weight", None), ("stacked", False)):
        value = getattr(collator, name, plain)
        if value != plain:
            return f"{batches} with {name}={value!r}"
    has_plain_labels = isinstance(collator, SequenceCollator) and not hasattr(collator, "amortization_ratio")
    return None if has_plain_labels else batches


def _our_name(model: torch.nn.Module) -> str:
    bases = (base for module in model.modules() for base in type(module).__mro__)
    return next(base.__name__ for base in bases if base.__module__.startswith("polycorpus."))
