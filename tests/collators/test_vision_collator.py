import json
import pickle

import datasets
import numpy as np
import pytest
import torch
from transformers import CLIPImageProcessor, Trainer

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor, report
from polycorpus.errors import CorpusWarning
from polycorpus.processors.vision.tokens import ANSWER, CONTEXT, IMAGE, IMAGE_START, kept_tokens
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.vision import stock_processor, tiny_model, write_corpus


@pytest.fixture(params=["llava", "idefics3"])
def stock(request):
    return stock_processor(request.param)


@pytest.fixture
def processor(stock):
    return VisionChatProcessor.wrap(stock)


@pytest.fixture
def folder(tmp_path):
    return write_corpus(tmp_path / "data")


@pytest.fixture
def rows(load, folder, processor):
    return load("vision", folder, processor=processor, split="train")


def assert_same(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_a_mixed_batch_is_the_wrapped_processors_own(load, folder, stock, processor, rows):
    batch = DataCollatorForVisionChat(processor)(list(rows))
    texts = stock.apply_chat_template(list(rows["messages"]))
    own = stock(text=texts, images=list(load("vision", folder)["train"]["images"]), padding=True, return_tensors="pt")
    labels = batch.pop("labels")
    assert_same(batch, dict(own))
    assert batch["attention_mask"].sum(1).tolist() == rows["length"]
    end = "<end_of_utterance>" if "pixel_attention_mask" in own else "</s>"
    answers = [f" Noise.{end}", f" 4{end}", f" No.{end}", f" Hi!{end} More noise, again.{end}"]
    assert [stock.decode(row[row != -100]) for row in labels] == answers
    assert set(DataCollatorForVisionChat(processor)([rows[1]])) == {"input_ids", "attention_mask", "labels"}


@pytest.mark.slow
def test_rows_from_anywhere_give_one_batch(load, folder, processor, rows, tmp_path, monkeypatch):
    collator = pickle.loads(pickle.dumps(DataCollatorForVisionChat(processor)))
    cached = load("vision", folder, processor=processor, cache_pixels=True, split="train")
    cached.to_parquet(tmp_path / "rows.parquet")
    monkeypatch.chdir(folder)
    others = [
        cached,
        cached.remove_columns(["images", "messages"]),
        datasets.Dataset.from_parquet(str(tmp_path / "rows.parquet"), cache_dir=str(tmp_path)),
        *(each.with_format(format) for each in (rows, cached) for format in ("torch", "numpy", None)),
        *(load("vision", folder, split="train").with_format(format) for format in ("torch", "numpy", None)),
        load("vision", folder, processor=processor, cache_pixels=True, streaming=True, split="train"),
        json.loads((folder / "llava.json").read_text()),
    ]
    expected = collator(list(rows))
    for other in others:
        assert_same(collator(list(other)), expected)
    assert_same(next(iter(torch.utils.data.DataLoader(rows, 4, collate_fn=collator, num_workers=1))), expected)


@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_packed_loss_equals_padded_loss(stock, processor, rows, train_on):
    model = tiny_model(stock).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.3)  # large enough for a leak between samples to show
        padded, packed = (
            model(
                **DataCollatorForVisionChat(processor, train_on=train_on, pad_to_multiple_of=8, **options)(list(rows))
            )
            for options in ({}, {"padding_free": True})
        )
    assert len(packed.logits) == 1
    assert packed.loss.item() == pytest.approx(padded.loss.item(), abs=1e-5)


def test_train_on_all_spares_images_and_padding(processor, rows):
    batch = DataCollatorForVisionChat(processor, train_on="all")(list(rows))
    for row, labels in zip(rows, batch["labels"], strict=True):
        text = processor.apply_chat_template(row["messages"]).replace("<image>", "")
        assert processor.decode(labels[labels != -100]).removeprefix("<s>") == text.removeprefix("<s>")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
