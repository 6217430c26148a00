"""`mix`. The data is synthetic and the weights are random."""

from collections import Counter

import datasets
import numpy as np
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from transformers import Trainer

import polycorpus
from polycorpus import CorpusError, by_corpus, mix, pack, process, report
from polycorpus.rows.checksums import Edits
from polycorpus.scripts.demos.dna import tiny_causal_lm
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support import codec_lms, midi, runs, speech
from support.speech import message

SIZES = {"books": 24, "talks": 5}
EVEN = {"books": 1, "talks": 1}
PROCESSORS = {"csm": speech.toy_processor, "codec_lm": codec_lms.toy_processor}


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    """`corpora(**options)`: twelve voices in conversations, and one voice alone. Both have a speaker 0."""
    folder = tmp_path_factory.mktemp("corpora")
    speech.write_corpus(folder / "talks", SIZES["talks"])
    records = []
    for number in range(SIZES["books"]):
        clips = [speech.write_clip(folder / f"books/{number}{end}.wav", 100 + number, 0.3).name for end in "ab"]
        turns = [message(number % 12, "[0]Hi", clips[0]), message(1, "hm", False), message(0, "[0]Hi", clips[1])]
        records.append({"messages": turns})
    speech.write_jsonl(folder / "books/talk.jsonl", records)

    def load(**options):
        settings = {"cache_dir": str(folder / "cache"), **options}
        return {
            name: datasets.load_dataset("./builders/speech", data_dir=str(folder / name), **settings) for name in SIZES
        }

    return load


def amounts(rows, column=None):
    totals = Counter()
    for row in rows:
        totals[row["corpus"]] += row[column] if column else 1
    return totals


@pytest.mark.slow
def test_weights_repeat_whole_passes_and_then_a_drawn_part(corpora):
    rows = mix(corpora(), EVEN)["train"]
    assert amounts(rows) == {"books": 24, "talks": 24} and len(set(rows["id"])) == 48
    copies = Counter(row["id"].partition("/")[2] for row in rows if row["corpus"] == "talks")
    assert sorted(copies.values()) == [4, 5, 5, 5, 5]
    assert "talks: 5 train rows x 4.8, 50.0% of the rows" in str(report(rows))
    assert (
        list(mix(corpora(), EVEN)["train"]["id"])
        == list(rows["id"])
        != list(mix(corpora(), EVEN, seed=1)["train"]["id"])
    )
    assert amounts(mix(corpora())["train"]) == SIZES
    assert amounts(mix(corpora(), temperature=2)["train"]) == {"books": 24, "talks": round((24 * 5) ** 0.5)}
    assert amounts(mix(corpora(), {"books": 1, "talks": 3}, size=8)["train"]) == {"books": 2, "talks": 6}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("by", "column"), [("tokens", "length"), ("hours", "duration")])
def test_shares_hold_in_their_unit(by, column, streaming, corpora):
    data = corpora(processor=speech.toy_processor(), streaming=streaming)
    totals = amounts(mix(data, {"books": 3, "talks": 1}, by=by, shared_speakers=True)["train"], column)
    assert totals["books"] / totals.total() == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("family", PROCESSORS)
def test_renumbered_rows_equal_those_processed_after_the_mix(family, streaming, corpora):
    processor = PROCESSORS[family]()
    expected = {row["id"]: row for row in process(mix(corpora()), processor)["train"]}
    data = corpora(processor=processor, streaming=streaming)
    calls = processor.audio_tokenizer.calls
    rows = list(mix(data, processor=processor)["train"])
    assert streaming or processor.audio_tokenizer.calls == calls
    assert len(rows) == len(expected)
    voices = {name: set() for name in SIZES}
    for row in rows:
        for name in (*processor.features(), "length", "messages", "speakers"):
            np.testing.assert_equal(row[name], expected[row["id"]][name])
        assert not Edits.of(row).edited and Edits.of(row | {"messages": []}).edited == ["messages"]
        voices[row["corpus"]] |= set(speech.roles([row])[0])
    assert voices == {"books": set(range(0, 24, 2)), "talks": {1}}


@pytest.mark.slow
def test_orpheus_gets_names_of_its_own(corpora):
    processor = polycorpus.CodecLMProcessor(byte_tokenizer(), codec_lms.SizedCodec(), 7, "orpheus")
    rows = mix(corpora(processor=processor), processor=processor)["train"]
    expected = process(mix(corpora()), processor)["train"]
    np.testing.assert_equal([row["input_ids"] for row in rows], [row["input_ids"] for row in expected])
    assert all(processor.decode(row)[0]["speaker"].startswith(row["corpus"]) for row in rows)


