"""DNA sequences to token ids."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from datasets import List, Value
from transformers import AutoTokenizer, BatchFeature, GenerationConfig, PreTrainedTokenizerBase

from polycorpus.digest import digest
from polycorpus.errors import CorpusError, OptionError
from polycorpus.processors.base import Checkpoint, CorpusProcessor
from polycorpus.processors.dna.tokens import Encoder, Tokens, bare_token, gpn_tokenizer
from polycorpus.processors.fingerprints import tokenizer_digest, vocabulary_digest
from polycorpus.processors.tokens import as_tokenizer_output
from polycorpus.protocol import Row, TableRows
from polycorpus.rows.dna import checked_letters

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json", "vocab.txt", "vocab.json")


class DNAProcessor(CorpusProcessor):
    """Tokenizes DNA, blind to letter case, and notes which tokens are soft-masked (lowercase).

    The default vocabulary is GPN's: `[PAD]=0 [MASK]=1 [UNK]=2 a=3 c=4 g=5 t=6`.

    Args:
        tokenizer: Any transformers tokenizer of single bases, k-mers or BPE.

    >>> DNAProcessor()("ACgtN")["input_ids"]
    [3, 4, 5, 6, 2]
    """

    kinds = ("dna", "variants", "regions")

    def __init__(self, tokenizer: PreTrainedTokenizerBase | None = None) -> None:
        super().__init__()
        if not isinstance(tokenizer, PreTrainedTokenizerBase | None):
            raise OptionError(
                f"DNAProcessor takes a transformers tokenizer or None, not a {type(tokenizer).__name__}. "
                "For a checkpoint's name, use DNAProcessor.from_pretrained."
            )
        if tokenizer is None:
            tokenizer = gpn_tokenizer()
        self.tokenizer = tokenizer
        self._encoder = Encoder(tokenizer)
        self.vocab_size: int = self._encoder.size
        self.mask_token_id: int | None = tokenizer.mask_token_id
        self.unk_token_id: int | None = tokenizer.unk_token_id
        self.bos_token_id: int | None = next(iter(self._encoder.prefix), tokenizer.bos_token_id)
        self.eos_token_id: int | None = next(reversed(self._encoder.suffix), tokenizer.eos_token_id)
        # Padding is masked by position, so any id will do.
        self.pad_token_id: int = (self.eos_token_id or 0) if tokenizer.pad_token_id is None else tokenizer.pad_token_id

    def __call__(self, sequences: str | Sequence[str], *, return_tensors: str | None = None) -> BatchFeature:
        """Return `input_ids`, `attention_mask` and `soft_masked`. Tensors are padded on the right; lists are not."""
        single = isinstance(sequences, str)
        tokens = self._tokens([sequences] if isinstance(sequences, str) else sequences)
        ids = tokens.split(tokens.ids)
        flags = {"soft_masked": tokens.split(tokens.soft_masked)}
        return as_tokenizer_output(ids, flags, self.pad_token_id, single=single, return_tensors=return_tensors)

    def prompt(self, bases: str = "") -> BatchFeature:
        """Return the start of a sequence, for a causal model's `generate(**prompt)`. It has no end token.

        Args:
            bases: What to continue. With k-mers, the first few are left out if that makes the last k-mer whole.
        """
        ids = np.array(self._encoder.prefix, np.int64)
        if bases:
            ids = self._tokens([bases[len(bases) % self._encoder.width :] or bases]).ids
            ids = ids[: len(ids) - len(self._encoder.suffix)]
        if not len(ids):
            raise OptionError("This tokenizer has no start token, so a prompt needs at least one base.")
        return as_tokenizer_output([ids], {}, self.pad_token_id, single=True, return_tensors="pt")

    def configure_generation(self, config: GenerationConfig) -> None:
        """Let `generate` write only bases, and stop at the tokenizer's end token if it has one."""
        config.bos_token_id = self.bos_token_id
        config.eos_token_id = self.eos_token_id
        config.pad_token_id = self.pad_token_id
        no_bases = set(range(self.vocab_size)) - {*self._encoder.base_ids.tolist(), *self._encoder.ending}
        spare = {number for number in config.suppress_tokens or () if number >= self.vocab_size}
        config.suppress_tokens = sorted(no_bases | spare) or None

    def decode(self, token_ids: Any) -> str:
        """Return the bases, in uppercase. An unknown or masked token is N, and other special tokens are left out."""
        ids = token_ids.tolist() if hasattr(token_ids, "tolist") else list(token_ids)
        spelling = dict.fromkeys(self.tokenizer.all_special_ids, "") | {self.unk_token_id: "N", self.mask_token_id: "N"}
        tokens = self.tokenizer.convert_ids_to_tokens(ids)
        return "".join(spelling.get(each, bare_token(token or "N")) for each, token in zip(ids, tokens, strict=True))

    def batch_decode(self, sequences: Any) -> list[str]:
        """Decode each sequence of a batch."""
        return [self.decode(token_ids) for token_ids in sequences]

    def _tokens(self, sequences: Sequence[str]) -> Tokens:
        if not len(sequences):
            raise OptionError("DNAProcessor takes a sequence, or a list of one or more.")
        return self._encoder.encode([checked_letters(sequence) for sequence in sequences])

    def features(self) -> dict[str, Any]:
        # Where a token is a base, `seq` itself tells the repeats and the unknown bases.
        flags = ("soft_masked", "unknown") if self._encoder.table is None else ()
        return {"input_ids": List(Value(self._encoder.dtype))} | {name: List(Value("bool")) for name in flags}

    def _stored(self, tokens: Tokens) -> dict[str, np.ndarray]:
        return dict(zip(DNAProcessor.features(self), tokens, strict=False))

    def encode_rows(self, rows: Sequence[Mapping[str, Any]]) -> Sequence[Row]:
        table = TableRows.table_of(rows)
        if table is None:
            tokens = self._tokens([row["seq"] for row in rows])
            columns = {name: tokens.split(values) for name, values in self._stored(tokens).items()}
            columns["length"] = tokens.lengths.tolist()
            return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
        # A builder's windows, which it has checked.
        tokens = self._encoder.encode(table["seq"].cast(pa.binary()).to_pylist())
        offsets = np.concatenate([[0], np.cumsum(tokens.lengths)]).astype(np.int32)
        arrays = {name: pa.ListArray.from_arrays(offsets, values) for name, values in self._stored(tokens).items()}
        return TableRows(pa.table({**arrays, "length": tokens.lengths.astype(np.int32)}))

    def identity(self) -> dict[str, str]:
        return {"vocabulary": digest(vocabulary_digest(self.tokenizer), self._encoder.prefix, self._encoder.suffix)}

    def cache_state(self) -> Any:
        return tokenizer_digest(self.tokenizer)

    def save_parts(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)

    @classmethod
    def load_saved(cls, checkpoint: Checkpoint, settings: dict[str, Any], **given: Any) -> Self:
        return cls.load_stock(checkpoint, **given)

    @classmethod
    def load_stock(cls, checkpoint: Checkpoint, **given: Any) -> Self:
        """Load a model's tokenizer. Without one, the default vocabulary serves a model that has just its size."""
        if "tokenizer" in given:
            return cls(**given)
        if any(map(checkpoint.file, _TOKENIZER_FILES)):
            return cls(**given, tokenizer=checkpoint.load(AutoTokenizer))
        config = _json_in(checkpoint, "config.json")
        if config is None:
            adapter = _json_in(checkpoint, "adapter_config.json") or {}
            base = adapter.get("base_model_name_or_path")
            if base:
                hub = {name: value for name, value in checkpoint.hub.items() if name != "revision"}
                return cls.from_pretrained(base, **hub, **given)
            raise CorpusError(f"{checkpoint.name} holds neither a tokenizer nor a model.")
        processor = cls(**given)
        size = config.get("vocab_size")
        if size != processor.vocab_size:
            raise NoTokenizer(
                f"{checkpoint.name} has no tokenizer, and its model's vocab_size is {size}, so the default vocabulary "
                f"of {processor.vocab_size} tokens does not fit it. Save the tokenizer that it was trained with into "
                "that folder, or pass it as DNAProcessor(tokenizer)."
            )
        return processor


class NoTokenizer(CorpusError):
    """A checkpoint does not say which vocabulary its model has."""


def _json_in(checkpoint: Checkpoint, name: str) -> dict[str, Any] | None:
    path = checkpoint.file(name)
    return None if path is None else json.loads(Path(path).read_text(encoding="utf-8"))
