"""`mix`: several corpora of one kind as one, each with its share of the training rows."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np
from datasets import Dataset, DatasetDict, IterableDataset, IterableDatasetDict

from polycorpus.arguments import check_whole
from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.mixes.cached import mix_cached
from polycorpus.mixes.corpora import CORPUS_COLUMN, MixedCorpus, check_corpora
from polycorpus.mixes.leaks import leak_test, leave_out_leaks
from polycorpus.mixes.rows import Relabelling
from polycorpus.mixes.shares import Shares
from polycorpus.protocol import Row, RowProcessor
from polycorpus.reports import Skip

_NAME = re.compile(r"[\w.-]+")
_STREAM_NOTE = "polycorpus mix of: "
_SHARDS = 48  # of a cached corpus among streams


def mix(
    corpora: Mapping[str, Any],
    weights: Mapping[str, float] | None = None,
    *,
    by: Literal["rows", "tokens", "hours"] = "rows",
    temperature: float | None = None,
    size: float | None = None,
    seed: int = 0,
    processor: RowProcessor | None = None,
    shared_speakers: bool = False,
    check_leaks: bool | None = None,
) -> Any:
    """Join corpora of one kind, and add a `corpus` column. Only training rows are weighted: the rest are joined whole.

    Args:
        corpora: By name, what `load_dataset` returned for each: all with their splits, or all as one split.
        weights: Each corpus's share of the training rows, on any scale. By default every row is there once.
        by: What a share is counted in.
        temperature: In place of weights: a share is a corpus's size to the power of 1 / temperature.
        size: Of the mixed training split, in the unit of `by`. By default, the least that leaves no row out.
        seed: Decides the order, and which rows make up a part of a pass.
        processor: The one that made the rows. Processed speech needs it, to write the new speaker numbers. So does MIDI
            whose corpora have different conditions.
        shared_speakers: The corpora number their speakers alike already, so leave numbers and names as they are.
        check_leaks: Whether to leave out the training rows whose content another corpus holds out. By default that is
            done, but only the first 10,000 rows of a streamed held-out split are read.
    """
    if not isinstance(corpora, Mapping) or not corpora or isinstance(corpora, DatasetDict | IterableDatasetDict):
        raise OptionError('mix takes a dict of corpora by name, such as {"books": books, "talks": talks}.')
    for name in corpora:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise OptionError(f"A corpus's name may hold letters, digits, '_', '.' and '-', which {name!r} does not.")
    check_whole("seed", seed, 0)
    if processor is not None and not isinstance(processor, RowProcessor):
        raise OptionError(f"mix takes a polycorpus processor, not a {type(processor).__name__}.")
    shares = Shares(tuple(corpora), weights, by, temperature, size)
    parts = [MixedCorpus.of(name, data) for name, data in corpora.items()]
    has_splits = _have_splits(corpora, parts)
    check_corpora(parts, processor)
    relabelling = Relabelling.of(parts, processor, shared_speakers)

    are_streams = any(isinstance(rows, IterableDataset) for part in parts for rows in part.splits.values())
    leaks = [] if are_streams or check_leaks is False else leave_out_leaks(parts)

    only_split = next(iter(parts[0].splits))
    splits: dict[str, dict[str, Any]] = {}
    for part in parts:
        for split, rows in part.splits.items():
            splits.setdefault(split if has_splits else only_split, {})[part.name] = rows
    if "train" in splits or (has_splits and shares.are_set):
        shares.check_training_rows(splits.get("train", {}))
    if are_streams:
        test = None if check_leaks is False else leak_test(parts, reads_all=bool(check_leaks))
        streams = {split: _stream(split, members, shares, relabelling, seed, test) for split, members in splits.items()}
        mixed = IterableDatasetDict(streams)
    else:
        mixed = mix_cached(splits, parts, shares, relabelling, seed, leaks)
    return mixed if has_splits else mixed[only_split]


def by_corpus(dataset: Any) -> dict[str, Any]:
    """Return a mixed split's rows by corpus. As `Trainer`'s `eval_dataset`, it gives `eval_<name>_loss`.

    Args:
        dataset: One split of what `mix` returned, cached or streamed, and not packed.
    """
    if isinstance(dataset, Dataset) and getattr(dataset.features.get(CORPUS_COLUMN), "dtype", "") == "string":
        column = dataset.select_columns(CORPUS_COLUMN).with_format("arrow")[:][CORPUS_COLUMN]
        names = column.to_numpy()
        return {name: dataset.select(np.flatnonzero(names == name)) for name in column.unique().to_pylist()}
    if isinstance(dataset, IterableDataset) and _STREAM_NOTE in dataset.info.description:
        listed = dataset.info.description.partition(_STREAM_NOTE)[2]
        return {name: dataset.filter(partial(_is_from, name)) for name in listed.split()}
    raise OptionError(f"by_corpus takes one split of what mix returned, with its `{CORPUS_COLUMN}` and not packed.")


def _is_from(name: str, row: Mapping[str, Any]) -> bool:
    return row[CORPUS_COLUMN] == name


def _have_splits(corpora: Mapping[str, Any], parts: list[MixedCorpus]) -> bool:
    """Return whether the corpora are given with all their splits, and refuse them if they are not given alike."""
    are_dicts = [isinstance(data, Mapping) for data in corpora.values()]
    if all(are_dicts):
        return True
    if any(are_dicts) or len({is_held_out(*part.splits) for part in parts}) > 1:
        raise OptionError("Give mix every corpus with all its splits, or the same split of each.")
    return False


def _stream(
    split: str,
    members: Mapping[str, Dataset | IterableDataset],
    shares: Shares,
    relabelling: Relabelling,
    seed: int,
    leak_of: Callable[[str, Row], Skip | None] | None,
) -> IterableDataset:
    from polycorpus.mixes.interleaved import interleave

    weights = shares.for_streams() if split == "train" else None
    streams = {}
    for name, rows in members.items():
        if weights is not None and not weights[name]:
            continue
        if isinstance(rows, IterableDataset):
            streams[name] = rows
        elif len(rows):
            streams[name] = rows.to_iterable_dataset(min(len(rows), _SHARDS))
    stream = interleave(
        streams, weights, shares.size_of, relabelling, split, seed, leak_of if split == "train" else None
    )
    stream.info.description = _STREAM_NOTE + " ".join(streams)
    return stream
