"""The one loop of prediction: it batches the rows by length, shares them among ranks, and keeps their order."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice
from math import inf
from typing import Any, NamedTuple

import torch
from datasets import Audio, Dataset, IterableDataset
from tqdm.auto import tqdm

from polycorpus.arguments import check_whole
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, CorpusError, OptionError
from polycorpus.packing import LENGTHS_COLUMN, unpack
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor
from polycorpus.recipes.prediction.options import BATCH_SIZE

_POOL_BATCHES = 8  # so many batches are read ahead and sorted by length
_ROWS_BEFORE_GIVING_UP = 50

Describe = Callable[[Row], Mapping[str, Any]]


class Prediction(NamedTuple):
    """The result for one row."""

    position: int  # of the row, from 0
    columns: Row  # `id`, `prediction`, any others of the predictor, and those of `describe`
    problem: BadRecord | None = None  # why the row could not be used; its `prediction` is then None


def iter_predictions(
    predictor: Predictor,
    rows: Iterable[Any],
    *,
    batch_size: int = BATCH_SIZE,
    describe: Describe | None = None,
    start: int = 0,
    share: bool = True,
    progress: bool = False,
) -> Iterator[Prediction]:
    """Yield a prediction for each row, in the rows' order. The model is left as it was, so it may be in training.

    Args:
        predictor: From `make_predictor`.
        rows: A `Dataset`, a stream or a list, of plain or processed rows. A text stands for a prompt.
        batch_size: Rows, or windows of long ones, in one pass of the model.
        describe: Gives more columns for a row, such as its reference. It runs on the rank that predicts the row.
        start: How many rows to pass over.
        share: Under `torch.distributed`, give each rank its share of the rows. Every rank must then read this iterator
            to its end, with the same rows, and gets all the predictions. If False, a rank works by itself.
        progress: Show a bar on the first rank.
    """
    check_whole("batch_size", batch_size)
    rank, ranks = current_ranks() if share else (0, 1)
    own_rows = _own_rows(predictor, rows, start + rank, ranks)
    capacity = batch_size * _POOL_BATCHES if predictor.takes_batches else 1
    total = len(rows) if isinstance(rows, Dataset | list) else None
    is_hidden = not progress or rank > 0
    with tqdm(desc="Predicting", total=total, initial=start, unit=" rows", disable=is_hidden, file=sys.stderr) as bar:
        # Until the ranks have met, one rank's rows stand for those of the others.
        pool = _Pool(predictor, batch_size, capacity, describe, lambda: bar.update(min(ranks, (total or inf) - bar.n)))
        predictions = pool.run(own_rows)
        yield from _unless_most_fail(_gathered(predictions, capacity) if ranks > 1 else predictions)


def current_ranks() -> tuple[int, int]:
    """Return this process's rank, and the number of ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return 0, 1


@dataclass
class _Pending:
    """A row whose pieces are being read or wait for the model."""

    position: int
    columns: Row
    outputs: list[Any] = field(default_factory=list)
    problem: BadRecord | None = None
    unfinished: int = 1  # its waiting pieces, and one more while it is being read


class _Waiting(NamedTuple):
    piece: Piece
    row: _Pending
    place: int  # among the row's outputs


