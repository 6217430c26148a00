"""./builders/dna on genome files. Synthetic, but where a test takes `real_data`."""

import gzip
import pickle
import random
import tracemalloc
import warnings
import zipfile

import numpy as np
import pytest
from Bio import SeqIO

from polycorpus import CorpusError, report
from support.dna import fasta_text, plain_windows, random_bases, soft_masked_bases, windows_of, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")
GENOME = {
    "chr1": soft_masked_bases(40_000, 1),
    "chr2": soft_masked_bases(9_000, 2),
    "chrM": soft_masked_bases(1_100, 3),
}


@pytest.fixture
def fasta(tmp_path):
    return write_fasta(tmp_path / "corpus" / "genome.fa", GENOME)


def parsed(path, format):
    return {record.id: str(record.seq) for record in SeqIO.parse(path, format)}


@pytest.mark.parametrize(
    ("name", "original", "format"),
    [
        ("genome.fa", "genome.fa", "fasta"),
        ("genome.gzip.fa.gz", "genome.fa", "fasta"),
        ("genome.bgzip.fa.gz", "genome.fa", "fasta"),
        ("human_g1k_v37_chr1_59kb.2bit", "human_g1k_v37_chr1_59kb.fasta", "fasta"),
        ("NC_005816.gb", "NC_005816.gb", "genbank"),
    ],
)
def test_real_files_give_biopythons_bases(load, real_data, name, original, format):
    rows = load("dna", real_data / "dna" / name)["train"]
    assert windows_of(rows) == plain_windows(parsed(real_data / "dna" / original, format))


def test_2bit_in_an_archive_and_cut_short(load, real_data, tmp_path):
    source = real_data / "dna" / "human_g1k_v37_chr1_59kb.2bit"
    with zipfile.ZipFile(tmp_path / "genome.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(source, "genome.2bit")
    assert windows_of(load("dna", tmp_path / "genome.zip")["train"]) == windows_of(load("dna", source)["train"])
    (tmp_path / "cut.2bit").write_bytes(source.read_bytes()[:3000])
    with pytest.raises(CorpusError, match="cut.2bit: broken 2bit"):
        load("dna", tmp_path / "cut.2bit")


def test_a_plasmid_splits(load, real_data):
    data = load("dna", real_data / "dna" / "NC_005816.gb", validation_fraction=0.1)
    assert len(data["train"]) > len(data["validation"]) > 0


@pytest.mark.parametrize(("window", "step"), [(512, None), (100, 33), (64, 200), (1100, None), (3000, 7)])
def test_windows_equal_a_plain_loop(load, fasta, window, step):
    rows = load("dna", fasta, window_size=window, step=step)["train"]
    assert windows_of(rows.to_list()) == plain_windows(GENOME, window, step)
    assert len(set(rows["id"])) == len(rows)


def test_tails_are_counted(load, fasta):
    data = load("dna", fasta, window_size=2000, on_error="raise")
    tails = [(skip.source, skip.detail) for skip in report(data).skipped]
    assert tails == [("genome.fa:chr2:8000-9000", "1000 bases"), ("genome.fa:chrM:0-1100", "1100 bases")]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "; a comment\n\n" + text.replace("\n", " \t\n\n").replace("synthetic \t\n", "\n;old style\n"),
        lambda text: text.replace(">", "\ufeff> ").rstrip(),
        lambda text: fasta_text(GENOME, width=10**6),
    ],
)
def test_fasta_as_people_save_it(load, tmp_path, monkeypatch, saved):
    monkeypatch.setattr("polycorpus.builders.dna.layouts.genomes._TEXT_BLOCK", 1000)
    (tmp_path / "GENOME.FASTA").write_bytes(saved(fasta_text(GENOME)).encode())
    assert windows_of(load("dna", tmp_path, on_error="raise")["train"]) == plain_windows(GENOME)


def test_max_n_fraction(load, tmp_path):
    path = write_fasta(tmp_path / "gaps.fa", {"a": "NNnn" + "ANnC" + "ACGN" + "ACRT"})
    for limit, starts in {1: [0, 4, 8, 12], 0.5: [4, 8, 12], 0.25: [8, 12], 0: [12]}.items():
        data = load("dna", path, window_size=4, max_n_fraction=limit)
        assert list(data["train"]["start"]) == starts
        assert report(data).reasons.get("too many N", 0) == 4 - len(starts)


