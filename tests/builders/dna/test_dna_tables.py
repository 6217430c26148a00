"""./builders/dna on synthetic tables with a `seq` column."""

import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from Bio.Seq import reverse_complement

from polycorpus import CorpusError, report
from support.dna import ROW_COLUMNS, plain_windows, random_bases, soft_masked_bases, windows_of

pytestmark = pytest.mark.filterwarnings("ignore:.* rows kept")
ROWS = [{"id": f"p{number}", "seq": soft_masked_bases(100 + 300 * number, number)} for number in range(4)]


def write_table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    else:
        with pa.output_stream(path) as file:  # compressed, if the name says so
            file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
    return path


def located(windows):
    return [dict(zip(ROW_COLUMNS, window, strict=True)) for window in windows]


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.jsonl.zst"])
@pytest.mark.parametrize("streaming", [False, True])
def test_rows_stay_whole(load, tmp_path, name, streaming):
    rows = load("dna", write_table(tmp_path / name, ROWS), streaming=streaming)["train"]
    assert windows_of(rows) == [(row["id"], 0, len(row["seq"]), row["seq"]) for row in ROWS]


def test_a_dataset_laid_out_as_on_the_hub_keeps_its_splits(load, tmp_path):
    for split, rows in {"train": ROWS[:3], "validation": ROWS[3:]}.items():
        write_table(tmp_path / "data" / split / "shard_00000.jsonl.zst", rows)
    data = load("dna", repo_id=str(tmp_path), streaming=True)
    assert {split: [row["id"] for row in rows] for split, rows in data.items()} == {
        "train": ["p0", "p1", "p2"],
        "validation": ["p3"],
    }


def test_window_size_and_regions_cut_rows_at_their_coordinates(load, tmp_path):
    bases = soft_masked_bases(250)
    rows = [{"chrom": 1, "start": 1000, "seq": bases}, {"chrom": 2, "start": 0, "seq": bases[:99]}]
    path = write_table(tmp_path / "a.jsonl", rows)
    data = load("dna", path, window_size=100)
    assert windows_of(data["train"]) == [("1", 1000, 1100, bases[:100]), ("1", 1100, 1200, bases[100:200])]
    assert report(data).reasons == {"tail shorter than a window": 2}
    (tmp_path / "a.bed").write_text("chr1\t1130\t5000\n")
    data = load("dna", path, window_size=100, regions=tmp_path / "a.bed")
    assert windows_of(data["train"]) == [("1", 1130, 1230, bases[130:230])]
    assert report(data).reasons["outside the regions"] == 1


@pytest.mark.parametrize("step", [300, 130])
def test_shuffled_overlapping_rows_never_straddle_splits(load, tmp_path, step):
    rows = located(plain_windows({"chr1": random_bases(60_000)}, 300, step))
    random.Random(0).shuffle(rows)
    data = load("dna", write_table(tmp_path / "a.parquet", rows), validation_fraction=0.4)
    train, validation = ({base for row in part for base in range(row["start"], row["end"])} for part in data.values())
    assert train and validation and not train & validation
    assert report(data).kept == len(rows) if step == 300 else report(data).kept > 0.9 * len(rows)


def test_both_strands_of_a_sequence_share_a_split(load, tmp_path):
    forward = [random_bases(30, seed) for seed in range(40)]
    rows = [{"seq": bases} for bases in (*forward, *map(reverse_complement, forward))]
    held_out = set(load("dna", write_table(tmp_path / "a.jsonl", rows), validation_fraction=0.3)["validation"]["seq"])
    assert 0 < len(held_out) < 80 and held_out == set(map(reverse_complement, held_out))


def test_named_chromosomes_and_limit(load, tmp_path):
    path = write_table(tmp_path / "a.jsonl", located(plain_windows({"chr1": "ACGT" * 3, "chr2": "ACGT" * 2}, 4)))
    assert report(load("dna", path, test_chroms=["2"])).splits == {"train": 3, "test": 2}
    assert len(load("dna", path, limit=4)["train"]) == 4


def test_bad_rows_are_reported(load, tmp_path):
    rows = [{"seq": "ACGT"}, {"seq": None}, {"seq": [1]}, {"seq": "AC[MASK]"}, {"seq": "MEEPQSDPSV"}]
    rows += [{"seq": "ACGT", "start": -1}, {"seq": "NNNA"}]
    data = load("dna", write_table(tmp_path / "a.jsonl", rows), max_n_fraction=0.5)
    reasons = ["empty sequence", "malformed record", "not a base", "protein sequence", "not a position", "too many N"]
    assert [(skip.source, skip.reason) for skip in report(data).skipped] == [
        (f"a.jsonl:{line}", reason) for line, reason in enumerate(reasons, 2)
    ]
    with pytest.raises(CorpusError, match="b.jsonl: table without the needed columns: it has text"):
        load("dna", write_table(tmp_path / "b.jsonl", [{"text": "A gene."}]))


