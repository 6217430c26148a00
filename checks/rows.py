"""What the collator makes of single rows: their labels, and which of them are worth giving to the model."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from polycorpus.checks.problems import Finding, describe_error, problem
from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError, OptionError
from polycorpus.preview.findings import WARNINGS
from polycorpus.preview.splits import Row, Split
from polycorpus.preview.survey import DRAWS
from polycorpus.preview.views.base import View
from polycorpus.processors.tokens import IGNORE

Batch = dict[str, Any]
Collator = Callable[[list[Any]], Mapping[str, Any]]

MIN_ROWS = 8  # however long they take
_KEPT_BYTES = 2**28  # of rows that wait for the model, counted by their batches


class Example(NamedTuple):
    """A row that has labels."""

    name: str
    row: Row
    size: int  # its tokens, or else all the numbers in its batch
    inputs: frozenset[str]


class Extreme(NamedTuple):
    """The row that has the highest value of some figure."""

    value: int
    name: str
    batch: Batch


@dataclass
class RowSample:
    """What collating a sample of the rows has shown."""

    examples: list[Example] = field(default_factory=list)  # the smallest first
    extremes: dict[str, Extreme] = field(default_factory=dict)  # the longest, the highest id and label
    labelled_ids: set[int] = field(default_factory=set)
    split_names: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)
    kept_bytes: int = 0

    def add(self, example: Example, batch: Batch) -> None:
        """Note a row's extremes and labels, and keep it for the model if there is room."""
        figures = {}
        for name in ("input_ids", "labels"):
            ids = batch.get(name)
            if torch.is_tensor(ids) and ids.numel() and not ids.is_floating_point():
                figures[name] = int(ids.max())
        figures["size"] = example.size
        for name, value in figures.items():
            highest = self.extremes[name].value if name in self.extremes else -1
            if value > highest:
                self.extremes[name] = Extreme(value, example.name, batch)
        if "labels" in figures and batch["labels"].ndim == 2:
            self.labelled_ids.update(batch["labels"].unique().tolist())
        is_full = self.kept_bytes > _KEPT_BYTES and len(self.examples) >= MIN_ROWS
        if is_full and any(kept.inputs == example.inputs for kept in self.examples):
            return
        self.examples.append(example)
        self.kept_bytes += sum(value.nbytes for value in batch.values() if torch.is_tensor(value))

    def shortest_by_inputs(self) -> list[Example]:
        """Return the shortest example with each set of inputs, such as with images and without."""
        return list({example.inputs: example for example in reversed(self.examples)}.values())


@contextmanager
def overriding_options(collator: Collator, **options: object) -> Iterator[None]:
    """Set the options on each of our collators inside `collator` that has them, and restore its state on exit."""
    saved = [(ours, dict(vars(ours))) for ours in collators_in(collator)]
    for ours, _ in saved:
        vars(ours).update({name: value for name, value in options.items() if hasattr(ours, name)})
    try:
        yield
    finally:
        for ours, state in saved:
            vars(ours).clear()
            vars(ours).update(state)


def labelled_positions(labels: torch.Tensor) -> torch.Tensor:
    """Return bool [rows, positions]: where there is a label, in any codebook."""
    return (labels != IGNORE).reshape(*labels.shape[:2], -1).any(-1)


def label_count(batch: Mapping[str, Any]) -> int | None:
    """Return how many positions have labels, or None if the batch's target is an input, as audio and latents are."""
    labels = batch.get("labels")
    if torch.is_tensor(labels):
        return int(labelled_positions(labels).sum())
    return 0 if "input_ids" in batch else None


def first_labelled(draw_batch: Callable[[], Mapping[str, Any]]) -> Batch | None:
    """Return the first of several draws of a batch that has labels. A random mask may miss a short row."""
    for _ in range(DRAWS):
        batch = dict(draw_batch())
        if label_count(batch) != 0:
            return batch
    return None


