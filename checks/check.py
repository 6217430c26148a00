"""`polycorpus.check`."""

import warnings
from collections.abc import Callable, Iterator, Sequence

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from polycorpus.checks.batch_invariance import try_batch_invariance, try_packing_collators
from polycorpus.checks.generation import compare_with_generation
from polycorpus.checks.inputs import try_inputs, try_pairing
from polycorpus.checks.model_runner import ModelRunner
from polycorpus.checks.new_tokens import find_frozen_new_tokens
from polycorpus.checks.problems import Checkup, Finding, Problem, checkup_of, describe_error, problem
from polycorpus.checks.rows import Collator, RowSample, overriding_options, sample_rows
from polycorpus.checks.targets import try_targets
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.checks.weights import check_types, try_gradients
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusWarning, OptionError
from polycorpus.evaluation import is_held_out, split_role
from polycorpus.preview.duplicates import find_duplicates
from polycorpus.preview.findings import Findings
from polycorpus.preview.splits import Rows, Split, as_splits, check_limits
from polycorpus.preview.views.base import View, view_of

Trial = Callable[[ModelRunner, RowSample], Iterator[Finding]]

_TRIALS: dict[str, Trial] = {
    "Packing": try_packing_collators,
    "What the model predicts": try_targets,
    "Whether the texts fit their sound": try_pairing,
    "Padding": try_batch_invariance,
    "The backward pass": try_gradients,
}


# Labels at the wrong positions disagree with generation too, which would report one fault twice.
_MISPLACED_LABELS = ("label_shift", "sees_labels")


def check(
    model: torch.nn.Module,
    collator: Collator,
    rows: Rows,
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
        given = ", ".join(type(argument).__name__ for argument in (model, collator, rows))
        raise OptionError(f"check takes a loaded model, a collator and rows, not {given}.")
    check_limits(1, max_rows, max_seconds, seed)
    return examine(model, collator, rows, max_rows=int(max_rows), max_seconds=max_seconds, seed=int(seed))


def examine(
    model: torch.nn.Module,
    collator: Collator,
    rows: Rows,
    *,
    max_rows: int = 1000,
    max_seconds: float = 5,
    seed: int = 0,
    will_be_sharded: bool = False,
) -> Checkup:
    """Do the work of `check`. With `will_be_sharded`, the model is not run: it may not fit on one device."""
    splits = sorted(as_splits(rows), key=lambda split: split_role(split.name) != "train")
    if not splits:
        raise OptionError("There are no rows to check.")
    with (
        same_random_numbers(),
        torch.inference_mode(False),
        overriding_options(collator, _warned=set(), _clock=None),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", CorpusWarning)
        torch.default_generator.manual_seed(seed)
        ours = collators_in(collator)
        view = view_of(ours[0] if ours else collator)
        sample = sample_rows(splits[0], collator, view, rows=max_rows, seconds=max_seconds, seed=seed)
        findings = [*check_types(model), *sample.findings]
        if will_be_sharded or _is_sharded(model):
            findings.append("A sharded model was not run. `polycorpus check`, or check before sharding, runs it whole.")
        elif sample.examples:
            findings = _run_trials(_without_parallel_wrappers(model), collator, sample) + findings
        if not _is_sharded(model) and any(weight.requires_grad for weight in model.parameters()):
            findings += find_frozen_new_tokens(_without_parallel_wrappers(model), sample.labelled_ids)
        if _problem_codes(findings).isdisjoint(_MISPLACED_LABELS):
            findings += compare_with_generation(collator, sample, seconds=max_seconds / 2, seed=seed)
        if len(splits) > 1 or any(map(is_held_out, _split_names(splits[0], sample))):
            findings += _duplicates(splits, view, max_seconds)
    findings += [str(warning.message) for warning in caught if warning.category is CorpusWarning]
    return checkup_of(findings)


def _run_trials(model: torch.nn.Module, collator: Collator, sample: RowSample) -> list[Finding]:
    """Return what running the model shows."""
    with ModelTrial(model, gradients=True) as trial:
        runner = ModelRunner(trial, collator)
        with overriding_options(collator, padding_free=False):
            findings = list(try_inputs(runner, sample))
        if trial.needs_mixed_precision and not torch.is_autocast_enabled(trial.device.type):
            findings.append(
                f"{runner.name} runs only in mixed precision, as with flash attention: train it with bf16=True."
            )
        if _problem_codes(findings) - {"loss_far_off"}:
            return [*findings, "The model's other trials wait for a batch with a finite loss."]
        for subject, run_trial in _TRIALS.items():
            try:
                findings.extend(run_trial(runner, sample))
            except Exception as error:  # too little memory, or an input that the trial made
                findings.append(f"{subject} could not be tried ({describe_error(error)}).")
    return findings


def _problem_codes(findings: Sequence[Finding]) -> set[str]:
    return {finding.code for finding in findings if isinstance(finding, Problem)}


def _split_names(split: Split, sample: RowSample) -> set[str]:
    """Return the splits that the rows of a single dataset belong to, or nothing if they all belong to one."""
    names = sample.split_names
    if split.has("split") and not split.is_packed:
        names = set(split.rows.unique("split"))
    return names if len(names) > 1 else set()


def _duplicates(splits: Sequence[Split], view: View, seconds: float) -> Iterator[Finding]:
    """Search for content that is both in a training split and in a held-out split."""
    found = Findings(getattr(view.collator, "kind", ""))
    names_tell_held_out = len(splits) == 1 or any(is_held_out(split.name) for split in splits)

    def side(name: str) -> bool:
        return is_held_out(name) if names_tell_held_out else split_role(name) != "train"

    compared, is_complete = find_duplicates(splits, view, found, seconds, side)
    for finding in found.as_dicts():
        first = finding["rows"][0]
        noun = "duplicate" if finding["count"] == 1 else "duplicates"
        fault = (
            f"The same content is in train and in a held-out split: {finding['count']:,} {noun}, "
            f"such as {first['id']} in {first['split']}, {first['detail']}"
        )
        yield problem("duplicates", fault, finding["advice"])
    if not is_complete:
        yield f"Duplicates were sought among {compared:,} rows. A larger max_seconds compares more."


def _is_sharded(model: torch.nn.Module) -> bool:
    """Return whether FSDP or DeepSpeed has sharded the model, so that its layers would wait for the other ranks."""
    attributes = ("ds_id", "device_mesh", "_fsdp_flattened")
    if any(hasattr(weight, name) for weight in model.parameters() for name in attributes):
        return True
    packages = ("torch.distributed.fsdp", "deepspeed")
    return any(type(module).__module__.startswith(packages) for module in model.modules())


def _without_parallel_wrappers(model: torch.nn.Module) -> torch.nn.Module:
    """Return the model outside DDP and `torch.compile`, so that no rank waits and nothing is compiled."""
    while True:
        if isinstance(model, DataParallel | DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model.get_submodule("_orig_mod")
        else:
            return model
