"""Batches that score variants."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from polycorpus.collators.base import Row
from polycorpus.collators.draws import Draws
from polycorpus.collators.nucleotides import NucleotideCollator
from polycorpus.errors import BadRecord, CorpusError
from polycorpus.families.dna import VariantsOptions
from polycorpus.processors.dna.tokens import Tokens
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.dna import BASES, checked_letters, reverse_complement


class Site(NamedTuple):
    """A variant on one strand."""

    left: bytes
    ref: bytes
    alt: bytes
    right: bytes
    row: Row

    def flipped(self) -> "Site":
        """Return the variant on the other strand."""
        right, ref, alt, left = map(reverse_complement, self[:4])
        return Site(left, ref, alt, right, self.row)

    def windows(self) -> list[bytes]:
        """Return the ref and alt windows, cut to one length: each base lowers a likelihood, favouring deletions."""
        length = len(self.left) + min(len(self.ref), len(self.alt)) + len(self.right)
        return [(self.left + allele + self.right)[:length] for allele in (self.ref, self.alt)]


@dataclass(eq=False)
class DataCollatorForVariants(VariantsOptions, NucleotideCollator):
    """`input_ids`, `attention_mask` and `labels`, with no randomness. A variant's rows follow one another.

    Args:
        objective: "mlm" and "dlm" give one row a strand, masked and labelled at the variant, and `ref_ids` and
            `alt_ids`, `[rows]`. "clm" gives two: the ref window, then the alt window, of equal length.
            It alone takes indels. By default, `score_variants` chooses by the model. Called with no objective,
            the collator makes a masked batch if it can.
        both_strands: Add the same for the reverse strand.
    """

    kind = "variants"
    processed_columns = ("seq", "ref", "alt", "input_ids")

    def __post_init__(self) -> None:
        if self.objective is None and (self.padding_free or getattr(self.processor, "mask_token_id", 0) is None):
            self.objective = "clm"  # no other can work
        super().__post_init__()

    def process(self, row: Row) -> Sequence[Row]:
        checked_letters(row["seq"])
        self._site(row)
        return [{}]

    def collate(self, rows: list[Row], draws: Draws) -> dict[str, Any]:
        sites = [self._site(row) for row in rows]
        if self.both_strands:
            sites = [strand for site in sites for strand in (site, site.flipped())]
        if self.max_length:
            sites = [self._fitted(site, self.max_length) for site in sites]
        if self.objective == "clm":
            tokens = self._windows(sites)
            return self.token_batch(tokens.split(tokens.ids), pad_id=self.processor.pad_token_id)
        sequences, centres, alt_ids = zip(*map(self._masked_site, sites), strict=True)
        batch = self.token_batch(sequences, pad_id=self.processor.pad_token_id)
        places = (range(len(sites)), centres)
        ref_ids = batch["input_ids"][places]
        batch["labels"].fill_(IGNORE)
        batch["labels"][places] = ref_ids
        batch["input_ids"][places] = self.processor.mask_token_id
        return batch | {"ref_ids": ref_ids, "alt_ids": torch.tensor(alt_ids)}

    def _windows(self, sites: list[Site]) -> Tokens:
        windows = [window for site in sites for window in site.windows()]
        return self._encode(windows, [site.row for site in sites for _ in range(2)])

    def _masked_site(self, site: Site) -> tuple[Sequence[int], int, int]:
        """Return the ref window's ids, the index of the token that holds the variant, and that token's id with ALT."""
        encoder = self._encoder
        if encoder.fixed_width or self.processor.is_customised():
            tokens = self._windows([site])
            ref, alt = tokens.split(tokens.ids)
            if len(ref) == len(alt) and np.count_nonzero(ref != alt) == 1:
                index = int(np.argmax(ref != alt))
                return ref.tolist(), index, int(alt[index])
        if self.processor.is_customised():
            raise CorpusError(f"{type(self.processor).__name__} gives alleles that differ in no token, or in several.")
        # With BPE the two alleles cut the window differently, so the variant is made a token of its own.
        left, refs, alts, right = (encoder.bare_ids(part.decode()) for part in site[:4])
        if not refs or not alts or self.processor.unk_token_id in (refs[-1], alts[-1]):
            raise CorpusError("No one token tells this variant's alleles apart, and the tokenizer has no single bases.")
        return encoder.prefix + left + refs[-1:] + right + encoder.suffix, len(encoder.prefix + left), alts[-1]

    def _fitted(self, site: Site, max_length: int) -> Site:
        """Cut the window to `max_length` tokens from both ends, so that the variant stays in the middle."""
        while True:
            excess = self._token_count(site) - max_length
            if excess <= 0 or not (site.left or site.right):
                return site
            self.warn_once(f"Windows over {max_length} tokens lose both ends. Consider a smaller window_size.")
            flanks = max(0, len(site.left) + len(site.right) - excess)
            half = (flanks + 1) // 2 if len(site.left) > len(site.right) else flanks // 2
            left = min(len(site.left), half)
            site = site._replace(left=site.left[len(site.left) - left :], right=site.right[: flanks - left])

    def _token_count(self, site: Site) -> int:
        if self.objective == "clm":
            return int(self._windows([site]).lengths.max())
        return len(self._masked_site(site)[0])

    def _site(self, row: Row) -> Site:
        """Return a row's variant. Raise `BadRecord` if this objective cannot score it."""
        window, ref, alt = (str(row[name]).upper() for name in ("seq", "ref", "alt"))
        centre = len(window) // 2
        name = str(row.get("id", ""))
        change = f"{ref[:20]}>{alt[:20]}"
        if ref == alt or not (ref and alt and set(ref + alt) <= set(BASES)):
            raise BadRecord("not a single-base substitution", f"{change}, nor an indel in plain bases", name)
        if len(ref + alt) > 2 and self.objective != "clm":
            raise BadRecord("not a single-base substitution", f"{change} needs a causal model", name)
        found = window[centre : centre + len(ref)]
        if found != ref:
            raise BadRecord("REF mismatch", f"`seq` has {found} at its centre, index {centre}, not {ref}", name)
        return Site(window[:centre].encode(), ref.encode(), alt.encode(), window[centre + len(ref) :].encode(), row)
