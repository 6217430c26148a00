"""`polycorpus.check`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from polycorpus.collators.packing.logits import same_random_numbers
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.preview.checking.company import find_seams, try_company
from polycorpus.preview.checking.generation import compare_with_generation
from polycorpus.preview.checking.inputs import try_inputs, try_pairing
from polycorpus.preview.checking.new_tokens import find_frozen_new_tokens
from polycorpus.preview.checking.problems import Checkup, Finding, Problem, checkup_of, problem, told
from polycorpus.preview.checking.rows import Collator, Sample, changed, sample_rows
from polycorpus.preview.checking.running import Bench
from polycorpus.preview.checking.targets import try_targets
from polycorpus.preview.checking.weights import check_types, try_gradients
from polycorpus.preview.duplicates import find_duplicates
from polycorpus.preview.findings import Findings
from polycorpus.preview.splits import Split, as_splits, check_limits
from polycorpus.preview.views.base import View, view_of

Trial = Callable[[Bench, Sample], Iterator[Finding]]

_TRIALS: dict[str, Trial] = {
    "Packing": find_seams,
    "What the model predicts": try_targets,
    "Whether the texts fit their sound": try_pairing,
    "Padding": try_company,
    "The backward pass": try_gradients,
}


def check(
    model: torch.nn.Module,
    collator: Collator,
    rows: Any,
    *,
    max_rows: int = 1000,
    max_seconds: float = 5,
    seed: int = 0,
) -> Checkup:
    """Try a few real batches on the model. The result's `problems` is empty when the set-up is sound.

    The model's weights, gradients and mode, the collator, the rows and all random state stay as they were.

    Args:
        model: As `Trainer` will get it, on the device where it should run.
        collator: The one that training will use: ours, or any function from rows to a batch.
        rows: A `Dataset`, a stream, a list of rows, or a dict of those by split.
        max_rows: The most random training rows whose labels are checked.
        max_seconds: About how long that may take. The search for duplicates gets as long.
        seed: Another number draws other rows.
    """
    if not isinstance(model, torch.nn.Module) or not callable(collator):
        given = ", ".join(type(each).__name__ for each in (model, collator, rows))
        raise OptionError(f"check takes a loaded model, a collator and rows, not {given}.")
    check_limits(1, max_rows, max_seconds, seed)
    return examine(model, collator, rows, max_rows=int(max_rows), max_seconds=max_seconds, seed=int(seed))


def examine(
    model: torch.nn.Module,
    collator: Collator,
    rows: Any,
    *,
    max_rows: int = 1000,
    max_seconds: float = 5,
    seed: int = 0,
    will_be_sharded: bool = False,
) -> Checkup:
    splits = sorted(as_splits(rows), key=lambda split: split_role(split.name) != "train")
    if not splits:
        raise OptionError("There are no rows to check.")
    with (
        same_random_numbers(),
        torch.inference_mode(False),
        changed(collator, _warned=set(), _clock=None),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", CorpusWarning)
        torch.default_generator.manual_seed(seed)
        view = view_of(next(iter(collators_in(collator)), collator))
        sample = sample_rows(splits[0], collator, view, rows=max_rows, seconds=max_seconds, seed=seed)
        findings = [*check_types(model), *sample.findings]
        if will_be_sharded or _is_sharded(model):
            findings.append("A sharded model was not run. `polycorpus check`, or check before sharding, runs it whole.")
        elif sample.examples:
            findings[:0] = _on_the_model(Bench(_unwrapped(model), collator), sample)
        if not _is_sharded(model) and any(weight.requires_grad for weight in model.parameters()):
            findings += find_frozen_new_tokens(_unwrapped(model), sample.labelled_ids)
        # Labels at the wrong positions disagree with generation too, which would tell of one fault twice.
        if not any(isinstance(each, Problem) and each.code in ("label_shift", "sees_labels") for each in findings):
            findings += compare_with_generation(collator, sample, seconds=max_seconds / 2, seed=seed)
        if len(splits) > 1 or any(map(is_held_out, _split_names(splits[0], sample))):
            findings += _duplicates(splits, view, max_seconds)
    return checkup_of([*findings, *(str(each.message) for each in caught if each.category is CorpusWarning)])


def _on_the_model(bench: Bench, sample: Sample) -> Iterator[Finding]:
    with bench.borrowed():
        with changed(bench.collator, padding_free=False):
            findings = list(try_inputs(bench, sample))
        yield from findings
        if bench.needs_mixed_precision and not torch.is_autocast_enabled(bench.device.type):
            yield f"{bench.name} runs only in mixed precision, as with flash attention: train it with bf16=True."
        if any(isinstance(each, Problem) and each.code != "loss_far_off" for each in findings):
            yield "The model's other trials wait for a batch with a finite loss."
            return
        for subject, trial in _TRIALS.items():
            try:
                yield from trial(bench, sample)
            except Exception as error:  # too little memory, or an input that the trial made
                yield f"{subject} could not be tried ({told(error)})."


def _split_names(split: Split, sample: Sample) -> set[str]:
    """Of a single dataset, which may hold several splits' rows. Empty if it holds one."""
    names = set(split.rows.unique("split")) if split.has("split") and not split.is_packed else sample.split_names
    return names if len(names) > 1 else set()


def _duplicates(splits: Sequence[Split], view: View, seconds: float) -> Iterator[Finding]:
    found = Findings(getattr(view.collator, "kind", ""))
    is_named = len(splits) == 1 or any(is_held_out(split.name) for split in splits)
    side: Callable[[str], object] = is_held_out if is_named else lambda name: split_role(name) == "train"
    compared, is_complete = find_duplicates(splits, view, found, seconds, side)
    for each in found.as_dicts():
        first = each["rows"][0]
        fault = f"The same content is in train and in a held-out split: {each['count']:,} duplicate"
        fault += f"{'s' * (each['count'] > 1)}, such as {first['id']} in {first['split']}, {first['detail']}"
        yield problem("duplicates", fault, each["advice"])
    if not is_complete:
        yield f"Duplicates were sought among {compared:,} rows. A larger max_seconds compares more."


def _is_sharded(model: torch.nn.Module) -> bool:
    """Its layers would wait for the other ranks."""
    parts = ("ds_id", "device_mesh", "_fsdp_flattened")
    return any(hasattr(weight, name) for weight in model.parameters() for name in parts) or any(
        type(each).__module__.startswith(("torch.distributed.fsdp", "deepspeed")) for each in model.modules()
    )


def _unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """So that nothing is compiled for these shapes, and no rank waits for another."""
    while True:
        if isinstance(model, DataParallel | DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model
