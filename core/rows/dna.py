"""Letters, strands and chromosome names."""

from collections.abc import Mapping
from typing import Any

from Bio.Data.IUPACData import ambiguous_dna_complement

from polycorpus.errors import BadRecord

BASES = "ACGT"
SEQUENCE_COLUMNS = ("seq", "sequence")
LABEL_COLUMNS = ("label", "labels")
_PAIRS = {**ambiguous_dna_complement, "U": "A", "-": "-", ".": ".", "*": "*"}
_PAIRS |= {letter.lower(): other.lower() for letter, other in _PAIRS.items()}
LETTERS = "".join(_PAIRS)  # the IUPAC codes, X and the gap signs, in both cases
_LETTERS = LETTERS.encode()
_COMPLEMENT = bytes.maketrans(_LETTERS, "".join(_PAIRS.values()).encode())
_AMINO_ACIDS_ONLY = b"EFILPQefilpq"  # a third of a typical protein


def reverse_complement(letters: bytes) -> bytes:
    """Return the other strand, in the same letter case.

    >>> reverse_complement(b"AAcgRn")
    b'nYcgTT'
    """
    return letters.translate(_COMPLEMENT)[::-1]


def is_dna(letters: bytes) -> bool:
    return not letters.translate(None, _LETTERS)


def refuse_protein(sequence: str) -> None:
    """Raise `BadRecord` if the start of the sequence reads as amino acids."""
    start = sequence[:10_000].encode("ascii", "replace")
    if len(start) - len(start.translate(None, _AMINO_ACIDS_ONLY)) > len(start) / 20:
        raise BadRecord("protein sequence", f"{sequence[:20]!r} reads as amino acids; give nucleotide sequences")


def sequence_text(cell: object) -> str:
    """Return a table's sequence without its spaces and line breaks. Raises `BadRecord` if there is none."""
    if not isinstance(cell, str | None):
        raise BadRecord("malformed record", f"`seq` must be text, not {type(cell).__name__}")
    sequence = "".join((cell or "").split())
    if not sequence:
        raise BadRecord("empty sequence")
    return sequence


def checked_letters(sequence: object) -> bytes:
    """Return the bytes of a nucleotide sequence. Raises `BadRecord` for anything else."""
    if not isinstance(sequence, str):
        raise BadRecord("malformed record", f"`seq` must be text, not {type(sequence).__name__}")
    if not sequence:
        raise BadRecord("empty sequence")
    letters = sequence.encode("ascii", "replace")
    if not is_dna(letters):
        if sequence.rstrip("*").isalpha():
            refuse_protein(sequence)
        offset = len(sequence) - len(sequence.lstrip(LETTERS))
        raise BadRecord("not a base", f"{sequence[offset]!r} at offset {offset} is no IUPAC nucleotide code")
    return letters


def is_window(row: Mapping[str, Any]) -> bool:
    """Return whether the row was cut from a longer sequence, which does not end where the row does.

    The builder of genomes names such a row by its coordinates. Only rows of regions and of variants have the others.
    """
    is_named_by_place = str(row.get("id")).endswith(f":{row.get('start')}-{row.get('end')}")
    return is_named_by_place or row.keys() >= {"start", "end", "strand"} or row.keys() >= {"pos", "ref", "alt"}


def chromosome_key(name: object) -> str:
    """Return a key that is the same for UCSC's and Ensembl's names of a chromosome.

    >>> chromosome_key("chr1") == chromosome_key(1), chromosome_key("chrM") == chromosome_key("MT")
    (True, True)
    """
    key = str(name).strip().lower().removeprefix("chr")
    return "mt" if key == "m" else key


def chromosome_spellings(names: object) -> list[str]:
    """Return the usual names of one chromosome, or of a list of them.

    >>> chromosome_spellings("chrX")
    ['ChrX', 'Chrx', 'X', 'chrX', 'chrx', 'x']
    """
    listed = names if isinstance(names, list | tuple | set | frozenset | range) else [names]
    spellings = set()
    for name in map(str, listed):
        key = chromosome_key(name)
        as_given = name.removeprefix("chr").removeprefix("Chr")
        bare = ["M", "MT", "Mt"] if key == "mt" else [key, key.upper(), as_given]
        spellings |= {name, *(prefix + each for prefix in ("", "chr", "Chr") for each in bare)}
    return sorted(spellings)
