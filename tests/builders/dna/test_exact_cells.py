"""Sequences and labels are read as they were meant, or not at all. Synthetic tables."""

import random

import pytest
from datasets import Dataset

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, as_eval, report
from polycorpus.builders.dna.labels import Labels
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.rows.classes import named_targets
from polycorpus.rows.dna import sequence_text
from support.dna import random_bases

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")


def words(bases, width, stride):
    return " ".join(bases[start : start + width] for start in range(0, len(bases) - width + stride, stride))


def read_column(cells, label_type=None, semicolons=False):
    labels = Labels(None, None, label_type)
    rows = [labels.cells(TableRow("a.tsv", {"label": cell}, semicolons)) for cell in cells]
    for row in rows:
        labels.observe(row)
    labels.finish()
    return "question" if list(labels.questions()) else [labels.read(row) for row in rows]


@pytest.mark.parametrize(
    ("width", "stride"), [(6, 1), (3, 1), (2, 1), (6, 3), (5, 2), (1, 1), (3, 3), (10, 10), (60, 60)]
)
def test_kmers_and_blocks_give_their_sequence_back(width, stride):
    for seed in range(100):
        bases = random_bases(random.Random(seed).randrange(130, 200), seed)
        assert sequence_text(words(bases, width, stride)) == bases


@pytest.mark.parametrize(
    "text",
    [
        f"{random_bases(50)} {random_bases(50, 1)}",
        "ACG TTAGC AA",
        words("A" * 30, 6, 1),
        words(random_bases(30), 6, 1) + " " + words(random_bases(30, 1), 6, 1),
        words(random_bases(30), 6, 1) + " [SEP] " + words(random_bases(30, 1), 6, 1),
    ],
)
def test_other_words_are_never_glued(text):
    with pytest.raises(InvalidRecord):
        sequence_text(text)


@pytest.mark.parametrize("text", ["NA", "nan", " - "])
def test_a_missing_value_is_no_sequence(text):
    with pytest.raises(BadRecord, match="empty sequence"):
        sequence_text(text)


@pytest.mark.parametrize(
    ("cells", "label_type", "expected"),
    [
        (["0,1", "1,0", "NA"], None, [[0, 1], [1, 0], None]),
        (["0,1,2", "3,1,0"], None, [[0, 1, 2], [3, 1, 0]]),
        (["0 1", "1|1", "0.5;2", "1, 0"], None, [[0, 1], [1, 1], [0.5, 2], [1, 0]]),
        (["1010", "0101"], None, [[1, 0, 1, 0], [0, 1, 0, 1]]),
        (["[0 1]", "[1. 0.]", "(1, 1)", "[True, False]"], None, [[0, 1], [1, 0], [1, 1], [1, 0]]),
        (["['utr', 'exon']", "['exon']", "[]", ""], None, [[1, 1], [1, 0], [0, 0], None]),
        (["0,25", "1,5", "2"], None, [0.25, 1.5, 2]),
        (["-1,5", "1,234"], None, [-1.5, 1.234]),
        (["(0, 5]", "[5, 9)"], None, [0, 1]),
        (["[0, 5]", "(5, 9]"], "class", [1, 0]),
        (["1_0", "1_2"], None, [0, 1]),
        (["0,3", "1"], None, "question"),
        (["0,3", "1,2"], None, "question"),
        (["0 3 4", "1"], None, "question"),
        (["01", "10"], None, "question"),
        (["1,000", "2,500"], None, "question"),
        (["12345678901234567", "12345678901234568"], None, "question"),
        (["exon", "utr", "exon,utr"], None, "question"),
        (["exon", "utr", "exon,utr"], "classes", [[1, 0], [0, 1], [1, 1]]),
        (["0,3", "1"], "classes", [[1, 0, 1], [0, 1, 0]]),
        (["0,3", "1"], "number", [0.3, 1]),
        (["0,3", "1,2"], "numbers", [[0, 3], [1, 2]]),
        (["01", "1", "x"], "class", [0, 1, 2]),
    ],
)
def test_a_label_is_a_number_only_if_nothing_is_lost(cells, label_type, expected):
    assert read_column(cells, label_type) == expected


