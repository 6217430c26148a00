"""Other speakers in a processed row: its text is tokenized again, and its codes stay."""

import numpy as np

from polycorpus.errors import CorpusError
from polycorpus.processors.speech.base import CodecProcessor
from polycorpus.processors.speech.turns import conversation_turns
from polycorpus.protocol import Row

_BESIDE_TEXT = {"codes", "frame_types", "label_mask"}  # each is 0 wherever there is text


def retagged(processor: CodecProcessor, row: Row, renamed: Row) -> Row:
    """Return the processed columns of `row`, as they would be with the `messages` and `speakers` of `renamed`."""
    names = processor.features().keys()
    if names - _BESIDE_TEXT != {"input_ids"} or any(row.get(name) is None for name in names):
        raise _tokens_differ_error(row)
    ids = np.asarray(row["input_ids"], np.int32)
    others = {name: np.asarray(row[name]).reshape(len(ids), -1) for name in names if name != "input_ids"}
    pieces: dict[str, list[np.ndarray]] = {name: [] for name in names}
    done = 0
    turns = (conversation_turns(each["messages"], None, None, each["speakers"]) for each in (row, renamed))
    for before, after in zip(*turns, strict=True):
        old = processor._text_ids(before)
        new = processor._text_ids(after)
        if not len(old):
            continue
        starts = (done + np.flatnonzero(ids[done:] == old[0])).tolist()
        start = next((at for at in starts if np.array_equal(ids[at : at + len(old)], old)), None)
        if start is None:
            raise _tokens_differ_error(row)
        pieces["input_ids"] += [ids[done:start], new]
        for name, cells in others.items():
            pieces[name] += [cells[done:start], np.zeros((len(new), cells.shape[1]), cells.dtype)]
        done = start + len(old)
    whole = others | {"input_ids": ids}
    columns = {name: np.concatenate([*pieces[name], whole[name][done:]]).ravel() for name in names}
    return {**columns, "length": len(columns["input_ids"])}


def _tokens_differ_error(row: Row) -> CorpusError:
    return CorpusError(
        f"Cannot renumber the speakers of row {row['id']!r}: its tokens are not those of its messages, as when a "
        "subclass made them. Mix the plain rows, and then call polycorpus.process(mixed, processor)."
    )
