"""A frozen vision tower run in the build, with tiny models of random weights and synthetic pictures."""

import pickle
import re

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import Trainer

from polycorpus import CorpusError, CorpusWarning, DataCollatorForVisionChat, VisionChatProcessor, pack, show
from support.video import video_rows
from support.vision import record, write_corpus, write_picture, write_records
from support.vision_families import shaken, tiny_model, tiny_processor

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture
def folder(tmp_path):
    return write_corpus(tmp_path / "data")


def wrapped(model_type):
    """The model, with its tower frozen; a plain processor; and one that runs the tower."""
    stock = tiny_processor(model_type)
    model = shaken(tiny_model(model_type, stock))
    frozen = VisionChatProcessor.wrap(stock, append_eos=True, frozen=model)
    frozen.models()[0].requires_grad_(False)
    return model, VisionChatProcessor.wrap(stock, append_eos=True), frozen


def loss_and_gradients(model, batch):
    loss = model(**batch).loss
    return loss, torch.autograd.grad(loss, [each for each in model.parameters() if each.requires_grad])


@pytest.mark.slow
@pytest.mark.parametrize("model_type", ["llava", "smolvlm", "qwen2_5_vl", "qwen3_vl", "gemma3"])
def test_loss_and_gradients_are_those_from_pixels(load, folder, training_arguments, model_type):
    model, plain, frozen = wrapped(model_type)
    usual, cached = (load("vision", folder, processor=each, split="train") for each in (plain, frozen))
    assert set(cached.column_names) - set(usual.column_names) == {"image_features"}
    cut = {"max_length": int(usual["length"][2]) - 12}
    for options in ({}, {"padding_free": True, "model": model}, cut):
        batch = DataCollatorForVisionChat(frozen, **options)(list(cached))
        assert "mm_encoder_outputs" in batch and "pixel_values" not in batch
        expected = loss_and_gradients(model, DataCollatorForVisionChat(plain, **options)(list(usual)))
        torch.testing.assert_close(loss_and_gradients(model, batch), expected, rtol=1e-4, atol=1e-5)
    text_only = DataCollatorForVisionChat(frozen)([cached[1]])
    torch.testing.assert_close(text_only, DataCollatorForVisionChat(plain)([usual[1]]))

    sent = pickle.loads(pickle.dumps(DataCollatorForVisionChat(frozen))).processor  # as to a spawned worker
    assert sent.stamp() == frozen.stamp()
    assert sent.encode_row(usual[2])["image_features"] == list(cached[2]["image_features"])

    expected = model(**DataCollatorForVisionChat(plain)(list(usual))).loss.item()
    collator = DataCollatorForVisionChat(frozen, padding_free=True)
    trainer = Trainer(model, training_arguments(max_steps=1), collator, pack(cached, 4000))
    assert trainer.train().training_loss == pytest.approx(expected, rel=1e-4)


def test_the_tower_runs_once_for_each_picture_and_its_weights_are_in_the_key(load, folder):
    model, _, frozen = wrapped("llava")
    calls = []
    model.model.vision_tower.register_forward_hook(lambda *_: calls.append(1))
    rows = load("vision", folder, processor=frozen, split="train")
    model(**DataCollatorForVisionChat(frozen)(list(rows)))
    assert len(calls) == 3  # for four uses of three pictures
    key = frozen.fingerprint()
    shaken(model.model.language_model)
    assert frozen.fingerprint() == key
    shaken(model.model.multi_modal_projector)
    with pytest.raises(CorpusError, match="another vision_tower"):
        DataCollatorForVisionChat(frozen)(list(rows))
    again = load("vision", folder, processor=frozen, split="train", num_proc=2)
    assert again[0]["image_features"] != rows[0]["image_features"]


def test_a_build_says_its_disk_cost(load, tmp_path):
    write_picture(tmp_path / "data/0.png", size=(640, 480))
    folder, frozen = write_records(tmp_path / "data", [record("0.png")]), wrapped("qwen2_5_vl")[2]
    with pytest.warns(CorpusWarning, match="MB of disk") as caught:
        (cell,) = load("vision", folder, processor=frozen, split="train")[0]["image_features"]
    (said,) = {float(size) for each in caught for size in re.findall(r"([\d.]+) MB", str(each.message))}
    assert said == pytest.approx(2 * len(cell) / 1e6, abs=0.1)