def sample_rows(split: Split, collator: Collator, view: View, *, rows: int, seconds: float, seed: int) -> RowSample:
    """Collate up to so many rows one by one, for about so many seconds, and return what they show."""
    sample = RowSample()
    faulty_rows: dict[str, list[str]] = defaultdict(list)  # their names, by the fault's code
    checked = 0
    deadline = time.monotonic() + seconds
    with overriding_options(collator, padding_free=False, padding="longest", pad_to_multiple_of=None):
        for row in _rows_to_check(split, rows, seconds / 2, seed):
            checked += 1
            sample.split_names.add(str(row.get("split")))
            name = repr(str(row.get("id") or row.get("source") or f"number {checked}"))
            try:
                for code in _check_row(row, name, collator, view, sample):
                    faulty_rows[code].append(name)
            except Exception as error:  # the collator may be the user's own
                faulty_rows["refused"].append(f"{name} ({describe_error(error)})")
            if checked >= MIN_ROWS and time.monotonic() > deadline:
                break
    if not checked:
        raise OptionError(f"There are no rows to check in {split.name!r}.")
    for code, names in faulty_rows.items():
        title, fix = WARNINGS[code]
        count = min(len(set(names)), checked)
        fault = f"{title}: {count:,} of the {checked:,} rows checked, such as {names[0]}"
        sample.findings.append(problem(code, fault, fix))
    size = split.size
    if size is None:
        sample.findings.append(f"Labels were checked in {checked:,} rows of {split.name!r}.")
    elif checked < size:
        sample.findings.append(f"Labels were checked in {checked:,} rows of {size:,} of {split.name!r}.")
    sample.examples.sort(key=lambda example: example.size)
    return sample


def _rows_to_check(split: Split, count: int, search_seconds: float, seed: int) -> Iterator[Row]:
    """Yield the outliers, and then random rows."""
    outliers = _outliers(split, search_seconds) if (split.size or 0) > MIN_ROWS else []
    yield from outliers
    seen = {row["id"] for row in outliers if row.get("id")}
    for row in islice(split.sample(count, seed), count):
        if not seen or row.get("id") not in seen:
            yield row


def _check_row(row: Row, name: str, collator: Collator, view: View, sample: RowSample) -> Iterator[str]:
    """Add what the row becomes to `sample`, and yield the code of each of its faults."""
    prepared = collator.prepare(row) if isinstance(collator, CorpusCollator) else [row]
    for part in prepared:
        batch = first_labelled(lambda: collator([part]))  # noqa: B023  (it is called at once)
        if batch is None:
            yield "no_labels"
            continue
        if _lacks_end_token(part, batch, view, is_wrapped=not isinstance(collator, CorpusCollator)):
            yield "no_end_token"
        sample.add(Example(name, part, _size(batch), frozenset(batch)), batch)


def _size(batch: Batch) -> int:
    values = [batch["input_ids"]] if "input_ids" in batch else batch.values()
    return sum(value.numel() for value in values if torch.is_tensor(value))


def _outliers(split: Split, seconds: float) -> list[Row]:
    """Return the longest stored row and the row with the highest id, which a random sample would miss."""
    if not split.has("input_ids") or split.is_packed:
        return []
    deadline = time.monotonic() + seconds
    first_row = 0
    longest = highest = (0, 0)  # the value, and its row
    for table in split.rows.select_columns("input_ids").with_format("arrow").iter(1000):
        cells = table[0].combine_chunks()
        if not pa.types.is_integer(getattr(cells.type, "value_type", pa.null())):
            return []
        ids = cells.flatten().fill_null(0).to_numpy()
        if len(ids):
            lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
            row_of_highest = int(np.searchsorted(lengths.cumsum(), ids.argmax(), "right"))
            longest = max(longest, (int(lengths.max()), first_row + int(lengths.argmax())))
            highest = max(highest, (int(ids.max()), first_row + row_of_highest))
        first_row += len(table)
        if time.monotonic() > deadline:
            break
    return [split.rows[index] for index in {longest[1], highest[1]}]


def _lacks_end_token(row: Row, batch: Batch, view: View, *, is_wrapped: bool) -> bool:
    """Return whether it is plain that the row does not teach the model to stop."""
    if _masks_end_token(batch, view.processor):
        return True
    # A wrapper may take other rows than the view reads, and a family of the user's own may give other batches.
    with suppress(Exception if is_wrapped else CorpusError):
        if is_wrapped:
            row = view.collator.prepare(row)[0]
        return view.ends(row, view.sequences(batch)[0]) is False
    return False


def _masks_end_token(batch: Batch, processor: object) -> bool:
    """Return whether the end token has lost its label, as when it also pads and the labels mask all padding ids."""
    tokenizer = getattr(processor, "tokenizer", None)
    end = getattr(processor, "eos_token_id", None)
    if end is None:
        end = getattr(tokenizer, "eos_token_id", None)
    labels = batch.get("labels")
    if end is None or not torch.is_tensor(labels) or labels.ndim != 2 or (labels == end).any():
        return False
    ids = batch.get("input_ids")
    if ids is None:
        return getattr(processor, "is_ctc", None) is False  # a recogniser that generates
    is_labelled = labels != IGNORE
    if ids.shape != labels.shape or not (labels == ids)[is_labelled].all():
        return False
    labelled_before_end = ids[:, :-1][is_labelled[:, :-1] & (ids[:, 1:] == end)].tolist()
    return bool(set(labelled_before_end) - set(getattr(tokenizer, "all_special_ids", ())))
