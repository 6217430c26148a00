"""The report of rows from which some were filtered out, which must not name whoever those rows were about.

The description that is saved or pushed with such rows keeps the counts, and the speakers who still have rows. The
whole report stays in memory and in the cache, for `report`.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from polycorpus.reports import FILTERED, Description, Report, describe, parse_description, whole_description

_NAMING_OPTIONS = ("where", "speakers", "exclude")
_WITHHELD = "(not shown)"


def is_filtered(dataset: Dataset) -> bool:
    return any(FILTERED in summary.metadata for summary in _parsed(str(dataset.info.description)))


def whole_reports(splits: Iterable[Dataset]) -> list[Report]:
    return parse_description("\n".join(dict.fromkeys(whole_description(split.info.description) for split in splits)))


def filtered_description(description: str, rows: Dataset) -> str:
    """Return the description for `rows`, which are some of those that `description` describes."""
    whole = whole_description(description)
    reports = _parsed(whole)
    if not reports:
        return description
    hidden = Description("\n".join(describe(_with_speakers_of(_anonymous(each), [rows])) for each in reports))
    hidden.whole = whole
    hidden.folders = description.folders if isinstance(description, Description) else ()
    return hidden


def derived_description(summary: Report, sources: Iterable[Dataset], rows: Dataset) -> str:
    """Return the description for `rows`, which were made from `sources` and have the report `summary`."""
    sources, description = list(sources), Description(describe(summary))
    earlier = [each.info.description for each in sources if isinstance(each.info.description, Description)]
    description.folders = tuple(dict.fromkeys(folder for each in earlier for folder in each.folders))
    return filtered_description(description, rows) if any(map(is_filtered, sources)) else description


def report_for_card(splits: list[Dataset]) -> Report | None:
    """Return what a card may say of these rows, or None unless they come from one build."""
    reports = whole_reports(splits)
    if len(reports) != 1:
        return None
    summary = _anonymous(reports[0]) if any(map(is_filtered, splits)) else reports[0]
    faults = [skip for skip in summary.skipped if skip.fault]  # the others are what an option filtered out
    summary = dataclasses.replace(summary, skipped=faults, options=_public_options(summary.options))
    return _with_speakers_of(summary, splits)


@lru_cache(maxsize=8)  # every `select` comes here
def _parsed(description: str) -> tuple[Report, ...]:
    return tuple(parse_description(description))


def _anonymous(summary: Report) -> Report:
    """Leave out whatever may hold a name. A file's name often does."""
    columns = {name: "a column" for name, what in summary.unused.items() if what.startswith("a column")}
    return dataclasses.replace(
        summary,
        options=_public_options(summary.options),
        metadata={**summary.metadata, FILTERED: True},
        skipped=[],
        unused=columns,
        doubts=[],
    )


def _public_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A mix has a dict of options for each corpus."""
    public = dict(options)
    for name, value in options.items():
        if isinstance(value, Mapping) and "on_error" in value:
            public[name] = _public_options(value)
        elif name == "where" and isinstance(value, Mapping):
            public[name] = dict.fromkeys(value, _WITHHELD)
        elif name in _NAMING_OPTIONS and isinstance(value, Mapping | list):
            public[name] = _WITHHELD
    return public


def _with_speakers_of(summary: Report, splits: Iterable[Dataset]) -> Report:
    if not summary.metadata.get("speakers"):
        return summary
    present = {name.casefold() for split in splits for name in _speakers_in(split)}
    present |= {name.rpartition("/")[2] for name in present}  # `speakers=` may give Ann for talk/Ann
    speakers = {name: number for name, number in summary.metadata["speakers"].items() if name.casefold() in present}
    return dataclasses.replace(summary, metadata={**summary.metadata, "speakers": speakers})


def _speakers_in(dataset: Dataset) -> list[str]:
    if "speakers" not in dataset.column_names:
        return []
    names = dataset.data.column("speakers")
    if dataset._indices is not None:
        names = names.take(dataset._indices.column(0))
    while pa.types.is_list(names.type) or pa.types.is_large_list(names.type):
        names = pc.list_flatten(names)
    return names.unique().drop_null().to_pylist() if pa.types.is_string(names.type) else []