def test_semicolons_mean_decimal_commas_unless_the_cells_are_flags():
    assert read_column(["0,5", "1,0"], semicolons=True) == [0.5, 1]
    assert read_column(["0,1", "1,0"], semicolons=True) == "question"


@pytest.mark.parametrize("cell", [{"a": 1}, "{'a': 1}", "[0 1 ... 1 0]", "tensor(1)"])
def test_objects_and_cut_arrays_are_not_printed_into_classes(cell):
    with pytest.raises(InvalidRecord):
        read_column([cell])


@pytest.mark.parametrize("streaming", [False, True])
def test_dnaberts_table_with_lists_of_classes(load, tmp_path, streaming):
    bases = [random_bases(101, seed) for seed in range(2)]
    lines = f"sequence\tlabel\n{words(bases[0], 6, 1)}\t['b', 'a']\n{words(bases[1], 6, 1)}\t['b']\n"
    (tmp_path / "a.tsv").write_text(lines)
    rows = load("dna", tmp_path, streaming=streaming)["train"]
    assert [(row["seq"], row["label"]) for row in rows] == [(bases[0], [1, 1]), (bases[1], [0, 1])]
    assert named_targets(rows.features["label"])[0] == ["a", "b"]


def test_kmers_in_fasta_are_merged_too(load, tmp_path):
    (tmp_path / "a.fa").write_text(f">a\n{words(random_bases(40), 6, 1)}\n")
    assert list(load("dna", tmp_path, window_size=40)["train"]["seq"]) == [random_bases(40)]


def test_a_column_that_is_mostly_no_dna_stops_the_load(load, tmp_path):
    (tmp_path / "a.csv").write_text("seq\nMEEPQSDPSV\nchr1\nGAVKR\n")
    with pytest.raises(CorpusError, match="2 of 3 records fail validation"):
        load("dna", tmp_path)


def test_windows_of_a_row_follow_its_strand_and_its_counting(load, tmp_path):
    (tmp_path / "a.csv").write_text("chrom,start,end,strand,seq\n1,100,106,-,AACCGT\n2,101,106,+,AACCGT\n")
    data = load("dna", tmp_path, window_size=4)
    assert [(row["start"], row["seq"]) for row in data["train"]] == [(100, "CCGT"), (100, "AACC")]
    assert report(data).reasons == {"tail shorter than a window": 2}


@pytest.mark.parametrize("labels", [["yes", "0"], ["[0 1]", "(1, 1)"], ["0 1 1", "1;0;0"]])
def test_a_collator_reads_a_plain_row_as_a_build_does(load, tmp_path, labels):
    sequences = [words(random_bases(30), 6, 1), words(random_bases(25, 1), 10, 10)]
    table = Dataset.from_dict({"id": ["a", "b"], "sequence": sequences, "label": labels})
    table.to_parquet(tmp_path / "a.parquet")
    collator = DataCollatorForDNA(DNAProcessor(), "classification")
    built = load("dna", tmp_path, processor=DNAProcessor(), split="train")
    plain, expected = (collator(list(as_eval(rows))) for rows in (table, built))
    assert {name: each.tolist() for name, each in plain.items()} == {n: each.tolist() for n, each in expected.items()}


@pytest.mark.parametrize("row", [{"seq": "ACG TTAGC AA", "label": 1}, {"seq": "ACGT", "label": "0101"}])
def test_a_collator_coerces_nothing(row):
    with pytest.raises(CorpusError, match="spaces|not surely a number"):
        DataCollatorForDNA(DNAProcessor(), "classification")([row])


def test_text_files_of_sequences_as_genomic_benchmarks_writes_them(load, tmp_path):
    for seed, folder in enumerate(("train/negative", "train/positive", "test/positive")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "0.txt").write_text(random_bases(80, seed))
    data = load("dna", tmp_path, path_pattern="{split}/{label}/*", on_error="raise")
    assert [(row["seq"], row["label"]) for row in data["test"]] == [(random_bases(80, 2), 1)]
    assert list(data["train"]["label"]) == [0, 1]
    (tmp_path / "a.fa").write_text(">a\nACGT\n")
    assert list(load("dna", tmp_path, window_size=4)["train"]["seq"]) == ["ACGT"]
