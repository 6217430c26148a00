"""Cutting a processed conversation between its turns."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise

import numpy as np

from polycorpus.errors import BadRecord
from polycorpus.processors.speech.turns import turn_columns
from polycorpus.protocol import Row
from polycorpus.rows.speech import group_turns, parse_message


def turn_spans(starts: np.ndarray, labelled: np.ndarray, max_length: int) -> list[slice]:
    """Return the positions of each piece that has labels. A single turn over `max_length` is a piece of its own.

    Args:
        starts: The positions at which a piece may start, other than 0.
        labelled: Whether each position has a label.
        max_length: The most positions in a piece of several turns.
    """
    edges = [0, *starts.tolist(), len(labelled)]
    runs = group_turns(np.diff(edges).tolist(), max_length)
    spans = [slice(edges[run.start], edges[run.stop]) for run in runs]
    return [span for span in spans if labelled[span].any()] or spans[:1]


def cut_between_turns(row: Row, max_length: int, widths: Mapping[str, int], labelled: np.ndarray) -> Iterator[Row]:
    """Yield the pieces of a row that `encode_row` has just made, each with its own messages.

    `widths` gives the values that each processed column has for one position.
    """
    lengths = row.get("_turn_lengths", ())
    if len(lengths) < 2 or sum(lengths) != len(row["input_ids"]):  # one turn, or a subclass has changed the tokens
        yield row
        return
    edges = [0, *accumulate(lengths)]
    starts = np.array([edges[turn] for turn in _turns_that_stand_alone(row)], int)
    spans = turn_spans(starts, labelled, max_length)
    left_out = list(row.get("left_out") or ())
    if sum(span.stop - span.start for span in spans) < len(labelled):
        left_out.append(BadRecord("context turn", f"cutting at {max_length} leaves it in a row with no labels"))
    for span in spans:
        turns = slice(edges.index(span.start), edges.index(span.stop))
        columns = {name: row[name][span.start * width : span.stop * width] for name, width in widths.items()}
        piece = row | turn_columns(row, turns) | columns | {"length": span.stop - span.start, "left_out": left_out}
        if piece.get("durations") is not None:
            piece["duration"] = float(sum(piece["durations"]))
        elif row.get("duration") is not None:  # no column has the clips' own
            piece["duration"] = row["duration"] * piece["length"] / len(labelled)
        yield piece
        left_out = []


def _turns_that_stand_alone(row: Row) -> Iterator[int]:
    """Yield each turn but the first, unless it is audio whose text is in the message before."""
    for number, (before, message) in enumerate(pairwise(map(parse_message, row["messages"])), 1):
        if message.text or before.audio_part is not None:
            yield number
