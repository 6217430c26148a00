"""`DataCollatorForCSM`. Synthetic audio, a codec of random weights."""

import pickle

import datasets
import pytest
import torch

import polycorpus
from polycorpus import CorpusError, DataCollatorForCSM
from support.speech import RATE, message, noise, toy_processor, write_corpus


@pytest.fixture
def rows(load, tmp_path):
    return load("speech", write_corpus(tmp_path / "calls", 4), processor=toy_processor())["train"]


def seeded(collator, rows, seed=0):
    torch.manual_seed(seed)
    return collator(list(rows))


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def test_every_form_of_row_gives_the_processors_batch(rows, load, tmp_path):
    processor = toy_processor()
    clips = [noise(n, 0.1 + n / 50) for n in range(4)]
    torch.manual_seed(0)
    talks = [[message(0, f"words {n}")] for n in range(4)]
    expected = dict(processor(talks, audios=[[torch.tensor(each)] for each in clips], amortization_ratio=4))
    rows.to_parquet(tmp_path / "rows.parquet")
    forms = [
        rows,
        rows.with_format("torch"),
        datasets.Dataset.from_parquet(str(tmp_path / "rows.parquet"), cache_dir=str(tmp_path / "cache")),
        load("speech", tmp_path / "calls")["train"],
        load("speech", tmp_path / "calls", streaming=True)["train"],
        [{"audio": {"array": each, "sampling_rate": RATE}, "text": f"words {n}"} for n, each in enumerate(clips)],
        [{"messages": [message(0, f"words {n}", str(tmp_path / f"calls/clip{n}.wav"))]} for n in range(4)],
    ]
    for form in forms:
        assert same(seeded(DataCollatorForCSM(processor, amortization_ratio=4), form), expected)


def test_processed_rows_run_no_codec(rows):
    processor = toy_processor()
    DataCollatorForCSM(processor)(list(rows))
    assert processor.audio_tokenizer.calls == 0


def test_training_rows_follow_torchs_seed_and_evaluation_rows_do_not(rows):
    collator = DataCollatorForCSM(toy_processor(), amortization_ratio=3)
    assert same(seeded(collator, rows), seeded(collator, rows))
    assert not same(seeded(collator, rows), collator(list(rows)))
    for marked in (
        polycorpus.as_eval(rows),
        polycorpus.as_eval(list(rows)),
        polycorpus.as_eval(rows.to_iterable_dataset()),
    ):
        batch = seeded(collator, marked, 1)
        assert same(batch, seeded(collator, marked, 2))
        assert torch.equal(collator(list(marked)[-1:])["labels"][0], batch["labels"][-1])
    assert polycorpus.as_eval(rows)[0]["codes"].dtype == rows[0]["codes"].dtype
    assert polycorpus.report(polycorpus.as_eval(rows.shuffle(0))).kept == 4 and set(rows["split"]) == {"train"}


@pytest.mark.parametrize(
    "options, width", [({}, 29), ({"pad_to_multiple_of": 8}, 32), ({"max_length": 40, "padding": "max_length"}, 40)]
)
def test_padding_goes_on_the_left(options, width, rows):
    batch = DataCollatorForCSM(toy_processor(), **options)(list(rows))
    assert batch["attention_mask"].any(dim=-1).tolist() == [[False] * (width - n) + [True] * n for n in rows["length"]]
    assert (batch["labels"][batch["attention_mask"] == 0] == -100).all()


def test_a_packed_batch(rows):
    with pytest.warns(UserWarning, match="loses its end"):
        batch = DataCollatorForCSM(toy_processor(), 15, padding_free=True, pad_to_multiple_of=16)(list(rows))
    assert batch["position_ids"].tolist() == [[*range(15)] * 4 + [*range(4)]]
    assert batch["use_cache"] is False and "attention_mask" not in batch
    assert (batch["labels"][0, :, 0] != -100).tolist() == ([False] * 12 + [True] * 3) * 4 + [False] * 4


def test_stripped_columns_name_the_cure(rows):
    collator = DataCollatorForCSM(toy_processor())
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        collator(list(rows.select_columns("input_ids")))
    with pytest.warns(UserWarning, match="remove_unused_columns=False") as caught:
        collator(list(rows.remove_columns("id")))
        collator(list(rows.remove_columns("id")))
    assert len(caught) == 1


def test_rows_of_another_codec_or_vocabulary_are_refused_by_name(rows):
    wider = toy_processor()
    wider.tokenizer.add_tokens(["more"])
    for processor, part in [(toy_processor(seed=1), "codec"), (wider, "vocabulary")]:
        with pytest.raises(CorpusError, match=f"'clip0' was made with another {part} "):
            DataCollatorForCSM(processor)(list(rows))


@pytest.mark.parametrize(
    "options",
    [
        {"max_length": 0},
        {"padding": "left"},
        {"amortization_ratio": 0},
        {"padding": "max_length", "padding_free": True},
    ],
)
def test_impossible_options(options):
    with pytest.raises(CorpusError, match=next(iter(options))):
        DataCollatorForCSM(toy_processor(), **options)


def test_its_pickle_brings_the_codec_to_the_cpu():
    processor = toy_processor()
    processor.audio_tokenizer.register_buffer("weights", torch.zeros(4))
    (codec,) = pickle.loads(pickle.dumps(DataCollatorForCSM(processor))).processor.models()
    assert codec is not processor.audio_tokenizer
    assert {each.device.type for each in codec.state_dict().values()} == {"cpu"}


def test_loader_workers_take_processed_and_plain_rows(rows, load, tmp_path):
    collator = DataCollatorForCSM(toy_processor())
    both = polycorpus.as_eval([*rows, *load("speech", tmp_path / "calls")["train"]])
    loader = torch.utils.data.DataLoader(both, 4, collate_fn=collator, num_workers=1)
    assert [same(batch, collator(both[:4])) for batch in loader] == [True, True]