def test_a_cached_part_that_would_train_stops_the_run(load, folder, training_arguments):
    model, _, frozen = wrapped("smolvlm")
    rows, collator = load("vision", folder, processor=frozen, split="train"), DataCollatorForVisionChat(frozen)
    model.model.connector.requires_grad_(True)
    with pytest.raises(CorpusError, match=r"connector\..* is trainable.*For connector to train, freeze the rest"):
        Trainer(model, training_arguments(max_steps=1), collator, rows).train()
    with pytest.raises(CorpusError, match="is trainable"):
        pickle.loads(pickle.dumps(collator))(list(rows))
    model.model.connector.requires_grad_(False)
    with pytest.raises(CorpusError, match="is trainable"):
        DataCollatorForVisionChat(frozen, model=tiny_model("smolvlm", tiny_processor("smolvlm")))(list(rows))
    for targets, whole in (("all-linear", None), (r".*text_model.*q_proj", ["connector"])):
        adapted = get_peft_model(model, LoraConfig(target_modules=targets, modules_to_save=whole))
        with pytest.raises(CorpusError, match="has an adapter"):
            collator(list(rows))
        if whole is None:  # a projector that alone trains is left to the step
            with pytest.raises(CorpusError, match="has an adapter"):
                VisionChatProcessor.wrap(tiny_processor("smolvlm"), frozen=adapted)
        model = adapted.unload()


def test_what_cannot_be_cached_is_refused(load, folder):
    with pytest.raises(CorpusError, match="cannot serve this llava_onevision model"):
        wrapped("llava_onevision")  # a picture alone has other tokens than in company
    with pytest.raises(CorpusError, match="not a str"):
        VisionChatProcessor.wrap(tiny_processor("llava"), frozen="llava")
    model, _, frozen = wrapped("llava")
    with pytest.raises(CorpusError, match="leave out cache_pixels"):
        load("vision", folder, processor=frozen, cache_pixels=True)
    with pytest.raises(CorpusError, match="stacked"):
        DataCollatorForVisionChat(frozen, stacked=True)
    model.model.multi_modal_projector.register_forward_hook(lambda _, __, output: output + output.sum(0))
    with pytest.raises(CorpusError, match="logits move"):
        VisionChatProcessor.wrap(tiny_processor("llava"), frozen=model)


def test_pixels_serve_videos_plain_rows_previews_and_a_processor_without_the_model(load, folder, tmp_path):
    model, plain, frozen = wrapped("qwen2_5_vl")
    video_rows(folder)
    write_records(folder, [record("0.png"), record(None, "<video>What happens?", video="short.mp4")])
    usual, data = list(load("vision", folder, split="train")), load("vision", folder, processor=frozen)
    rows, collator = list(data["train"]), DataCollatorForVisionChat(frozen)
    expected = DataCollatorForVisionChat(plain)(usual)
    torch.testing.assert_close(collator(rows), expected)
    torch.testing.assert_close(collator(usual[:1]), DataCollatorForVisionChat(plain)(usual[:1]))
    assert "from pixel_values [" in show(data, collator)._repr_html_()
    frozen.save_pretrained(saved := tmp_path / "saved")
    assert VisionChatProcessor.from_pretrained(saved, frozen=model).stamp() == frozen.stamp()
    with pytest.warns(CorpusWarning, match="frozen=model"):
        torch.testing.assert_close(
            DataCollatorForVisionChat(VisionChatProcessor.from_pretrained(saved))(rows), expected
        )


def test_another_instance_whose_tower_trains_is_refused(load, folder, training_arguments):
    (_, _, frozen), other = wrapped("llava"), tiny_model("llava", tiny_processor("llava"))
    rows = load("vision", folder, processor=frozen, split="train")
    with pytest.raises(CorpusError, match="is trainable and would never change"):
        Trainer(other, training_arguments(max_steps=1), DataCollatorForVisionChat(frozen), rows).train()
