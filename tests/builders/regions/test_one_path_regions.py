"""A build, a stream and `process` agree on regions, and the user's options work in each layout."""

import json
import random

import pytest
from datasets import Dataset

from polycorpus import DNAProcessor, process
from polycorpus.rows.classes import class_names
from support.dna import soft_masked_bases, write_fasta
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept", "ignore:.*GC content")
LABELS = ([1, 2], ["enhancer", "promoter"], [[0, 1], [1, 1]], [0.5, None])
OPTIONS = (
    {"negatives": 1},
    {"negatives": 0.5, "where": {"chrom": 1}},
    {"test_chroms": 2 * [2]},
    {"validation_fraction": 0.4},
)


@pytest.fixture
def options(tmp_path):
    genome = write_fasta(
        tmp_path / "genome.fa", {"chr1": soft_masked_bases(9000, 1), "chr2": soft_masked_bases(9000, 2)}
    )
    return {"genome": str(genome), "window_size": 20}


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_every_path_gives_the_same_rows(load, tmp_path, options, seed):
    rng = random.Random(seed)
    rows = [
        {
            "id": f"rows.parquet#{number}",  # as a build names it
            "chrom": rng.choice(["chr1", "2"]),
            "start": 300 * number,
            "end": 300 * number + rng.randrange(1, 90),
            "strand": rng.choice("+-."),
            "label": rng.choice(LABELS[seed]),
        }
        for number in range(1, 25)
    ]
    assert_one_path(load, tmp_path, "regions", Dataset.from_list(rows), DNAProcessor(), **options, **OPTIONS[seed])


def test_a_dataset_keeps_its_ids(options):
    table = Dataset.from_list([{"id": "peak7", "chromosome": "1", "start": 100, "end": 120, "seq": "stale"}])
    (row,) = process(table, kind="regions", **options)
    assert (row["id"], row["start"], len(row["seq"])) == ("peak7", 100, 20)


@pytest.mark.parametrize("streaming", [False, True])
def test_a_late_label_column_is_read(load, tmp_path, options, streaming):
    records = [{"chrom": "1", "start": 50 * n, "end": 50 * n + 9} for n in range(1, 122)]
    records[-1]["label"] = 0
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    rows = load("regions", tmp_path, streaming=streaming, **options)["train"]
    assert [row["label"] for row in rows] == [None] * 120 + [0]


def test_a_build_reads_a_table_three_times_at_most(load, tmp_path, options):
    lines = [
        f"chr1,{n * 20},{n * 20 + 9},{'ab'[n % 2]},{'train' if n % 9 else 'test'},{'x' * 300}\n" for n in range(1, 300)
    ]
    (tmp_path / "a.csv").write_text("chrom,start,end,label,split,note\n" + "".join(lines))
    more = {"validation_fraction": 0.3, "where": {"label": "a"}, "negatives": 0.1, "processor": DNAProcessor()}
    with counting_opens(large=True) as opens:
        load("regions", tmp_path, **options, **more)
    assert 0 < opens["a.csv"] <= 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.bed", "chr1\t{}\t{}\tgène\n"),
        ("a.tsv", "chr1\t{}\t{}\tgène\n"),
        ("a.gff3", "chr1\tx\tgene\t{}\t{}\t.\t+\t.\tname=gène\n"),
        ("a.csv", "chrom,start,end,name\nchr1,{},{},gène\n"),
    ],
)
def test_the_users_options_work_in_each_layout(load, tmp_path, options, name, text):
    for folder, start in {"liver": 100, "brain": 500}.items():
        (tmp_path / "peaks" / folder).mkdir(parents=True)
        (tmp_path / "peaks" / folder / name).write_text(text.format(start + (name == "a.gff3"), start + 20), "cp1252")
    options |= {"encoding": "cp1252", "path_pattern": "{label}/*", "keep_columns": ["name"], "split": "train"}
    rows = load("regions", tmp_path / "peaks", **options)
    assert [(row["start"], row["label"], row["name"]) for row in rows] == [(500, 0, "gène"), (100, 1, "gène")]
    assert class_names(rows) == ["brain", "liver"]

    options |= {"where": {"label": "liver"}, "transform": lambda row: [{**row, "strand": each} for each in "+-"]}
    first, second = load("regions", tmp_path / "peaks", **options)
    assert (first["strand"], second["strand"], second["start"]) == ("+", "-", 100)
    assert list(load("regions", tmp_path / "peaks", exclude=[first["id"]], **options)) == [second]
