"""./builders/regions. Synthetic, but where a test takes `real_data`."""

import gzip
import json
import pickle
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import reverse_complement
from Bio.SeqUtils import gc_fraction

from polycorpus import CorpusError, CorpusWarning, DNAProcessor, report
from support.dna import random_bases, soft_masked_bases, write_bed, write_bigwig, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")
GENOME = {"chr1": soft_masked_bases(30_000, 1), "chr2": soft_masked_bases(8000, 2)}
GFF = """##gff-version 3
chr1\tx\tgene\t101\t120\t.\t-\t.\tID=g%3B1;tag=basic,CCDS
chr1\tx\texon\t101\t110\t.\t-\t.\tParent=g%3B1
1\tx\tgene\t501\t501\t.\t+\t.\tID=g2
##FASTA
>chr1
ACGT
"""
GTF = """#!genome-build x
chr1\tx\tgene\t101\t120\t.\t-\t.\tID "g;1"; tag "basic"; tag "CCDS";
chr1\tx\texon\t101\t110\t.\t-\t.\tlevel 2;
1\tx\tgene\t501\t501\t.\t+\t.\tID "g2";
"""


@pytest.fixture
def regions(load, tmp_path):
    return partial(load, "regions", genome=write_fasta(tmp_path / "genome.fa", GENOME), window_size=10)


def places(rows):
    """Also checks each row's bases."""
    for row in rows:
        forward = GENOME[row["chrom"]][row["start"] : row["end"]]
        assert row["seq"] == (reverse_complement(forward) if row["strand"] == "-" else forward)
    return [(row["chrom"], row["start"], row["strand"]) for row in rows]


def test_windows_are_centred_and_read_along_their_strand(regions, tmp_path):
    lines = [
        ("chr1", 100, 120),
        ("1", 100, 120, "a", 0, "-"),
        ("chr2", 50, 51, "b", 0, "+"),
        ("chr2", 50, 51, ".", 0, "-"),
    ]
    data = regions(write_bed(tmp_path / "a.bed", lines), on_error="raise")
    rows = data["train"]
    assert places(rows) == [("chr1", 105, "+"), ("chr1", 105, "-"), ("chr2", 45, "+"), ("chr2", 46, "-")]
    assert rows[2]["seq"][5] == reverse_complement(rows[3]["seq"][5]) == GENOME["chr2"][50]
    assert list(rows["label"]) == [1] * 4 and report(data).unused.keys() == {"name", "score"}


@pytest.mark.parametrize("name", ["a.narrowPeak", "ENCFF001.bed.gz"])
def test_peaks_are_centred_on_their_summits(regions, tmp_path, name):
    text = b"chr1\t100\t300\t.\t0\t.\t9.5\t-1\t2e-3\t30\nchr1\t500\t600\t.\t0\t.\t1.5\t-1\t3\t-1\n"
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    assert places(regions(tmp_path / name)["train"]) == [("chr1", 125, "+"), ("chr1", 545, "+")]
    strong = regions(tmp_path, where=lambda row: row["signalValue"] > 2, keep_columns=["signalValue"])
    assert list(strong["train"]["signalValue"]) == [9.5] and "genome.fa" not in report(strong).unused
    assert list(regions(tmp_path, label_column="signalValue")["train"]["label"]) == [9.5, 1.5]


