"""What `build` and `push` print: the size of each split, the lengths of the rows, and what was not read."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset, DatasetDict

from polycorpus.filtered import whole_reports
from polycorpus.preview.speakers import hours_by_speaker
from polycorpus.reports import mix_lines

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
_LATENT_FRAMES_A_SECOND = 25
_LISTED = 10


def summarise(data: DatasetDict) -> dict[str, Any]:
    """Return JSON about a build. It reads only the small columns, unless the rows are plain text."""
    first = next(iter(data.values()))
    (built,) = whole_reports([first])
    unit, measure = _measure(first.column_names)
    lengths = {}
    for name, rows in data.items():
        lengths[name] = np.concatenate([measure(batch) for batch in rows.data.to_batches() if len(batch)])
    splits = {str(name): _sizes(rows, lengths[name], unit) for name, rows in data.items()}
    totals = {key: sum(sizes[key] for sizes in splits.values()) for key in next(iter(splits.values()))}
    all_lengths = np.concatenate(list(lengths.values()))
    percentiles = np.percentile(all_lengths, list(_PERCENTILES.values()), method="inverted_cdf")
    summary = {
        "kind": built.kind,
        **totals,
        "splits": splits,
        "length": {"unit": unit, **dict(zip(_PERCENTILES, np.round(percentiles, 3).tolist(), strict=True))},
        "skipped": sum(built.reasons.values()),
        "skips": built.reasons,
        "skip_examples": {skip.reason: skip.source for skip in reversed(built.skipped)},
        "unused": built.unused,
        "doubts": built.doubts,
    }
    if "mix" in built.metadata:
        summary["mix"] = built.metadata["mix"]
    speakers = hours_by_speaker(data.values())
    if speakers:
        summary["speakers"] = speakers
    return summary


def print_summary(summary: dict[str, Any], last_line: str | None, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    length = summary["length"]
    percentiles = ", ".join(f"{key} {_number(length[key])}" for key in _PERCENTILES)
    lines = [*_size_table(summary), "", f"length in {length['unit']}: {percentiles}"]
    mixed, speakers = mix_lines(summary.get("mix")), summary.get("speakers")
    if mixed:
        lines += ["mixed:", *(f"  {line}" for line in mixed)]
    if speakers:
        lines.append("hours by speaker:" if speakers["exact"] else "hours by speaker, about:")
        lines += _shortened([f"{_number(hours)}  {_shown(name)}" for name, hours in speakers["hours"].items()])
    lines += _left_out_lines(summary)
    if last_line:
        lines += ["", last_line]
    print("\n".join(lines))


def _sizes(rows: Dataset, lengths: np.ndarray, unit: str) -> dict[str, float]:
    """Return the size of one split, in each unit that applies to it."""
    sizes: dict[str, float] = {"rows": len(rows)}
    if "duration" in rows.column_names:
        sizes["hours"] = (pc.sum(rows.data.column("duration")).as_py() or 0) / 3600
    elif "target_latents" in rows.column_names:
        sizes["hours"] = lengths.sum().item() / _LATENT_FRAMES_A_SECOND / 3600
    if unit not in ("seconds", "samples"):
        sizes[unit] = lengths.sum().item()
    return sizes


def _size_table(summary: dict[str, Any]) -> list[str]:
    splits = dict(summary["splits"])
    keys = list(next(iter(splits.values())))
    if len(splits) > 1:
        splits["all"] = summary
    table = [["split", *keys]]
    table += [[name, *(_number(sizes[key]) for key in keys)] for name, sizes in splits.items()]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]


def _left_out_lines(summary: dict[str, Any]) -> list[str]:
    lines = [f"skipped: {summary['skipped']:,}"]
    for reason, count in summary["skips"].items():
        example = summary["skip_examples"].get(reason)
        lines.append(f"  {count:,} x {reason}" + (f" (such as {example!r})" if example else ""))
    unused, doubts = summary["unused"], summary["doubts"]
    if unused:
        lines.append(f"not read: {len(unused):,}")
        lines += _shortened([_shown(f"{name} ({what})") for name, what in unused.items()])
    if doubts:
        lines += [f"in doubt: {len(doubts):,}", *(f"  {_shown(doubt)}" for doubt in doubts)]
    return lines


def _shortened(lines: list[str]) -> list[str]:
    """Return the first lines, indented, and a count of the rest."""
    more = [f"and {len(lines) - _LISTED:,} more: see --json"] if len(lines) > _LISTED else []
    return [f"  {line}" for line in [*lines[:_LISTED], *more]]


def _shown(text: str) -> str:
    """Return a name from the corpus in a form that cannot steer the terminal."""
    return (text if text.isprintable() else repr(text)) or "(unnamed)"


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.2f}" if value >= 1 else f"{value:.3g}"


def _measure(columns: list[str]) -> tuple[str, Callable[[pa.RecordBatch], np.ndarray]]:
    """Return the unit of a row's length, and a function that gives the lengths of a batch."""
    if "length" in columns:
        units = {"input_ids": "tokens", "target_latents": "frames"}
        unit = next((unit for column, unit in units.items() if column in columns), "samples")
        return unit, lambda batch: batch["length"].to_numpy().astype(np.int64)
    if "duration" in columns:
        return "seconds", lambda batch: batch["duration"].fill_null(0).to_numpy().astype(np.float64)
    if "seq" in columns:
        return "bases", lambda batch: pc.binary_length(batch["seq"]).to_numpy().astype(np.int64)
    return "characters", _characters


def _characters(batch: pa.RecordBatch) -> np.ndarray:
    if "messages" not in batch.column_names:  # a user's own kind
        rows = batch.drop_columns(["id", "source", "split"]).to_pylist()
        return np.array([sum(len(cell) for cell in row.values() if isinstance(cell, str)) for row in rows])
    rows = batch["messages"].to_pylist()
    return np.array([sum(len(part["text"] or "") for turn in row for part in turn["content"]) for row in rows])
