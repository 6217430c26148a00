"""Genome files that are cut, damaged or too long. The sequences are synthetic."""

import random
import struct

import pytest
from Bio.SeqIO.FastaIO import SimpleFastaParser

from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.layouts import genomes
from polycorpus.errors import BadRecord
from polycorpus.reports import Skip


def read(path, content):
    path.write_bytes(content)
    entries = genomes.read_genome(File(path.name, str(path), len(content), "", str(path)))
    return [str(entry) if isinstance(entry, Skip) else tuple(entry) for entry in entries]


@pytest.mark.parametrize("block", [8, 13, 100, 2**20])
def test_fasta_equals_biopython_wherever_a_block_ends(block, tmp_path, monkeypatch):
    monkeypatch.setattr(genomes, "_TEXT_BLOCK", block)
    generator, lines = random.Random(0), []
    for number in range(200):
        lines.append(f">c{number % 150}" + " a note > ;" * generator.randrange(30))
        lines += ["A" + "".join(generator.choices("ACGTn ", k=generator.randrange(400))) for _ in range(1 + number % 3)]
    expected = [(title.split()[0], bases) for title, bases in SimpleFastaParser(iter(lines))]
    assert read(tmp_path / "a.fa", "\n".join(lines).encode()) == expected


def test_a_sequence_that_is_too_long_is_reported_and_the_next_is_read(tmp_path, monkeypatch):
    for name, value in {"_TEXT_BLOCK": 16, "_UNMEASURED_BASES": 50, "MAX_BASES": 100}.items():
        monkeypatch.setattr(genomes, name, value)
    first, skip, last = read(tmp_path / "a.fa", f">a\n{'A' * 100}\n>a\n{'C' * 101}\n>b\nG".encode())
    assert (first, last) == (("a", "A" * 100), ("b", "G")) and skip.startswith("a.fa:a: sequence too long")


def two_bit(names=(b"a", b"b"), count=2):
    index = b"".join(struct.pack("<BcI", 1, name, 28 + 26 * number) for number, name in enumerate(names))
    return struct.pack("<4I", 0x1A412743, 0, count, 0) + index + (struct.pack("<4I", 40, 0, 0, 0) + b"\x1b" * 10) * 2


def test_a_2bit_file_that_is_cut_or_miscounted_is_refused(tmp_path):
    path, content = tmp_path / "a.2bit", two_bit()
    assert read(path, content) == [("a", "TCAG" * 10), ("b", "TCAG" * 10)]
    for broken in (two_bit(count=2**31), two_bit([b"a", b"a"]), *(content[:end] for end in range(len(content)))):
        try:
            entries = read(path, broken)
        except BadRecord:
            continue
        assert any(isinstance(entry, str) for entry in entries), len(broken)
