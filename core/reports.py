"""What a build kept and what it left out.

The report travels as one line of JSON in `dataset.info.description`, which survives shuffling, mapping and saving.
That line lists the first skips only; the rest are in a file in the build's cache folder.
"""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import datasets

from polycorpus.credentials import without_credentials
from polycorpus.errors import CorpusError, CorpusWarning

REPORT_VERSION = 2  # version 1 had neither `unused` nor `doubts`
INLINE_SKIPS = 1000
FILTERED = "filtered"  # in the metadata of a report that leaves out names
_SHOWN_UNUSED = 5
_PREFIX = "polycorpus report: "


class Description(str):
    """Knows its cache folder, to which an in-memory dataset has no other lead. Saved, it is plain text."""

    folders: tuple[Path, ...] = ()  # a mix has several
    whole: str = ""  # with the names, where rows were filtered out


def whole_description(description: str) -> str:
    return description.whole if isinstance(description, Description) and description.whole else str(description)


@dataclass(frozen=True, slots=True)
class Skip:
    """Something left out. `fault` is False where an option asked for it: such a skip never raises."""

    source: str
    reason: str
    detail: str = ""
    fault: bool = True
    _passing: bool = field(default=False, compare=False, repr=False)  # the next load tries the record anew

    def __post_init__(self) -> None:
        if "://" in self.source or "://" in self.detail:
            object.__setattr__(self, "source", without_credentials(self.source))
            object.__setattr__(self, "detail", without_credentials(self.detail))

    def __str__(self) -> str:
        return ": ".join(part for part in (self.source, self.reason, self.detail) if part)


def stored_fields(skip: Skip) -> list[Any]:
    return [skip.source, skip.reason, skip.detail, skip.fault]


@dataclass(frozen=True, slots=True)
class Doubt(Skip):
    """A remark that cannot change a row. Nothing is left out, but each load warns once for each reason."""

    fault: bool = False


@dataclass(frozen=True, slots=True)
class Question(Doubt):
    """Two readings are plausible and give different rows, so the load stops. `detail` names the option that answers."""

    columns: tuple[str, ...] = ()  # unread ones: naming them all in `keep_columns` says that this is meant
    role: str = ""  # naming its column in `columns=` answers the question


@dataclass(frozen=True, slots=True)
class Invalid(Skip):
    """A record that was read, but would give a wrong row. If most records are invalid, the load stops."""


@dataclass(frozen=True)
class Report:
    """One build, all splits together."""

    kind: str
    format_version: int
    splits: dict[str, int]
    reasons: dict[str, int]
    options: dict[str, Any]
    metadata: dict[str, Any]
    _skips_file: str = field(repr=False)
    skipped: list[Skip] = field(repr=False)
    unused: dict[str, str] = field(default_factory=dict, repr=False)  # the columns and files that nothing read
    doubts: list[str] = field(default_factory=list)

    @property
    def kept(self) -> int:
        return sum(self.splits.values())

    def __str__(self) -> str:
        lines = [f"{self.kept} rows kept, {sum(self.reasons.values())} skipped"]
        for reason, count in Counter(self.reasons).most_common():
            example = next((f" (such as {skip.source})" for skip in self.skipped if skip.reason == reason), "")
            lines.append(f"  {count} x {reason}{example}")
        if self.unused:
            names = ", ".join(list(self.unused)[:_SHOWN_UNUSED])
            if len(self.unused) > _SHOWN_UNUSED:
                names += f" and {len(self.unused) - _SHOWN_UNUSED} more"
            lines.append(f"  not read: {names}")
        return "\n".join([*lines, *(f"  {line}" for line in mix_lines(self.metadata.get("mix")))])


def mix_lines(mixed: Mapping[str, Any] | None) -> list[str]:
    """Return how often each corpus is repeated, from the `metadata["mix"]` of a report."""
    if not mixed:
        return []
    return [
        f"{name}: {each['rows']:,} train rows x {each['repeats']:g}, {each['share']:.1%} of the {mixed['by']}"
        for name, each in mixed["corpora"].items()
    ]


def describe(summary: Report) -> str:
    """Return the line for `info.description`."""
    skipped = [stored_fields(skip) for skip in summary.skipped[:INLINE_SKIPS]]
    stored = {name.lstrip("_"): value for name, value in vars(summary).items()}
    return _PREFIX + json.dumps({"version": REPORT_VERSION, **stored, "skipped": skipped})


def parse_description(description: str) -> list[Report]:
    """Return the reports in a description (`concatenate_datasets` joins several), each with its first skips."""
    reports: list[Report] = []
    for line in description.split("\n"):
        if line.startswith(_PREFIX):
            stored = json.loads(line.removeprefix(_PREFIX))
            if stored.pop("version") > REPORT_VERSION:
                raise CorpusError("This dataset was built by a newer polycorpus: upgrade to read its report.")
            stored["_skips_file"] = stored.pop("skips_file")
            _add_report(reports, Report(**{**stored, "skipped": [Skip(*fields) for fields in stored["skipped"]]}))
    return reports


def _add_report(reports: list[Report], new: Report) -> None:
    """Add a report. Selections from one build each name their own speakers, and still count as one."""
    for number, old in enumerate(reports):
        is_same = all(getattr(old, name) == getattr(new, name) for name in ("kind", "splits", "reasons", "_skips_file"))
        if is_same and (FILTERED in old.metadata or FILTERED in new.metadata):
            reports[number] = fuller = new if FILTERED in old.metadata else old
            if "speakers" in fuller.metadata:
                fuller.metadata["speakers"] = old.metadata.get("speakers", {}) | new.metadata.get("speakers", {})
            return
    reports.append(new)


def report(dataset: Any) -> Report:
    """Return what the build of `dataset` kept (`.kept`, `.splits`) and left out (`.skipped`, `.reasons`).

    Args:
        dataset: Any split, selection or saved copy of it: the report describes the whole build.
    """
    parts = list(dataset.values()) if isinstance(dataset, Mapping) else [dataset]
    if any(isinstance(part, datasets.IterableDataset) for part in parts):
        raise CorpusError("A stream has no report: it logs each skip as it goes, to the 'polycorpus' logger.")
    descriptions = [part.info.description for part in parts if isinstance(part, datasets.Dataset)]
    reports = parse_description("\n".join(set(map(whole_description, descriptions))))
    if len(reports) != 1:
        raise CorpusError(
            f"This dataset comes from {len(reports)} polycorpus builds, not one. "
            'Pass what load_dataset("./builders/<name>", ...) returned.'
        )
    summary = reports[0]
    total = sum(summary.reasons.values())
    if total > len(summary.skipped):
        folders = {Path(file["filename"]).parent for part in parts for file in part.cache_files}
        folders |= {folder for each in descriptions if isinstance(each, Description) for folder in each.folders}
        paths = (folder / summary._skips_file for folder in folders)
        found = next(filter(Path.exists, paths), None)
        if found:
            with found.open(encoding="utf-8") as lines:
                summary.skipped[:] = [Skip(*json.loads(line)) for line in lines]
        else:
            warnings.warn(
                f"Only the first {len(summary.skipped)} of {total} skips were saved with this dataset; `.reasons` "
                "counts them all. Load it through its builder again for the whole list.",
                CorpusWarning,
                stacklevel=2,
            )
    return summary
