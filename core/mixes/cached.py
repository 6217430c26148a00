"""A mix of cached corpora: written once, beside the first one's rows, with one report for them all."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, concatenate_datasets

import polycorpus
from polycorpus.digest import digest, hash_text
from polycorpus.filtered import derived_description
from polycorpus.hub.pushable import CorpusDataset, CorpusDatasetDict
from polycorpus.mixes.rows import CORPUS_COLUMN, Corpus, Relabelling, mixed_id
from polycorpus.mixes.shares import Shares, drawn_rows
from polycorpus.reports import Report, Skip, stored_fields

_ROWS_A_WRITE = 256


def mix_cached(
    splits: Mapping[str, Mapping[str, Dataset]],
    parts: list[Corpus],
    shares: Shares,
    relabelling: Relabelling,
    features: Any,
    seed: int,
) -> DatasetDict:
    made, facts = CorpusDatasetDict(), {}
    for split, members in splits.items():
        chosen = {name: np.arange(len(rows)) for name, rows in members.items()}
        if split == "train":
            sizes = {name: shares.sizes_of(name, rows) for name, rows in members.items()}
            for name, repeats in shares.repeats({name: each.sum() for name, each in sizes.items()}).items():
                chosen[name] = drawn_rows(sizes[name], repeats, np.random.default_rng([seed, hash_text(name)]))
            facts = _facts(sizes, chosen)
        made[split] = _gathered(members, chosen, relabelling, features, seed if split == "train" else None)
    mixed = {"by": shares.by, "seed": int(seed), "corpora": facts}
    summary = _joined_report(parts, made.num_rows, mixed, relabelling)
    sources = [rows for members in splits.values() for rows in members.values()]
    for rows in made.values():
        rows.info.description = derived_description(summary, sources, rows)
    return made


def _facts(sizes: Mapping[str, np.ndarray], chosen: Mapping[str, np.ndarray]) -> dict[str, Any]:
    amounts = {name: float(sizes[name][rows % max(len(sizes[name]), 1)].sum()) for name, rows in chosen.items()}
    return {
        name: {
            "rows": len(sizes[name]),
            "mixed_rows": len(chosen[name]),
            "repeats": round(amount / float(sizes[name].sum()), 3) if amount else 0.0,
            "share": round(amount / sum(amounts.values()), 4) if amount else 0.0,
        }
        for name, amount in amounts.items()
    }


def _gathered(
    members: Mapping[str, Dataset],
    chosen: Mapping[str, np.ndarray],
    relabelling: Relabelling,
    features: Features,
    seed: int | None,
) -> Dataset:
    """`chosen` counts on through a corpus's repeats. Without a seed, the rows stay in order."""
    counts = np.array([len(rows) for rows in members.values()])
    owners = np.repeat(np.arange(len(members)), [len(rows) for rows in chosen.values()])
    copies, places = np.divmod(np.concatenate(list(chosen.values())), counts[owners])
    places += (np.cumsum(counts) - counts)[owners]
    order = np.arange(len(places)) if seed is None else np.random.default_rng(seed).permutation(len(places))
    if len(order):
        known = [(name, rows._fingerprint) for name, rows in members.items()], hash_text(places.tobytes().hex())
        joined = concatenate_datasets([rows.with_format(None) for rows in members.values()])
        labels: dict[str, Any] = {"names": list(members), "owners": owners[order], "copies": copies[order]}
        mixed = (
            joined.select(places[order], keep_in_memory=True)
            .with_format("arrow")
            .map(
                partial(_relabelled, relabelling=relabelling, schema=features.arrow_schema, **labels),
                batched=True,
                with_indices=True,
                batch_size=_ROWS_A_WRITE,
                writer_batch_size=_ROWS_A_WRITE,
                features=features,
                # Given, so that `datasets` does not pickle the processor to hash it.
                new_fingerprint=digest(polycorpus.__version__, known, seed, relabelling.key(), repr(features)),
                desc="Mixing",
            )
        )
    else:
        mixed = Dataset(features.arrow_schema.empty_table())
    mixed.__class__ = CorpusDataset
    shown = next(iter(members.values())).format
    if shown["type"] != "numpy" or not shown["output_all_columns"]:
        return mixed.with_format(None)
    return mixed.with_format("numpy", shown["columns"], output_all_columns=True, **shown["format_kwargs"])


def _relabelled(
    table: pa.Table,
    numbers: list[int],
    *,
    relabelling: Relabelling,
    schema: pa.Schema,
    names: list[str],
    owners: np.ndarray,
    copies: np.ndarray,
) -> pa.Table:
    corpora = [names[owner] for owner in owners[numbers]]
    ids = list(map(mixed_id, corpora, copies[numbers].tolist(), table["id"].to_pylist()))
    changed = relabelling.of_table(table, corpora) | {"id": ids, CORPUS_COLUMN: corpora}
    columns = []
    for field in schema:
        if field.name in changed or field.name not in table.column_names:
            columns.append(pa.array(changed.get(field.name, [None] * len(table)), field.type))
        else:
            columns.append(table[field.name])
    return pa.table(columns, schema=schema)


def _joined_report(parts: list[Corpus], rows: dict[str, int], mixed: Any, relabelling: Relabelling) -> Report:
    built = {part.name: part.report for part in parts if part.report}
    first = next(iter(built.values()), Report(parts[0].kind or "mixed", 1, {}, {}, {}, {}, "none", []))
    metadata = first.metadata | {"mix": mixed}
    if "speakers" in metadata:
        metadata["speakers"] = {
            relabelling.name(at, who): relabelling.number(at, number)
            for at, each in built.items()
            for who, number in each.metadata.get("speakers", {}).items()
        }
    return Report(
        first.kind,
        first.format_version,
        rows,
        dict(sum((Counter(each.reasons) for each in built.values()), Counter[str]())),
        {name: each.options for name, each in built.items()},
        metadata,
        "none",
        [Skip(f"{at}/{skip.source}", *stored_fields(skip)[1:]) for at, each in built.items() for skip in each.skipped],
        {f"{at}/{name}": what for at, each in built.items() for name, what in each.unused.items()},
        [f"{at}: {doubt}" for at, each in built.items() for doubt in each.doubts],
    )
