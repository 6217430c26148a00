"""A chromosome's windows, and the blocks that go to one split. Stored splits depend on their sizes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from polycorpus.builders.corpus.records import as_skip
from polycorpus.builders.dna.spans import Span
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip
from polycorpus.rows.dna import checked_letters, chromosome_key, is_dna

_PIECE_BASES = 2**20  # in the windows of one piece, however much they overlap
_LARGEST_BLOCK = 2**20


def block_size(length: int, window: int = 512) -> int:
    """Return 1 Mb, or less to give a short chromosome about 32 blocks, or a very short one 4.

    It depends on this chromosome alone, so a window keeps its side when others are added.

    >>> [block_size(length, 512) for length in (250_000_000, 4_600_000, 125_000, 9_609)]
    [1048576, 131072, 16384, 2048]
    """
    wanted = min(max(length // 32, min(64 * window, length // 4), 1), _LARGEST_BLOCK)
    return max(1 << (wanted.bit_length() - 1), 4 * window)


def block_at(position: int) -> int:
    """Return where a position's block starts. A table gives no chromosome's length, so blocks grow along it."""
    return position - position % block_size(position)


def block_group(chromosome: str, start: int) -> str:
    return f"{chromosome_key(chromosome)}:{start}"


@dataclass(slots=True)
class Piece:
    """Neighbouring windows of one block, and what was left out beside them."""

    block: int  # where it starts
    starts: list[int] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)


@dataclass(frozen=True)
class Tiling:
    window: int
    step: int

    def pieces(self, source: str, spans: Iterable[Span], block: int, *, apart: bool) -> Iterator[Piece]:
        """Yield at least one piece. With `apart`, no window overlaps a window of another block.

        >>> tiling = Tiling(window=4, step=2)
        >>> [piece.starts for piece in tiling.pieces("chr1", [(0, 16)], block=8, apart=True)]
        [[0, 2, 4], [8, 10, 12]]
        """
        piece, most = Piece(0), max(1, _PIECE_BASES // max(self.window, self.step))
        for first, last in spans:
            starts = range(first, last - self.window + 1, self.step)
            tail = max(starts[-1] + self.window, starts[-1] + self.step) if starts else first
            while starts:
                block_start = starts[0] - starts[0] % block
                if piece.starts and (piece.block != block_start or len(piece.starts) >= most):
                    yield piece
                    piece = Piece(block_start)
                piece.block = block_start
                inside = len(range(starts[0], min(starts.stop, block_start + block), self.step))
                # The last start whose window ends before the next block's first window.
                latest = starts[inside] - self.window if apart and inside < len(starts) else last
                taken, starts = starts[: min(inside, most)], starts[min(inside, most) :]
                piece.starts += range(taken.start, min(taken.stop, latest + 1), self.step)
                crossing = (start for start in taken[-self.window :] if start > latest)
                piece.skips += [overlap_skip(f"{source}:{start}-{start + self.window}") for start in crossing]
            if tail < last:
                place = f"{source}:{tail}-{last}"
                piece.skips.append(Skip(place, "tail shorter than a window", f"{last - tail} bases", fault=False))
        yield piece

    def stretch(self, name: str | None, sequence: str, offset: int, piece: Piece) -> "Stretch":
        """Return the part of `sequence`, which starts at `offset`, that the piece's windows cover."""
        first, last = (piece.starts[0], piece.starts[-1] + self.window) if piece.starts else (offset, offset)
        return Stretch(name, first, sequence[first - offset : last - offset], piece.starts, piece.skips)


def overlap_skip(source: str) -> Skip:
    return Skip(source, "overlaps the next block", "the two could land in different splits", fault=False)


class Stretch(NamedTuple):
    """A part of a chromosome, with the windows to cut from it."""

    name: str | None
    offset: int  # of `sequence` in the chromosome
    sequence: str
    starts: list[int]
    skips: list[Skip]


def too_many_n(sequence: str, limit: float, source: str) -> Skip | None:
    """Return a skip if the share of N is over `limit`."""
    if limit >= 1:
        return None
    count = sequence.count("N") + sequence.count("n")
    if count / len(sequence) <= limit:
        return None
    return Skip(source, "too many N", f"{count} of {len(sequence)} bases, over max_n_fraction", fault=False)


def window_rows(stretch: Stretch, record_id: str, window: int, max_n_fraction: float) -> Iterator[pa.Table | Skip]:
    """Yield one table of the windows that are kept, and the skips. A row's id is `record_id` and its coordinates."""
    clean = is_dna(stretch.sequence.encode("ascii", "replace"))
    ids, starts, sequences = [], [], []
    for start in stretch.starts:
        row_id, first = f"{record_id}:{start}-{start + window}", start - stretch.offset
        sequence = stretch.sequence[first : first + window]
        try:
            if not clean:
                checked_letters(sequence)
        except BadRecord as error:
            yield as_skip(error, row_id)
            continue
        skip = too_many_n(sequence, max_n_fraction, row_id)
        if skip:
            yield skip
        else:
            ids.append(row_id)
            starts.append(start)
            sequences.append(sequence)
    if ids:
        positions, names = np.array(starts, np.int32), pa.repeat(pa.scalar(stretch.name, pa.string()), len(ids))
        yield pa.table({"id": ids, "chrom": names, "start": positions, "end": positions + window, "seq": sequences})
    yield from stretch.skips
