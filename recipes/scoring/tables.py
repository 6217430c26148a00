"""Figures as text, for the terminal and for the page."""

import math
from typing import NamedTuple

from polycorpus.recipes.metrics.base import Metric


class Table(NamedTuple):
    header: list[str]
    lines: list[list[str]]


def format_value(value: float, metric: Metric, sign: str = "") -> str:
    """Return a metric's value as its field writes it. `sign` is "+" to show the sign of a gain too."""
    if math.isnan(value):
        return "-"
    if metric.is_share:
        return f"{value:{sign}.1%}"
    return f"{value:{sign}.1f}" if abs(value) >= 10 else f"{value:{sign}.3f}"


def as_text(table: Table, most: int | None = None) -> str:
    """Return a table in aligned columns, with at most so many lines below its header."""
    shown = [table.header, *table.lines[:most]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in shown]
    hidden = len(table.lines) + 1 - len(shown)
    if hidden:
        lines.append(f"and {hidden:,} more, which the page and the JSON have")
    return "\n".join(lines)
