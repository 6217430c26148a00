"""The randomness of one batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polycorpus._digest import hash_text
from polycorpus._evaluation import EVALUATION_SPLITS


class Draws:
    """Training rows share one fresh generator. An evaluation row has its own, which depends on its id alone.

    A collator takes all its random numbers from here, and augments only where `training` is True.
    """

    def __init__(self, rows: Sequence[Mapping[str, Any]], fresh: np.random.Generator) -> None:
        self.training = np.array([row.get("split") not in EVALUATION_SPLITS for row in rows])
        self.shared = fresh
        self._own = {
            index: np.random.default_rng(hash_text(str(rows[index].get("id"))))
            for index in np.flatnonzero(~self.training).tolist()
        }

    def row(self, index: int) -> np.random.Generator:
        return self._own.get(index, self.shared)