@pytest.mark.parametrize(("name", "text"), [("a.gff3", GFF), ("a.gtf", GTF), ("a.txt", GTF)])
def test_gff_and_gtf_count_from_one(regions, tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    genes = regions(path, where={"type": "gene"}, keep_columns=["ID"], on_error="raise")["train"]
    assert places(genes) == [("chr1", 105, "-"), ("chr1", 495, "+")] and list(genes["ID"]) == ["g;1", "g2"]
    assert places(regions(path, where={"tag": "CCDS"})["train"]) == [("chr1", 105, "-")]
    with pytest.raises(CorpusError, match="several types of feature.*where"):
        regions(path)


@pytest.mark.parametrize(
    "text",
    [
        "chr1 100 120 a;b;c 0 -\n",
        "chr1\t100\t120\t\t\t-\t\t\n",
        "chr1\t100\t120\tmy peak, too\t0\t-\n",
        '\ufeffMy peaks\r\n\r\nchrom;start;end;Strand\r\n"chr1";100;120;"-"\r\n;;;\r\n',
        'track name="a b"\n#Chr,Start,End,Name,Strand\nchr1,100,120,"a,b",-1\n',
    ],
)
def test_bed_as_people_save_it(regions, tmp_path, text):
    (tmp_path / "a.bed").write_bytes(text.encode())
    assert places(regions(tmp_path, on_error="raise")["train"]) == [("chr1", 105, "-")]


def test_labels_in_a_column(regions, tmp_path):
    path = write_bed(tmp_path / "a.bed", [("chr1", 100, 120, 0), ("chr1", 200, 220, 1)])
    with pytest.raises(CorpusError, match='label_column="name"'):
        regions(path)
    assert list(regions(path, keep_columns=["name"])["train"]["label"]) == [1, 1]
    for options in (
        {"label_column": "name"},
        {"columns": ["chrom", "start", "end", "label"]},
        {"columns": {"label": "name"}},
    ):
        assert list(regions(path, **options)["train"]["label"]) == [0, 1]


def test_tables_of_regions_and_its_own_rows(regions, tmp_path):
    (tmp_path / "metadata.tsv").write_text("sample\treads\tpeaks\na\t10\t20\n")
    line = {"Chr": "1", "start": 100, "end": 120, "strand": "-", "peak": 3, "label": [[1, 2], [3, 4.5]]}
    (tmp_path / "a.jsonl").write_text(json.dumps(line))
    data = regions(tmp_path, on_error="raise")
    assert places(data["train"]) == [("chr1", 105, "-")] and "metadata.tsv" in report(data).unused
    data["train"].to_parquet(tmp_path / "again.parquet")
    again = regions(tmp_path / "again.parquet")["train"]
    assert places(again) == places(data["train"]) and again[0]["label"] == line["label"]


def test_what_cannot_be_cut_is_reported(regions, tmp_path):
    lines = [
        ("chr1", 100, 120),
        ("chr1", 200, 220),
        ("chr1", 0, 4),
        ("chr9", 5, 9),
        ("chr2", 7000, 9000),
        ("chr1", 9, 5),
    ]
    lines += [("chr1", 50, 60, ".", 0, "up"), ("chr1", 50, 60, ".", 0, ".", 1, 1, 1, 55), ("chr1", 102, 118)]
    assert [skip.reason for skip in report(regions(write_bed(tmp_path / "a.bed", lines))).skipped] == [
        *["window past the chromosome's end", "chromosome not in the genome", "region past the chromosome's end"],
        *["malformed BED line", "not a strand", "summit outside its region", "duplicate"],
    ]
    with pytest.raises(CorpusError, match="another assembly"):
        regions(write_bed(tmp_path / "a.bed", [lines[0], lines[4], lines[4]]))


def test_several_files_give_a_label_each(regions, tmp_path):
    write_bed(tmp_path / "ctcf.bed", [("chr1", 100, 120), ("chr1", 300, 320)])
    write_bed(tmp_path / "pol2.bed", [("chr1", 314, 318), ("chr1", 500, 520)])
    data = regions(tmp_path, negatives=0.5)
    labels = [row["label"] for row in data["train"]]
    assert [each for each in labels if any(each)] == [[1, 0], [1, 1], [1, 1], [0, 1]] and labels.count([0, 0]) == 2
    assert report(data).metadata["labels"] == ["ctcf", "pol2"]
    data = regions(tmp_path, multi_label=False, negatives=1)
    assert list(data["train"]["label"]) == [1, 0, 2, 0] and report(data).reasons == {"window of several classes": 2}


@pytest.mark.parametrize(
    ("names", "labels"),
    [(["train.bed", "test.bed"], [1, 1]), (["train/a.bed", "test/a.bed", "train/b.bed"], [[1, 0], [0, 1], [1, 0]])],
)
def test_the_files_of_official_splits_share_their_labels(regions, tmp_path, names, labels):
    for number, name in enumerate(names, 1):
        write_bed(tmp_path / name, [("chr1", 100 * number, 100 * number + 10)])
    data = regions(tmp_path)
    assert [*data["train"]["label"], *data["test"]["label"]] == labels and list(data["test"]["start"]) == [200]


def assert_sound_negatives(rows, spans):
    positives, negatives = ([row for row in rows if row["label"] == label] for label in (1, 0))
    gaps = [abs(gc_fraction(a["seq"]) - gc_fraction(b["seq"])) for a, b in zip(positives, negatives, strict=True)]
    assert np.mean(gaps) <= 0.02
    taken = [*spans, *((row["chrom"], row["start"], row["end"]) for row in positives)]
    drawn = sorted((row["chrom"], row["start"], row["end"]) for row in negatives)
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in pairwise(drawn))
    assert not any(a[0] == b[0] and a[1] < b[2] and b[1] < a[2] for a in drawn for b in taken)
    assert set("".join(row["seq"] for row in negatives).upper()) == set("ACGT")


