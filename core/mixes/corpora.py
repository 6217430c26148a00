"""The corpora that `mix` is given, and whether they belong together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Self

from datasets import ClassLabel, Dataset, Features, IterableDataset

from polycorpus.errors import OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.filtered import whole_reports
from polycorpus.packing import LENGTHS_COLUMN
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor
from polycorpus.reports import Report
from polycorpus.rows.classes import class_names

CORPUS_COLUMN = "corpus"
_OPTIONAL = {"language", "starts", "durations"}  # speech has them only where the corpus does


@dataclass
class MixedCorpus:
    """One corpus of a mix."""

    name: str
    splits: dict[str, Dataset | IterableDataset]
    columns: list[str]
    features: Features | None  # a stream that was mapped has none
    stamps: set[str | None]  # the `encoding` of its rows; None for plain rows
    kind: str | None  # rows that went through Parquet no longer say
    report: Report | None

    @classmethod
    def of(cls, name: str, data: Any) -> Self:
        """Describe what `load_dataset` returned, and refuse rows that cannot be mixed."""
        splits = {str(split): rows for split, rows in data.items()} if isinstance(data, Mapping) else {"train": data}
        if not splits or not all(isinstance(rows, Dataset | IterableDataset) for rows in splits.values()):
            raise OptionError(f"mix takes what load_dataset returns, but {name} is a {type(data).__name__}.")
        if any(getattr(rows, "_distributed", None) for rows in splits.values()):
            raise OptionError(f"{name} is shared out among ranks already. Mix first, and then split_dataset_by_node.")
        first_split = next(iter(splits.values()))
        first_row: Row = next(iter(first_split.with_format(None)), {})
        columns = list(first_split.column_names or first_row)
        _check_columns(name, columns)
        if not isinstance(data, Mapping) and is_held_out(first_row.get("split")):
            splits = {first_row["split"]: data}

        stamps = {first_row.get(STAMP_COLUMN)} if first_row else set()
        for rows in splits.values():
            if isinstance(rows, Dataset) and STAMP_COLUMN in rows.column_names and len(rows):
                stamps.update(rows.select_columns(STAMP_COLUMN).with_format("arrow")[:][0].unique().to_pylist())
        reports = whole_reports([first_split])
        report = reports[0] if len(reports) == 1 else None
        kind = report.kind if report else _kind_by_name(first_split)
        return cls(name, splits, columns, first_split.features, stamps, kind, report)

    @property
    def has_classes(self) -> bool:
        """Whether each row's `label` is one named class."""
        return isinstance((self.features or {}).get("label"), ClassLabel)


def check_corpora(corpora: Sequence[MixedCorpus], processor: RowProcessor | None) -> None:
    """Refuse corpora that do not belong together."""
    pairs = [*combinations(corpora, 2), *zip(corpora, corpora, strict=True)]  # one may hold rows of two processors
    for one, other in pairs:
        problem = _difference(one, other, processor)
        if problem:
            raise OptionError(f"Cannot mix {one.name} and {other.name}: {problem}")


def earlier_stamps(processor: RowProcessor | None) -> list[str]:
    """Return the stamps of the rows that a processor made before its vocabulary grew. Those rows still fit it."""
    return getattr(processor, "earlier_stamps", list)()


def _check_columns(name: str, columns: list[str]) -> None:
    if LENGTHS_COLUMN in columns:
        raise OptionError(f"The rows of {name} are packed. Mix first, and then pack.")
    if CORPUS_COLUMN in columns:
        raise OptionError(f"{name} has a `{CORPUS_COLUMN}` column already. Mix in one call, or rename the column.")
    if "id" not in columns:
        raise OptionError(f'The rows of {name} have no `id`. Read them with load_dataset("./builders/<kind>").')


def _kind_by_name(rows: Dataset | IterableDataset) -> str | None:
    name = rows.info.dataset_name or ""
    return name.removeprefix("polycorpus_") if name.startswith("polycorpus_") else None


def _difference(one: MixedCorpus, other: MixedCorpus, processor: RowProcessor | None) -> str | None:
    """Return why two corpora cannot be mixed, or None if they can."""
    if one.kind and other.kind and one.kind != other.kind:
        return f"one is {one.kind} and the other {other.kind}."
    stamps = one.stamps | other.stamps
    if len(stamps) > 1 and not (processor and stamps <= {processor.stamp(), *earlier_stamps(processor)}):
        made = " and ".join(sorted(stamp or "none" for stamp in stamps))
        return (
            f"their rows come from different processors ({made}). Load them all with the same one, and give it to mix "
            "as processor=."
        )
    unshared = ({*one.columns} ^ {*other.columns}) - _OPTIONAL
    if unshared and not (one.kind and other.kind):
        return f"only one has the columns {', '.join(sorted(unshared))}. They must be of one kind."

    reconciled = {"speakers"}
    ours, theirs = class_names(one), class_names(other)
    if one.has_classes and other.has_classes:
        reconciled.add("labels")
    elif ours and theirs and ours != theirs:
        return f"their labels stand for {ours} in one and {theirs} in the other. Give both the same label columns."
    if one.report and other.report:
        for name, fact in one.report.metadata.items():
            found = other.report.metadata.get(name, fact)
            if name not in reconciled and found != fact:
                return f"their {name} differ ({fact} and {found}), so the same number would mean two things."
    return None