@pytest.mark.parametrize("streaming", [False, True])
def test_held_out_rows_are_there_once(streaming, corpora):
    data = corpora(validation_fraction=0.4, streaming=streaming)
    expected = {name: [f"{name}/{row['id']}" for row in each["validation"]] for name, each in data.items()}
    alone = mix({name: each["validation"] for name, each in data.items()}, EVEN)
    for held in (mix(data, {"books": 0, "talks": 1})["validation"], alone):
        assert {name: [row["id"] for row in rows] for name, rows in by_corpus(held).items()} == expected


@pytest.mark.parametrize("ranks", [1, 8])
def test_each_reader_of_a_stream_holds_the_shares(ranks, corpora):
    stream = mix(corpora(streaming=True), EVEN)["train"]
    shares = [list(split_dataset_by_node(stream, rank, ranks)) for rank in range(ranks)]
    assert all(abs(amounts(rows)["books"] - amounts(rows)["talks"]) <= 1 for rows in shares)
    ids = [row["id"] for rows in shares for row in rows]
    assert len(set(ids)) == len(ids) and sum("@" not in each.partition("/")[0] for each in ids) == 29


@pytest.mark.slow
def test_a_stream_shuffles_and_serves_workers_beside_a_cached_corpus(corpora):
    data = {"books": corpora(streaming=True)["books"], "talks": corpora()["talks"]}
    stream = mix(data)["train"].shuffle(seed=0, buffer_size=8)
    stream.set_epoch(1)
    rows = torch.utils.data.DataLoader(stream, batch_size=None, num_workers=2, collate_fn=dict)
    assert sorted(row["id"] for row in rows) == sorted(mix(corpora())["train"]["id"])


@pytest.mark.slow
@pytest.mark.parametrize("streaming", [False, True])
def test_a_packed_mix_trains_resumes_and_gives_a_loss_for_each(streaming, corpora, training_arguments, tmp_path):
    processor = codec_lms.toy_processor()
    data = corpora(processor=processor, validation_fraction=0.4, streaming=streaming)
    data = mix(data, EVEN, by="tokens", processor=processor)

    def train(resume=None):
        torch.manual_seed(0)
        model = tiny_causal_lm(processor.vocab_size)
        collator = polycorpus.DataCollatorForCodecLM(processor, padding_free=True)
        settings = training_arguments(max_steps=3, per_device_train_batch_size=1, save_strategy="steps", save_steps=2)
        trainer = Trainer(model, settings, collator, pack(data["train"], 500), by_corpus(data["validation"]))
        trainer.add_callback(polycorpus.ExactResume(collator))
        trainer.train(resume)
        return trainer

    whole, resumed = train(), train(str(tmp_path / "run/checkpoint-2"))
    torch.testing.assert_close(whole.model.state_dict(), resumed.model.state_dict(), rtol=0, atol=0)
    assert {"eval_books_loss", "eval_talks_loss"} <= whole.evaluate().keys()


def test_a_push_has_the_repeats_in_its_card(corpora, hub):
    from huggingface_hub import DatasetCard

    mix(corpora(), EVEN).push_to_hub("me/mixed")
    assert amounts(datasets.load_dataset("me/mixed", split="train").remove_columns("audios")) == {
        "books": 24,
        "talks": 24,
    }
    assert "4.8" in DatasetCard.load("me/mixed").text


