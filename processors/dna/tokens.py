"""DNA to tokens: by a lookup table where a token is a base, and by the tokenizer's offsets where it is more."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import chain, pairwise, product
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from polycorpus.errors import BadRecord, OptionError
from polycorpus.rows.dna import BASES, LETTERS

_WORD_MARKS = "#▁Ġ"  # of WordPiece, SentencePiece and byte-level BPE
_PROBE = "".join(map("".join, product(BASES, repeat=5))) + "".join(base * 32 for base in BASES)
_WHOLE = 840  # bases: whole k-mers for any k up to 8
_UPPERCASE_BITS = 0b1101_1111
_RNA_AS_DNA = bytes.maketrans(b"Uu", b"Tt")


class Tokens(NamedTuple):
    """The tokens of several sequences, end to end."""

    ids: np.ndarray
    soft_masked: np.ndarray  # covers a lowercase letter
    unknown: np.ndarray  # covers a letter other than A, C, G and T
    lengths: np.ndarray  # of each sequence

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut `values`, which has an entry for each token, into one array for each sequence."""
        return [values[first:last] for first, last in pairwise([0, *np.cumsum(self.lengths).tolist()])]

    def only(self, kept: np.ndarray) -> "Tokens":
        """Return the tokens that the mask `kept` marks."""
        lengths = np.add.reduceat(kept.astype(np.int64), np.cumsum(self.lengths) - self.lengths)
        return Tokens(self.ids[kept], self.soft_masked[kept], self.unknown[kept], lengths)

    def between(self, head: int, tail: int) -> np.ndarray:
        """Return a mask of the tokens that are neither among their sequence's first `head` nor its last `tail`."""
        from_end = np.repeat(np.cumsum(self.lengths), self.lengths) - np.arange(len(self.ids))
        return (from_end > tail) & (np.repeat(self.lengths, self.lengths) - from_end >= head)


def gpn_tokenizer() -> PreTrainedTokenizerBase:
    """Return a tokenizer with GPN's vocabulary."""
    vocabulary = {token: number for number, token in enumerate(["[PAD]", "[MASK]", "[UNK]", *BASES.lower()])}
    backend = Tokenizer(models.BPE(vocabulary, merges=[], unk_token="[UNK]"))
    backend.normalizer = normalizers.Lowercase()
    backend.decoder = decoders.Fuse()
    special = {"pad_token": "[PAD]", "mask_token": "[MASK]", "unk_token": "[UNK]"}
    return PreTrainedTokenizerFast(tokenizer_object=backend, **special)


