"""A mix of cached corpora: written once, beside the first one's rows, with one report for them all."""

from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetDict, concatenate_datasets

import polycorpus
from polycorpus.digest import digest, hash_text
from polycorpus.filtered import derived_description
from polycorpus.hub.pushable import CorpusDataset, CorpusDatasetDict
from polycorpus.mixes.corpora import CORPUS_COLUMN, MixedCorpus
from polycorpus.mixes.rows import Relabelling, mixed_id
from polycorpus.mixes.shares import Shares, drawn_rows
from polycorpus.reports import Report, Skip, stored_fields

_ROWS_A_WRITE = 256


def mix_cached(
    splits: Mapping[str, Mapping[str, Dataset]],
    parts: list[MixedCorpus],
    shares: Shares,
    relabelling: Relabelling,
    seed: int,
    leaks: list[Skip],
) -> DatasetDict:
    """Return the mixed splits. `splits` holds each split's rows by corpus, without the `leaks`."""
    made, facts = CorpusDatasetDict(), {}
    for split, members in splits.items():
        chosen = {name: np.arange(len(rows)) for name, rows in members.items()}
        if split == "train":
            sizes = {name: shares.sizes_of(name, rows) for name, rows in members.items()}
            for name, repeats in shares.repeats({name: each.sum() for name, each in sizes.items()}).items():
                chosen[name] = drawn_rows(sizes[name], repeats, np.random.default_rng([seed, hash_text(name)]))
            facts = _facts(sizes, chosen)
        made[split] = _gathered(members, chosen, relabelling, seed if split == "train" else None)
    mixed = {"by": shares.by, "seed": int(seed), "corpora": facts}
    summary = _joined_report(parts, made.num_rows, mixed, relabelling, leaks)
    sources = [rows for members in splits.values() for rows in members.values()]
    for rows in made.values():
        rows.info.description = derived_description(summary, sources, rows)
    return made


def _facts(sizes: Mapping[str, np.ndarray], chosen: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Return what the report says of each corpus's share of the training rows."""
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
    members: Mapping[str, Dataset], chosen: Mapping[str, np.ndarray], relabelling: Relabelling, seed: int | None
) -> Dataset:
    """Write one split. `chosen` counts on through a corpus's repeats. Without a seed, the rows stay in order."""
    features = relabelling.features
    assert features is not None  # only streams lack them
    counts = np.array([len(rows) for rows in members.values()])
    owners = np.repeat(np.arange(len(members)), [len(rows) for rows in chosen.values()])
    copies, places = np.divmod(np.concatenate(list(chosen.values())), counts[owners])
    places += (np.cumsum(counts) - counts)[owners]
    order = np.arange(len(places)) if seed is None else np.random.default_rng(seed).permutation(len(places))
    if len(order):
        known = [(name, rows._fingerprint) for name, rows in members.items()], hash_text(places.tobytes().hex())
        joined = concatenate_datasets([_fitted(rows, name, relabelling) for name, rows in members.items()])
        labels: dict[str, Any] = {"names": list(members), "owners": owners[order], "copies": copies[order]}
        mixed = (
            joined.select(places[order], keep_in_memory=True)
            .with_format("arrow")
            .map(
                partial(_relabelled, relabelling=relabelling, **labels),
                batched=True,
                with_indices=True,
                batch_size=_ROWS_A_WRITE,
                writer_batch_size=_ROWS_A_WRITE,
                features=features,
                remove_columns=joined.column_names,
                # Given, so that `datasets` does not pickle the processor to hash it.
                new_fingerprint=digest(polycorpus.__version__, known, seed, relabelling.key()),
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


def _fitted(rows: Dataset, corpus: str, relabelling: Relabelling) -> Dataset:
    """Return rows that can be concatenated with the other corpora's. A column of another type gets another name."""
    rows = rows.with_format(None)
    new_names = {column: f"{corpus}/{column}" for column in relabelling.joined.changed_columns(corpus)}
    return rows.rename_columns(new_names) if new_names else rows


def _relabelled(
    table: pa.Table,
    numbers: list[int],
    *,
    relabelling: Relabelling,
    names: list[str],
    owners: np.ndarray,
    copies: np.ndarray,
) -> pa.Table:
    """Return the rows of the mix that have these `numbers`, given them as their corpora hold them."""
    assert relabelling.features is not None
    owners = owners[numbers]
    corpora = [names[owner] for owner in owners]
    ids = list(map(mixed_id, corpora, copies[numbers].tolist(), table["id"].to_pylist()))
    changed = {"id": pa.array(ids), CORPUS_COLUMN: pa.array(corpora)}
    if relabelling.changes_cells:
        changed |= _changed_columns(table, owners, names, relabelling)
    schema, columns = relabelling.features.arrow_schema, []
    for field in schema:
        if field.name in changed:
            columns.append(changed[field.name])
        elif field.name in table.column_names:
            columns.append(table[field.name])
        else:
            columns.append(pa.nulls(len(table), field.type))
    return pa.table(columns, schema=schema)


def _changed_columns(
    table: pa.Table, owners: np.ndarray, names: list[str], relabelling: Relabelling
) -> dict[str, pa.ChunkedArray]:
    """Return the columns that change. Each corpus's rows are changed together, and then put back in order."""
    parts = []
    for owner in np.unique(owners):
        corpus = names[owner]
        stored = {column: column for column in relabelling.columns_to_read()}
        stored |= {column: f"{corpus}/{column}" for column in relabelling.joined.changed_columns(corpus)}
        own = pa.table({column: table[name] for column, name in stored.items() if name in table.column_names})
        parts.append(relabelling.of_table(own.filter(owners == owner), corpus))
    by_corpus = np.argsort(owners, kind="stable")
    changed = pa.concat_tables(parts, promote_options="default").take(np.argsort(by_corpus))
    return {name: changed[name] for name in changed.column_names}


def _joined_report(
    parts: list[MixedCorpus], rows: dict[str, int], mixed: dict[str, Any], relabelling: Relabelling, leaks: list[Skip]
) -> Report:
    """Return one report, in which each corpus's skips and unused files start with its name."""
    built = {part.name: part.report for part in parts if part.report}
    first = next(iter(built.values()), Report(parts[0].kind or "mixed", 1, {}, {}, {}, {}, "none", []))
    metadata = first.metadata | {"mix": mixed}
    if "speakers" in metadata:
        metadata["speakers"] = {
            relabelling.speaker_name(corpus, speaker): relabelling.speaker_number(corpus, number)
            for corpus, report in built.items()
            for speaker, number in report.metadata.get("speakers", {}).items()
        }
    label = relabelling.joined.features.get("label")
    if "labels" in metadata and isinstance(label, ClassLabel) and relabelling.joined.class_numbers:
        metadata["labels"] = label.names

    reasons = Counter(skip.reason for skip in leaks)
    skips = list(leaks)
    unused: dict[str, str] = {}
    doubts: list[str] = []
    for corpus, report in built.items():
        reasons.update(report.reasons)
        skips += [Skip(f"{corpus}/{skip.source}", *stored_fields(skip)[1:]) for skip in report.skipped]
        unused |= {f"{corpus}/{name}": what for name, what in report.unused.items()}
        doubts += [f"{corpus}: {doubt}" for doubt in report.doubts]
    options = {corpus: report.options for corpus, report in built.items()}
    return Report(
        first.kind, first.format_version, rows, dict(reasons), options, metadata, "none", skips, unused, doubts
    )
