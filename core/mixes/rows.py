"""What changes in a row as it enters a mix: its id, its speakers' numbers and its class's number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, cast

import pyarrow as pa
from datasets import Features, Value

from polycorpus.errors import CorpusError, OptionError
from polycorpus.mixes.columns import JoinedColumns
from polycorpus.mixes.corpora import CORPUS_COLUMN, MixedCorpus, earlier_stamps
from polycorpus.protocol import STAMP_COLUMN, Row, RowProcessor
from polycorpus.rows.cells import cell_value
from polycorpus.rows.checksums import CHECKSUMS_COLUMN, Edits, with_new_digests
from polycorpus.rows.speech import speaker_number

_SPEAKERS_IN_TOKENS = ("CSMProcessor", "CodecLMProcessor")
_NO_SPEAKERS_IN_TOKENS = ("ASRProcessor",)
_OR_SHARED = "If the corpora number their speakers alike already, give shared_speakers=True."
_MIX_FIRST = "Mix the plain rows, and then call polycorpus.process(mixed, processor)."


class SpeakerProcessor(RowProcessor, Protocol):
    """A processor that writes each speaker's number into the tokens."""

    def with_speakers(self, row: Row, renamed: Row) -> Row: ...


def mixed_id(corpus: str, copy: int | str, own: Any) -> str:
    """Return a row's id in a mix. No corpus's name holds "@" or "/", so it is unique if the row's own id is.

    >>> mixed_id("books", 0, "a.wav"), mixed_id("books", 2, "a.wav")
    ('books/a.wav', 'books@2/a.wav')
    """
    return f"{corpus}@{copy}/{own}" if copy else f"{corpus}/{own}"


def own_id(row: Mapping[str, Any]) -> str:
    """Return the id that a held-out row, which is never a repeat, had before any mix.

    >>> own_id({"id": "books/a.wav", "corpus": "books"}), own_id({"id": "books/a.wav"})
    ('a.wav', 'books/a.wav')
    """
    id, corpus = str(row.get("id")), row.get(CORPUS_COLUMN)
    return id.removeprefix(f"{corpus}/") if isinstance(corpus, str) else id


