"""What the collator makes of single rows: their labels, and which of them are worth giving to the model."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from polycorpus.collators.base import CorpusCollator
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError, OptionError
from polycorpus.preview.checking.problems import Finding, problem, told
from polycorpus.preview.findings import WARNINGS
from polycorpus.preview.splits import Row, Split
from polycorpus.preview.survey import DRAWS
from polycorpus.preview.views.base import View
from polycorpus.processors.tokens import IGNORE

Batch = dict[str, Any]
Collator = Callable[[list[Any]], Mapping[str, Any]]

LEAST_ROWS = 8  # however long they take
_KEPT_BYTES = 2**28  # of rows that wait for the model, counted by their batches


class Example(NamedTuple):
    """A row that has labels."""

    name: str
    row: Row
    size: int  # its tokens, or else all the numbers in its batch
    inputs: frozenset[str]


@dataclass
class Sample:
    examples: list[Example] = field(default_factory=list)  # the smallest first
    extremes: dict[str, tuple[int, str, Batch]] = field(default_factory=dict)  # the longest, the highest id and label
    labelled_ids: set[int] = field(default_factory=set)
    split_names: set[str] = field(default_factory=set)
    findings: list[Finding] = field(default_factory=list)


@contextmanager
def changed(collator: Collator, **options: Any) -> Iterator[None]:
    """Our collators in it have those of the options that they know, and are afterwards as they were."""
    before = [(each, dict(vars(each))) for each in collators_in(collator)]
    for each, _ in before:
        vars(each).update({name: value for name, value in options.items() if hasattr(each, name)})
    try:
        yield
    finally:
        for each, state in before:
            vars(each).clear()
            vars(each).update(state)


def label_count(batch: Mapping[str, Any]) -> int | None:
    """None for a batch whose target is one of its inputs, as audio and latents are."""
    if torch.is_tensor(labels := batch.get("labels")):
        return int((labels != IGNORE).reshape(*labels.shape[:2], -1).any(-1).sum())
    return 0 if "input_ids" in batch else None


def sample_rows(split: Split, collator: Collator, view: View, *, rows: int, seconds: float, seed: int) -> Sample:
    sample, faults, checked, held = Sample(), defaultdict(list), 0, 0
    deadline, drawn = time.monotonic() + seconds, islice(split.sample(rows, seed), rows)
    outliers = _outliers(split, seconds / 2) if (split.size or 0) > LEAST_ROWS else []
    seen = {row["id"] for row in outliers if row.get("id")}
    with changed(collator, padding_free=False, padding="longest", pad_to_multiple_of=None):
        for row in chain(outliers, (row for row in drawn if not seen or row.get("id") not in seen)):
            checked += 1
            sample.split_names.add(str(row.get("split")))
            name = repr(str(row.get("id") or row.get("source") or f"number {checked}"))
            try:
                for ready in collator.prepare(row) if isinstance(collator, CorpusCollator) else [row]:
                    redrawn = (dict(collator([ready])) for _ in range(DRAWS))
                    if (batch := next((each for each in redrawn if label_count(each) != 0), None)) is None:
                        faults["no_labels"].append(name)
                        continue
                    if not _ends(ready, batch, view, is_wrapped=not isinstance(collator, CorpusCollator)):
                        faults["no_end_token"].append(name)
                    held += _note(sample, Example(name, ready, _size(batch), frozenset(batch)), batch, held)
            except Exception as error:  # the collator may be the user's own
                faults["refused"].append(f"{name} ({told(error)})")
            if checked >= LEAST_ROWS and time.monotonic() > deadline:
                break
    if not checked:
        raise OptionError(f"There are no rows to check in {split.name!r}.")
    for code, names in faults.items():
        title, cure = WARNINGS[code]
        found = f"{title}: {min(len(set(names)), checked):,} of the {checked:,} rows checked, such as {names[0]}"
        sample.findings.append(problem(code, found, cure))
    if (size := split.size) is None or checked < size:
        whole = "" if size is None else f" of {size:,}"
        sample.findings.append(f"Labels were checked in {checked:,} rows{whole} of {split.name!r}.")
    sample.examples.sort(key=lambda example: example.size)
    return sample


def _note(sample: Sample, example: Example, batch: Batch, held: int) -> int:
    """Returns the bytes that it now holds more."""
    ids = {name: batch[name] for name in ("input_ids", "labels") if torch.is_tensor(batch.get(name))}
    figures = {name: int(each.max()) for name, each in ids.items() if each.numel() and not each.is_floating_point()}
    for name, figure in {**figures, "size": example.size}.items():
        if figure > sample.extremes.get(name, (-1,))[0]:
            sample.extremes[name] = figure, example.name, batch
    if "labels" in figures and ids["labels"].ndim == 2:
        sample.labelled_ids.update(ids["labels"].unique().tolist())
    is_new = not any(each.inputs == example.inputs for each in sample.examples)
    if held > _KEPT_BYTES and not is_new and len(sample.examples) >= LEAST_ROWS:
        return 0
    sample.examples.append(example)
    return sum(each.nbytes for each in batch.values() if torch.is_tensor(each))


def _size(batch: Batch) -> int:
    tensors = [batch["input_ids"]] if "input_ids" in batch else batch.values()
    return sum(each.numel() for each in tensors if torch.is_tensor(each))


def _outliers(split: Split, seconds: float) -> list[Row]:
    """The longest stored row and the one with the highest id, which a random sample would miss."""
    if not split.has("input_ids") or split.is_packed:
        return []
    deadline, first = time.monotonic() + seconds, 0
    longest = highest = (0, 0)
    for table in split.rows.select_columns("input_ids").with_format("arrow").iter(1000):
        cells = table[0].combine_chunks()
        if not pa.types.is_integer(getattr(cells.type, "value_type", pa.null())):
            return []
        if len(ids := cells.flatten().fill_null(0).to_numpy()):
            lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
            holder = int(np.searchsorted(lengths.cumsum(), ids.argmax(), "right"))
            longest = max(longest, (int(lengths.max()), first + int(lengths.argmax())))
            highest = max(highest, (int(ids.max()), first + holder))
        first += len(table)
        if time.monotonic() > deadline:
            break
    return [split.rows[index] for index in {longest[1], highest[1]}]


def _ends(row: Row, batch: Batch, view: View, *, is_wrapped: bool) -> bool:
    """False only where it is plain that the row does not teach the model to stop."""
    if _leaves_out_end(batch, view.processor):
        return False
    # A wrapper may take other rows than the view reads, and a family of the user's own may give other batches.
    with suppress(Exception if is_wrapped else CorpusError):
        ready = view.collator.prepare(row)[0] if is_wrapped else row
        return view.ends(ready, view.sequences(batch)[0]) is not False
    return True


def _leaves_out_end(batch: Batch, processor: Any) -> bool:
    """As when the end token pads too, and the labels are masked wherever they equal the padding."""
    tokenizer, labels = getattr(processor, "tokenizer", None), batch.get("labels")
    end = getattr(processor, "eos_token_id", None)
    end = getattr(tokenizer, "eos_token_id", None) if end is None else end
    if end is None or not torch.is_tensor(labels) or labels.ndim != 2 or (labels == end).any():
        return False
    if (ids := batch.get("input_ids")) is None:
        return getattr(processor, "is_ctc", None) is False  # a recogniser that generates
    if ids.shape != labels.shape or not (labels == ids)[labelled := labels != IGNORE].all():
        return False
    before: Sequence[int] = ids[:, :-1][labelled[:, :-1] & (ids[:, 1:] == end)].tolist()
    return bool(set(before) - set(getattr(tokenizer, "all_special_ids", ())))
