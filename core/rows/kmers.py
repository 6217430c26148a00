"""Sequences that are written as words: overlapping k-mers, or blocks of one width."""

from collections.abc import Sequence
from itertools import pairwise

from polycorpus.errors import InvalidRecord

_WIDEST_BLOCK = 12  # codons have 3 bases, Nucleotide Transformer's tokens 6 and GenBank's blocks 10
FASTA_WIDTHS = (60, 70, 80)  # of FASTA lines, whose breaks a spreadsheet turns into spaces
_LONGEST_KMER = 64
# How many letters must agree before an overlap is not taken for chance. Nearly all k-mers have a stride of 1.
_PROOF_OF_STRIDE_ONE = 4
_PROOF_OF_OTHER_STRIDES = 10
_FIX = 'if the parts are one sequence, pass a transform that sets "seq" to "".join(text.split())'


def joined_words(words: Sequence[str]) -> str:
    """Return the one sequence that these words spell. Raises `InvalidRecord` if they may spell another.

    >>> joined_words(["ACGT", "CGTT", "GTTA"]), joined_words(["ATG", "GCC", "TA"])
    ('ACGTTA', 'ATGGCCTA')
    """
    merged = merged_kmers(words)
    if merged is not None:
        return merged
    if not _are_blocks(words):
        raise InvalidRecord("sequence with spaces", f"{_shown(words)} is neither k-mers nor even blocks; {_FIX}")
    return "".join(words)


def merged_kmers(words: Sequence[str]) -> str | None:
    """Return the sequence of overlapping k-mers, or None if the words do not overlap. Raises `InvalidRecord`."""
    width = len(words[0])
    if len(words) < 2 or width > _LONGEST_KMER:
        return None
    for stride in range(1, width):
        if not all(later.startswith(earlier[stride:]) for earlier, later in pairwise(words)):
            continue
        merged = "".join(word[:stride] for word in words[:-1]) + words[-1]
        if any(word != merged[number * stride : number * stride + width] for number, word in enumerate(words)):
            continue
        glued, overlap = "".join(words), width - stride
        proof = _PROOF_OF_STRIDE_ONE if stride == 1 else _PROOF_OF_OTHER_STRIDES
        if len(glued) - len(merged) < proof:
            continue
        if glued[overlap:] == glued[:-overlap]:  # the blocks of a short repeat overlap too
            raise InvalidRecord("sequence with spaces", f"{_shown(words)} may be overlapping k-mers or blocks; {_FIX}")
        return merged
    if _mostly_overlap(words):
        raise InvalidRecord("broken k-mers", f"most words of {_shown(words)} overlap the next, but not all")
    return None


def _mostly_overlap(words: Sequence[str]) -> bool:
    if len(words) < 6 or len(words[0]) < 3:
        return False
    overlapping = sum(earlier != later and earlier[1:] == later[:-1] for earlier, later in pairwise(words))
    return overlapping >= 0.75 * (len(words) - 1)


def _are_blocks(words: Sequence[str]) -> bool:
    """Return whether the words have one width, but for a shorter last one or a tail of single bases."""
    width = len(words[0])
    if width > _WIDEST_BLOCK and not (width in FASTA_WIDTHS and len(words) > 2):
        return False
    whole = next((number for number, word in enumerate(words) if len(word) != width), len(words))
    tail = words[whole:]
    return sum(map(len, tail)) < width and (len(tail) < 2 or all(len(word) == 1 for word in tail))


def _shown(words: Sequence[str]) -> str:
    return repr(" ".join(word[:20] for word in words[:4]))