@dataclass
class Relabelling:
    """Makes each corpus's rows fit the mix, by rules that need no pass over the rows.

    Args:
        corpora: Their names, in order.
        columns: The names of all their columns.
        joined: The features of those columns, where they are known.
        features: Those of the mix, or None if a stream has none.
        has_voices: Whether each corpus's speakers get numbers of their own.
        processor: The one that writes those numbers into the tokens, if any has to.
        stamp: The `encoding` that all rows get, if some were made before the processor's vocabulary grew.
    """

    corpora: list[str]
    columns: list[str]
    joined: JoinedColumns
    features: Features | None
    has_voices: bool
    processor: SpeakerProcessor | None
    stamp: str | None

    @classmethod
    def of(cls, parts: Sequence[MixedCorpus], processor: RowProcessor | None, shared_speakers: bool) -> Self:
        columns = list(dict.fromkeys(name for part in parts for name in part.columns))
        joined = JoinedColumns.of({part.name: part.features for part in parts if part.features is not None})
        features = None
        if all(part.features is not None for part in parts):
            features = Features(joined.features | {"id": Value("string"), CORPUS_COLUMN: Value("string")})

        stamps = {stamp for part in parts for stamp in part.stamps if stamp}
        stamp = min(stamps, default="")
        is_speech = any(part.kind == "speech" for part in parts) or _processor_name(stamp) in _SPEAKERS_IN_TOKENS
        has_speakers = is_speech or bool({"speakers", "audios"} & set(columns))
        has_voices = has_speakers and len(parts) > 1 and not shared_speakers
        retagging = _speaker_processor(parts, stamp, processor) if has_voices else None

        has_grown = stamps.intersection(earlier_stamps(processor))
        new_stamp = processor.stamp() if processor and has_grown else None
        return cls([part.name for part in parts], columns, joined, features, has_voices, retagging, new_stamp)

    def key(self) -> list[Any]:
        """Return what decides the changes, for a cache key."""
        fingerprint = None if self.processor is None else self.processor.fingerprint()
        return [self.corpora, self.has_voices, fingerprint, self.stamp, repr(self.features)]

    def speaker_number(self, corpus: str, own: int) -> int:
        if not self.has_voices:
            return own
        return own * len(self.corpora) + self.corpora.index(corpus)

    def speaker_name(self, corpus: str, own: str | None) -> str | None:
        if not self.has_voices:
            return own
        return f"{corpus}/{own}" if own else corpus

    def of_row(self, row: Row, corpus: str) -> Row:
        """Return the cells of a row that change."""
        changed = self.joined.renumbered_cells(row, corpus) | self._rewritten(row, corpus)
        if self.stamp:
            changed[STAMP_COLUMN] = self.stamp
        return changed

    @property
    def changes_cells(self) -> bool:
        return bool(self.has_voices or self.stamp or self.joined.class_numbers or self.joined.listed)

    def columns_to_read(self) -> list[str]:
        """Return the columns that `of_table` needs. The others, such as the media, never change."""
        columns = ["id", CHECKSUMS_COLUMN, STAMP_COLUMN, *self._token_columns()]
        columns += [column for corpus in self.corpora for column in self.joined.changed_columns(corpus)]
        if self.has_voices:
            columns += ["messages", "speakers"]
        return columns

    def of_table(self, table: pa.Table, corpus: str) -> pa.Table:
        """Return `columns_to_read` for rows of one corpus, as `of_row` changes them. The ids are left out."""
        assert self.features is not None  # only streams lack them
        table = self.joined.renumber(table, corpus)
        changed = self._rewritten_columns(table, corpus)
        if self.stamp:
            changed[STAMP_COLUMN] = [self.stamp] * len(table)
        schema = self.features.arrow_schema
        columns = {name: table[name] for name in table.column_names if name != "id"}
        return pa.table(columns | {name: pa.array(cells, schema.field(name).type) for name, cells in changed.items()})

    def _rewritten(self, row: Row, corpus: str) -> Row:
        """Return the changed cells that mean what the old ones meant, and checksums that say so."""
        changed = self.joined.listed_cells(row, corpus)
        if self.has_voices:
            changed |= self._new_speakers(row, corpus)
        if not changed:
            return changed
        watched = (*changed, CHECKSUMS_COLUMN, *self._token_columns())
        edited = Edits.of({name: row[name] for name in watched if name in row}).edited
        if edited:
            raise CorpusError(f"Row {row['id']!r} of {corpus} had its `{edited[0]}` edited. {_MIX_FIRST}")
        if self.processor is not None:
            changed |= self.processor.with_speakers(row, changed)
        if CHECKSUMS_COLUMN in row:
            changed[CHECKSUMS_COLUMN] = row[CHECKSUMS_COLUMN] and with_new_digests(row[CHECKSUMS_COLUMN], changed)
        return changed

    def _rewritten_columns(self, table: pa.Table, corpus: str) -> dict[str, list[Any]]:
        needed = list(self.joined.listed.get(corpus, ()))
        if self.has_voices:
            needed += ["messages", "speakers"]
        if not needed:
            return {}
        present = [name for name in ("id", CHECKSUMS_COLUMN, *needed) if name in table.column_names]
        rows = table.select(present).to_pylist()
        for name in set(self._token_columns()).intersection(table.column_names):
            for row, cell in zip(rows, table[name], strict=True):
                row[name] = cell_value(cell)
        changed = [self._rewritten(row, corpus) for row in rows]
        return {name: [each[name] for each in changed] for name in changed[0]}

    def _new_speakers(self, row: Row, corpus: str) -> Row:
        messages = []
        for message in row["messages"]:
            number = speaker_number(message["role"])
            if number is None:
                raise CorpusError(f"Row {row['id']!r} of {corpus} has a role that is not like speaker_0.")
            messages.append(message | {"role": f"speaker_{self.speaker_number(corpus, number)}"})
        return {"messages": messages, "speakers": [self.speaker_name(corpus, own) for own in row["speakers"]]}

    def _token_columns(self) -> list[str]:
        return [] if self.processor is None else list(self.processor.features())


def _processor_name(stamp: str) -> str:
    return stamp.partition("/")[0]


def _speaker_processor(
    parts: Sequence[MixedCorpus], stamp: str, processor: RowProcessor | None
) -> SpeakerProcessor | None:
    """Return the processor that must write new speakers into the tokens, or None if the tokens hold no speaker."""
    for part in parts:
        if not {"messages", "speakers"} <= set(part.columns):
            raise OptionError(f"{part.name} needs `messages` and `speakers` to keep its voices apart. {_OR_SHARED}")
    made_by = _processor_name(stamp)
    if not stamp or made_by in _NO_SPEAKERS_IN_TOKENS:
        return None
    if made_by not in _SPEAKERS_IN_TOKENS:
        raise OptionError(f"mix cannot renumber the speakers in rows of a {made_by}. {_MIX_FIRST} {_OR_SHARED}")
    if processor is None:
        raise OptionError(
            "The speakers' numbers are in these rows' tokens, and two voices would share one. Give mix "
            f"processor=, which writes new ones without running the codec. {_OR_SHARED}"
        )
    if processor.stamp() != stamp:
        raise OptionError(f"The rows were made by another processor ({stamp}) than mix's ({processor.stamp()}).")
    return cast(SpeakerProcessor, processor)
