"""./builders/variants. Synthetic, but where a test takes `real_data`."""

import gzip
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from Bio import SeqIO

from polycorpus import CorpusError, report
from support.dna import random_bases, snv, soft_masked_bases, write_fasta, write_vcf

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")
GENOME = {"chr1": soft_masked_bases(2000, 1), "2": soft_masked_bases(300, 2), "chrM": "acgtACGTAC"}
SNVS = [("chr1", *snv(GENOME["chr1"], pos)) for pos in range(1900, 100, -45)]


@pytest.fixture
def variants(load, tmp_path):
    return partial(load, "variants", genome=write_fasta(tmp_path / "genome.fa", GENOME))


def write_table(path, records, **columns):
    pq.write_table(
        pa.table(dict(zip(("chrom", "pos", "ref", "alt"), zip(*records, strict=True), strict=True)) | columns), path
    )
    return path


def keys(rows):
    return [(row["chrom"], row["pos"], row["ref"], row["alt"]) for row in rows]


@pytest.mark.parametrize("genome", ["genome.fa", "genome.bgzip.fa.gz"])
def test_real_windows_equal_plain_slices(load, real_data, genome):
    rows = load("variants", real_data / "dna" / "snvs.vcf", genome=real_data / "dna" / genome)["train"]
    bases = str(next(SeqIO.parse(real_data / "dna" / "genome.fa", "fasta")).seq).upper()
    assert len(rows) == 186
    for row in rows:
        assert row["seq"] == bases[row["pos"] - 257 : row["pos"] + 255] and row["seq"][256] == row["ref"]


def test_ends_are_padded_and_names_match_across_conventions(variants, tmp_path):
    records = [("MT", 1, "a", "c"), ("chrM", 10, "C", "T"), (1, *SNVS[0][1:]), ("chr2", *snv(GENOME["2"], 9))]
    rows = variants(write_vcf(tmp_path / "a.vcf", records), window_size=8)["train"]
    assert list(rows["seq"]) == ["NNNNACGT", "CGTACNNN", GENOME["chr1"][1895:1903].upper(), GENOME["2"][4:12].upper()]
    assert list(rows["chrom"]) == ["MT", "chrM", "1", "chr2"] and list(rows["label"]) == [None] * 4