def test_negatives_on_a_real_genome(load, real_data, tmp_path):
    genome = real_data / "dna" / "genome.fa"
    bases = str(next(SeqIO.parse(genome, "fasta")).seq)
    richest = sorted(range(10_000, len(bases) - 1000, 1000), key=lambda at: -gc_fraction(bases[at : at + 200]))[:100]
    spans = [("chr20_slice", at, at + 200) for at in richest]
    rows = load("regions", write_bed(tmp_path / "a.bed", spans), genome=genome, window_size=200, negatives=1)["train"]
    assert len(rows) == 200
    assert_sound_negatives(rows.to_list(), spans)


@pytest.mark.parametrize("seed", range(3))
def test_negatives_and_overlapping_windows_stay_with_their_split(regions, tmp_path, seed):
    random = np.random.default_rng(seed)
    starts = [
        (chrom, int(at)) for chrom, n in (("chr1", 60), ("chr2", 12)) for at in random.choice(7000, n, False) + 50
    ]
    spans = [
        (chrom, at * (4 if chrom == "chr1" else 1), at * (4 if chrom == "chr1" else 1) + 90) for chrom, at in starts
    ]
    load = partial(regions, write_bed(tmp_path / "a.bed", spans), window_size=64, negatives=1, seed=seed)
    data = load(validation_fraction=0.3, test_chroms=2 * [2])
    assert {row["chrom"] for row in data["test"]} == {"chr2"} and len(data["test"]) == 24
    for rows in data.values():
        places(rows)
        assert_sound_negatives(rows.to_list(), spans)
    train, held = (
        {at for row in data[name] for at in range(row["start"], row["end"])} for name in ("train", "validation")
    )
    assert held and not train & held
    assert_sound_negatives(load(limit=5)["train"].to_list(), spans)


def test_negatives_that_cannot_be_had_are_told(regions, tmp_path):
    genome = write_fasta(tmp_path / "small.fa", {"a": "GC" * 50 + random_bases(25, letters="AT") + "N" * 50})
    path = write_bed(tmp_path / "a.bed", [("a", at, at + 20) for at in range(0, 100, 20)])
    with pytest.warns(CorpusWarning, match="do not match the regions' GC content"):
        data = regions(path, genome=genome, negatives=1)
    assert report(data).reasons["no room for a negative"] == 10 - len(data["train"]) >= 3


