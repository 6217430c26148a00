"""What the collators of DNA windows and of variants share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from polycorpus.collators.base import Row
from polycorpus.collators.sequences import SequenceCollator
from polycorpus.errors import CorpusError, OptionError
from polycorpus.families.dna import NucleotideOptions
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.processors.dna.tokens import Tokens
from polycorpus.rows.dna import checked_letters

_COLUMNS = ("input_ids", "soft_masked", "unknown")


@dataclass(eq=False)
class NucleotideCollator(NucleotideOptions, SequenceCollator):
    processor: DNAProcessor

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective in ("mlm", "dlm") and self.processor.mask_token_id is None:
            raise OptionError(f'objective="{self.objective}" needs a tokenizer with a mask token.')
        if self.objective != "clm" and self.padding_free:
            raise OptionError('padding_free is for causal models: it needs objective="clm".')
        self._encoder = self.processor._encoder
        self._framing = len(self._encoder.prefix) + len(self._encoder.suffix)
        if self.max_length is not None and self.max_length <= self._framing:
            raise OptionError(f"max_length={self.max_length} leaves no room beside {self._framing} special tokens.")

    def check_row(self, row: Row) -> None:
        super().check_row(row)
        checked_letters(row["seq"])  # it is tokenized again, and another program may have made the row

    def _encode(self, strands: Sequence[bytes], rows: Sequence[Row]) -> Tokens:
        """Tokenize the strands. Their `rows` may hold the tokens already, and a processor's subclass may read them."""
        customised = self.processor.is_customised()
        if self._encoder.table is not None and not customised:
            return self._encoder.encode(strands)  # one lookup costs less than joining the cached rows
        k = self._encoder.multiple
        if k > 1 and not customised and any(len(strand) % k for strand in strands):
            self.warn_once(
                f"This tokenizer has only {k}-mers, so the bases after a row's last whole one are left out. "
                f"A window_size that is a multiple of {k} keeps them all."
            )
            strands = [strand[: len(strand) - len(strand) % k] or strand for strand in strands]
        to_encode = {
            index: {name: cell for name, cell in row.items() if name not in _COLUMNS} | {"seq": strand.decode()}
            for index, (strand, row) in enumerate(zip(strands, rows, strict=True))
            if customised or strand != row["seq"].encode() or any(row.get(name) is None for name in _COLUMNS)
        }
        fresh = iter(self.processor.encode_rows(list(to_encode.values())) if to_encode else ())
        encoded = (next(fresh) if index in to_encode else row for index, row in enumerate(rows))
        ids, soft_masked, unknown = zip(*map(self._columns, strands, encoded), strict=True)
        lengths = np.array(list(map(len, ids)))
        return Tokens(np.concatenate(ids), np.concatenate(soft_masked), np.concatenate(unknown), lengths)

    def _columns(self, strand: bytes, encoded: Row | list[Row]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one row's ids and flags. The flags that a subclass does not give come from the letters and the ids."""
        prefix = self._encoder.prefix
        suffix = self._encoder.suffix
        name = type(self.processor).__name__
        row, *more = encoded if isinstance(encoded, list) else [encoded]
        ids = np.asarray(row["input_ids"])
        if more or [*ids[: len(prefix)], *ids[len(ids) - len(suffix) :]] != prefix + suffix:
            raise CorpusError(f"{name} must give one row for each, between the tokenizer's special tokens.")
        by_letter = np.frombuffer(bytes(len(prefix)) + strand + bytes(len(suffix)), np.uint8) >= ord("a")
        lowercase = np.asarray(row.get("soft_masked", by_letter), bool)
        if len(lowercase) != len(ids):
            self.warn_once(f"{name} gives no `soft_masked` flag for each token, so none counts as a repeat.")
            lowercase = np.zeros(len(ids), bool)
        unknown = np.asarray(row.get("unknown", ()), bool)
        if len(unknown) != len(ids):
            unknown = (ids == self.processor.unk_token_id) & ~np.isin(ids, prefix + suffix)
        return ids, lowercase, unknown
