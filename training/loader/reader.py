"""What every kind of loop reads: the batches of an epoch, checked against the other ranks and against a checkpoint."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import datasets
import torch
from torch.nn.parallel import DistributedDataParallel

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.collators.draws import RunClock
from polycorpus.collators.wrappers import collators_in
from polycorpus.digest import hash_text
from polycorpus.errors import CorpusError
from polycorpus.packing import unpack
from polycorpus.training.checks import (
    refuse_training_what_is_cached,
    refuse_unsuited_model,
    some_rows,
    try_packing_rows,
    untried_collators,
)
from polycorpus.training.data_fingerprint import data_fingerprint, row_fingerprint
from polycorpus.training.evaluation import Evaluating
from polycorpus.training.loader.collating import SeededCollator
from polycorpus.training.loader.settings import READ_ALONE, LoaderSettings, require_process_group
from polycorpus.training.loader.sources import IndexedSource, StreamSource, own_cuts
from polycorpus.training.ranks.group import Ranks
from polycorpus.training.ranks.rounds import refuse_too_few_rows
from polycorpus.training.ranks.stream_loader import Rounds, is_split_by_user
from polycorpus.training.shuffling import buffer_size, shuffled

_STATE_VERSION = 1


class Position(NamedTuple):
    """An epoch, and how many of its batches each rank has had."""

    epoch: int = 0
    batches: int = 0

    @classmethod
    def of(cls, state: Mapping[str, Any]) -> "Position":
        """Return the position in what `Reader.state` returned."""
        if not isinstance(state, Mapping) or state.get("polycorpus_loader") != _STATE_VERSION:
            raise CorpusError("This state is not from the state_dict() of a polycorpus.dataloader of this release.")
        return cls(state["epoch"], state["batches"])


class Reader:
    """Makes this rank's batches, from any position. Its caller keeps the position."""

    def __init__(self, settings: LoaderSettings, ranks: Ranks) -> None:
        self.settings = settings
        self.ranks = ranks
        self.is_training = settings.is_training()
        self._shuffles = self.is_training if settings.shuffle is None else settings.shuffle
        self._clock = RunClock()
        self._generator = torch.Generator()  # or starting an epoch would draw from the model's random numbers

    def __len__(self) -> int:
        if self.settings.is_stream:
            raise TypeError("A loader of a stream has no len(): its number of batches is not known in advance.")
        return len(self._cuts)

    def batches(self, position: Position) -> Iterator[Any]:
        """Yield the rest of the position's epoch. Every rank must call this."""
        require_process_group(self.ranks)
        if self.ranks.size > 1:
            self._refuse_disagreement(position)
        if self.settings.is_stream:
            _ = self._fingerprint  # now: a stream cannot be read a second time in the middle of an epoch
        self._check_model()
        for collator in collators_in(self.settings.collator):
            collator._before_forking()
        self._clock.set(self.settings.seed, position.epoch if self.is_training else 0)
        self._generator.manual_seed(hash_text(f"{self.settings.seed} {position.epoch} {self.ranks.rank}") % 2**63)
        is_empty = True
        for batch in self._source.batches(*position):
            is_empty = False
            yield batch
        if is_empty and self.is_training and not position.batches:
            raise CorpusError(f"The training rows are too few for one step on {self.ranks.size} rank(s).")

    def state(self, position: Position) -> dict[str, Any]:
        """Return the position, and what it depends on. It is the same on every rank, and holds only plain values."""
        state: dict[str, Any] = {"polycorpus_loader": _STATE_VERSION, **position._asdict()}
        if position.batches:
            state["order"] = self._order()
        return state

    def resumed(self, state: Mapping[str, Any]) -> Position:
        """Return the position to go on from. Raise if it would mean other rows here than where it was saved."""
        require_process_group(self.ranks)
        position = Position.of(state)
        if self.settings.ignore_data_skip or not position.batches:
            return Position(position.epoch)
        differences = [
            f"{name} was {state['order'].get(name)!r} and is now {value!r}"
            for name, value in self._order().items()
            if state["order"].get(name) != value
        ]
        if differences:
            raise CorpusError(
                f"Cannot resume in the middle of an epoch: {', '.join(differences)}, so rows would be skipped or "
                "repeated. Restore that, or pass ignore_data_skip=True to begin the epoch again."
            )
        return position

    def _order(self) -> dict[str, Any]:
        """Return all that decides which rows are in which batch."""
        order = {**self._layout(), "the number of ranks": self.ranks.size, "the rows' fingerprint": self._fingerprint}
        if self.settings.is_stream:
            order["shuffle_buffer"] = self._buffer_size
        return order

    def _layout(self) -> dict[str, Any]:
        settings = self.settings
        layout = {
            "batch_size": int(settings.batch_size),
            "seed": int(settings.seed),
            "training": self.is_training,
            "shuffle": self._shuffles,
            "drop_last": settings.drop_last,
            "group_by_length": settings.group_by_length,
        }
        if settings.is_stream:
            return layout | {"num_workers": int(settings.workers["num_workers"])}
        return layout | {"the number of rows": len(settings.rows)}

    def _refuse_disagreement(self, position: Position) -> None:
        """Refuse ranks that would cut different epochs into shares: those shares would overlap, and leave rows out."""
        own = {**self._layout(), "the position": position}
        if not is_split_by_user(self.settings.rows):
            own["the sample of row ids"] = [_name_of(row) for row in self._sample]
        first, *others = self.ranks.gather([own])
        for other in others:
            for name, value in first.items():
                if other.get(name) != value:
                    raise CorpusError(
                        f"The ranks' loaders differ: {name} is {value!r} on one, and {other.get(name)!r} on another. "
                        "Give every rank all the rows, the same arguments and the same state, give any `shuffle` of "
                        f"your own a seed, and read the loader on every rank. {READ_ALONE}"
                    )

    def _check_model(self) -> None:
        """Run `Trainer`'s checks of the collator against the model, if there is one, before workers copy it."""
        collate = self.settings.collator
        given = [self.settings.model, *(getattr(collator, "model", None) for collator in collators_in(collate))]
        model = next((each for each in given if each is not None), None)
        if model is None:
            return
        if isinstance(model, DistributedDataParallel):
            model = model.module
        if self.is_training and "_source" not in vars(self):  # the first epoch
            refuse_unsuited_model(collate, model)
            refuse_training_what_is_cached(collate, model)
        for collator in untried_collators(collate, model):
            rows = self._sample
            if is_split_by_user(self.settings.rows):  # with a sharded model, every rank must run the same layers
                rows = self.ranks.gather(rows)
            try_packing_rows(collator, collate, model, rows)

    @cached_property
    def _source(self) -> IndexedSource | StreamSource:
        settings = self.settings
        collate = settings.collator
        is_ours = bool(collators_in(collate))
        collate = SeededCollator(collate, self._clock)
        if not self.is_training:
            collate = Evaluating(collate, is_ours)
        workers = {**settings.workers, "generator": self._generator}
        if not settings.is_stream:
            return IndexedSource(settings, self._cuts, collate, workers, shuffle=self._shuffles)
        stream = settings.rows
        if self._buffer_size is not None:
            stream = shuffled(stream, self._first_row, settings.seed, self._buffer_size)
        options = {"training": self.is_training, "drop_last": settings.drop_last}
        return StreamSource(Rounds(stream, collate, settings.batch_size, self.ranks, workers, **options))

    @cached_property
    def _cuts(self) -> list[slice]:
        if self.is_training:
            refuse_too_few_rows(len(self.settings.rows), self.ranks.size)
        return own_cuts(self.settings, self.ranks, training=self.is_training)

    @cached_property
    def _buffer_size(self) -> int | None:
        """The rows that a stream is shuffled among, or None if it is read as it is."""
        if not (self._shuffles and isinstance(self.settings.rows, datasets.IterableDataset)):
            return None
        if self.settings.shuffle_buffer is not None:
            return int(self.settings.shuffle_buffer)
        is_dna = any(collator.kind == "dna" for collator in collators_in(self.settings.collator))
        own = buffer_size(self._first_row, is_dna=is_dna)
        return min(self.ranks.gather([own]))  # ranks that take turns at one order must all shuffle alike

    @property
    def _first_row(self) -> Mapping[str, Any]:
        return self._sample[0] if self._sample else {}

    @cached_property
    def _sample(self) -> list[Any]:
        with same_random_numbers():
            return some_rows(self.settings.rows)

    @cached_property
    def _fingerprint(self) -> str | None:
        rows = self.settings.rows
        if not isinstance(rows, datasets.Dataset | datasets.IterableDataset) or is_split_by_user(rows):
            return None
        with same_random_numbers():
            return data_fingerprint({"train": rows})


def _name_of(row: object) -> str:
    """Return the row's id, or its fingerprint if it has none. A pack is known by its first row."""
    own_id = unpack(row)[0].get("id") if isinstance(row, Mapping) else None
    return row_fingerprint(row) if own_id is None else str(own_id)
