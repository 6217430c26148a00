"""Synthetic genomes whose held-out bases lie elsewhere too, and labels that are not what they seem."""

import random

import pytest
from datasets import load_dataset

import polycorpus

_RNG = random.Random(0)
FIRST, SECOND = ("".join(_RNG.choices("ACGT", k=length)) for length in (4000, 1000))
GENOME = f">chr1\n{FIRST}\n>chr2\n{SECOND}\n"


def load(kind, folder, files, **options):
    for name, text in files.items():
        path = folder / "corpus" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return load_dataset(f"./builders/{kind}", data_dir=str(folder / "corpus"), cache_dir=str(folder / "c"), **options)


def regions(folder, files):
    (folder / "g.fa").write_text(GENOME)
    data = load("regions", folder, files, genome=str(folder / "g.fa"), window_size=100)
    return {split: [(row["start"], row["strand"]) for row in rows] for split, rows in data.items()}


@pytest.mark.parametrize(
    ("genome", "genes", "is_copy"),
    [
        ("TAIR10_chr_all.fas", "TAIR10_cds_20101214.fasta", True),
        ("assembly/Athaliana_447_TAIR10.fa", "annotation/Athaliana_447_Araport11.cds.fa", True),
        ("dmel-all-chromosome-r6.54.fasta", "dmel-all-gene-r6.54.fasta", True),
        ("S288C_reference_sequence_R64-3-1.fsa", "orf_coding_all_R64-3-1.fasta", True),
        ("Drosophila_melanogaster_genome.fa", "Drosophila_simulans_cds.fa", False),
    ],
)
def test_genes_beside_their_genome(tmp_path, genome, genes, is_copy):
    files = {genome: GENOME, genes: f">gene\n{SECOND[33:533]}\n"}
    data = load("dna", tmp_path, files, window_size=100, test_chroms=["chr2"])
    assert set(data["train"]["chrom"]) == ({"chr1"} if is_copy else {"chr1", "gene"})


def test_another_haplotype_is_held_out_with_its_chromosome(tmp_path):
    files = {"hg.fa": f"{GENOME}>chr2_KI1v1_alt\n{SECOND[37:537]}\n"}
    data = load("dna", tmp_path, files, window_size=100, test_chroms=["chr2"])
    assert set(data["test"]["chrom"]) == {"chr2", "chr2_KI1v1_alt"}


def test_a_window_that_mostly_overlaps_a_held_out_one_leaves_train(tmp_path):
    files = {"train.bed": "chr1\t3005\t3205\nchr1\t3090\t3290\n", "test.bed": "chr1\t3000\t3200\n"}
    assert regions(tmp_path, files) == {"train": [(3140, "+")], "test": [(3050, "+")]}


def test_splits_in_the_fourth_column_beside_a_blacklist(tmp_path):
    files = {
        "sequences.bed": "chr1\t0\t200\ttrain\nchr1\t500\t700\tvalid\n",
        "hg38-blacklist.v2.bed": "chr1\t900\t1100",
    }
    assert regions(tmp_path, files) == {"train": [(50, "+")], "validation": [(550, "+")]}


def test_biomart_counts_from_one(tmp_path):
    table = "chromosome_name\tstart_position\tend_position\tstrand\n1\t1001\t1100\t-1\n1\t2001\t2001\t1\n"
    assert regions(tmp_path, {"genes.tsv": table}) == {"train": [(1000, "-"), (1950, "+")]}


@pytest.mark.parametrize("rows", ["ACGTACGT...,1\n", 'ACGT,"{1, 2}"\nGGCA,{3}\n'])
def test_printed_cells_stop_the_load(tmp_path, rows):
    with pytest.raises(polycorpus.CorpusError, match="fail validation"):
        load("dna", tmp_path, {"data.csv": f"sequence,label\n{rows}"})


def test_values_of_a_bedgraph_may_be_labels(tmp_path):
    with pytest.raises(polycorpus.CorpusError, match='label_column="name"'):
        regions(tmp_path, {"a.bed": "chr1\t100\t200\t0.53\nchr1\t500\t600\t0\n"})


@pytest.mark.parametrize(
    ("table", "answer"),
    [
        ("sequence,label\nACGT,12.5%\nGGCA,3%\n", {"label_type": "class"}),
        (f"sequence,label\nACGT,{'E' * 9 + 'I' * 21}\nGGCA,{'I' * 30}\n", {"label_type": "class"}),
        ("sequence,sequence2,label\nACGT,TTGA,0\nACGT,CCAT,1\n", {"keep_columns": ["sequence2"]}),
    ],
)
def test_labels_that_may_mean_something_else(tmp_path, table, answer):
    with pytest.raises(polycorpus.CorpusError, match=next(iter(answer))):
        load("dna", tmp_path, {"data.csv": table})
    assert load("dna", tmp_path, {}, **answer)["train"]["label"][:] == [0, 1]


@pytest.mark.filterwarnings("ignore::polycorpus.CorpusWarning")
@pytest.mark.parametrize(("window", "streaming"), [(100, False), (256, False), (100, True)])
def test_a_mix_leaves_out_held_out_bases_that_were_cut_elsewhere(tmp_path, window, streaming):
    held = load("dna", tmp_path / "a", {"g.fa": GENOME}, window_size=100, test_chroms=["chr2"])
    other_strand = SECOND[37:][::-1].translate(str.maketrans("ACGT", "tgca"))
    files = {"g.fa": f">x\n{other_strand}\n>y\n{FIRST[13:613]}\n"}
    other = load("dna", tmp_path / "b", files, window_size=window, streaming=streaming)
    train = polycorpus.mix({"held": held, "other": other})["train"]
    kept = {(row["chrom"], row["start"]) for row in train if row["corpus"] == "other"}
    assert kept == {("y", start) for start in range(0, 601 - window, window)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("human.txt", "sequence\tclass\nACGTA\t4\n"),
        ("a.csv", "text,target\nACGTA,4\n"),
        ("a.csv", "text,dna_sequence,y\nA gene.,ACGTA,4\n"),
        ("train.tsv", "sequence label\nACG CGT GTA\t4\n"),
        ("train.tsv", "ACG CGT GTA\t4\n"),
    ],
)
def test_other_names_for_sequences_and_labels(tmp_path, name, text):
    (row,) = load("dna", tmp_path, {name: text})["train"]
    assert (row["seq"], row["label"]) == ("ACGTA", 4)


def test_classes_between_spaces(tmp_path):
    files = {"a.csv": "seq,label\nAAC,exon utr\nACC,exon\nCCC,utr\n"}
    with pytest.raises(polycorpus.CorpusError, match="'exon utr' lists other classes"):
        load("dna", tmp_path, files)
    rows = load("dna", tmp_path, files, label_type="classes")["train"]
    assert [list(label) for label in rows["label"]] == [[1, 1], [1, 0], [0, 1]]
