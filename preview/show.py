"""`polycorpus.show`."""

import dataclasses
import warnings
from contextlib import suppress

import torch

from polycorpus.checks.check import check
from polycorpus.checks.problems import as_json
from polycorpus.collators.base import CorpusCollator
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.preview.batches import SHOWN_SEQUENCES, draw_batch
from polycorpus.preview.duplicates import find_duplicates
from polycorpus.preview.findings import Findings
from polycorpus.preview.page import Preview
from polycorpus.preview.skips import logged_skips, skips_by_reason, unused_and_doubts
from polycorpus.preview.speakers import hours_by_speaker
from polycorpus.preview.splits import Rows, as_splits, check_limits
from polycorpus.preview.statistics import histogram, split_lengths, split_statistics
from polycorpus.preview.survey import survey_rows
from polycorpus.preview.views.base import view_of
from polycorpus.reports import report

_DRAWN_SPLITS = 3


def show(
    dataset: Rows,
    collator: CorpusCollator,
    *,
    model: torch.nn.Module | None = None,
    batch_size: int = 8,
    max_rows: int = 5000,
    max_seconds: float = 20,
    seed: int = 0,
) -> Preview:
    """Return a page of what the model will see and be trained on. A notebook shows it; `.save(path)` writes it.

    The dataset, the collator and torch's random state stay as they were.

    Args:
        dataset: A `Dataset`, a stream, a list of rows, or a dict of those by split.
        collator: The one that training will use.
        model: With it, the page also has what `check` finds.
        batch_size: Rows a batch.
        max_rows: The most random rows of each split to collate and check.
        max_seconds: About how long that may take. The search for duplicates gets as long.
        seed: Another number draws other rows.
    """
    if not isinstance(collator, CorpusCollator):
        raise OptionError(f"show takes a dataset, then a polycorpus collator, not a {type(collator).__name__}.")
    check_limits(batch_size, max_rows, max_seconds, seed)
    batch_size, max_rows, seed = int(batch_size), int(max_rows), int(seed)
    splits = as_splits(dataset)
    view = view_of(_fresh_copy(collator))
    findings = Findings(collator.kind)
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(record=True) as caught, logged_skips() as logged:
        warnings.simplefilter("always", CorpusWarning)
        torch.default_generator.manual_seed(seed)
        examples = min(batch_size, SHOWN_SEQUENCES)
        surveys = survey_rows(splits, view, findings, examples=examples, rows=max_rows, seconds=max_seconds, seed=seed)
        surveys = [survey for survey in surveys if survey.checked]
        # How far the survey came depends on the clock, and the batches should not.
        torch.default_generator.manual_seed(seed)
        drawn = [survey for survey in surveys if survey.examples][:_DRAWN_SPLITS]
        batches = [draw_batch(survey.split.name, survey.examples, view) for survey in drawn]
        several = len(surveys) > 1 or len(surveys[0].split_names) > 1
        compared, complete = find_duplicates(splits, view, findings, max_seconds) if several else (0, False)
        skips = skips_by_reason(dataset, logged if any(split.is_stream for split in splits) else None)
        unused = unused_and_doubts(dataset)
    notes = [*sorted(collator._warned), *(str(each.message) for each in caught if each.category is CorpusWarning)]
    lengths = [split_lengths(survey, view, seed) for survey in surveys]
    summary = {
        "kind": _kind_of(dataset, collator),
        "unit": view.unit,
        "batch_size": batch_size,
        "splits": {
            survey.split.name: split_statistics(survey, each, view, batch_size, seed)
            for survey, each in zip(surveys, lengths, strict=True)
        },
        "duplicate_search": {"compared": compared, "complete": complete},
        "warnings": findings.as_dicts(),
        "notes": list(dict.fromkeys(notes))[:10],
        "skips": skips,
        **unused,
        "speakers": hours_by_speaker(split.rows for split in splits) if collator.kind == "speech" else None,
    }
    if model is not None:
        summary["check"] = as_json(check(model, collator, dataset, seed=seed))
    bars = histogram(lengths[0]) if lengths[0].any() else []
    facts = {
        name: getattr(view, name) for name in ("limit", "packs", "crops", "per_second", "positions_are_time", "key")
    }
    return Preview(summary, collator=_described(collator), bars=bars, batches=batches, **facts)


def _kind_of(dataset: Rows, collator: CorpusCollator) -> str:
    """Return the kind of corpus. Several kinds may share a collator, and only a build's report tells them apart."""
    with suppress(CorpusError), warnings.catch_warnings(action="ignore", category=CorpusWarning):
        return report(dataset).kind
    return collator.kind


def _fresh_copy(collator: CorpusCollator) -> CorpusCollator:
    """Return a shallow copy, so that the user's collator keeps its one-time warnings. `copy` would copy weights."""
    twin = object.__new__(type(collator))
    vars(twin).update(vars(collator), _warned=set(), _clock=None)
    return twin


def _described(collator: CorpusCollator) -> str:
    options = [each.name for each in dataclasses.fields(collator) if each.name not in ("processor", "model")]
    return f"{type(collator).__name__}({', '.join(f'{name}={getattr(collator, name, None)!r}' for name in options)})"