def test_signal_whole_and_in_bins_and_on_either_strand(regions, tmp_path):
    pytest.importorskip("pybigtools")
    ramp = write_bigwig(tmp_path / "ramp.bw", {"1": 30_000}, [("1", at, at + 1, at - 100.0) for at in range(100, 108)])
    flat = write_bigwig(tmp_path / "flat.bigWig", {"chr1": 30_000}, [("chr1", 0, 30_000, 2.0)])
    lines = [("chr1", 100, 110, ".", 0, "+"), ("chr1", 100, 110, ".", 0, "-"), ("chr2", 100, 110, ".", 0, "+")]
    load = partial(regions, write_bed(tmp_path / "a.bed", lines))
    data = load(signal=ramp, negatives=1)
    assert list(data["train"]["label"]) == pytest.approx([2.8, 0, 2.8, 0])
    assert report(data).reasons == {"chromosome without signal": 1}
    np.testing.assert_allclose(list(load(signal=[ramp, flat])["train"]["label"]), [[2.8, 2]] * 2, rtol=1e-6)
    binned = load(signal=[ramp, flat], signal_bins=2, num_proc=2)["train"]
    np.testing.assert_allclose(list(binned["label"]), [[[2, 3.6], [2, 2]], [[3.6, 2], [2, 2]]], rtol=1e-6)
    with pytest.raises(CorpusError, match="signal of another assembly"):
        load(signal=write_bigwig(tmp_path / "other.bw", {"chr1": 29_000}, [("chr1", 0, 9, 1.0)]))
    flat.write_bytes(flat.read_bytes()[:70])
    with pytest.raises(CorpusError, match="flat.bigWig is not a bigWig file, or is damaged"):
        load(signal=flat)


def test_each_genome_has_its_own_regions_and_chromosomes(regions, tmp_path):
    mouse = {"1": random_bases(500, 7), "2": random_bases(500, 8)}
    genomes = {"human.bed": tmp_path / "genome.fa", "mouse": write_fasta(tmp_path / "mm10.fa", mouse)}
    for name in ("human.bed", "mouse.bed"):
        write_bed(tmp_path / name, [("chr1", 100, 110), ("chr2", 100, 110)])
    data = regions(tmp_path, genome=genomes, test_chroms={"genome.fa": "chr1", "mm10": [2]})
    assert list(data["train"]["seq"]) == [GENOME["chr2"][100:110], mouse["1"][100:110]]
    assert list(data["test"]["seq"]) == [GENOME["chr1"][100:110], mouse["2"][100:110]]
    assert list(data["test"]["label"]) == [1, 1]


def test_workers_and_streams_give_the_same_rows(regions, tmp_path):
    path = write_bed(tmp_path / "a.bed", [("chr1", at, at + 9) for at in range(50, 29_000, 100)])
    load = partial(regions, path, negatives=1, validation_fraction=0.3, processor=DNAProcessor())
    with warnings.catch_warnings(action="error", category=CorpusWarning):
        cached = load()
    others = load(num_proc=2, cache_dir=str(tmp_path / "other")), pickle.loads(pickle.dumps(load(streaming=True)))
    for split, rows in cached.items():
        assert all(
            [(row["id"], row["seq"]) for row in each[split]] == list(zip(rows["id"], rows["seq"], strict=True))
            for each in others
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genome": None}, "give genome="),
        ({"genome": {"b.bed": "genome.fa"}}, "one entry for a.bed"),
        ({"test_chroms": "chr7"}, "'chr7'.*chr1, chr2"),
        ({"test_chroms": {"hg19.fa": "chr1"}}, "'hg19.fa', which is none of the files: genome.fa"),
        ({"signal_bins": 2}, "needs signal="),
        ({"signal": "a.bw", "signal_bins": 3}, "must divide"),
        ({"label_column": "effect"}, "no label column.*chrom, start, end"),
    ],
)
def test_impossible_options(regions, tmp_path, options, message):
    with pytest.raises(CorpusError, match=message):
        regions(write_bed(tmp_path / "a.bed", [("chr1", 100, 120)]), **options)


def test_unlabelled_reads_files_without_the_label_column(load, regions, tmp_path):
    options = {"label_column": "effect", "unlabelled": True}
    (tmp_path / "new.csv").write_text("chrom,start,end,pos,ref,alt,seq\nchr1,100,110,2,C,T,ACGT\n")
    (tmp_path / "old.csv").write_text("chrom,start,end,pos,ref,alt,seq,effect\nchr1,200,210,3,G,T,GGCC,2\n")
    files = [tmp_path / "new.csv", tmp_path / "old.csv"]
    genome = write_fasta(tmp_path / "small.fa", {"1": "ACGT"})
    for read in (regions, partial(load, "dna"), partial(load, "variants", genome=genome)):
        assert list(read(data_files=list(map(str, files)), **options)["train"]["label"]) == [None, 2]
        assert read(files[0], **options)["train"][0].get("label") is None
