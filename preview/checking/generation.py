"""Whether each token that `generate` must write has a label, from the end of its prompt through the end token."""

import random
import time
import warnings
from collections.abc import Iterator

from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.draws import Draws
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import BadRecord, CorpusWarning
from polycorpus.preview.checking.problems import Finding, problem, told
from polycorpus.preview.checking.prompts import Prompt, Prompts, Targets, prompts_of
from polycorpus.preview.checking.rows import LEAST_ROWS, Batch, Collator, Sample, changed
from polycorpus.preview.splits import Row
from polycorpus.rows.checksums import Edits

_CURE = (
    "A model learns only the tokens that have labels, after the very tokens that it is trained on. Look at what edits "
    "the rows or the batch, and build the rows again with this processor."
)
_OTHER_PROMPT = "its tokens do not have the prompt that the processor gives for generation"
_UNCUT = {"max_length": None, "padding_free": False, "padding": "longest", "pad_to_multiple_of": None}


def compare_with_generation(collator: Collator, sample: Sample, *, seconds: float, seed: int) -> Iterator[Finding]:
    """Compare random rows with the processor's prompts, for about so many seconds."""
    ours = list({id(each): each for each in collators_in(collator)}.values())
    if len(ours) != 1:
        return
    examples = random.Random(seed).sample(sample.examples, len(sample.examples))
    deadline, faults, compared = time.monotonic() + seconds, {}, 0
    try:
        if (prompts := prompts_of(ours[0])) is None:
            return
        for example in examples:
            with warnings.catch_warnings(action="ignore", category=CorpusWarning):
                rows, batch = _collated(collator, ours[0], example.row)
                found = [fault for index, row in enumerate(rows) if (fault := _fault(prompts, row, batch, index))]
            compared += 1
            if _OTHER_PROMPT in found and (ours[0].processor.is_customised() or _has_edited_tokens(rows)):
                yield "The tokens were changed by your own code. Make the same change to your prompts."
            elif found:
                faults[example.name] = found[0]
            if compared >= LEAST_ROWS and time.monotonic() > deadline:
                break
    except BadRecord:  # the columns that a prompt is made from were removed
        yield "These rows lack their text, so their labels were not compared with the prompts for generation."
    except Exception as error:  # a wrapper of the user's own may give any batch
        yield f"Comparing the labels with generation could not be tried ({told(error)})."
    if faults:
        name, fault = next(iter(faults.items()))
        summary = f"The labels disagree with generation in {len(faults):,} of the {compared:,} rows compared"
        yield problem("labels_disagree_with_generation", f"{summary}. In row {name}, {fault}", _CURE)


def _collated(collator: Collator, ours: CorpusCollator, row: Row) -> tuple[list[Row], Batch]:
    """Return the rows that reach our collator, which a wrapper may have changed, and their batch, uncut."""
    reached: list[Row] = []
    collate = ours.collate

    def noting(rows: list[Row], draws: Draws) -> Batch:
        rows = [{**each, "split": "validation"} for each in rows]
        reached.extend(rows)
        return collate(rows, Draws(rows, draws.shared))

    with changed(ours, collate=noting, **_UNCUT):
        return reached, dict(collator([row]))


def _has_edited_tokens(rows: list[Row]) -> bool:
    return any("input_ids" in Edits.of(row).edited for row in rows)


def _fault(prompts: Prompts, row: Row, batch: Batch, index: int) -> str | None:
    own = list(prompts.of(row))
    faults = [_disagreement(prompts, row, own, targets) for targets in prompts.targets(batch, index)]
    return faults[0] if all(faults) else None


def _disagreement(prompts: Prompts, row: Row, own: list[Prompt], targets: Targets) -> str | None:
    start, found = 0, 0
    for prompt in own:
        end = _end_of(prompt, targets.tokens, None if prompts.start_the_row else start)
        if end is None and not prompt.is_optional:
            return _OTHER_PROMPT
        if end is None:
            continue
        start, found = max(end, 1), found + 1  # nothing predicts a row's first token
        is_trained = prompt.is_trained and prompts.is_answered_here(row, targets, start)
        if is_trained and (place := _first_unlabelled(prompts, row, targets, start)) is not None:
            return f"token {place - start + 1:,} of an answer, at position {place:,}, lacks its label"
    return _OTHER_PROMPT if own and not found else None


def _end_of(prompt: Prompt, tokens: list[int], search_from: int | None) -> int | None:
    """Return where the prompt first ends. With no `search_from`, it must start the tokens."""
    for start in [0] if search_from is None else range(search_from, len(tokens)):
        for ids in prompt.choices:
            if tokens[start : start + len(ids)] == ids:
                return start + len(ids)
    return None


def _first_unlabelled(prompts: Prompts, row: Row, targets: Targets, start: int) -> int | None:
    end_is_known = prompts.stops or prompts.answers_fill_the_row
    answer = range(start, len(targets.tokens))
    for place in answer if end_is_known else answer[:1]:
        token = targets.tokens[place]
        if token in prompts.stops:
            # A row with no end token among its labels at all is the problem `no_end_token`.
            is_missed = targets.labels[place] != token and not prompts.stops.isdisjoint(targets.labels)
            return place if is_missed else None
        if targets.labels[place] != token and not prompts.needs_no_label(row, token):
            return place
    return None
