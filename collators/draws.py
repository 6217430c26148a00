"""The randomness of one batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from polycorpus.digest import digest_bytes, hash_text
from polycorpus.evaluation import is_held_out
from polycorpus.mixes.rows import own_id


class Draws:
    """Training rows share one fresh generator. An evaluation row has its own, which depends on its id alone.

    A collator takes all its random numbers from here, and augments only where `training` is True.
    """

    def __init__(self, rows: Sequence[Mapping[str, Any]], fresh: np.random.Generator) -> None:
        self.training = np.array([not is_held_out(row.get("split")) for row in rows])
        self.shared = fresh
        self._own = {
            index: np.random.default_rng(hash_text(own_id(rows[index])))
            for index in np.flatnonzero(~self.training).tolist()
        }

    def row(self, index: int) -> np.random.Generator:
        """Return the generator for the row at `index`."""
        return self._own.get(index, self.shared)

    def window_start(self, index: int, spare: int) -> int:
        """Return where a window begins in a row that is `spare` longer: anywhere for training, and else at 0."""
        return int(self.shared.integers(spare + 1)) if self.training[index] else 0


class RunClock:
    """A run's seed and epoch, in shared memory: persistent workers keep their first copy of the collator."""

    def __init__(self) -> None:
        self._now = torch.tensor([0, -1]).share_memory_()

    def set(self, seed: int, epoch: int) -> None:
        self._now[0] = seed
        self._now[1] = epoch

    def stop(self) -> None:
        self._now[1] = -1

    def generator(self, rows: Sequence[Mapping[str, Any]], columns: Sequence[str]) -> np.random.Generator | None:
        """Return the batch's generator, or None outside a run. A row with no id is known by its `columns`."""
        seed, epoch = self._now.tolist()
        if epoch < 0:
            return None
        names = [str(row.get("id") or _content([row.get(name) for name in columns])) for row in rows]
        return np.random.default_rng(hash_text("\n".join([f"{seed} {epoch}", *names])))


def _content(cell: object) -> str:
    """Return a text that is the same for cells with the same content."""
    if isinstance(cell, torch.Tensor):
        cell = cell.detach().cpu().double().numpy()
    if isinstance(cell, Mapping):
        cell = list(cell.values())
    if isinstance(cell, np.ndarray):
        return digest_bytes(cell.tobytes())
    if isinstance(cell, bytes | memoryview):
        return digest_bytes(cell)
    return " ".join(map(_content, cell)) if isinstance(cell, list) else str(cell)
