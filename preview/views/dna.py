"""Batches of DNA windows and of variants: the bases, with their masks and repeats."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from polycorpus.collators.nucleotides import NucleotideCollator
from polycorpus.digest import digest, digest_bytes
from polycorpus.families.dna import SUPERVISED
from polycorpus.preview.figures import ROLE_NAMES, Figure, Piece, Text, Tokens, runs, shortened
from polycorpus.preview.splits import Row
from polycorpus.preview.views.base import BatchSequence, View
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.processors.dna.tokens import bare_token
from polycorpus.processors.tokens import IGNORE
from polycorpus.rows.dna import reverse_complement

_SHOWN_TOKENS = 2048
_MASKED = Piece("hidden by the mask token; the letter is the target", "trained masked")
_REPEAT = Piece("repeat (soft-masked)", "context repeat")


class DNAView(View):
    collator: NucleotideCollator
    processor: DNAProcessor
    content_columns = ("seq", "sequence")
    key = (_MASKED, Piece("swapped for a random base", "trained swapped"), _REPEAT)

    @property
    def packs(self) -> bool:
        return self.collator.objective == "clm"

    def length(self, row: Row) -> int:
        if row.get("input_ids") is None:
            row = self.processor.encode_rows([row])[0]
        return len(row["input_ids"])

    def sequences(self, batch: Mapping[str, Any]) -> list[BatchSequence]:
        if self.collator.objective in SUPERVISED:  # every base counts towards the row's label
            by_token = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORE)
            batch = {**batch, "row_labels": batch["labels"], "labels": by_token}
        return super().sequences(batch)

    def fingerprints(self, row: Row) -> Iterator[str]:
        """Yield a key that is the same on either strand."""
        letters = str(row.get("seq") or row.get("sequence") or "").upper().encode(errors="replace")
        if letters:
            yield digest_bytes(min(letters, reverse_complement(letters)))

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        if self.collator.objective not in SUPERVISED:
            yield self._bases(sequence, sequence.real("soft_masked"))
            return
        label = sequence.batch["row_labels"][sequence.index].numpy()
        yield Text("Label", np.array2string(label, precision=3, threshold=24, separator=", "))
        yield self._bases(sequence, np.zeros(len(sequence.real("input_ids")), bool))

    def _bases(self, sequence: BatchSequence, repeats: np.ndarray, site: int | None = None) -> Tokens:
        """Draw the bases, with their masks and repeats. A long sequence is cut down around the variant's `site`."""
        ids = sequence.real("input_ids")
        labels = sequence.real("labels")
        roles = sequence.real_roles
        masked = (ids == self.processor.mask_token_id) & (labels != IGNORE)
        shown = np.where(masked, labels, ids)
        tokenizer = self.processor.tokenizer
        distinct = np.unique(shown).tolist()
        names = dict(zip(distinct, tokenizer.convert_ids_to_tokens(distinct), strict=True))
        special = set(tokenizer.all_special_ids) - {self.processor.unk_token_id}
        spelling = {number: name if number in special else bare_token(name or "N") for number, name in names.items()}
        spelling[self.processor.unk_token_id] = "N"
        marks = {
            "masked": masked,
            "swapped": (labels != IGNORE) & (labels != shown),
            "repeat": repeats,
            "special": np.isin(shown, list(special)),
            "site": np.arange(len(ids)) == site,
        }

        def pieces_of(part: slice) -> Iterator[Piece]:
            places = range(part.start, part.stop)
            styles = [" ".join([ROLE_NAMES[roles[n]], *(name for name in marks if marks[name][n])]) for n in places]
            for run in runs(styles):
                text = "".join(spelling[number] for number in shown[part][run].tolist())
                yield Piece(text.lower() if "repeat" in styles[run.start] else text, styles[run.start])

        if site is None or len(ids) <= _SHOWN_TOKENS:
            return Tokens(sequence.padded(shortened(len(ids), _SHOWN_TOKENS, pieces_of)), "bases")
        around = slice(max(site - _SHOWN_TOKENS // 2, 0), min(site + _SHOWN_TOKENS // 2, len(ids)))
        before, after = (Piece(f"{count:,} more", "gap") for count in (around.start, len(ids) - around.stop))
        return Tokens(sequence.padded([before, *pieces_of(around), after]), "bases")


class VariantsView(DNAView):
    content_columns = ("seq", "alt")
    key = (_MASKED, Piece("the variant", "trained site"), _REPEAT)

    def fingerprints(self, row: Row) -> Iterator[str]:
        if row.get("seq"):
            yield digest(str(row["seq"]).upper(), str(row.get("alt")).upper())

    def figures(self, row: Row, sequence: BatchSequence, number: int) -> Iterator[Figure]:
        causal = self.collator.objective == "clm"
        strand, allele = divmod(number, 2) if causal else (number, 0)
        yield Text("Variant", _describe_variant(row, strand, allele if causal else None))
        ids = sequence.real("input_ids")
        if causal:
            # The other allele's window is the neighbouring sequence.
            pair = self.sequences(self.collator([row]))[number ^ 1].real("input_ids")
            differing = np.flatnonzero(ids[: len(pair)] != pair[: len(ids)])
        else:
            differing = np.flatnonzero(sequence.real("labels") != IGNORE)
        site = int(differing[0]) if len(differing) else None
        yield self._bases(sequence, self._repeats(row, len(ids), site, strand), site)

    def _repeats(self, row: Row, count: int, site: int | None, strand: int) -> np.ndarray:
        """Return which tokens are repeats. These batches do not say, so the window does, where a token is a base."""
        repeats = np.zeros(count, bool)
        encoder = self.processor._encoder
        is_substitution = len(row["ref"] + row["alt"]) == 2
        if encoder.table is None or site is None or not is_substitution or self.processor.is_customised():
            return repeats
        window = str(row["seq"])
        direction = -1 if strand else 1
        positions = np.arange(len(encoder.prefix), count - len(encoder.suffix))
        letters = len(window) // 2 + direction * (positions - site)
        repeats[positions] = [window[letter].islower() for letter in letters.tolist()]
        return repeats


def _describe_variant(row: Row, strand: int, allele: int | None) -> str:
    change = f"{row['ref']}>{row['alt']}"
    if row.get("chrom") is not None and row.get("pos") is not None:
        change = f"{row['chrom']}:{row['pos']} {change}"
    facts = [change, ("forward strand", "reverse strand")[strand]]
    if allele is not None:
        facts.append(("the ref window", "the alt window")[allele])
    if row.get("label") is not None:
        facts.append(f"label {row['label']}")
    return ", ".join(facts)
