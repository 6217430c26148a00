"""A genome's download is read once. The files' names are those of NCBI, Ensembl and UCSC; their bases are synthetic."""

import pytest

from polycorpus import report
from polycorpus.builders.corpus.file import File
from polycorpus.builders.dna.assemblies import repeated_files
from support.dna import random_bases, write_fasta

GCF, GCA, HUMAN = "GCF_000001405.40", "GCA_000001405.29", "Homo_sapiens.GRCh38"


@pytest.mark.parametrize(
    ("read", "repeated"),
    [
        (
            f"{GCF}/{GCF}_GRCh38.p14_genomic.fna GCA_000002035.4/GCA_000002035.4_GRCz11_genomic.fna",
            f"{GCF}/cds_from_genomic.fna {GCF}/rna.fna {GCF}/protein.faa {GCF}/genomic.gbff {GCA}/{GCA}_x_genomic.fna",
        ),
        (f"{GCF}_x_genomic.fna.gz", f"{GCF}_x_cds_from_genomic.fna.gz {GCF}_x_rna_from_genomic.fna.gz"),
        (f"{GCF}/chr1.fna {GCF}/unplaced.scaf.fna", f"{GCF}/rna.fna"),
        (f"{GCF}/cds_from_genomic.fna GCF_000002035.6/cds_from_genomic.fna", ""),
        (
            f"{HUMAN}.dna_sm.primary_assembly.fa.gz Mus_musculus.GRCm39.dna.toplevel.fa.gz",
            f"{HUMAN}.dna.primary_assembly.fa.gz {HUMAN}.dna_sm.toplevel.fa {HUMAN}.dna_sm.chromosome.1.fa "
            f"cdna/{HUMAN}.cdna.all.fa.gz {HUMAN}.ncrna.fa.gz {HUMAN}.pep.all.fa",
        ),
        (f"{HUMAN}.dna_sm.chromosome.1.fa {HUMAN}.dna.chromosome.2.fa", f"{HUMAN}.dna_rm.chromosome.1.fa"),
        (f"{HUMAN}.cdna.all.fa {HUMAN}.ncrna.fa", f"{HUMAN}.cds.all.fa"),
        ("hg38.fa.gz", "hg38.2bit hg38.masked.fa mrna.fa.gz refMrna.fa.gz upstream1000.fa.gz"),
        ("GRCh38.primary_assembly.genome.fa virus_cds.fa", "gencode.v44.transcripts.fa"),
        ("strain.fna other.ffn", "strain.ffn strain.faa strain.gbk"),
        ("genomic.fna", "cds.fna protein.faa"),
        ("cds.fa intergenic.fa train.fa test.fa a/chr1.fa b/chr1.fa", ""),
    ],
)
def test_which_files_are_read(read, repeated):
    files = [File(name, f"/data/{name}", 1, "", "") for name in sorted(f"{read} {repeated}".split())]
    assert {file.name for file in repeated_files(files)} == set(repeated.split())


@pytest.mark.filterwarnings("ignore:.* rows? kept")
def test_a_held_out_chromosome_does_not_return_as_genes_or_under_another_name(load, tmp_path):
    one, two = random_bases(200), random_bases(200, 1)
    write_fasta(tmp_path / GCF / f"{GCF}_x_genomic.fna", {"NC_1": one, "NC_2": two})
    write_fasta(tmp_path / GCA / f"{GCA}_x_genomic.fna", {"CM_1": one, "CM_2": two})
    write_fasta(tmp_path / GCF / "cds_from_genomic.fna", {"lcl|NC_2_cds_1": two[7:150]})
    (tmp_path / "assembly_data_report.jsonl").write_text('{"accession": "x"}\n')
    data = load("dna", tmp_path, window_size=100, test_chroms=["NC_2"], on_error="raise")
    assert ("".join(data["train"]["seq"]), "".join(data["test"]["seq"])) == (one, two)
    assert report(data).reasons == {"another copy of a genome": 2}


@pytest.mark.filterwarnings("ignore:.* rows? kept")
def test_a_chromosomes_copy_without_its_mask_is_kept_once(load, tmp_path):
    write_fasta(tmp_path / "all.fa", {"chr1": "ACgt", "chr2": "GGCC"})
    write_fasta(tmp_path / "one.fa", {"1": "ACGT"})
    assert list(load("dna", tmp_path, window_size=4)["train"]["seq"]) == ["ACgt", "GGCC"]
