"""Keeping what one corpus of a mix holds out from the training rows of the others."""

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import datasets
from datasets import Dataset, IterableDataset

import polycorpus
from polycorpus.digest import digest
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.evaluation import Tier, split_tier
from polycorpus.mixes.corpora import MixedCorpus
from polycorpus.protocol import Row
from polycorpus.registry import KINDS, builder_class, leak_finders
from polycorpus.reports import Skip, stored_fields
from polycorpus.rows.cells import cell_value

_STREAMED_ROWS = 10_000  # of each held-out split of a stream, which may never end
_ROWS_A_READ = 64
_LONG_COLUMNS = ("input_ids", "codes", "label_mask", "target_latents")  # read as arrays

LeakedRows = dict[str, dict[int, Skip]]  # by corpus, and by the number of a training row


def leave_out_leaks(parts: Sequence[MixedCorpus]) -> list[Skip]:
    """Take from each cached corpus's train split the rows that another corpus holds out, and return why."""
    held, trained, kind = _held_out(parts), _trained(parts), _kind(parts)
    if not trained or kind is None:
        return []
    compared = held | {(part.name, "train"): part.splits["train"] for part in trained}
    near_in = {(part.name, split) for part in parts for split in part.splits if _seeks_near(part, split, parts)}
    near_in &= held.keys()
    known = [[*key, rows._fingerprint] for key, rows in compared.items()]
    path = _cache_file(list(compared.values()), digest(polycorpus.__version__, known, sorted(near_in)))
    leaked = _read_cached(path)
    if leaked is None:
        leaked_rows, _ = leak_finders()
        leaked = leaked_rows(kind, {key: _stored_rows(rows) for key, rows in compared.items()}, near_in)
        _write_cached(path, leaked)

    skips = []
    for part in trained:
        rows, own = part.splits["train"], leaked[part.name]
        if own and len(own) == len(rows):
            raise CorpusError(
                f"No training row of {part.name} is left, since the other corpora hold all its content out. One of "
                f"them: {own[0]}. Leave it out of the mix, or pass check_leaks=False to train on it all the same."
            )
        if own:
            part.splits["train"] = rows.select([number for number in range(len(rows)) if number not in own])
            skips += [own[number] for number in sorted(own)]
    if skips:
        count = f"{len(skips)} training rows are left out of the mix, since another corpus holds them out"
        warnings.warn(f"{count}, such as {skips[0]}. See polycorpus.report(dataset).skipped.", CorpusWarning, 3)
    return skips


def leak_test(parts: Sequence[MixedCorpus], *, reads_all: bool) -> Callable[[str, Row], Skip | None] | None:
    """Return a function that tells why a corpus's streamed training row must be left out, or None if none can be."""
    kind = _kind(parts)
    if not _trained(parts) or kind is None:
        return None
    _, held_out_content = leak_finders()
    content = held_out_content(kind)
    for (corpus, split), rows in _held_out(parts).items():
        most = None if reads_all or isinstance(rows, Dataset) else _STREAMED_ROWS
        content.add(corpus, split, islice(rows.with_format(None), most))  # decoded, as the training rows will be
    return content.skip_for


def _held_out(parts: Sequence[MixedCorpus]) -> dict[tuple[str, str], Dataset | IterableDataset]:
    splits = ((part.name, split, rows) for part in parts for split, rows in part.splits.items())
    return {(name, split): rows for name, split, rows in splits if split_tier(split) != Tier.TRAIN}


def _trained(parts: Sequence[MixedCorpus]) -> list[MixedCorpus]:
    """Return the corpora that have training rows, and beside which another has held-out ones."""
    holding = {name for name, _ in _held_out(parts)}
    return [part for part in parts if "train" in part.splits and holding - {part.name}]


def _kind(parts: Sequence[MixedCorpus]) -> str | None:
    """Return the corpora's kind. Rows that went through Parquet show it only by their columns."""
    for part in parts:
        if part.kind in KINDS:
            return part.kind
    columns = set(parts[0].columns)
    shared = {kind: columns.intersection(builder_class(kind).PLAIN_COLUMNS) for kind in KINDS}
    kind = max(shared, key=lambda kind: (len(shared[kind]), -len(builder_class(kind).PLAIN_COLUMNS)))
    return kind if shared[kind] else None


def _seeks_near(part: MixedCorpus, split: str, parts: Sequence[MixedCorpus]) -> bool:
    """Return whether near copies of a split's rows count, as they would within one build of the same options."""
    if any(each.report and each.report.options.get("near_duplicates") for each in parts):
        return True
    options = part.report.options if part.report else {}
    is_drawn = split == "validation" and bool(options.get("validation_fraction"))
    return is_drawn and options.get("near_duplicates", False) is None


def _stored_rows(rows: Dataset) -> Iterator[Row]:
    """Yield the rows with their media undecoded."""
    for table in rows.with_format("arrow").iter(_ROWS_A_READ):
        long = [name for name in _LONG_COLUMNS if name in table.column_names]
        for number, row in enumerate(table.drop_columns(long).to_pylist()):
            yield row | {name: cell_value(table[name][number]) for name in long}


def _cache_file(splits: list[Dataset], key: str) -> Path | None:
    files = [file["filename"] for rows in splits for file in rows.cache_files]
    return Path(files[0]).with_name(f"cache-{key}.leaks") if files and datasets.is_caching_enabled() else None


def _read_cached(path: Path | None) -> LeakedRows | None:
    if path is None:
        return None
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return {name: {int(number): Skip(*fields) for number, fields in own.items()} for name, own in stored.items()}


def _write_cached(path: Path | None, leaked: LeakedRows) -> None:
    if path is None:
        return
    stored = {name: {number: stored_fields(skip) for number, skip in own.items()} for name, own in leaked.items()}
    with suppress(OSError):  # a folder that cannot be written costs only time
        with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".leaks-", delete=False) as file:
            json.dump(stored, file)
        os.replace(file.name, path)
