"""One rank's batches of any epoch, from rows with an index or from a stream."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from torch.utils.data import DataLoader, RandomSampler

from polycorpus.training.loader.settings import LoaderSettings
from polycorpus.training.ranks.group import Ranks
from polycorpus.training.ranks.rounds import EvenBatches, SeededByEpoch, complete_cuts, even_cuts
from polycorpus.training.ranks.stream_loader import Rounds


def own_cuts(settings: LoaderSettings, ranks: Ranks, *, training: bool) -> list[slice]:
    """Return where this rank's batches lie in an epoch's order of rows."""
    rows = len(settings.rows)
    if settings.drop_last:
        rows -= rows % (settings.batch_size * ranks.size)
    cutting = even_cuts if training else complete_cuts
    return cutting(rows, settings.batch_size, ranks.size)[ranks.rank :: ranks.size]


class IndexedSource:
    """Reads rows that have an index. It goes straight to any batch."""

    def __init__(
        self,
        settings: LoaderSettings,
        cuts: list[slice],
        collate: Callable[[Any], Any],
        workers: Mapping[str, Any],
        *,
        shuffle: bool,
    ) -> None:
        self._order = _shuffled_order(settings) if shuffle or settings.group_by_length else range(len(settings.rows))
        self._cuts = cuts
        self._remaining: list[slice] = []
        sampler = EvenBatches(self._order, self._remaining)
        self._loader = DataLoader(settings.rows, batch_sampler=sampler, collate_fn=collate, **workers)

    def batches(self, epoch: int, first: int) -> Iterator[Any]:
        if isinstance(self._order, SeededByEpoch):
            self._order.set_epoch(epoch)
        self._remaining[:] = self._cuts[first:]  # in place: a DataLoader's sampler cannot be replaced
        return iter(self._loader)


class StreamSource:
    """Reads a stream. It reaches a batch by reading those before it."""

    def __init__(self, rounds: Rounds) -> None:
        self._rounds = rounds

    def batches(self, epoch: int, first: int) -> Iterator[Any]:
        self._rounds.set_epoch(epoch)
        return islice(self._rounds, first, None)


def _shuffled_order(settings: LoaderSettings) -> SeededByEpoch:
    if not settings.group_by_length:
        return SeededByEpoch(RandomSampler(settings.rows), settings.seed)
    from transformers.trainer_pt_utils import LengthGroupedSampler

    lengths = [int(length) for length in settings.rows["length"][:]]
    return SeededByEpoch(LengthGroupedSampler(settings.batch_size, lengths=lengths), settings.seed)
