"""The processes that share an epoch."""

from typing import NamedTuple, TypeVar

import torch.distributed

Item = TypeVar("Item")


class Ranks(NamedTuple):
    """This process's place among those that share the rows. A `group` of None stands for all processes."""

    rank: int = 0
    size: int = 1
    group: "torch.distributed.ProcessGroup | None" = None

    def gather(self, items: list[Item]) -> list[Item]:
        """Return every rank's items, in the order of the ranks. Every rank must call this."""
        if self.size == 1:
            return items
        gathered: list[list[Item]] = [[] for _ in range(self.size)]
        torch.distributed.all_gather_object(gathered, items, self.group)
        return [item for own in gathered for item in own]