@pytest.mark.slow
def test_every_format_gives_the_same_rows(variants, tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", SNVS)
    (tmp_path / "b.vcf.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + vcf.read_bytes().replace(b"\n", b"\r\n\r\n")))
    (tmp_path / "c.csv").write_text(
        "My variants\nCHROM;Pos;Ref;Alt\n" + "".join("{};{};{};{}\n".format(*each) for each in SNVS)
    )
    (tmp_path / "d.vcf").write_text(vcf.read_text().replace("\t", "  "))
    write_table(tmp_path / "e.parquet", SNVS)
    for name in ("a.vcf", "b.vcf.gz", "c.csv", "d.vcf", "e.parquet"):
        assert keys(variants(tmp_path / name, on_error="raise")["train"]) == SNVS
    cached = list(variants(vcf)["train"])
    assert list(variants(vcf, streaming=True)["train"]) == cached
    assert list(variants(vcf, num_proc=2, cache_dir=str(tmp_path / "other"))["train"]) == cached
    assert list(variants(vcf, limit=3)["train"]) == cached[:3]


def test_alleles_are_split_and_the_rest_is_reported(variants, tmp_path):
    records = [("chrM", 1, "A", "C,AT,G,*"), ("chrM", 2, "CG", "C"), ("chrM", 2, "CG", "AT"), ("chrM", 2, "C", "<DEL>")]
    records += [("chrM", 2, "T", "A"), ("chr9", 2, "T", "A"), ("chrM", 11, "T", "A"), ("chrM", "x", "T", "A")]
    path = write_vcf(tmp_path / "a.vcf", records)
    data = variants(path)
    assert keys(data["train"]) == [("chrM", 1, "A", "C"), ("chrM", 1, "A", "G")]
    other = "not a single-base substitution"
    assert [(skip.source, skip.reason) for skip in report(data).skipped] == [
        *[("a.vcf:3", "indel"), ("a.vcf:3", other), ("a.vcf:4", "indel"), ("a.vcf:5", other), ("a.vcf:6", other)],
        *[("a.vcf:7", "REF mismatch"), ("a.vcf:8", "chromosome not in the genome")],
        *[("a.vcf:9", "position outside the chromosome"), ("a.vcf:10", "not a number")],
    ]


@pytest.mark.parametrize("streaming", [False, True])
def test_mostly_mismatches_name_the_likely_cause(variants, tmp_path, streaming):
    path = write_table(tmp_path / "a.parquet", [(chrom, pos - 1, ref, alt) for chrom, pos, ref, alt in SNVS])
    with pytest.raises(CorpusError, match="of 40 variants.*wrong assembly.*0-based"):
        variants(path, streaming=streaming)


def test_labels_from_columns_and_info(variants, tmp_path):
    table = write_table(tmp_path / "a.parquet", SNVS[:3], label=[True, False, None], Beta=["0.1", "NA", "-2"])
    assert list(variants(table)["train"]["label"]) == [1, 0, None]
    assert list(variants(table, label_column="Beta")["train"]["label"]) == [0.1, None, -2]
    header = "".join(f"##INFO=<ID={name},Number={count},Type=x>\n" for name, count in [("AF", "A"), ("DB", 0)])
    records = [("chrM", 1, "A", "C,G", "AF=0.1,0.2;SIG=Benign;DB"), ("chrM", 2, "C", "T", "SIG=Pathogenic")]
    vcf = write_vcf(tmp_path / "a.vcf", records, header)
    assert list(variants(vcf, label_column="AF")["train"]["label"]) == [0.1, 0.2, None]
    assert list(variants(vcf, label_column="DB")["train"]["label"]) == [1, 1, 0]
    named = variants(vcf, label_column="SIG", label_values={"Benign": 0, "Pathogenic": 1})
    assert list(named["train"]["label"]) == [0, 0, 1]
    with pytest.raises(CorpusError, match="'Benign'; give it one in label_values"):
        variants(vcf, label_column="SIG")


def test_filters(variants, tmp_path):
    table = write_table(tmp_path / "a.parquet", SNVS[:4], kind=["utr", "exon", "utr", "tss"], label=[1, 1, 0, 1])
    data = variants(table, where={"kind": ["utr", "tss"], "label": True, "chrom": 1}, on_error="raise")
    assert keys(data["train"]) == [SNVS[0], SNVS[3]] and report(data).reasons == {"left out by where": 2}
    subset = write_table(tmp_path / "subset.parquet", [("1", *SNVS[2][1:]), SNVS[1], (*SNVS[0][:3], "N")])
    data = variants(tmp_path, subset="subset.parquet")
    assert keys(data["train"]) == SNVS[1:3] and report(data).reasons == {"not in the subset": 2}
    write_table(subset, SNVS[:1])
    assert keys(variants(tmp_path, subset="subset.parquet")["train"]) == SNVS[:1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"genome": None}, "give genome="),
        ({"genome": "absent.fa"}, "no such file"),
        ({"window_size": 511}, "even"),
        ({"label_column": "effect"}, "label_column: a.vcf has no column or INFO key 'effect'"),
        ({"where": {"kind": "utr"}}, "where: a.vcf has no column"),
    ],
)
def test_impossible_options(variants, tmp_path, options, message):
    with pytest.raises(CorpusError, match=message):
        variants(write_vcf(tmp_path / "a.vcf", SNVS), **options)


def test_a_changed_genome_is_read_again(variants, tmp_path):
    vcf = write_vcf(tmp_path / "a.vcf", [("chrM", 2, "C", "T")])
    assert variants(vcf, window_size=4)["train"][0]["seq"] == "NACG"
    write_fasta(tmp_path / "genome.fa", {"chrM": "TCTT"})
    assert variants(vcf, window_size=4)["train"][0]["seq"] == "NTCT"
    write_fasta(tmp_path / "genome.fa", {"chrM": random_bases(50, letters="MEPQL")})
    with pytest.raises(CorpusError, match="protein"):
        variants(vcf)


