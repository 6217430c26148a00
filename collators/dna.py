"""Batches of DNA for masked, diffusion and causal training, and for predicting labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from polycorpus.collators.base import KEEP_COLUMNS, Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.nucleotides import NucleotideCollator
from polycorpus.digest import digest_bytes
from polycorpus.errors import CorpusError
from polycorpus.families.dna import SUPERVISED, DNAOptions
from polycorpus.processors.dna.tokens import Tokens
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.dna import (
    LABEL_COLUMNS,
    checked_letters,
    is_window,
    label_numbers,
    reverse_complement,
    sequence_text,
)

_DRAW_RANGE = 2**32


@dataclass(eq=False)
class DataCollatorForDNA(DNAOptions, NucleotideCollator):
    """`input_ids`, `attention_mask`, `labels` and `soft_masked`, each `[B, S]`, padded on the right.

    Args:
        objective: "mlm" labels some bases: 80% of those become the mask token, 10% a random base, 10% stay.
            "dlm" draws a rate for each row, and masks its bases at that rate. "clm" labels every id, unshifted,
            and has an end token only where a sequence ends: not after a window of a longer one.
            "classification" and "regression" give each row's `label` as `labels`, `[B]` or `[B, K]`, and no
            `soft_masked`. Evaluation rows that have no labels, as in `Trainer.predict`, give a batch without them.
        mlm_probability: The share of the bases that "mlm" labels.
        reverse_complement: Flip half of the training rows, and with them the bins of their labels. By default it is on
            for a language model, and off for "classification" and "regression", whose label may belong to one strand.
        soft_masked_weight: Adds the `loss_weight` that GPN's own models take.
    """

    kind = "dna"
    processed_columns = ("seq", "input_ids")
    plain_columns = ("seq", "sequence")

    def process(self, row: Row) -> Sequence[Row]:
        """Only check a plain row. Rows are tokenized together, once their strands are drawn."""
        sequence = sequence_text(row.get("sequence") if row.get("seq") in (None, "") else row["seq"])
        letters = checked_letters(sequence)
        # An evaluation row's masks come from its id.
        columns = {"seq": sequence, "id": row.get("id") or digest_bytes(letters), "unknown": None}
        label_column = next((name for name in LABEL_COLUMNS if name in row), None)
        if label_column:
            columns["label"] = row[label_column]
        return [columns]

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        flips = self._draw_flips(draws)
        strands = [row["seq"].encode() for row in rows]
        strands = [reverse_complement(strand) if flip else strand for strand, flip in zip(strands, flips, strict=True)]
        tokens = self._encode(strands, rows)
        if self.objective == "clm":
            tokens = self._ended(tokens, rows)
        tokens = self._truncated(tokens, rows)
        if self.objective in SUPERVISED:
            batch = self.token_batch(tokens.split(tokens.ids), pad_id=self.processor.pad_token_id)
            if not draws.training.any() and all(row.get("label") is None for row in rows):  # rows to predict from
                return {name: value for name, value in batch.items() if name != "labels"}
            return batch | {"labels": self._labels(rows, flips)}
        ids = tokens.ids.astype(np.int64)
        labels = np.where(tokens.unknown, IGNORE, ids) if self.objective == "clm" else self._mask(ids, tokens, draws)
        batch = self.token_batch(tokens.split(ids), tokens.split(labels), self.processor.pad_token_id)
        batch["soft_masked"] = self._layout(tokens.lengths.tolist()).fill(tokens.split(tokens.soft_masked), False, bool)
        if self.soft_masked_weight is not None:
            batch["loss_weight"] = torch.where(batch["soft_masked"], float(self.soft_masked_weight), 1.0)
        return batch

    def _draw_flips(self, draws: Draws) -> np.ndarray:
        """Return which rows to give as their reverse complement."""
        may_flip = self.reverse_complement
        if may_flip is None:
            may_flip = self.objective not in SUPERVISED
        share = 0.5 if may_flip else 0.0  # the numbers are drawn either way, so that later draws stay the same
        return draws.training & (draws.shared.random(len(draws.training)) < share)

    def _labels(self, rows: list[Row], flips: np.ndarray) -> torch.Tensor:
        """Return int64 `[B]` for one class a row, and else float32: the stock models choose their loss by the type."""
        by_row = [_label(row, flip) for row, flip in zip(rows, flips, strict=True)]
        shapes = {label.shape for label in by_row}
        if len(shapes) > 1:
            raise CorpusError(
                f"Every row needs as many labels as the others, but they have the shapes {sorted(shapes)}."
            )
        labels = np.stack(by_row)
        if self.objective == "regression":
            return torch.from_numpy(labels).float()
        wrong = (labels < 0) | (labels % 1 != 0 if labels.ndim == 1 else labels > 1)
        if wrong.any():
            raise CorpusError(
                f"Row {rows[np.argwhere(wrong)[0, 0]].get('id')!r} has the label {labels[wrong][0]:g}, but a class is "
                "a whole number from 0, and each of several labels is from 0 to 1. Give the builder label_values, "
                'or use objective="regression".'
            )
        return torch.from_numpy(labels).to(torch.int64 if labels.ndim == 1 else torch.float32)

    def _ended(self, tokens: Tokens, rows: list[Row]) -> Tokens:
        """Give the end token to the rows that are whole sequences, and to no others."""
        ending = self._encoder.ending
        suffix = self._encoder.suffix
        if not ending:
            return tokens
        is_whole = np.array([not is_window(row) for row in rows])
        if suffix:
            return tokens.only(tokens.between(0, len(suffix)) | np.repeat(is_whole, tokens.lengths))
        places = np.cumsum(tokens.lengths)[is_whole]
        soft_masked, unknown = (np.insert(flags, places, False) for flags in (tokens.soft_masked, tokens.unknown))
        return Tokens(np.insert(tokens.ids, places, ending[0]), soft_masked, unknown, tokens.lengths + is_whole)

    def _truncated(self, tokens: Tokens, rows: list[Row]) -> Tokens:
        """Cut each row to `max_length` tokens."""
        limit = self.max_length
        if limit is None or tokens.lengths.max() <= limit:
            return tokens
        longest = rows[tokens.lengths.argmax()]
        if self.objective in SUPERVISED and np.ndim(longest.get("label")) == 2:  # type: ignore[arg-type]
            raise CorpusError(
                f"Row {longest.get('id')!r} has {tokens.lengths.max()} tokens, and its label has bins along all of "
                f"them, so max_length={limit} cannot cut it. Use a smaller window_size."
            )
        self.warn_once(f"Rows over {limit} tokens lose their end. A smaller window_size keeps every base.")
        kept_end = 0 if self.objective == "clm" else len(self._encoder.suffix)  # a causal model would learn to stop
        return tokens.only(~tokens.between(limit - kept_end, kept_end))

    def _mask(self, ids: np.ndarray, tokens: Tokens, draws: Draws) -> np.ndarray:
        """Corrupt `ids` in place, and return the labels. One draw for each token decides all that happens to it."""
        lengths = tokens.lengths
        ends = np.cumsum(lengths)
        numbers = _uniform(draws.shared, len(ids))
        rates = _uniform(draws.shared, len(lengths))
        for row in np.flatnonzero(~draws.training).tolist():
            rates[row] = _uniform(draws.row(row), 1)[0]
            numbers[ends[row] - lengths[row] : ends[row]] = _uniform(draws.row(row), lengths[row])
        limit = round(self.mlm_probability * _DRAW_RANGE)
        thresholds = limit if self.objective == "mlm" else np.repeat(rates, lengths)
        chosen = (numbers < thresholds) & ~tokens.unknown
        if self._framing:
            chosen &= tokens.between(len(self._encoder.prefix), len(self._encoder.suffix))
        places = np.flatnonzero(chosen)
        labels = np.full(len(ids), IGNORE, np.int64)
        labels[places] = ids[places]
        if self.objective == "mlm":
            drawn = numbers[places]
            bases = self._encoder.base_ids
            swapped = places.compress(drawn >= limit * 9 // 10)
            ids[swapped] = bases[numbers[swapped] % len(bases)]
            places = places.compress(drawn < limit * 8 // 10)
        ids[places] = self.processor.mask_token_id
        return labels


def _label(row: Row, flip: bool) -> np.ndarray:
    """Return a row's label as a number or a flat list. The bins of `[tracks, bins]` turn with the strand."""
    cell: Any = row.get("label")
    try:
        label = np.asarray(label_numbers(cell.tolist() if hasattr(cell, "tolist") else cell), float)
    except (TypeError, ValueError):
        fix = "Call polycorpus.process(dataset, processor) first, with label_values or label_type if it asks"
        raise CorpusError(
            f"Row {row.get('id')!r} has the label {cell!r}, which is not surely a number. {fix}."
        ) from None
    if not label.size or not np.isfinite(label).all():
        fix = "Leave such rows out with `filter`." if "label" in row else f"Give label_column=. {KEEP_COLUMNS}"
        raise CorpusError(f"Row {row.get('id')!r} has no `label`. {fix}")
    if flip and label.ndim == 2:
        label = label[:, ::-1]
    return label.reshape(-1 if label.size > 1 else ())


def _uniform(generator: np.random.Generator, count: int) -> np.ndarray:
    """Draw whole numbers below `_DRAW_RANGE`. Raw bits cost a third of what floats do."""
    return generator.bit_generator.random_raw((count + 1) // 2).view(np.uint32)[:count]