def test_regions(load, fasta, tmp_path):
    bed = tmp_path / "regions.bed"
    bed.write_text(
        "track name=x\n# note\nchr2\t10\t120\tgene\n1\t500\t650\nchr1 600 720\nMT\t1000\t1200\nchr9\t0\t500\n"
    )
    data = load("dna", fasta, regions=bed, window_size=100)
    spans = [("chr1", 500), ("chr1", 600), ("chr2", 10), ("chrM", 1000)]
    assert windows_of(data["train"]) == [(name, at, at + 100, GENOME[name][at : at + 100]) for name, at in spans]
    faults = {skip.reason for skip in report(data).skipped if skip.fault}
    assert faults == {"regions on an unknown chromosome", "region past the chromosome's end"}
    bed.write_text("chr2\t0\t100\n")
    assert len(load("dna", fasta, regions=bed, window_size=100)["train"]) == 1


@pytest.mark.parametrize("line", ["chr1\t1,000\t2,000", "chr1\t9\t5", "chr1\t-5\t9", "chr1\t5", "chr1:5-900"])
@pytest.mark.parametrize("before", ["", "chr2\t0\t600\n"])
def test_a_bad_bed_line_is_named(load, fasta, tmp_path, line, before):
    (tmp_path / "regions.bed").write_text(f"{before}{line}\nchr1\t0\t600\n")
    with pytest.raises(CorpusError, match=f"regions.bed:{1 + bool(before)}: malformed BED line"):
        load("dna", fasta, regions=tmp_path / "regions.bed")


@pytest.mark.parametrize("streaming", [False, True])
def test_named_chromosomes(load, fasta, streaming):
    data = load("dna", fasta, validation_chroms=[2], test_chroms="MT", streaming=streaming)
    found = {split: {(row["chrom"], row["split"]) for row in rows} for split, rows in data.items()}
    assert found == {"train": {("chr1", "train")}, "validation": {("chr2", "validation")}, "test": {("chrM", "test")}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation_chroms": ["chr7"]}, "'chr7'.*chr1, chr2, chrM"),
        ({"validation_chroms": ["chr2"], "test_chroms": ["2"]}, "both"),
        ({"validation_chroms": ["chr2"], "validation_fraction": 0.1}, "validation_fraction"),
        ({"window_size": 0}, "window_size"),
        ({"window_size": 2**40}, "window_size"),
        ({"step": 0}, "step"),
        ({"max_n_fraction": 1.5}, "max_n_fraction"),
        ({"window_size": 50_000}, "tail shorter than a window"),
    ],
)
def test_impossible_options(load, fasta, options, message):
    with pytest.raises(CorpusError, match=message):
        load("dna", fasta, **options)


@pytest.mark.parametrize("seed", range(6))
def test_overlapping_windows_never_straddle_splits(load, fasta, seed):
    random = np.random.default_rng(seed)
    window = int(random.integers(20, 300))
    options = {"window_size": window, "step": int(random.integers(5, window + 1)), "seed": seed}
    data = load("dna", fasta, validation_fraction=(0.3, 1e-9)[seed % 2], **options)  # the second moves a group
    covered = [
        {(name, base) for name, start, end, _ in windows_of(rows.to_list()) for base in range(start, end)}
        for rows in data.values()
    ]
    assert all(covered) and not covered[0] & covered[1]
    summary = report(data)
    every = plain_windows(GENOME, window, options["step"])
    assert summary.kept + summary.reasons.get("overlaps the next block", 0) == len(every)
    assert summary.kept > 0.8 * len(every)


def test_windows_that_do_not_overlap_all_stay_in_a_split(load, fasta):
    assert report(load("dna", fasta, window_size=100, validation_fraction=0.3)).kept == len(plain_windows(GENOME, 100))


