"""What `build` and `push` print: the size of each split, the lengths of the rows, and what was not read."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polycorpus.filtered import whole_reports
from polycorpus.preview.speakers import hours_by_speaker
from polycorpus.reports import mix_lines

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
_LATENT_FRAMES_A_SECOND = 25
_LISTED = 10


def summarise(data: Any) -> dict[str, Any]:
    """JSON about a builder's `DatasetDict`. It reads only the small columns, but for plain text."""
    first = next(iter(data.values()))
    (built,) = whole_reports([first])
    unit, measure = _measure(first.column_names)
    lengths, splits = [], {}
    for name, split in data.items():
        lengths.append(np.concatenate([measure(batch) for batch in split.data.to_batches() if len(batch)]))
        sizes: dict[str, float] = {"rows": len(split)}
        splits[str(name)] = sizes
        if "duration" in split.column_names:
            sizes["hours"] = (pc.sum(split.data.column("duration")).as_py() or 0) / 3600
        elif "target_latents" in split.column_names:
            sizes["hours"] = lengths[-1].sum().item() / _LATENT_FRAMES_A_SECOND / 3600
        if unit not in ("seconds", "samples"):
            sizes[unit] = lengths[-1].sum().item()
    percentiles = np.percentile(np.concatenate(lengths), list(_PERCENTILES.values()), method="inverted_cdf")
    examples = {skip.reason: skip.source for skip in reversed(built.skipped)}
    return {
        "kind": built.kind,
        **{key: sum(each[key] for each in splits.values()) for key in sizes},
        "splits": splits,
        "length": {"unit": unit, **dict(zip(_PERCENTILES, np.round(percentiles, 3).tolist(), strict=True))},
        "skipped": sum(built.reasons.values()),
        "skips": built.reasons,
        "skip_examples": examples,
        "unused": built.unused,
        "doubts": built.doubts,
        **({"mix": built.metadata["mix"]} if "mix" in built.metadata else {}),
        **({"speakers": speakers} if (speakers := hours_by_speaker(data.values())) else {}),
    }


def print_summary(summary: dict[str, Any], last_line: str | None, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    splits = summary["splits"] | ({"all": summary} if len(summary["splits"]) > 1 else {})
    keys = list(next(iter(splits.values())))
    table = [["split", *keys], *([name, *(_number(sizes[key]) for key in keys)] for name, sizes in splits.items())]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table]
    length = summary["length"]
    lines += ["", f"length in {length['unit']}: " + ", ".join(f"{key} {_number(length[key])}" for key in _PERCENTILES)]
    if mixed := mix_lines(summary.get("mix")):
        lines += ["mixed:", *(f"  {line}" for line in mixed)]
    if speakers := summary.get("speakers"):
        lines += [f"hours by speaker{'' if speakers['exact'] else ', about'}:"]
        lines += _first([f"{_number(hours)}  {_shown(name)}" for name, hours in speakers["hours"].items()])
    lines += [f"skipped: {summary['skipped']:,}"]
    for reason, count in summary["skips"].items():
        example = summary["skip_examples"].get(reason)
        lines += [f"  {count:,} x {reason}" + (f" (such as {example!r})" if example else "")]
    if unused := summary["unused"]:
        lines += [f"not read: {len(unused):,}", *_first([_shown(f"{name} ({what})") for name, what in unused.items()])]
    if doubts := summary["doubts"]:
        lines += [f"in doubt: {len(doubts):,}", *(f"  {_shown(doubt)}" for doubt in doubts)]
    print("\n".join([*lines, "", last_line] if last_line else lines))


def _first(lines: list[str]) -> list[str]:
    more = [f"and {len(lines) - _LISTED:,} more: see --json"] if len(lines) > _LISTED else []
    return [f"  {line}" for line in [*lines[:_LISTED], *more]]


def _shown(text: str) -> str:
    """A name from the corpus must not steer the terminal."""
    return (text if text.isprintable() else repr(text)) or "(unnamed)"


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.2f}" if value >= 1 else f"{value:.3g}"


def _measure(columns: list[str]) -> tuple[str, Callable[[pa.RecordBatch], np.ndarray]]:
    """The unit of a row's length, and how to get the lengths."""
    if "length" in columns:
        unit = "tokens" if "input_ids" in columns else "frames" if "target_latents" in columns else "samples"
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
