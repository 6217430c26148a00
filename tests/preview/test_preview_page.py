"""The page of every kind: self-contained, escaped, bounded, and with no effect on what it was given."""

import json
import random
import time
import warnings

import datasets
import numpy as np
import pytest
import torch

import polycorpus
from polycorpus import CorpusError, DataCollatorForCSM, DataCollatorForDNA, DNAProcessor, show
from polycorpus.registry import KINDS
from support import dna, speech
from support.preview import HOSTILE, HOSTILE_NAME, Page, collator_for, processor_for, styled, text_of, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
VIEWS = {"speech": "grid", "vision": "photos", "midi": "roll", "music": "heat", "latents": "heat"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_a_page_on_which_text_stays_text(kind, load, tmp_path):
    options, processor = write_corpus(kind, tmp_path / "corpus"), processor_for(kind)
    data, collator = load(kind, tmp_path / "corpus", processor=processor, **options), collator_for(kind, processor)
    preview = show(data, collator)
    page = Page(preview.save(tmp_path / "new/page.html").read_text(encoding="utf-8"))
    assert [len(styled(card, VIEWS.get(kind, "bases"))) for card in page.cards] == [1] * 4
    assert preview.summary["warnings"] == []
    assert json.loads(json.dumps(preview.summary))["splits"]["train"]["rows"] == 4

    (skip,) = polycorpus.report(data).skipped
    listed = text_of(*styled(page.root, "skips"))
    assert HOSTILE_NAME in skip.source and skip.source in listed and f"1 × {skip.reason}" in listed
    if kind in ("speech", "vision", "music", "latents"):
        assert all(HOSTILE in text_of(card) for card in page.cards)
    for element in page.root.iter():
        assert element.tag != "script" and not any(name.startswith("on") for name in element.attrib)
        assert all(element.get(name, "data:").startswith("data:") for name in ("src", "href"))
    assert str(tmp_path) not in preview.html and "url(" not in preview.html

    plain = show(load(kind, tmp_path / "corpus", **options), collator)
    streamed = show(load(kind, tmp_path / "corpus", processor=processor, streaming=True, **options), collator)
    as_lists, as_tensors = (show(data.with_format(name), collator) for name in (None, "torch"))
    for other in (plain, streamed, as_lists, as_tensors):
        assert other.summary["splits"]["train"]["length"] == preview.summary["splits"]["train"]["length"]
        assert other.summary["skips"] == preview.summary["skips"]
        assert other.summary["warnings"] == [] and len(Page(other.html).cards) == 4


def test_a_notebook_gets_the_body_with_styles_that_stay_inside_it():
    preview = show([{"seq": "ACGT" * 20}], DataCollatorForDNA(DNAProcessor()))
    cell = preview._repr_html_()
    assert cell in preview.html and [each.get("class") for each in Page(cell).root if each.tag != "words"] == [
        "polycorpus"
    ]
    rules = text_of(next(Page(cell).root.iter("style"))).partition("*/")[2].split("}")[:-1]
    assert all(rule.strip().startswith(".polycorpus") for rule in rules)
    assert repr(preview).startswith("Preview of dna\n  rows: 1 row checked of 1; 0% of the tokens truncated")


@pytest.mark.slow
def test_it_disturbs_neither_the_random_state_nor_the_dataset_nor_the_collator(load, tmp_path):
    processor = speech.toy_processor()
    data = load("speech", speech.write_corpus(tmp_path), processor=processor, validation_fraction=0.3)
    collator = DataCollatorForCSM(processor, max_length=12)

    def state():
        held = [
            (split.format, split._fingerprint, split.cache_files, split.info.description) for split in data.values()
        ]
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate(), held

    before = state()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        first = show(data, collator)
    assert state() == before
    assert any("loses its end" in note for note in first.summary["notes"])
    with pytest.warns(UserWarning, match="loses its end"):
        collator([data["train"][0]])
    assert show(data, collator).html == first.html != show(data, collator, seed=1).html


def test_a_stream_is_left_where_it_was():
    stream = datasets.Dataset.from_list([{"seq": dna.random_bases(40, n)} for n in range(9)]).to_iterable_dataset()
    next(iter(stream))
    before = stream.state_dict()
    assert show(stream, DataCollatorForDNA(DNAProcessor()), max_rows=5).summary["splits"]["rows"]["checked"] == 5
    assert stream.state_dict() == before


def test_an_endless_stream_ends_at_the_time_limit():
    class Endless(torch.utils.data.IterableDataset):
        def __init__(self, letters):
            self.letters = letters

        def __iter__(self):
            while True:
                time.sleep(0.001)
                yield {"seq": self.letters * 20}

    splits = {"train": Endless("AC"), "test": Endless("AG")}
    summary = show(splits, DataCollatorForDNA(DNAProcessor()), max_rows=10**9, max_seconds=0.05).summary
    assert all(8 <= split["checked"] <= 50 for split in summary["splits"].values())
    assert not summary["duplicate_search"]["complete"]


@pytest.mark.slow
def test_the_work_and_the_page_do_not_grow_with_the_dataset():
    class Many:
        fetched = 0

        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            self.fetched += 1
            return {"id": f"{index}" * 1000, "seq": "N" * 20_000}

    preview = show(rows := Many(), DataCollatorForDNA(DNAProcessor()), max_rows=60)
    (warning,) = preview.summary["warnings"]
    assert (rows.fetched, warning["count"], len(warning["rows"])) == (60, 60, 50)
    assert len(preview.html) < 100_000


def test_a_name_that_is_not_unicode_is_shown_escaped(tmp_path):
    preview = show([{"id": "caf\udce9", "seq": "ACGT" * 20}], DataCollatorForDNA(DNAProcessor()))
    assert "caf\\udce9" in preview.save(tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ([], {}, "no rows"),
        ("genome.fa", {}, "not a str"),
        (iter([{"seq": "ACGT"}]), {}, "not a list_iterator"),
        ({"seq": "ACGT"}, {}, "not a str"),
        (["ACGT"], {}, "holds a str"),
        ([{"text": "hello"}], {}, "needs the columns"),
        ([{"seq": "ACGT"}], {"batch_size": 0}, "batch_size"),
        ([{"seq": "ACGT"}], {"max_seconds": float("nan")}, "max_seconds"),
        ([{"seq": "ACGT"}], {"collator": len}, "polycorpus collator"),
    ],
)
def test_bad_arguments_are_named(dataset, options, message):
    with pytest.raises(CorpusError, match=message):
        show(dataset, **{"collator": DataCollatorForDNA(DNAProcessor()), **options})


def test_rows_of_another_codec_are_refused_by_name(load, tmp_path):
    data = load("speech", speech.write_corpus(tmp_path), processor=speech.toy_processor())
    with pytest.raises(CorpusError, match="another codec"):
        show(data, DataCollatorForCSM(speech.toy_processor(1)))
