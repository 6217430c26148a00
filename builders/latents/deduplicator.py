"""Telling the same song's latents under two names, whatever its caption."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polycorpus.builders.corpus.records import Record
from polycorpus.builders.engine.near.sketches import PlainRows, Sketch, as_dicts, content_hash


def latent_sketches(record: Record, rows: PlainRows) -> Iterator[Sketch]:
    for row in as_dicts(rows):
        yield Sketch(record.source, content=latents_hash(row.get("target_latents")))


def latents_hash(cell: Any) -> int:
    """Return a hash of a stored tensor, or 0 for any other cell."""
    if not isinstance(cell, Mapping) or cell.get("data") is None:
        return 0
    data = cell["data"]
    return content_hash(data if isinstance(data, bytes) else np.ascontiguousarray(data, np.uint8))
