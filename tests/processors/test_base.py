"""Users' own processors in a build: batches, overrides and the cache. The data is synthetic."""

import re
from pathlib import Path

import datasets
import pytest

import polycorpus
from polycorpus import BadRecord, CorpusError, CorpusProcessor, DNAProcessor
from support import midi, speech, vision
from support.extending import write_genome

SOURCE = """
import datasets, polycorpus
SHIFT, TABLE, RATE, SEEN = 0, {"A": 1}, 0.1, []

def spell(seq):
    return [ord(base) + SHIFT + TABLE.get(base, 0) for base in seq]

class Letters(polycorpus.CorpusProcessor):
    kinds, calls, extra = ("dna",), 0, 0

    def __init__(self, scale=1):
        self._scale = scale

    def features(self):
        return {"input_ids": datasets.List(datasets.Value("int16"))}

    def encode_row(self, row):
        type(self).calls += 1
        SEEN.append(row["id"])
        return {"input_ids": [self._scale * each + self.extra + 10 for each in spell(row["seq"])]}

processor = Letters()
"""


class Sizes(CorpusProcessor):
    kinds = ("dna", "speech", "vision", "midi")

    def features(self):
        return {"batch": datasets.Value("int32")}

    def encode_rows(self, rows):
        if any(row["id"].endswith(":512-1024") for row in rows):
            raise BadRecord("unlucky")
        return [{"batch": len(rows), "length": 30} for _ in rows]


@pytest.fixture
def genome(tmp_path):
    return write_genome(tmp_path / "genome.fa")


def defined(source):
    exec(source, names := {"__name__": "notebook"})
    return names["processor"]


def test_the_manuals_family_is_under_60_lines():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    assert 20 < re.search(r"```python\n(.*?)```", page, re.DOTALL)[1].count("\n") < 60


@pytest.mark.parametrize(
    "old, new",
    [("+ 10", "+ 11"), ("= 0, {", "= 1, {"), ('"A": 1', '"A": 2'), ("(base) +", "(base) + 1 +"), (", 0, 0", ", 0, 1")]
    + [("Letters()", "Letters(2)")],
)
def test_an_edit_to_the_code_or_what_it_names_rebuilds(old, new, genome, load):
    assert SOURCE.count(old) == 1
    before, after = (load("dna", genome, processor=defined(each)) for each in (SOURCE, SOURCE.replace(old, new)))
    assert before["train"][0]["input_ids"].tolist() != after["train"][0]["input_ids"].tolist()


def test_use_and_other_edits_cost_no_build(genome, load):
    first, again = defined(SOURCE), defined("\n\n" + SOURCE.replace("0.1", "0.2"))
    for processor in (first, first, again):
        load("dna", genome, processor=processor)
    assert (first.calls, again.calls) == (8, 0)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"num_proc": 2}, {"streaming": True}])
def test_overrides_are_honoured_for_fasta(options, genome, load):
    class One(DNAProcessor):
        def encode_row(self, row):
            return {**(encoded := super().encode_row(row)), "input_ids": encoded["input_ids"][::-1]}

    class Many(DNAProcessor):
        def encode_rows(self, rows):
            for each in (encoded := super().encode_rows(rows)):
                each["input_ids"] = each["input_ids"][::-1]
            return encoded

    class Both(One):
        def encode_rows(self, rows):
            return [{**each, "input_ids": each["input_ids"] + 1} for each in super().encode_rows(rows)]

    stock, one, many, both = (
        [row["input_ids"].tolist() for row in load("dna", genome, processor=cls(), **options)["train"]]
        for cls in (DNAProcessor, One, Many, Both)
    )
    assert one == many == [ids[::-1] for ids in stock] == [[each - 1 for each in ids] for ids in both]


def test_rows_come_in_batches_and_one_bad_row_loses_only_itself(genome, load, tmp_path):
    assert load("speech", speech.write_corpus(tmp_path / "calls", 9), processor=Sizes())["train"]["batch"] == [9] * 9
    with pytest.warns(polycorpus.CorpusWarning, match="7 rows kept, 1 skipped"):
        assert polycorpus.report(load("dna", genome, processor=Sizes())).reasons == {"unlucky": 1}


def test_a_users_processor_sees_the_plain_row(load, tmp_path):
    class Plain(CorpusProcessor):
        kinds = ("speech", "vision", "midi")

        def features(self):
            return {"size": datasets.Value("int64")}

        def encode_row(self, row):
            size = len(row.get("midi", "")) + sum(len(each["bytes"]) for each in row.get("audios", ()))
            return {"size": size + sum(each.width for each in row.get("images", ())), "length": 30}

    (tmp_path / "midi").mkdir()
    (tmp_path / "midi/a.mid").write_bytes(midi.song(2))
    speech.write_corpus(tmp_path / "speech", 2)
    vision.write_corpus(tmp_path / "vision")
    for kind in Plain.kinds:
        plain, processed = (load(kind, tmp_path / kind, processor=each)["train"] for each in (None, Plain()))
        assert processed["size"] == [Plain().encode_row(row)["size"] for row in plain] and any(processed["size"])


@pytest.mark.parametrize(
    "encoded, message",
    [
        ({"length": 1}, "see batch"),
        ({"batch": 1, "length": 1, "more": 2}, "see more"),
        ({"batch": 2**40, "length": 1}, "fit"),
    ],
)
def test_columns_that_were_not_declared_are_never_lost_in_silence(encoded, message, genome, load):
    class Careless(Sizes):
        def encode_row(self, row):
            return encoded

    with pytest.raises(CorpusError, match=message):
        load("dna", genome, processor=Careless())


def test_the_constructors_arguments_are_saved(tmp_path):
    class Kmers(Sizes):
        def __init__(self, k=1):
            self.k = k

    Kmers(k=3).save_pretrained(tmp_path)
    assert Kmers.from_pretrained(tmp_path).k == 3