@pytest.mark.slow
def test_a_large_chromosome_splits_in_megabases_and_bounded_memory(load, tmp_path):
    length, rng = 2**25, random.Random(0)
    as_bases = bytes.maketrans(bytes(range(256)), b"ACGT" * 64)
    with gzip.open(tmp_path / "large.fa.gz", "wb", compresslevel=0) as file:
        for name in (b"a", b"b", b"c"):
            file.write(b">%s\n" % name)
            file.writelines(rng.randbytes(2**16).translate(as_bases) + b"\n" for _ in range(length // 2**16))
    tracemalloc.start()
    data = load("dna", tmp_path, window_size=512, step=2**14, validation_fraction=0.3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    blocks = [{(row["chrom"], row["start"] >> 20) for row in rows.to_list()} for rows in data.values()]
    assert not blocks[0] & blocks[1] and len(blocks[1]) == pytest.approx(0.3 * 96, abs=14)
    assert peak < 2.6 * length


def test_a_window_keeps_its_side_as_the_corpus_grows(load, fasta):
    before = set(load("dna", fasta, validation_fraction=0.4)["validation"]["id"])
    write_fasta(fasta, {"chr0": random_bases(300_000), **GENOME})
    after = load("dna", fasta, validation_fraction=0.4)["validation"]["id"]
    assert {name for name in after if "chr0" not in name} == before


def test_workers_and_streams_give_the_same_rows(load, fasta, tmp_path, monkeypatch):
    monkeypatch.setattr("polycorpus.builders.dna.dna.DNA.CHUNK_RECORDS", 2)
    options = {"validation_fraction": 0.3, "step": 256}
    cached = load("dna", fasta, **options)
    spread = load("dna", fasta, num_proc=2, cache_dir=str(tmp_path / "other"), **options)
    streamed = pickle.loads(pickle.dumps(load("dna", fasta, streaming=True, **options)))
    for split, rows in cached.items():
        assert list(rows) == list(spread[split]) == list(streamed[split])
    assert report(cached).skipped == report(spread).skipped


def test_limit_counts_fasta_records(load, fasta):
    assert windows_of(load("dna", fasta, limit=2)["train"]) == plain_windows(dict(list(GENOME.items())[:2]))


def test_a_copy_is_reported_and_a_repeated_name_is_kept(load, fasta):
    fasta.with_suffix(".fa.gz").write_bytes(gzip.compress(fasta.read_bytes()))
    data = load("dna", fasta.parent)
    assert windows_of(data["train"]) == plain_windows(GENOME) and "duplicate" in report(data).reasons
    fasta.write_text(">Homo sapiens 1\nACGT\n>Homo sapiens 2\nGGCC\n")
    assert list(load("dna", fasta, window_size=4)["train"]["id"]) == ["genome.fa:Homo:0-4", "genome.fa:Homo#2:0-4"]


def test_a_file_that_is_all_lowercase_is_not_soft_masked(load, fasta, tmp_path):
    bases = random_bases(512).upper()
    assert load("dna", write_fasta(tmp_path / "low.fa", {"a": bases.lower()}))["train"][0]["seq"] == bases
    mixed = load("dna", write_fasta(tmp_path / "mixed.fa", {"a": bases.lower(), "b": "ACGTRYKMSWBDHVNX" * 32}))
    assert mixed["train"][0]["seq"] == bases.lower()


def test_several_genomes(load, fasta, tmp_path):
    mouse = {"1": random_bases(300, 7), "2": random_bases(100, 8)}
    write_fasta(fasta.parent / "mouse.fa", mouse)
    (bed := tmp_path / "a.bed").write_text("chr1\t0\t100\nchr2\t0\t100\n")
    (other := tmp_path / "b.bed").write_text("1\t200\t300\n2\t0\t100\n")
    with pytest.raises(CorpusError, match="one file of regions for several genomes.*genome.fa and mouse.fa"):
        load("dna", fasta.parent, regions=bed, window_size=100)
    options = {"regions": {"genome.fa": bed, "mouse": other}, "test_chroms": {fasta: "chr1", "mouse.fa": [2]}}
    with warnings.catch_warnings(action="error", category=UserWarning):
        data = load("dna", fasta.parent, window_size=100, **options)
    assert list(data["train"]["seq"]) == [GENOME["chr2"][:100], mouse["1"][200:]]
    assert list(data["test"]["seq"]) == [GENOME["chr1"][:100], mouse["2"]]
    with pytest.raises(CorpusError, match="regions has an entry for 'rat.fa', which is none of the files"):
        load("dna", fasta.parent, regions={"rat.fa": bed})
    with pytest.raises(CorpusError, match="'chrM', which is not among the sequences: the corpus has 1, 2"):
        load("dna", fasta.parent, test_chroms={"mouse.fa": "chrM"})


def test_one_genome_in_a_file_for_each_chromosome_raises_no_doubt(load, tmp_path):
    for name, bases in GENOME.items():
        write_fasta(tmp_path / f"{name}.fa", {name: bases})
    (tmp_path / "a.bed").write_text("chr1\t0\t512\nchr2\t0\t512\n")
    data = load("dna", tmp_path, regions="a.bed")
    assert len(data["train"]) == 2 and not report(data).doubts and not report(data).unused


def test_the_shared_options_see_a_genomes_chromosomes(load, fasta):
    assert set(load("dna", fasta, where={"chrom": [2, "MT"]})["train"]["chrom"]) == {"chr2", "chrM"}
    train, held_out = (
        set(rows["chrom"]) for rows in load("dna", fasta, group_by="chrom", validation_fraction=0.5).values()
    )
    assert train and held_out and not train & held_out
    fasta.write_text(fasta_text(GENOME) * 2)
    assert windows_of(load("dna", fasta)["train"]) == plain_windows(GENOME)
