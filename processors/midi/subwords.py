"""Between MidiTok's base ids and those that BPE, Unigram or WordPiece has learned."""

from itertools import pairwise

import numpy as np
from miditok import MusicTokenizer

_WORD_MARK = "▁"  # begins the first token of each stretch that was encoded on its own: a bar, or a beat


class Subwords:
    def __init__(self, tokenizer: MusicTokenizer, vocab_size: int, special_ids: list[int]) -> None:
        self.model = tokenizer._model
        self.letters = tokenizer._vocab_base_id_to_byte
        names = [self.model.id_to_token(number) or "" for number in range(vocab_size)]
        spelled = tokenizer._vocab_learned_bytes_to_tokens
        parts = [[tokenizer.vocab[token] for token in spelled.get(name, ())] for name in names]
        for number in special_ids:
            parts[number] = []
        self.special = np.isin(np.arange(vocab_size), special_ids)
        self.begins_word = np.array([name.startswith(_WORD_MARK) for name in names])
        self.lengths = np.array([len(part) for part in parts])
        self.offsets = np.cumsum(self.lengths) - self.lengths
        self.parts = np.array([number for part in parts for number in part])

    def expand(self, ids: np.ndarray) -> np.ndarray:
        """Return the base ids, without special tokens."""
        lengths = self.lengths[ids]
        return self.parts[np.repeat(self.offsets[ids] - self.starts(ids), lengths) + np.arange(lengths.sum())]

    def starts(self, ids: np.ndarray) -> np.ndarray:
        """Return where each token begins in `expand(ids)`."""
        lengths = self.lengths[ids]
        return np.cumsum(lengths) - lengths

    def locate(self, ids: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Return the indices of the tokens that begin at these places in `expand(ids)`. A place inside one has none."""
        starts = self.starts(ids)
        ordinary = np.flatnonzero(~self.special[ids])
        found, first = np.unique(starts[ordinary], return_index=True)
        return ordinary[first[np.isin(found, places)]]

    def merge(self, base: np.ndarray, word_starts: np.ndarray) -> np.ndarray:
        """Return the learned ids for base ids. No token reaches across one of the `word_starts`."""
        text = "".join(map(self.letters.__getitem__, base.tolist()))
        words = [text[start:end] for start, end in pairwise(sorted({0, *word_starts.tolist(), len(text)}))]
        return np.array(self.model.encode(words, is_pretokenized=True).ids, np.int64)

    def spell(self, base: np.ndarray) -> np.ndarray:
        """Return the ids of one word. WordPiece has none for a very long one, which is then spelled token by token."""
        ids = self.merge(base, np.zeros(0, np.int64))
        return self.merge(base, np.arange(len(base))) if self.special[ids].any() else ids

    def rest_of_word(self, ids: np.ndarray) -> int:
        """Return how many tokens come before the next word or special token."""
        stops = np.flatnonzero(self.begins_word[ids] | self.special[ids])
        return int(stops[0]) if len(stops) else len(ids)

    def respell(self, ids: np.ndarray, base: np.ndarray) -> np.ndarray:
        """Return `ids` with `base` in place of their expansion, in the same words and special tokens."""
        ordinary = np.flatnonzero(~self.special[ids])
        merged = self.merge(base, self.starts(ids)[self.begins_word[ids]])
        return np.concatenate([ids[: ordinary[0]], merged, ids[ordinary[-1] + 1 :]])
