"""Regions as MACS, HOMER, SEACR, IDR and R write them. The columns are theirs, and the values synthetic."""

from functools import partial

import pytest

from polycorpus import CorpusError, report
from support.dna import random_bases, write_fasta

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")
NARROW_PEAK = "chr1 1000 1401 p1 73 . 5.1 9.2 7.3 30"
MACS = "chr start end length abs_summit pileup name\nchr1 1001 1401 401 1031 9 p1"


@pytest.fixture
def regions(load, tmp_path):
    genome = write_fasta(tmp_path / "genome.fa", {"chr1": random_bases(4000)})

    def read(files, **options):
        for name, text in files.items():
            (tmp_path / name).write_text(text.replace(" ", "\t") + "\n")
        return partial(load, "regions", tmp_path, genome=genome, window_size=1)(**options)

    return read


@pytest.mark.parametrize(
    ("name", "text", "centre", "strand"),
    [
        ("a_peaks.xls", f"#MACS\n\n{MACS}", 1030, "+"),
        ("a.tsv", MACS, 1030, "+"),
        ("a_peaks.xls", "chr start end length summit tags\nchr1 1001 1401 401 31 9", 1030, "+"),
        ("a_peaks.xls", "chr start end length pileup\nchr1 1001 1401 401 9", 1200, "+"),
        ("peaks.txt", "#HOMER\n#PeakID chr start end strand count\nchr1-1 chr1 1001 1401 1 9", 1200, "-"),
        ("a.csv", "seqnames,start,end,width,strand\nchr1,1001,1401,401,*", 1200, "+"),
        ("a.csv", "chrom,start,end,summit\nchr1,1000,1401,1030", 1030, "+"),
        ("a.csv", "id,region,start,end,strand\n0,chr1,1000,1401,-", 1200, "-"),
        ("a.txt", "@HD VN:1.6\nchr1 1001 1401 - bait", 1200, "-"),
        ("a.stringent.bed", "chr1 1000 1401 90.5 4.2 chr1:1020-1040", 1030, "+"),
        ("idr.bed", f"{NARROW_PEAK} 2.1 2.5 1000 1400 5.0 28", 1030, "+"),
        ("a.bed", "chr1 1000 1401 tx 0 + 1000 1401 0 2 10,20, 0,381,", 1200, "+"),
        ("a.bed", "#Its chrom start end follow\nchr1 1000 1401 -", 1200, "-"),
    ],
)
def test_the_window_is_where_the_program_meant(regions, name, text, centre, strand):
    (row,) = regions({name: text}, on_error="raise")["train"]
    assert (row["start"], row["strand"]) == (centre, strand)


def test_one_run_of_macs_is_one_label(regions):
    files = {"a_peaks.narrowPeak": NARROW_PEAK, "a_peaks.xls": MACS, "a_summits.bed": "chr1 1030 1031 p1 7"}
    data = regions(files | {"log.txt": "chr1 5 9 reads"}, on_error="raise")
    assert list(data["train"]["label"]) == [1] and report(data).reasons == {"another copy of peaks": 2}


def test_a_summit_that_fits_two_ways_is_asked_about(regions):
    files = {"a.csv": "chrom,start,end,summit\nchr1,100,400,150"}
    with pytest.raises(CorpusError, match="offsets or positions.*summit_offset.*summit_position"):
        regions(files)
    starts = [
        regions(files, columns={role: "summit"})["train"][0]["start"] for role in ("summit_offset", "summit_position")
    ]
    assert starts == [250, 150]


def test_a_column_of_classes_is_asked_about(regions):
    with pytest.raises(CorpusError, match='label_column="class"'):
        regions({"a.csv": "chrom,start,end,class\nchr1,100,101,bound\nchr1,200,201,free"})


def test_negatives_share_no_class_unless_told_to(regions):
    files = {"a.csv": "chrom,start,end,label\nchr1,100,101,0\nchr1,200,201,1"}
    with pytest.raises(CorpusError, match="negative_label=2"):
        regions(files, negatives=1)
    assert list(regions(files, negatives=1, negative_label=2)["train"]["label"]) == [0, 2, 1, 2]
    values = {"0": 0, "1": 1, "background": 2}
    assert list(regions(files, negatives=1, label_values=values)["train"]["label"]) == [0, 2, 1, 2]


def test_clinvars_table_needs_one_assembly(load, tmp_path):
    header = "#AlleleID,ClinSigSimple,Assembly,Chromosome,Start,PositionVCF,ReferenceAlleleVCF,AlternateAlleleVCF\n"
    text = f"{header}7,1,GRCh37,1,1,1,A,G\n7,1,GRCh38,1,5,5,A,G\n"
    (tmp_path / "variant_summary.txt").write_text(text.replace(",", "\t"))
    options = {"genome": write_fasta(tmp_path / "g.fa", {"1": "ACGTACGT"}), "label_column": "ClinSigSimple"}
    with pytest.raises(CorpusError, match="several assemblies.*where"):
        load("variants", tmp_path / "variant_summary.txt", **options)
    (row,) = load("variants", tmp_path / "variant_summary.txt", where={"assembly": "GRCh38"}, **options)["train"]
    assert (row["pos"], row["alt"], row["label"]) == (5, "G", 1)