def test_the_model_takes_every_truncation(stock, processor, rows):
    model = tiny_model(stock)
    for max_length in range(4, max(rows["length"]) + 4, 5):
        batch = DataCollatorForVisionChat(processor, max_length, padding="max_length")(list(rows))
        assert batch["input_ids"].shape[1] == max_length
        assert (batch["labels"][:, 1:] != -100).any(1).all()
        assert model(**batch).loss.isfinite()


def test_truncation_keeps_whole_images_and_some_answer():
    draw = np.random.default_rng(0)
    for _ in range(300):
        runs = [
            [[CONTEXT] * n, [ANSWER] * n, [IMAGE_START] + [IMAGE] * 3][kind]
            for kind, n in draw.integers((0, 1), (3, 6), (5, 2))
        ]
        types = np.array([CONTEXT, *sum(runs, []), ANSWER])
        needed = np.count_nonzero(types[: np.argmax(types == ANSWER)] >= IMAGE_START)
        for limit in range(1, len(types) + 2):
            kept = kept_tokens(types, limit)
            assert (kept is None) == (limit < needed + 2)
            if kept is not None:
                assert len(kept) <= limit and ANSWER in types[kept][1:]
                assert np.sum(types[kept] == IMAGE) == 3 * np.sum(types[kept] == IMAGE_START) >= 3 * needed // 4


def test_a_row_whose_images_do_not_fit_is_named(processor, rows):
    collator = DataCollatorForVisionChat(processor, max_length=8)
    with pytest.warns(CorpusWarning) as caught:
        assert len(collator([rows[1], rows[2]])["input_ids"]) == 1
    assert "row 'two'" in str(caught[-1].message)
    with pytest.raises(CorpusError, match="row 'two'.*max_tokens=8"):
        collator([rows[2]])


@pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")
def test_max_tokens_counts_true_tokens(load, folder, processor, rows):
    for spare, kept in [(0, 3), (-1, 2)]:
        data = load("vision", folder, processor=processor, max_tokens=sorted(rows["length"])[2] + spare)
        assert (report(data).kept, report(data).reasons) == (kept, {"over max_tokens": 4 - kept})


@pytest.mark.parametrize("cache_pixels", [False, True])
def test_stacked(load, folder, cache_pixels):
    processor = VisionChatProcessor(CLIPImageProcessor(), byte_tokenizer())
    rows = load("vision", folder, processor=processor, cache_pixels=cache_pixels, split="train")
    collator = DataCollatorForVisionChat(processor, stacked=True)
    batch = collator([rows[1], rows[0]])
    assert set(batch) == {"input_ids", "attention_mask", "labels", "images", "has_images"}
    assert_same(batch["has_images"], torch.tensor([False, True]))
    own = CLIPImageProcessor()(str(folder / "0.png"), return_tensors="pt")["pixel_values"]
    assert_same(batch["images"], torch.cat([torch.zeros_like(own), own]))
    assert_same(collator([rows[1]])["images"], torch.zeros_like(own))
    with pytest.raises(CorpusError, match="'two' has 2 images"):
        collator([rows[2]])


def test_rows_that_would_be_misread_are_refused(stock, processor, rows, training_arguments):
    collator = DataCollatorForVisionChat(processor)
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        collator(list(rows.remove_columns("images")))
    with pytest.raises(CorpusError, match="remove_unused_columns=False"):
        Trainer(tiny_model(stock), training_arguments(remove_unused_columns=True), collator, rows).train()
    stock.image_processor.resample = 0
    with pytest.raises(CorpusError, match="another image_size"):
        DataCollatorForVisionChat(processor)(list(rows))


def test_a_template_without_an_end_token_is_pointed_out():
    stock = stock_processor("llava")
    stock.chat_template = stock.chat_template.replace("eos_token", "' '")
    with pytest.warns(CorpusWarning, match="append_eos=True"):
        DataCollatorForVisionChat(VisionChatProcessor.wrap(stock, append_eos=False))
