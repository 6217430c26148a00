"""`near_duplicates` on genomes, tables and regions."""

import numpy as np
import pytest
from Bio.Seq import reverse_complement

from polycorpus import DNAProcessor, report
from support.dna import random_bases, write_bed, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.*rows kept")
LEAK, COPY = "near a held-out row", "near-duplicate"


def leaks(data, length=256):
    """The validation rows of which a train row has so many bases in a row, on either strand."""
    train = [strand for seq in data["train"]["seq"] for strand in (seq.upper(), reverse_complement(seq.upper()))]
    words = {hash(seq[at : at + length]) for seq in train for at in range(len(seq) - length + 1)}
    held = [seq.upper() for seq in data["validation"]["seq"]]
    return sum(any(hash(seq[at : at + length]) in words for at in range(len(seq) - length + 1)) for seq in held)


def write_table(path, rows, header="seq,label"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))


@pytest.mark.parametrize("processor", [None, DNAProcessor()])
def test_a_genome_filed_twice_leaks_no_window_and_the_first_keeps_its_sides(processor, load, tmp_path):
    bases, options = random_bases(512 * 80), {"validation_fraction": 0.3, "window_size": 128, "processor": processor}
    once = load("dna", write_fasta(tmp_path / "a.fa", {"chr1": bases}).parent, **options)
    write_fasta(tmp_path / "b.fa", {"NC_000001": bases.lower() + "A"})
    assert leaks(load("dna", tmp_path, check_leaks=False, **options), 128)
    grouped, dropped = (load("dna", tmp_path, near_duplicates=mode, **options) for mode in (None, "drop"))
    assert not leaks(grouped, 128)
    for split, rows in once.items():
        assert len(grouped[split]) == 2 * len(rows) and dropped[split]["id"][:] == rows["id"][:]


@pytest.mark.parametrize("seed", range(6))
def test_a_shifted_copy_on_either_strand_leaks_no_half_window(seed, load, tmp_path):
    bases, random = random_bases(140_000, seed), np.random.default_rng(seed)
    copy = bases[random.integers(1, 9000) :]
    write_fasta(tmp_path / "genome.fa", {"one": bases, "two": reverse_complement(copy) if seed % 2 else copy})
    options = {"validation_fraction": 0.3, "seed": seed, "step": 512 if seed < 4 else 200}
    plain, grouped, dropped = (load("dna", tmp_path, near_duplicates=m, **options) for m in (False, None, "drop"))
    assert leaks(plain) and not leaks(grouped) and not leaks(dropped)
    assert report(grouped).kept + report(grouped).reasons.get(LEAK, 0) == report(plain).kept
    assert report(grouped).kept > 0.75 * report(plain).kept
    assert 0.4 < report(dropped).kept / report(plain).kept < 0.56


def test_a_repeat_costs_its_own_windows_and_moves_no_block(load, tmp_path):
    repeat = random_bases(512, 99)
    write_fasta(tmp_path / "genome.fa", {"chr1": "".join(random_bases(512 * 15, n) + repeat for n in range(32))})
    plain, grouped = (load("dna", tmp_path, validation_fraction=0.3, check_leaks=each) for each in (False, None))
    assert grouped["validation"]["id"][:] == plain["validation"]["id"][:]
    assert grouped["train"]["seq"][:] == [seq for seq in plain["train"]["seq"] if seq != repeat]


def test_held_out_chromosomes_are_kept_whole(load, tmp_path):
    genome = {"1": random_bases(1024, 1) + random_bases(512, 3), "2": random_bases(512, 3) + random_bases(512, 2)}
    data = load("dna", write_fasta(tmp_path / "g.fa", genome).parent, test_chroms=["2"], near_duplicates="group")
    assert report(data).splits == {"train": 2, "test": 2}
    assert list(map(str, report(data).skipped)) == [
        "g.fa:1:1024-1536: also held out: the same as g.fa:2:0-512, which is kept in test"
    ]


def test_windows_that_overlap_on_purpose_and_plain_runs_are_no_copies(load, tmp_path):
    genome = {"1": random_bases(3000) + "N" * 2000 + "A" * 2000 + "CA" * 1000, "2": "N" * 1024 + "a" * 1024}
    write_fasta(tmp_path / "g.fa", genome)
    plain, dropped = (load("dna", tmp_path, step=32, test_chroms="2", near_duplicates=m) for m in (None, "drop"))
    assert report(dropped).splits == report(plain).splits


def test_rows_with_other_labels_stay_and_short_rows_match_only_whole(load, tmp_path):
    long, short = random_bases(200, 1), random_bases(30, 2)
    changed = long[:100] + "N" + long[101:]
    rows = [(long, 0), (changed, 1), (reverse_complement(changed), 1), (long.lower(), 0), (short, 0), (short[1:], 0)]
    write_table(tmp_path / "rows.csv", [*rows, (reverse_complement(short), 0), ("ACGT", 0), ("ACGT", 0)])
    data = load("dna", tmp_path, near_duplicates="drop")
    assert data["train"]["seq"][:] == [long, changed, short, short[1:], "ACGT", "ACGT"]
    assert report(data).reasons == {COPY: 3}


def test_the_windows_of_a_table_s_rows_are_judged_one_by_one(load, tmp_path):
    first, shared, last = (random_bases(100, seed) for seed in range(3))
    write_table(tmp_path / "train.csv", [(first + shared + last, 1)])
    write_table(tmp_path / "test.csv", [(reverse_complement(shared), 0)])
    data = load("dna", tmp_path, window_size=100, near_duplicates="group")
    assert data["train"]["seq"][:] == [first, last] and data["train"]["label"][:] == [1, 1]


def test_regions_lose_the_windows_that_a_held_out_chromosome_repeats(load, tmp_path):
    first, shared = random_bases(1000, 1), random_bases(1000, 2)
    genome = write_fasta(tmp_path / "g.fa", {"1": first + shared, "2": shared})
    peaks = write_bed(tmp_path / "peaks/peaks.bed", [("1", 400, 600), ("1", 1400, 1600), ("2", 450, 650)]).parent
    data = load("regions", peaks, genome=str(genome), test_chroms="2", near_duplicates="group")
    assert report(data).reasons == {LEAK: 1} and data["train"]["start"][:] == [244] and len(data["test"]) == 1


def test_the_same_real_bases_as_fasta_and_as_renamed_2bit(real_data, load, tmp_path):
    lines = (real_data / "dna/human_g1k_v37_chr1_59kb.fasta").read_text().splitlines()
    write_fasta(tmp_path / "copy.fa", {"other": reverse_complement("".join(lines[1:]))})
    files = {"train": str(tmp_path / "copy.fa"), "test": str(real_data / "dna/human_g1k_v37_chr1_59kb.2bit")}
    kept = load("dna", data_files=files, near_duplicates="group")["train"]["seq"]
    assert sum(seq == "N" * 512 for seq in kept) >= 18 and len(kept) <= 21
