"""Collating rows one by one, to learn what each gives the model."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from polycorpus.errors import CorpusError, OptionError
from polycorpus.preview.figures import PADDING, TRAINED
from polycorpus.preview.findings import Findings
from polycorpus.preview.splits import Row, Split, in_turns
from polycorpus.preview.views.base import Fault, View

DRAWS = 20  # a random mask may miss a short row by chance, but not so often


@dataclass
class CheckedSplit:
    """What was learned from the rows of one split that were checked."""

    split: Split
    checked: int = 0
    examples: list[Row] = field(default_factory=list)  # the first that collate, processed
    lengths: list[int] = field(default_factory=list)
    positions: int = 0  # in their batches, without padding
    labels: int = 0
    split_names: set[str] = field(default_factory=set)  # in their `split` column


def survey_rows(
    splits: Sequence[Split], view: View, findings: Findings, *, examples: int, rows: int, seconds: float, seed: int
) -> list[CheckedSplit]:
    """Check up to `rows` of each split. Once `seconds` have passed, only the `examples` of each are still gathered."""
    surveys = [CheckedSplit(split) for split in splits]
    deadline = time.monotonic() + seconds

    def rows_of(survey: CheckedSplit) -> Iterator[Row]:
        for row in islice(survey.split.sample(rows, seed), rows):
            yield row
            if survey.checked >= examples and time.monotonic() > deadline:
                return

    unreadable: list[CorpusError] = []
    for number, row in in_turns([rows_of(survey) for survey in surveys]):
        survey = surveys[number]
        survey.checked += 1
        survey.split_names.add(str(row.get("split")))
        name = str(row.get("id") or row.get("source") or "a row with no id")
        try:
            ready = view.collator.prepare(row)
        except CorpusError as error:
            unreadable.append(error)
            findings.add("refused", survey.split.name, name, str(error))
            continue
        faults = dict(fault for part in ready for fault in _check(part, view, survey, examples))  # one of each code
        for code, detail in faults.items():
            findings.add(code, survey.split.name, name, detail)
    checked = sum(survey.checked for survey in surveys)
    if not checked:
        raise OptionError("There are no rows to show.")
    if len(unreadable) == checked:  # the wrong collator, or the wrong processor
        raise unreadable[0]
    return surveys


def _check(row: Row, view: View, survey: CheckedSplit, examples: int) -> Iterator[Fault]:
    """Collate a processed row, add its counts to `survey`, and yield its faults."""
    try:
        survey.lengths.append(view.length(row))
        seen = view.sequences(view.collator([row]))[0]
    except CorpusError as error:
        yield "refused", str(error)
        return
    if len(survey.examples) < examples:
        survey.examples.append(row)
    survey.positions += len(seen.roles) - seen.count(PADDING)
    survey.labels += seen.count(TRAINED)
    redrawn = (view.sequences(view.collator([row]))[0] for _ in range(DRAWS))
    if not seen.count(TRAINED) and not any(each.count(TRAINED) for each in redrawn):
        yield "no_labels", ""
    elif view.ends(row, seen) is False:
        yield "no_end_token", ""
    yield from view.faults(row, seen)
