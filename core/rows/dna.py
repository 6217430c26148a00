"""Sequences, labels, strands and chromosome names, as builders and collators both read them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from Bio.Data.IUPACData import ambiguous_dna_complement

from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.rows.kmers import joined_words
from polycorpus.rows.literals import as_literal, from_json

BASES = "ACGT"
SEQUENCE_COLUMNS = ("seq", "sequence")
LABEL_COLUMNS = ("label", "labels")
_PAIRS = {**ambiguous_dna_complement, "U": "A", "-": "-", ".": ".", "*": "*"}
_PAIRS |= {letter.lower(): other.lower() for letter, other in _PAIRS.items()}
LETTERS = "".join(_PAIRS)  # the IUPAC codes, X and the gap signs, in both cases
_LETTERS = LETTERS.encode()
_COMPLEMENT = bytes.maketrans(_LETTERS, "".join(_PAIRS.values()).encode())
_AMINO_ACIDS_ONLY = b"EFILPQefilpq"  # a third of a typical protein
_NO_SEQUENCE = ("", "NA", "nan", "NaN", "N/A", "-", ".")  # most of these are IUPAC codes too

NO_CLASS = ("", ".", "na", "n/a", "nan", "null")  # among words, "none" is a class like any other
NO_LABEL = (*NO_CLASS, "none")
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# No zero in front, and no more digits than a float holds.
_NUMBER = re.compile(r"[-+]?(?!0\d|\d{16,}$)(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", re.ASCII)
_UNCLEAR = re.compile(
    r"[-+\N{MINUS SIGN}]?(?:\d+,\d+(?:[eE][-+]?\d+)?|0\d+(?:\.\d*)?|\d{16,}"
    r"|[1-9]\d{0,2}(?:(?:,\d{3})+(?:\.\d+)?|(?:\.\d{3})+,\d+))"  # with marks for thousands
)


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
        raise InvalidRecord("protein sequence", f"{sequence[:20]!r} reads as amino acids; give nucleotide sequences")


def sequence_text(cell: object) -> str:
    """Return the sequence in a table's cell, which may be wrapped in lines or written as k-mers. Raises `BadRecord`."""
    if not isinstance(cell, str | None):
        raise BadRecord("malformed record", f"`seq` must be text, not {type(cell).__name__}")
    text = (cell or "").strip()
    if text in _NO_SEQUENCE:
        raise BadRecord("empty sequence")
    if "..." in text and text.count(".") == len("..."):  # an alignment has dots in other places too
        raise InvalidRecord("sequence that was cut short", f"{text[:60]!r} has the dots of a printed table")
    words = text.split()
    if len(words) == 1:
        return text
    if len(words) == sum(bool(line.strip()) for line in text.splitlines()):
        return "".join(words)
    return joined_words(words)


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
        raise InvalidRecord("not a base", f"{sequence[offset]!r} at offset {offset} is no IUPAC nucleotide code")
    return letters


def plain_number(text: str) -> float | None:
    """Return the number that a label spells, if nothing is lost by reading it as one.

    >>> [plain_number(text) for text in ("1", "-0.5", "Yes", "0101", "0,1", "1_0")]
    [1.0, -0.5, 1.0, None, None, None]
    """
    word = text.lower().replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(word):
        return _TRUTH.get(word)
    number = float(word)
    return number if math.isfinite(number) else None


def is_unclear_label(text: str) -> bool:
    """Return whether a label, such as `0,1` or `0101`, may be one number or several."""
    return bool(_UNCLEAR.fullmatch(text))


def separated_numbers(text: str) -> list[str] | None:
    """Return the parts of a text that is several numbers with one kind of separator between them."""
    separator = next((mark for mark in ";|," if mark in text), None)
    parts = [part.strip() for part in text.split(separator)]
    if len(parts) > 1 and all(plain_number(part) is not None or part.lower() in ("na", "nan") for part in parts):
        return parts
    return None


def parsed_label(cell: Any) -> Any:
    """Return a list that JSON, pandas or NumPy has written as text as a list again, and any other cell as it is.

    >>> [parsed_label(cell) for cell in ("[0, 1]", "[0. 1.]", "(1, 0)", "['exon' 'utr']", "exon")]
    [[0, 1], ['0.', '1.'], ['1', '0'], ['exon', 'utr'], 'exon']
    """
    if not isinstance(cell, str) or not cell.startswith(("[", "(", "{")):
        return cell
    parsed = from_json(cell)  # which reads a list of any length
    if parsed is cell:
        parsed = as_literal(cell)
    if parsed is cell and cell[0] + cell[-1] in ("[]", "()"):  # "(0, 5]" names an interval
        return separated_numbers(cell[1:-1]) or cell
    return parsed


def label_numbers(cell: Any) -> Any:
    """Return a label with numbers in place of its text. Raises `ValueError` where one row cannot tell them."""
    cell = parsed_label(cell)
    if isinstance(cell, list) and cell and isinstance(cell[0], str | list):  # a list of numbers may be long
        return [label_numbers(each) for each in cell]
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    number = plain_number(text)
    if number is not None or text.lower() in NO_LABEL:
        return number
    parts = None if is_unclear_label(text) else separated_numbers(text)
    if parts is None:
        raise ValueError(f"{text!r} is not surely a number")
    return label_numbers(parts)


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