class Encoder:
    """What a tokenizer does to DNA, learnt by trying it. Letter case never changes the ids."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer
        vocabulary = tokenizer.get_vocab()
        self.size = max(vocabulary.values()) + 1
        self.dtype = next(dtype for dtype in ("int8", "int16", "int32") if self.size - 1 <= np.iinfo(dtype).max)
        self.lowercase = False  # to try uppercase
        self.lowercase = not self._knows(_PROBE[:_WHOLE]) and not all(map(self._knows, BASES))
        probe = self._cased(_PROBE)
        self.table = self._lookup_table(probe)
        if self.table is None and not self._knows(probe[:_WHOLE]):
            raise OptionError(f"This tokenizer does not know DNA: it reads {probe[:12]} as {tokenizer.unk_token}.")
        self.prefix, self.suffix = self._special_ids(probe[:_WHOLE] if self.table is None else probe[0])
        if self.table is None:
            plain = {number for token, number in vocabulary.items() if re.fullmatch("[ACGT]+", bare_token(token))}
            self.base_ids = np.array(sorted(plain - set(tokenizer.all_special_ids)))
            widths = {len(bare_token(token)) for token in tokenizer.tokenize(probe)[1:-12]}
            self.fixed_width = len(widths) == 1
            self.width = min(widths) if self.fixed_width else 1  # bases a token, where that is always the same
            # A vocabulary of k-mers alone has no token for the bases after the last whole one.
            self.multiple = 1 if self._knows(probe[: self.width + 1]) else self.width
        else:
            self.base_ids = self.table[list(BASES.encode())]
            self.fixed_width = True
            self.width = self.multiple = 1
        # What ends a whole sequence for a causal model. Many causal tokenizers have an end token, but do not add it.
        self.ending = self.suffix
        if not self.suffix and tokenizer.eos_token_id is not None:
            self.ending = [tokenizer.eos_token_id]

    def encode(self, sequences: Sequence[bytes]) -> Tokens:
        """Tokenize, with start and end tokens. The sequences are of `LETTERS`, so none spells a special token."""
        joined = b"".join(sequences)
        if b"U" in joined or b"u" in joined:
            return self.encode([sequence.translate(_RNA_AS_DNA) for sequence in sequences])
        letters = np.frombuffer(joined, np.uint8)
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        lowercase = letters >= ord("a")
        capitals = letters & _UPPERCASE_BITS
        unknown = reduce(np.logical_and, (capitals != base for base in BASES.encode()))
        if self.table is None:
            return self._framed(self._by_tokenizer(sequences, lowercase, unknown, lengths))
        if self.table.itemsize == 1:  # then `translate` is several times quicker than NumPy's indexing
            ids = np.frombuffer(joined.translate(self.table.tobytes()), np.int8)
        else:
            ids = self.table.take(letters)
        return self._framed(Tokens(ids, lowercase, unknown, lengths))

    def _by_tokenizer(
        self, sequences: Sequence[bytes], lowercase: np.ndarray, unknown: np.ndarray, lengths: np.ndarray
    ) -> Tokens:
        """Tokenize, and carry the letters' flags over to the tokens that cover them."""
        texts = [self._cased(sequence.decode()) for sequence in sequences]
        fast = self.tokenizer.is_fast
        encoded = self.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=fast, verbose=False)
        rows = encoded["input_ids"]
        offsets = encoded["offset_mapping"] if fast else map(self._align, texts, rows)
        counts = np.array([len(row) for row in rows])
        ids = np.fromiter(chain.from_iterable(rows), self.dtype)
        spans = np.fromiter(chain.from_iterable(chain.from_iterable(offsets)), np.int64).reshape(-1, 2)
        first, last = (spans + np.repeat(np.cumsum(lengths) - lengths, counts)[:, None]).T

        def covers(marked: np.ndarray) -> np.ndarray:
            before = np.concatenate([[0], np.cumsum(marked)])
            return before[last] > before[first]

        unknown = covers(unknown) | (ids == self.tokenizer.unk_token_id)
        return Tokens(ids, covers(lowercase), unknown, counts)

    def _framed(self, tokens: Tokens) -> Tokens:
        """Add the tokenizer's start and end tokens to each sequence."""
        if not self.prefix and not self.suffix:
            return tokens
        ends = np.cumsum(tokens.lengths)
        places = np.column_stack([ends - tokens.lengths] * len(self.prefix) + [ends] * len(self.suffix)).ravel()
        return Tokens(
            np.insert(tokens.ids, places, np.tile(self.prefix + self.suffix, len(ends))),
            np.insert(tokens.soft_masked, places, False),
            np.insert(tokens.unknown, places, False),
            tokens.lengths + len(self.prefix) + len(self.suffix),
        )

    def _cased(self, text: str) -> str:
        return text.lower() if self.lowercase else text.upper()

    def bare_ids(self, text: str) -> list[int]:
        """Return the text's ids, without start and end tokens."""
        return self.tokenizer(self._cased(text), add_special_tokens=False, verbose=False)["input_ids"]

    def _knows(self, text: str) -> bool:
        ids = self.bare_ids(text)
        return bool(ids) and self.tokenizer.unk_token_id not in ids

    def _lookup_table(self, probe: str) -> np.ndarray | None:
        """Return the id of each byte, or None unless every base is one token."""
        if not all(map(self._knows, BASES)):
            return None
        unknown_id = self.tokenizer.unk_token_id
        table = np.full(256, (self.tokenizer.pad_token_id or 0) if unknown_id is None else unknown_id, self.dtype)
        for letter in LETTERS:
            ids = self.bare_ids(letter)
            if len(ids) == 1:
                table[ord(letter)] = ids[0]
        # Word-level vocabularies know the bases only with spaces between them.
        ids = self.bare_ids(probe if self._knows(probe) else " ".join(probe))
        return table if ids == table[list(probe.encode())].tolist() else None

    def _special_ids(self, text: str) -> tuple[list[int], list[int]]:
        """Return the ids that the tokenizer puts before a text, and after it."""
        bare = self.bare_ids(text)
        whole = self.tokenizer(text, verbose=False)["input_ids"]
        start = next(start for start in range(len(whole)) if whole[start : start + len(bare)] == bare)
        return whole[:start], whole[start + len(bare) :]

    def _align(self, text: str, ids: list[int]) -> list[tuple[int, int]]:
        """Return offsets for a tokenizer that gives none, such as Nucleotide Transformer's."""
        text = text.upper()
        unknown_id = self.tokenizer.unk_token_id
        spans: list[tuple[int, int]] = []
        position = 0
        for number, token in zip(ids, self.tokenizer.convert_ids_to_tokens(ids), strict=True):
            if number == unknown_id:  # one letter, or all up to the next known token
                start = min(position, len(text) - 1)
                position = min(position + 1, len(text))
            else:
                letters = bare_token(token)
                start = text.find(letters, position)
                if start < 0:
                    raise BadRecord("tokens do not spell the sequence", "use a fast tokenizer, which gives offsets")
                if spans and start > position:
                    spans[-1] = (spans[-1][0], start)
                position = start + len(letters)
            spans.append((start, position))
        return spans


def bare_token(token: str) -> str:
    """Return a token's letters in uppercase, without the mark of a word's start or continuation."""
    return token.lstrip(_WORD_MARKS).upper()
