"""Bin packing of row lengths."""

from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np


def best_fit(lengths: Sequence[int] | np.ndarray, max_length: int) -> list[list[int]]:
    """The indices of the rows in each pack, in order. A row over `max_length` is alone in its pack.

    >>> best_fit([5, 2, 9, 3, 6], max_length=8)
    [[0, 3], [1, 4], [2]]
    """
    sizes = np.clip(np.asarray(lengths, np.int64), 1, max_length)
    packs: list[list[int]] = []
    rooms: list[int] = []  # sorted, each once
    with_room: dict[int, list[list[int]]] = {}
    order = np.argsort(-sizes, kind="stable")
    for index, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        place = bisect_left(rooms, size)
        if place == len(rooms):
            room, members = max_length, []
            packs.append(members)
        else:
            room = rooms[place]
            members = with_room[room].pop()
            if not with_room[room]:
                del rooms[place], with_room[room]
        members.append(index)
        if room - size not in with_room:
            insort(rooms, room - size)
        with_room.setdefault(room - size, []).append(members)
    return sorted(map(sorted, packs))