class _Pool:
    """Holds a bounded number of pieces, however many rows there are and however long each is.

    Args:
        predictor: Runs the model.
        batch_size: The most pieces in a batch.
        capacity: The most pieces, and the most rows, that wait.
        describe: As for `iter_predictions`.
        on_row_done: Is called as soon as the model has finished a row.
    """

    def __init__(
        self,
        predictor: Predictor,
        batch_size: int,
        capacity: int,
        describe: Describe | None,
        on_row_done: Callable[[], object],
    ) -> None:
        self._capacity = capacity
        self._on_row_done = on_row_done
        self._predictor = predictor
        self._batch_size = batch_size
        self._describe = describe
        self._rows: deque[_Pending] = deque()  # those whose pieces have all been read
        self._waiting: list[_Waiting] = []

    def run(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Prediction]:
        """Yield the predictions of numbered rows, in their order."""
        for position, row in rows:
            pending = _Pending(position, {"id": row["id"]})
            if self._describe is not None:
                pending.columns |= self._describe(row)
            for piece in self._pieces(row, pending):
                if len(self._waiting) >= self._capacity:
                    yield from self._flush()
                self._waiting.append(_Waiting(piece, pending, len(pending.outputs)))
                pending.outputs.append(None)
                pending.unfinished += 1
            self._count_down(pending)
            self._rows.append(pending)
            if len(self._rows) >= self._capacity:
                yield from self._flush()
        yield from self._flush()

    def _pieces(self, row: Row, pending: _Pending) -> Iterator[Piece]:
        try:
            yield from self._predictor.pieces(row)
        except BadRecord as error:
            pending.problem = error

    def _flush(self) -> Iterator[Prediction]:
        """Run the model on all the waiting pieces, and yield the rows that are then complete."""
        if self._waiting:
            with ModelTrial(self._predictor.model) as trial:
                for batch in self._batches():
                    self._run_batch(batch, trial)
                    for each in batch:
                        self._count_down(each.row)
            self._waiting = []
        while self._rows:
            yield self._finished(self._rows.popleft())

    def _count_down(self, row: _Pending) -> None:
        row.unfinished -= 1
        if not row.unfinished:
            self._on_row_done()

    def _batches(self) -> Iterator[list[_Waiting]]:
        """Yield batches of one group and of similar length. The longest come first, so a lack of memory shows early."""
        groups = {group: number for number, group in enumerate(each.piece.group for each in self._waiting)}
        ordered = sorted(self._waiting, key=lambda each: (groups[each.piece.group], -each.piece.length))
        for _, members in groupby(ordered, key=lambda each: each.piece.group):
            while batch := list(islice(members, self._batch_size)):
                yield batch

    def _run_batch(self, batch: list[_Waiting], trial: ModelTrial) -> None:
        """Store the outputs of a batch. After a `BadRecord` or a lack of memory, its halves are tried apart."""
        try:
            outputs = self._predictor.predict([each.piece.content for each in batch], trial)
        except BadRecord as error:
            if len(batch) == 1:
                batch[0].row.problem = error
                return
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
        else:
            for each, output in zip(batch, outputs, strict=True):
                each.row.outputs[each.place] = output
            return
        half = len(batch) // 2
        self._run_batch(batch[:half], trial)
        self._run_batch(batch[half:], trial)

    def _finished(self, row: _Pending) -> Prediction:
        identity = {"id": row.columns["id"]}
        if row.problem is None:
            return Prediction(row.position, identity | self._predictor.columns(row.outputs) | row.columns)
        nothing = dict.fromkeys(self._predictor.features())
        return Prediction(row.position, identity | nothing | row.columns, row.problem.at(identity["id"]))


def _own_rows(predictor: Predictor, rows: Iterable[Any], first: int, step: int) -> Iterator[tuple[int, Row]]:
    """Yield every `step`-th row from `first` on, with its position. Each is a dict of its own, with an `id`."""
    if isinstance(rows, Mapping):
        raise OptionError(f"predict takes one split or a list of rows, not a dict of {', '.join(map(str, rows))}.")
    if isinstance(rows, str | os.PathLike):
        rows = [rows]
    if isinstance(rows, Dataset | IterableDataset):
        rows = _readable(rows)
    numbered: Iterable[tuple[int, Any]]
    if isinstance(rows, Dataset) and LENGTHS_COLUMN not in rows.column_names:
        numbered = ((position, rows[position]) for position in range(first, len(rows), step))
    else:
        members = (each for row in rows for each in (unpack(row) if isinstance(row, Mapping) else [row]))
        numbered = islice(enumerate(members), first, None, step)
    for position, given in numbered:
        if isinstance(given, os.PathLike):
            given = os.fspath(given)
        if not isinstance(given, Mapping | str):
            raise OptionError(f"A row is a dict of columns or a prompt, not a {type(given).__name__}.")
        row = predictor.row_for(given) if isinstance(given, str) else dict(given)
        row["id"] = str(position if row.get("id") is None else row["id"])
        yield position, row


def _readable(rows: Dataset | IterableDataset) -> Dataset | IterableDataset:
    """Return a dataset whose rows are dicts, and whose audio is left for us to decode."""
    if isinstance(rows, Dataset) and rows.format["type"] == "custom":
        return rows
    if isinstance(rows, Dataset) and rows.format["type"] != "numpy":
        rows = rows.with_format(None)
    for name, feature in (rows.features or {}).items():
        if isinstance(feature, Audio) and feature.decode:
            rows = rows.cast_column(name, Audio(decode=False))
    return rows


def _gathered(own: Iterator[Prediction], count: int) -> Iterator[Prediction]:
    """Yield the predictions of all ranks, which exchange `count` each at a time. One rank's error stops them all."""
    while True:
        results: list[Prediction | CorpusError]
        try:
            results = list(islice(own, count))
        except CorpusError as error:
            results = [error]
        by_rank: list[Any] = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(by_rank, results)
        everything = [each for part in by_rank for each in part]
        for each in everything:
            if isinstance(each, CorpusError):
                raise each
        if not everything:
            return
        yield from sorted(everything, key=lambda prediction: prediction.position)


def _unless_most_fail(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    """Pass the predictions on. If most rows cannot be used, they are not what the model is for, so stop."""
    first_problem = None
    failed = seen = 0
    for seen, prediction in enumerate(predictions, 1):
        first_problem = first_problem or prediction.problem
        failed += prediction.problem is not None
        if failed == seen == _ROWS_BEFORE_GIVING_UP:
            break
        yield prediction
    if 2 * failed > seen:
        raise CorpusError(f"{failed:,} of {seen:,} rows could not be used. The first is row {first_problem}")
