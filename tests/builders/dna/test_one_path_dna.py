"""A build, a stream, `process` and a collator agree on sequences, and the user's options work in each layout."""

import json
import random

import pytest
from datasets import ClassLabel, Dataset

from polycorpus import CorpusError, DataCollatorForDNA, DNAProcessor, process, report
from polycorpus.rows.classes import class_names
from support.dna import random_bases, soft_masked_bases, write_fasta
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")
LABELS = ([0, 1, 2], [0.5, -1.0, None], ["exon", "Intron", "none"], [[0, 1], [1, 1]])
OPTIONS = (
    {},
    {"window_size": 16, "step": 10},
    {"validation_fraction": 0.4},
    {"test_chroms": ["2"], "max_n_fraction": 0.5},
    {"where": {"chrom": 1}, "exclude": ["r0"]},
    {"transform": lambda row: [row, {**row, "start": row["start"] + 1}]},
)


def write_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_every_path_gives_the_same_rows(load, tmp_path, seed):
    rng = random.Random(seed)
    column, labels = rng.choice(["seq", "sequence"]), LABELS[seed % len(LABELS)]
    rows = [
        {
            "id": f"r{number}",
            "chrom": f"chr{1 + number % 2}",
            "start": 3000 * number,
            column: soft_masked_bases(rng.randrange(20, 60), number) + "ACGT",
            "label": rng.choice(labels),
        }
        for number in range(24)
    ]
    assert_one_path(load, tmp_path, "dna", Dataset.from_list(rows), DNAProcessor(), **OPTIONS[seed])


@pytest.mark.parametrize("objective", ["mlm", "classification"])
def test_a_collator_reads_a_hub_dataset_as_a_build_does(load, tmp_path, objective):
    columns = {"id": ["a", "b"], "sequence": ["ACGT\nacgt", " GGCCA"], "labels": [1, 0]}
    table = Dataset.from_dict(columns).cast_column("labels", ClassLabel(names=["no site", "donor"]))
    collator = DataCollatorForDNA(DNAProcessor(), objective=objective)
    built = assert_one_path(load, tmp_path, "dna", table, DNAProcessor(), collator)
    assert class_names(built["train"]) == class_names(process(table, DNAProcessor())) == ["no site", "donor"]


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [({}, 1, "has a label"), ({"label": 1}, [1, 0], "a list of labels"), ({"label": None}, "exon", "class 'exon'")],
)
def test_a_late_label_counts_in_a_build_and_stops_a_stream(load, tmp_path, first, later, message):
    rows = [{"seq": "ACGT", **first}] * 120 + [{"seq": "ACGT", "label": later}]
    path = write_lines(tmp_path / "a.jsonl", rows)
    built = load("dna", path)["train"]
    assert len(built) == 121 and built[-1]["label"] == (0 if later == "exon" else later)
    with pytest.raises(CorpusError, match=f"a.jsonl:121 .*{message}"):
        list(load("dna", path, streaming=True)["train"])


@pytest.mark.parametrize("streaming", [False, True])
def test_a_table_that_is_sorted_by_class_keeps_every_class(load, tmp_path, streaming):
    path = write_lines(tmp_path / "a.jsonl", [{"seq": "ACGT", "label": word} for word in ["none"] * 150 + ["donor"]])
    assert [row["label"] for row in load("dna", path, streaming=streaming)["train"]] == [1] * 150 + [0]


def test_a_stream_stops_at_uppercase_bases_after_it_has_dropped_the_soft_mask():
    table = Dataset.from_dict({"seq": ["acgt"] * 110 + ["ACgt"]})
    assert process(table, kind="dna")[0]["seq"] == "acgt"
    with pytest.raises(CorpusError, match="uppercase bases"):
        list(process(table.to_iterable_dataset(), kind="dna"))


def test_a_held_out_row_with_a_word_for_its_label_is_not_trained_on(load, tmp_path):
    (tmp_path / "train.csv").write_text("seq,label\nACGT,exon\nAAAA,intron\n")
    (tmp_path / "test.csv").write_text("seq,label\nACGT,Exon\n")
    assert list(load("dna", tmp_path)["train"]["seq"]) == ["AAAA"]