def test_gue_keeps_its_labels_and_splits(load, tmp_path):
    for seed, name in enumerate(("train", "dev", "test")):
        (tmp_path / f"{name}.csv").write_text(f"sequence,label\n{random_bases(70, seed)},1\nAACC{'G' * seed},0\n")
    data = load("dna", tmp_path)
    assert {name: list(rows["label"]) for name, rows in data.items()} == dict.fromkeys(
        ("train", "validation", "test"), [1, 0]
    )
    assert not report(data).unused


def test_a_nucleotide_transformer_task(load, tmp_path):
    rows = [
        {"sequence": row["seq"], "name": row["id"], "label": n % 2, "task": f"t{n // 2}"} for n, row in enumerate(ROWS)
    ]
    path = write_table(tmp_path / "a.parquet", rows)
    assert report(load("dna", path)).unused.keys() == {"name", "task"}
    chosen = load("dna", path, where={"task": "t1"}, keep_columns=["name"], window_size=500)["train"]
    assert [(row["name"], row["label"]) for row in chosen] == [("p2", 0), ("p3", 1), ("p3", 1)]
    data = load("dna", path, group_by="task", validation_fraction=0.5, keep_columns=True)
    assert sorted(list(rows["task"]) for rows in data.values()) == [["t0", "t0"], ["t1", "t1"]]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, [0, 1, None]),
        ({"label_values": {"enhancer": 1, "other": 0}}, [1, 0, None]),
        ({"label_column": "Dev"}, [0.5, -1, 2]),
        ({"columns": {"label": "Dev"}}, [0.5, -1, 2]),
        ({"label_column": ["hk", "Dev"]}, [[1, 0.5], [0, -1], None]),
        ({"label_column": "marks"}, [[0, 1], [1, 1], None]),
    ],
)
def test_labels(load, tmp_path, options, labels):
    text = "My set\nDNA;Label;Dev;hk;marks\nACGT;Enhancer;0,5;TRUE;[0, 1]\nAAAA;other;-1;no;[1, 1]\nCCCC;;2;NA;\n"
    (tmp_path / "a.csv").write_text(text)
    options = {**options, "columns": {"seq": "DNA", **options.get("columns", {})}, "on_error": "raise"}
    assert list(load("dna", tmp_path, **options)["train"]["label"]) == labels
    assert [row["label"] for row in load("dna", tmp_path, streaming=True, **options)["train"]] == labels


def test_one_word_among_numbers_is_told(load, tmp_path):
    (tmp_path / "a.csv").write_text("seq,label\nACGT,\N{MINUS SIGN}0.5\nAAAA,#DIV/0!\n")
    with pytest.raises(CorpusError, match="not all numbers.*a.csv:3: label='#DIV/0!'.*label_values.*label_column"):
        load("dna", tmp_path)
    assert list(load("dna", tmp_path, label_column="label")["train"]["label"]) == [-0.5]


def test_labels_that_are_not_there(load, tmp_path):
    path = write_table(tmp_path / "a.jsonl", [{"seq": "ACGT", "kind": "exon"}])
    assert "label" not in load("dna", path)["train"].features
    with pytest.raises(CorpusError, match="label_column: no table of sequences has 'effect'"):
        load("dna", path, label_column="effect")
    path = write_table(tmp_path / "b.jsonl", [{"seq": "ACGT", "kind": "exon"}, {"seq": "ACGT", "kind": "1"}])
    with pytest.raises(CorpusError, match="'exon'; give it one in label_values"):
        load("dna", path, label_column="kind", on_error="raise")


def test_the_same_rows_in_two_tables_are_kept_once_and_never_in_train(load, tmp_path):
    rows = [{"seq": "ACGT", "label": 1}, {"seq": "ACGT", "label": 1}, {"seq": "AAAA", "label": 1}]
    write_table(tmp_path / "train.parquet", rows)
    (tmp_path / "train.csv").write_text("seq,label\nACGT,1\nACGT,1\nAAAA,1\nACGT,0\n")
    data = load("dna", tmp_path)
    assert len(data["train"]) == 4 and report(data).reasons == {"duplicate": 3}
    write_table(tmp_path / "test.jsonl", rows[:1])
    assert [(row["seq"], row["label"]) for row in load("dna", tmp_path)["train"]] == [("AAAA", 1)]