def test_a_genome_at_a_url_is_fetched_once(variants, tmp_path):
    (tmp_path / "genome.fa.gz").write_bytes(gzip.compress((tmp_path / "genome.fa").read_bytes()))
    vcf = write_vcf(tmp_path / "a.vcf", SNVS)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/genome.fa.gz?token=secret"
        data = variants(vcf, genome=url)
    assert list(data["train"]) == list(variants(vcf)["train"]) and "secret" not in data["train"].info.description
    assert len(variants(vcf, genome=url, window_size=64)["train"]) == len(SNVS)


def test_indels_are_an_option(variants, tmp_path):
    records = [("chrM", 3, "G", "GAA,C"), ("chrM", 3, "GTA", "G"), ("chrM", 3, "GT", "CC"), ("chrM", 3, "GA", "G")]
    records += [("chrM", 3, "GTACG", "G"), ("chrM", 3, "G", "-"), ("chrM", 3, "G", "<DEL>")]
    data = variants(write_vcf(tmp_path / "a.vcf", records), indels=True, window_size=8)
    assert [key[2:] for key in keys(data["train"])] == [("G", "GAA"), ("G", "C"), ("GTA", "G"), ("GT", "CC")]
    assert set(data["train"]["seq"]) == {"NNACGTAC"}
    reasons = ["REF mismatch", "allele longer than half a window", "indel", "not a single-base substitution"]
    assert [skip.reason for skip in report(data).skipped] == reasons


def test_a_vcfs_id_and_info_keys(variants, tmp_path):
    header = "".join(f"##INFO=<ID={name},Number={count},Type=x>\n" for name, count in [("AF", "A"), ("DP", 1)])
    records = [
        ("chrM", 1, "A", "C,G", "AF=0.1,0.2;MC=SO:1|missense,SO:2|utr"),
        ("chrM", 2, "C", "T", "AF=0.3;MC=SO:3|intron"),
    ]
    vcf = write_vcf(tmp_path / "a.vcf", records, header)
    vcf.write_text(vcf.read_text().replace("1\t.\t", "1\trs7\t"))
    data = variants(vcf, keep_columns=["AF"])
    assert [(row["variant_id"], row["AF"]) for row in data["train"]] == [("rs7", 0.1), ("rs7", 0.2), (None, 0.3)]
    assert report(data).unused.keys() == {"QUAL", "FILTER", "DP", "MC"}
    for where, alts in [
        ({"MC": "utr"}, "CG"),
        ({"MC": ["intron", "sense"]}, "T"),
        (lambda row: row["AF"] > 0.15, "GT"),
    ]:
        assert "".join(variants(vcf, where=where)["train"]["alt"]) == alts
    assert list(variants(vcf, columns={"label": "AF"}, limit=1)["train"]["label"]) == [0.1, 0.2]


def test_columns_groups_official_splits_and_copies(variants, tmp_path):
    lines = ["{},{},{},{},g{},{}\n".format(*each, n % 4, "test" if n < 8 else "train") for n, each in enumerate(SNVS)]
    (tmp_path / "a.csv").write_text("Contig,BP,ref,alt,gene,split\n" + "".join(lines))
    options = {"columns": {"chrom": "Contig", "pos": "BP"}, "group_by": "gene", "keep_columns": "gene"}
    data = variants(tmp_path, validation_fraction=0.5, **options)
    assert keys(data["test"]) == SNVS[:8] and not set(data["train"]["gene"]) & set(data["validation"]["gene"])
    write_vcf(tmp_path / "b.vcf", SNVS)
    data = variants(tmp_path, columns=options["columns"], official_splits=False)
    assert keys(data["train"]) == SNVS and report(data).reasons == {"duplicate": len(SNVS)}