def test_the_spellings_of_a_word_are_one_class(load, tmp_path):
    words = ["r\u00e9gion a", "Re\u0301gion\ta", "exon"]
    path = write_lines(tmp_path / "a.jsonl", [{"seq": "ACGT", "label": word} for word in words])
    assert list(load("dna", path)["train"]["label"]) == [1, 1, 0]


def test_tables_that_number_their_classes_differently_stop_the_load(load, tmp_path):
    for name, classes in {"a": ["exon", "intron"], "b": ["intron", "exon"]}.items():
        table = Dataset.from_dict({"seq": ["ACGT"], "label": [0]}).cast_column("label", ClassLabel(names=classes))
        table.to_parquet(tmp_path / f"{name}.parquet")
    with pytest.raises(CorpusError, match="a.parquet and b.parquet.*number their classes differently"):
        load("dna", tmp_path)


def test_a_build_reads_a_table_three_times_at_most(load, tmp_path):
    bases = [random_bases(200, n).lower() for n in range(400)]
    lines = [f"chr{n % 3},{n * 900},{bases[n]},{'ab'[n % 2]},{'train' if n % 9 else 'test'}\n" for n in range(400)]
    (tmp_path / "a.csv").write_text("chrom,start,seq,label,split\n" + "".join(lines))
    options = {"validation_fraction": 0.3, "where": {"chrom": [0, 1]}, "test_chroms": [1], "processor": DNAProcessor()}
    with counting_opens(large=True) as opens:
        data = load("dna", tmp_path, **options)
    assert 0 < opens["a.csv"] <= 3 and data["train"][0]["seq"] == bases[data["train"][0]["start"] // 900].upper()


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("name", "text"), [("a.fa", ">é\n{}\n"), ("a.csv", "id,seq\né,{}\n")])
def test_the_users_options_work_in_each_layout(load, tmp_path, name, text, streaming):
    for folder, bases in {"virus": "AACCGGTT", "host": "ACGTACGA"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(text.format(bases), "cp1252")
    options = {"encoding": "cp1252", "path_pattern": "{label}/*", "window_size": 8, "streaming": streaming}
    rows = load("dna", tmp_path, **options)["train"]
    assert [(row["chrom"], row["label"]) for row in rows] == [("é", 0), ("é", 1)]
    assert class_names(rows) == ["host", "virus"]

    options |= {"where": {"label": "virus"}, "transform": lambda row: [row, {**row, "seq": row["seq"][::-1]}]}
    first, second = load("dna", tmp_path, **options)["train"]
    assert (first["seq"], second["seq"]) == ("AACCGGTT", "TTGGCCAA") and first["id"] != second["id"]
    assert list(load("dna", tmp_path, exclude=[first["id"]], **options)["train"]) == [second]


def test_a_transform_renames_labels_and_splits_a_genomes_sequences(load, tmp_path):
    def transform(record):
        if record["chrom"] == "scaffold":
            return None
        split = "test" if record["chrom"] == "2" else "train"
        return {"chrom": f"chr{record['chrom']}", "seq": record["seq"], "label": record["chrom"], "split": split}

    path = write_fasta(tmp_path / "a.fa", {"1": "ACGT", "scaffold": "AAAA", "2": "GGCC"})
    data = load("dna", path, window_size=4, transform=transform)
    assert {split: [(row["id"], row["label"]) for row in rows] for split, rows in data.items()} == {
        "train": [("a.fa:chr1:0-4", 1)],
        "test": [("a.fa:chr2:0-4", 2)],
    }
    assert report(data).reasons == {"left out by transform": 1}


def test_a_file_of_regions_is_read_in_the_given_encoding(load, tmp_path):
    (tmp_path / "a.bed").write_text("1\t4\t8\tgène\n", "cp1252")
    path = write_fasta(tmp_path / "a.fa", {"1": "ACGTGGCC"})
    rows = load("dna", path, window_size=4, regions=tmp_path / "a.bed", encoding="cp1252")["train"]
    assert list(rows["seq"]) == ["GGCC"]


def test_an_unknown_table_shows_a_transform_to_start_from(load, tmp_path):
    with pytest.raises(CorpusError, match=r'transform=lambda record: \{"seq": record\["insert"\]'):
        load("dna", write_lines(tmp_path / "a.jsonl", [{"insert": "ACGT"}]))