@pytest.mark.parametrize("kind", ["vision", "midi", "dna", "music"])
def test_other_kinds_collate_as_they_did(kind, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp() / "kinds"
    setup = runs.setup(kind, folder if folder.exists() else runs.write_corpora(folder))
    rows = setup.load()
    mixed = mix({"one": rows, "two": rows.select([3, 1])}, {"one": 1, "two": 1})
    assert len(mixed) == 2 * len(rows)
    own = {row["id"]: row for row in rows}
    for row in mixed:
        before = own[row["id"].partition("/")[2]]
        np.testing.assert_equal(row, before | {"id": row["id"], "corpus": row["corpus"]})
    assert setup.collator()([mixed[0], mixed[1]])


@pytest.mark.parametrize("streaming", [False, True])
def test_a_column_that_one_corpus_lacks_is_null_there(streaming, corpora):
    data = corpora(streaming=streaming) | {"talks": corpora(streaming=streaming, language="de")["talks"]}
    assert {(row["corpus"], row["language"]) for row in mix(data)["train"]} == {("books", None), ("talks", "de")}


def test_what_does_not_belong_together_is_refused(corpora, load, tmp_path):
    processor = speech.toy_processor()
    plain, built = corpora(), corpora(processor=processor)
    (tmp_path / "genome.fa").write_text(">chr1\n" + "ACGT" * 2048)
    edited = built["talks"].map(lambda row: {"speakers": ["Ann"]})
    for cause, data, options in [
        ("processor=", built, {}),
        ("another processor", built, {"processor": speech.toy_processor(1)}),
        ("different processors", built | {"talks": plain["talks"]}, {}),
        ("one is speech and the other dna", plain | {"talks": load("dna", tmp_path)}, {}),
        ("edited", built | {"talks": edited}, {"processor": processor}),
        ("then pack", built | {"talks": pack(built["talks"], 500)}, {}),
        ("all its splits", plain | {"talks": plain["talks"]["train"]}, {}),
        ("for each of books, talks", plain, {"weights": {"books": 1}}),
        ("from 0 up", plain, {"weights": {"books": 1, "talks": float("nan")}}),
        ("not both", plain, {"weights": EVEN, "temperature": 2}),
        ("size=", plain, {"weights": {"books": 1, "talks": 1e9}}),
        ("needs a `length`", plain, {"weights": EVEN, "by": "tokens"}),
        ("among ranks", {"books": split_dataset_by_node(corpora(streaming=True)["books"]["train"], 0, 2)}, {}),
        ("size is not known", corpora(streaming=True), {"temperature": 2}),
    ]:
        with pytest.raises(CorpusError, match=cause):
            mix(data, **options)


def test_a_held_out_row_gets_the_draws_that_it_gets_outside_the_mix(corpora):
    processor = speech.toy_processor()
    alone = corpora(processor=processor, validation_fraction=0.4)
    collator = polycorpus.DataCollatorForCSM(processor, amortization_ratio=2)
    mixed = by_corpus(mix(alone, shared_speakers=True)["validation"])
    assert set(mixed) == set(SIZES)
    for name, rows in mixed.items():
        assert torch.equal(collator(list(rows))["labels"], collator(list(alone[name]["validation"]))["labels"])


def labelled(load, folder, tables, **options):
    """A DNA corpus for each list of class names, with one row a name."""
    corpora = {}
    for name, labels in tables.items():
        rows = "".join(f"{'ACGT' * (number + 1)},{label}\n" for number, label in enumerate(labels))
        (folder / f"{name}.csv").write_text("seq,label\n" + rows)
        corpora[name] = load("dna", folder / f"{name}.csv", **options)
    return corpora


@pytest.mark.parametrize("streaming", [False, True])
def test_classes_are_renumbered_to_those_of_all_corpora(streaming, load, tmp_path):
    tables = {"a": ["promoter", "exon", "NA"], "b": ["enhancer", "Promoter", "enhancer"]}
    rows = mix(labelled(load, tmp_path, tables, streaming=streaming, processor=polycorpus.DNAProcessor()))["train"]
    assert rows.features["label"].names == ["enhancer", "exon", "Promoter"]
    found = {(row["corpus"], len(row["seq"]) // 4): row["label"] for row in rows}
    assert found == {("a", 1): 2, ("a", 2): 1, ("a", 3): None, ("b", 1): 0, ("b", 2): 2, ("b", 3): 0}


@pytest.mark.parametrize("streaming", [False, True])
def test_conditions_come_from_every_corpus_that_a_processor_loads(streaming, load, tmp_path):
    cells = {"a": [("Bach", "fugue")] * 2, "b": [("Bach", ["dance"]), ("Alkan", ["etude", "fugue"])]}
    processor, corpora = polycorpus.MidiProcessor(condition_on=["composer", "genre"]), {}
    for name, pieces in cells.items():
        midi.write(tmp_path / name, {f"{number}.mid": midi.song(number, bars=4) for number in range(2)})
        records = [{"file_name": f"{n}.mid", "composer": who, "genre": genre} for n, (who, genre) in enumerate(pieces)]
        speech.write_jsonl(tmp_path / name / "metadata.jsonl", records)
        corpora[name] = load("midi", tmp_path / name, processor=processor, window=64, streaming=streaming)
        if name == "a":
            early_collator = polycorpus.DataCollatorForMidi(processor, transpose=1)
            early_collator([next(iter(corpora[name]["train"]))])
            early_prompt = processor.prompt({"composer": "Bach", "genre": "fugue"})["input_ids"]
    assert processor.condition_on == {"composer": ["Bach", "Alkan"], "genre": ["fugue", "dance", "etude"]}
    processor.save_pretrained(tmp_path / "saved")
    saved = polycorpus.MidiProcessor.from_pretrained(tmp_path / "saved")
    assert torch.equal(saved.prompt({"composer": "Bach", "genre": "fugue"})["input_ids"], early_prompt)

    apart = [row for data in corpora.values() for row in data["train"]]
    mixed = list(mix(corpora, processor=processor)["train"])
    assert len({(row["corpus"], row["source"]) for row in mixed}) == 4
    assert {row["encoding"] for row in mixed} == {saved.stamp()}
    for rows, collator in [(apart, early_collator), (mixed, polycorpus.DataCollatorForMidi(saved))]:
        for row, ids in zip(rows, collator(rows)["input_ids"].tolist(), strict=True):
            controls = saved.prompt({name: row[name] for name in ("composer", "genre")})["input_ids"][0, :-1].tolist()
            assert ids[: len(controls)] == controls
