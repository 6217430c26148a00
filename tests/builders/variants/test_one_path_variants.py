"""A build, a stream and `process` agree on variants, and the user's options work in each layout."""

import random

import pytest
from datasets import ClassLabel, Dataset

from polycorpus import DataCollatorForVariants, DNAProcessor, process
from support.dna import snv, soft_masked_bases, write_fasta, write_vcf
from support.music import assert_same_batch
from support.one_path import assert_one_path
from support.opens import counting_opens

pytestmark = pytest.mark.filterwarnings("ignore:.* rows? kept")
BASES = soft_masked_bases(20_000, 1)
LABELS = ([True, False], [0.5, None], ["Benign", "Pathogenic"], [0, 1])
OPTIONS = (
    {},
    {"validation_fraction": 0.4},
    {"label_values": {"Benign": 0, "Pathogenic": 1}},
    {"where": {"label": 1}, "indels": True},
)


@pytest.fixture
def options(tmp_path):
    return {"genome": str(write_fasta(tmp_path / "genome.fa", {"chr1": BASES})), "window_size": 16}


def variant(pos):
    return dict(zip(("chrom", "pos", "ref", "alt"), ("1", *snv(BASES, pos)), strict=True))


@pytest.mark.parametrize("seed", range(len(OPTIONS)))
def test_every_path_gives_the_same_rows(load, tmp_path, options, seed):
    rng = random.Random(seed)
    rows = [
        {"id": f"rows.parquet#{number}", **variant(rng.randrange(1, 20_000)), "label": rng.choice(LABELS[seed])}
        for number in range(1, 25)
    ]
    rows[3]["alt"] += f",{rows[3]['ref']}T"
    processor = DNAProcessor()
    built = assert_one_path(load, tmp_path, "variants", Dataset.from_list(rows), processor, **options, **OPTIONS[seed])
    plain = process(Dataset.from_list(rows), kind="variants", **options, **OPTIONS[seed])
    collator = DataCollatorForVariants(processor, objective="clm")
    assert_same_batch(
        collator(list(plain["train"] if isinstance(plain, dict) else plain)), collator(list(built["train"]))
    )


def test_a_hub_datasets_missing_class_is_no_label(options):
    table = Dataset.from_list([variant(100) | {"label": 1}, variant(200) | {"label": -1}])
    table = table.cast_column("label", ClassLabel(names=["benign", "pathogenic"]))
    assert list(process(table, kind="variants", **options)["label"]) == [1, None]


def test_a_build_reads_a_table_three_times_at_most(load, tmp_path, options):
    lines = [
        "1,{},{},{},{},{}\n".format(*snv(BASES, 60 * n), "train" if n % 9 else "test", "x" * 300) for n in range(1, 300)
    ]
    (tmp_path / "a.csv").write_text("chrom,pos,ref,alt,split,note\n" + "".join(lines))
    with counting_opens(large=True) as opens:
        load("variants", tmp_path, validation_fraction=0.3, where={"chrom": 1}, processor=DNAProcessor(), **options)
    assert 0 < opens["a.csv"] <= 3


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.vcf", "1\t{}\t.\t{}\t{}\t.\t.\tGENE=é\n"), ("a.csv", "CHROM,POS,REF,ALT,GENE\n1,{},{},{},é\n")],
)
def test_the_users_options_work_in_each_layout(load, tmp_path, options, name, text):
    for folder, pos in {"benign": 100, "harmful": 500}.items():
        (tmp_path / "sets" / folder).mkdir(parents=True)
        (tmp_path / "sets" / folder / name).write_text(text.format(*snv(BASES, pos)), "cp1252")
    options |= {"encoding": "cp1252", "path_pattern": "{label}/*", "label_values": {"benign": 0, "harmful": 1}}
    options |= {"keep_columns": ["GENE"], "split": "train"}
    rows = load("variants", tmp_path / "sets", **options)
    assert [(row["pos"], row["label"], row["GENE"]) for row in rows] == [(100, 0, "é"), (500, 1, "é")]

    def saturate(row):
        return [{**row, "ALT": base} for base in "ACGT" if base != row["REF"]]

    options |= {"where": {"label": "harmful"}, "transform": saturate}
    first, *others = load("variants", tmp_path / "sets", **options)
    assert {row["alt"] for row in (first, *others)} == set("ACGT") - {first["ref"]} and first["pos"] == 500
    assert list(load("variants", tmp_path / "sets", exclude=[first["id"]], **options)) == others


def test_a_transform_gets_each_allele_with_its_own_values(load, tmp_path, options):
    ref = BASES[99].upper()
    alts = sorted(set("ACGT") - {ref})[:2]
    path = write_vcf(
        tmp_path / "a.vcf", [("1", 100, ref, ",".join(alts), "AF=0.1,0.7")], "##INFO=<ID=AF,Number=A,Type=x>\n"
    )
    rows = load("variants", path, transform=lambda row: row | {"label": float(row["AF"]) > 0.5}, **options)["train"]
    assert [(row["alt"], row["label"]) for row in rows] == [(alts[0], 0), (alts[1], 1)]
