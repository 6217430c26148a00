"""Whether each token that `generate` must write has a label, from the end of its prompt through the end token."""

import random
import time
import warnings
from collections.abc import Iterable, Iterator

from polycorpus.checks.problems import Finding, describe_error, problem
from polycorpus.checks.prompts import Prompt, Prompts, Targets, prompts_of
from polycorpus.checks.rows import MIN_ROWS, Batch, Collator, RowSample, overriding_options
from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.draws import Draws
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import BadRecord, CorpusWarning
from polycorpus.preview.splits import Row
from polycorpus.rows.checksums import Edits

_FIX = (
    "A model learns only the tokens that have labels, after the very tokens that it is trained on. Look at what edits "
    "the rows or the batch, and build the rows again with this processor."
)
_OTHER_PROMPT = "its tokens do not have the prompt that the processor gives for generation"
_UNCUT = {"max_length": None, "padding_free": False, "padding": "longest", "pad_to_multiple_of": None}


def compare_with_generation(collator: Collator, sample: RowSample, *, seconds: float, seed: int) -> Iterator[Finding]:
    """Compare random rows with the processor's prompts, for about so many seconds."""
    distinct = {id(ours): ours for ours in collators_in(collator)}
    if len(distinct) != 1:
        return
    (ours,) = distinct.values()
    examples = random.Random(seed).sample(sample.examples, len(sample.examples))
    deadline = time.monotonic() + seconds
    faults = {}  # by the row's name
    compared = 0
    try:
        prompts = prompts_of(ours)
        if prompts is None:
            return
        for example in examples:
            with warnings.catch_warnings(action="ignore", category=CorpusWarning):
                rows, batch = _collated(collator, ours, example.row)
                by_row = [_fault(prompts, row, batch, index) for index, row in enumerate(rows)]
            found = [fault for fault in by_row if fault]
            compared += 1
            if _OTHER_PROMPT in found and (ours.processor.is_customised() or _has_edited_tokens(rows)):
                yield "The tokens were changed by your own code. Make the same change to your prompts."
            elif found:
                faults[example.name] = found[0]
            if compared >= MIN_ROWS and time.monotonic() > deadline:
                break
    except BadRecord:  # the columns that a prompt is made from were removed
        yield "These rows lack their text, so their labels were not compared with the prompts for generation."
    except Exception as error:  # a wrapper of the user's own may give any batch
        yield f"Comparing the labels with generation could not be tried ({describe_error(error)})."
    if faults:
        name, fault = next(iter(faults.items()))
        summary = f"The labels disagree with generation in {len(faults):,} of the {compared:,} rows compared"
        yield problem("labels_disagree_with_generation", f"{summary}. In row {name}, {fault}", _FIX)


def _collated(collator: Collator, ours: CorpusCollator, row: Row) -> tuple[list[Row], Batch]:
    """Return the rows that reach our collator, which a wrapper may have changed, and their batch, uncut."""
    reached: list[Row] = []
    collate = ours.collate

    def recording_collate(rows: list[Row], draws: Draws) -> Batch:
        rows = [{**row, "split": "validation"} for row in rows]
        reached.extend(rows)
        return collate(rows, Draws(rows, draws.shared))

    with overriding_options(ours, collate=recording_collate, **_UNCUT):
        return reached, dict(collator([row]))


def _has_edited_tokens(rows: list[Row]) -> bool:
    return any("input_ids" in Edits.of(row).edited for row in rows)


def _fault(prompts: Prompts, row: Row, batch: Batch, index: int) -> str | None:
    """Describe the row's fault, or return None if its labels agree with generation however they are read."""
    own = list(prompts.of(row))
    faults = [_disagreement(prompts, row, own, targets) for targets in prompts.targets(batch, index)]
    return faults[0] if all(faults) else None


def _disagreement(prompts: Prompts, row: Row, own: list[Prompt], targets: Targets) -> str | None:
    """Describe the first place where the targets lack one of the row's `own` prompts, or a label after it."""
    answer_start = 0
    found_a_prompt = False
    for prompt in own:
        starts = [0] if prompts.start_the_row else range(answer_start, len(targets.tokens))
        end = _end_of(prompt, targets.tokens, starts)
        if end is None:
            if prompt.is_optional:
                continue
            return _OTHER_PROMPT
        found_a_prompt = True
        answer_start = max(end, 1)  # nothing predicts a row's first token
        if not (prompt.is_trained and prompts.is_answered_here(row, targets, answer_start)):
            continue
        position = _first_unlabelled(prompts, row, targets, answer_start)
        if position is not None:
            return f"token {position - answer_start + 1:,} of an answer, at position {position:,}, lacks its label"
    return _OTHER_PROMPT if own and not found_a_prompt else None


def _end_of(prompt: Prompt, tokens: list[int], starts: Iterable[int]) -> int | None:
    """Return where the prompt ends, at the first of `starts` where it stands."""
    for start in starts:
        for ids in prompt.choices:
            if tokens[start : start + len(ids)] == ids:
                return start + len(ids)
    return None


def _first_unlabelled(prompts: Prompts, row: Row, targets: Targets, start: int) -> int | None:
    """Return the position of the first token of the answer at `start` that should have a label and has none."""
    answer = range(start, len(targets.tokens))
    end_is_known = prompts.stops or prompts.answers_fill_the_row
    if not end_is_known:
        answer = answer[:1]
    for position in answer:
        token = targets.tokens[position]
        if token in prompts.stops:
            # A row with no end token among its labels at all is the problem `no_end_token`.
            is_missed = targets.labels[position] != token and not prompts.stops.isdisjoint(targets.labels)
            return position if is_missed else None
        if targets.labels[position] != token and not prompts.needs_no_label(row, token):
            return position
    return None
