"""Whether corpora can be mixed, and what changes in their rows: the id, and who speaks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
from datasets import Dataset, Features, IterableDataset, Value

from polycorpus.errors import CorpusError, OptionError
from polycorpus.evaluation import is_held_out
from polycorpus.filtered import whole_reports
from polycorpus.packing import LENGTHS_COLUMN
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor
from polycorpus.reports import Report
from polycorpus.rows.cells import cell_value
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits, with_new_digests
from polycorpus.rows.classes import class_names
from polycorpus.rows.speech import speaker_number

CORPUS_COLUMN = "corpus"
_OPTIONAL = {"language", "starts", "durations"}  # speech has them only where the corpus does
_VOICED, _VOICELESS = ("CSMProcessor", "CodecLMProcessor"), ("ASRProcessor",)
_OR_SHARED = "If the corpora number their speakers alike already, give shared_speakers=True."
_MIX_FIRST = "Mix the plain rows, and then call polycorpus.process(mixed, processor)."


@dataclass
class Corpus:
    name: str
    splits: dict[str, Any]
    columns: list[str]
    features: Features | None  # a stream that was mapped has none
    stamps: set[str | None]
    kind: str | None  # rows that went through Parquet no longer say
    report: Report | None

    @classmethod
    def of(cls, name: str, data: Any) -> Self:
        splits = {str(split): rows for split, rows in data.items()} if isinstance(data, Mapping) else {"train": data}
        if not splits or not all(isinstance(rows, Dataset | IterableDataset) for rows in splits.values()):
            raise OptionError(f"mix takes what load_dataset returns, but {name} is a {type(data).__name__}.")
        if any(getattr(rows, "_distributed", None) for rows in splits.values()):
            raise OptionError(f"{name} is shared out among ranks already. Mix first, and then split_dataset_by_node.")
        some = next(iter(splits.values()))
        first: Row = next(iter(some.with_format(None)), {})
        columns = list(some.column_names or first)
        if not isinstance(data, Mapping) and is_held_out(first.get("split")):
            splits = {first["split"]: data}
        if LENGTHS_COLUMN in columns:
            raise OptionError(f"The rows of {name} are packed. Mix first, and then pack.")
        if CORPUS_COLUMN in columns:
            raise OptionError(f"{name} has a `{CORPUS_COLUMN}` column already. Mix in one call, or rename the column.")
        if "id" not in columns:
            raise OptionError(f'The rows of {name} have no `id`. Read them with load_dataset("./builders/<kind>").')
        stamps = {first.get(STAMP_COLUMN)} if first else set()
        for rows in splits.values():
            if isinstance(rows, Dataset) and STAMP_COLUMN in rows.column_names and len(rows):
                stamps.update(rows.select_columns(STAMP_COLUMN).with_format("arrow")[:][0].unique().to_pylist())
        reports, built_by = whole_reports([some]), some.info.dataset_name or ""
        report = reports[0] if len(reports) == 1 else None
        kind = built_by.removeprefix("polycorpus_") if built_by.startswith("polycorpus_") else None
        return cls(name, splits, columns, some.features, stamps, report.kind if report else kind, report)


def shared_features(parts: Sequence[Corpus]) -> Any:
    """Those of the mix, or None if a stream has none. Corpora that do not belong together are refused."""
    for place, part in enumerate(parts):
        for other in parts[: place + 1]:
            if problem := _difference(other, part):
                raise OptionError(f"Cannot mix {other.name} and {part.name}: {problem}")
    if any(part.features is None for part in parts):
        return None
    features = {name: feature for part in parts for name, feature in (part.features or {}).items()}
    return Features(features | {"id": Value("string"), CORPUS_COLUMN: Value("string")})


def _difference(one: Corpus, other: Corpus) -> str | None:
    if one.kind and other.kind and one.kind != other.kind:
        return f"one is {one.kind} and the other {other.kind}."
    if len(stamps := one.stamps | other.stamps) > 1:
        made = " and ".join(sorted(stamp or "none" for stamp in stamps))
        return f"their rows come from different processors ({made}). Load them all with the same one."
    if not (one.kind and other.kind) and (apart := ({*one.columns} ^ {*other.columns}) - _OPTIONAL):
        return f"only one has the columns {', '.join(sorted(apart))}. They must be of one kind."
    ours, theirs = one.features or {}, other.features or {}
    names = class_names(one), class_names(other)
    if all(names) and names[0] != names[1]:
        return f"their labels stand for {names[0]} in one and {names[1]} in the other. Give both the same label_values."
    if unlike := [name for name in ours if ours[name] != theirs.get(name, ours[name])]:
        return f"`{unlike[0]}` is {ours[unlike[0]]} in one and {theirs[unlike[0]]} in the other. Cast or remove it."
    if one.report and other.report:
        for name, fact in one.report.metadata.items():
            if name != "speakers" and (found := other.report.metadata.get(name, fact)) != fact:
                return f"their {name} differ ({fact} and {found}), so the same number would mean two things."
    return None


def mixed_id(corpus: str, copy: int | str, own: Any) -> str:
    """No corpus's name holds "@" or "/", so these are unique if the corpus's own are.

    >>> mixed_id("books", 0, "a.wav"), mixed_id("books", 2, "a.wav")
    ('books/a.wav', 'books@2/a.wav')
    """
    return f"{corpus}@{copy}/{own}" if copy else f"{corpus}/{own}"


def own_id(row: Mapping[str, Any]) -> str:
    """The id that a held-out row, which is never a repeat, had before any mix.

    >>> own_id({"id": "books/a.wav", "corpus": "books"}), own_id({"id": "books/a.wav"})
    ('a.wav', 'books/a.wav')
    """
    id, corpus = str(row.get("id")), row.get(CORPUS_COLUMN)
    return id.removeprefix(f"{corpus}/") if isinstance(corpus, str) else id


@dataclass
class Relabelling:
    """Gives each corpus's voices numbers of their own, by a rule that needs no pass over the rows."""

    corpora: list[str]
    columns: list[str]  # of the mix
    has_voices: bool = False
    processor: RowProcessor | None = None
    retag: Callable[[Any, Row, Row], Row] | None = None

    @classmethod
    def of(cls, parts: Sequence[Corpus], processor: RowProcessor | None, shared_speakers: bool) -> Self:
        names = [part.name for part in parts]
        columns = list(dict.fromkeys(name for part in parts for name in part.columns))
        stamp = next((stamp for part in parts for stamp in part.stamps), None) or ""
        if processor is not None and not isinstance(processor, RowProcessor):
            raise OptionError(f"mix takes a polycorpus processor, not a {type(processor).__name__}.")
        made_by = stamp.partition("/")[0]
        is_speech = any(part.kind == "speech" for part in parts) or made_by in _VOICED
        if shared_speakers or len(parts) == 1 or not (is_speech or {"speakers", "audios"} & {*columns}):
            return cls(names, columns)
        if lacking := [part.name for part in parts if not {"messages", "speakers"} <= {*part.columns}]:
            raise OptionError(f"{lacking[0]} needs `messages` and `speakers` to keep its voices apart. {_OR_SHARED}")
        if not stamp or made_by in _VOICELESS:
            return cls(names, columns, True)
        if made_by not in _VOICED:
            raise OptionError(f"mix cannot renumber the speakers in rows of a {made_by}. {_MIX_FIRST} {_OR_SHARED}")
        if processor is None:
            raise OptionError(
                "The speakers' numbers are in these rows' tokens, and two voices would share one. Give mix "
                f"processor=, which writes new ones without running the codec. {_OR_SHARED}"
            )
        if processor.stamp() != stamp:
            raise OptionError(f"The rows were made by another processor ({stamp}) than mix's ({processor.stamp()}).")
        return cls(names, columns, True, processor, type(processor)._retagged)  # type: ignore[attr-defined]

    def key(self) -> Any:
        return self.corpora, self.has_voices, self.processor and self.processor.fingerprint()

    def number(self, corpus: str, own: int) -> int:
        return own * len(self.corpora) + self.corpora.index(corpus) if self.has_voices else own

    def name(self, corpus: str, own: str | None) -> str | None:
        return "/".join(filter(None, (corpus, own))) if self.has_voices else own

    def of_row(self, row: Row, corpus: str) -> Row:
        """The cells that change."""
        if not self.has_voices:
            return {}
        numbers = [speaker_number(message["role"]) for message in row["messages"]]
        if None in numbers:
            raise CorpusError(f"Row {row['id']!r} of {corpus} has a role that is not like speaker_0.")
        roles = [f"speaker_{self.number(corpus, number or 0)}" for number in numbers]
        changed: Row = {
            "messages": [message | {"role": role} for message, role in zip(row["messages"], roles, strict=True)],
            "speakers": [self.name(corpus, own) for own in row["speakers"]],
        }
        watched = (*changed, CHECKSUMS_COLUMN, *(self.processor.features() if self.processor else ()))
        if edited := Edits.of({name: row[name] for name in watched if name in row}).edited:
            raise CorpusError(f"Row {row['id']!r} of {corpus} had its `{edited[0]}` edited. {_MIX_FIRST}")
        if self.retag:
            changed |= self.retag(self.processor, row, changed)
        if CHECKSUMS_COLUMN in row:
            changed[CHECKSUMS_COLUMN] = row[CHECKSUMS_COLUMN] and with_new_digests(row[CHECKSUMS_COLUMN], changed)
        return changed

    def of_table(self, table: pa.Table, corpora: Sequence[str]) -> dict[str, list[Any]]:
        """The columns that change."""
        if not self.has_voices:
            return {}
        present = [name for name in ("id", "messages", "speakers", CHECKSUMS_COLUMN) if name in table.column_names]
        rows = table.select(present).to_pylist()
        for name in {*table.column_names} & {*(self.processor.features() if self.processor else ())}:
            for row, cell in zip(rows, table[name], strict=True):
                row[name] = cell_value(cell)
        changed = list(map(self.of_row, rows, corpora))
        return {name: [each[name] for each in changed] for name in changed[0]}
