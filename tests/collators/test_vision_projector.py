"""A projector that trains on a frozen tower's cached outputs, with tiny models of random weights."""

import copy
import pickle

import numpy as np
import pytest
import torch
from accelerate.utils import send_to_device
from peft import LoraConfig, get_peft_model
from torch.utils.data._utils.pin_memory import pin_memory
from transformers import Trainer

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor, check, pack
from polycorpus.scripts.demos.vision import TEMPLATE
from support.vision import write_corpus
from support.vision_families import shaken, tiny_model, tiny_processor

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")

TOWERS = {
    **dict.fromkeys(["llava", "llava_next", "gemma3", "internvl", "mistral3", "paligemma"], "vision_tower"),
    **dict.fromkeys(["qwen2_5_vl", "qwen3_vl"], "visual"),
    "smolvlm": "vision_model",
}


def with_frozen_tower(model_type):
    stock = tiny_processor(model_type)
    if model_type == "mistral3":
        stock.chat_template = TEMPLATE.replace("<image>", "[IMG]")  # its own writes a system prompt of 2,000 tokens
    model = shaken(tiny_model(model_type, stock))
    for name, weight in model.model.get_submodule(TOWERS[model_type]).named_parameters():
        weight.requires_grad_("merger" in name)
    return stock, model


@pytest.fixture
def sides(load, tmp_path):
    """For the pixels and for the cache, a processor and its rows."""

    def built(stock, model):
        folder = write_corpus(tmp_path / "data")
        processors = [VisionChatProcessor.wrap(stock, append_eos=True, frozen=each) for each in (None, model)]
        return [(each, load("vision", folder, processor=each, split="train")) for each in processors]

    return built


def loss_and_gradients(model, batch):
    weights, loss = {name: each for name, each in model.named_parameters() if each.requires_grad}, model(**batch).loss
    return loss, dict(zip(weights, torch.autograd.grad(loss, [*weights.values()]), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("model_type", TOWERS)
def test_loss_and_gradients_are_those_from_pixels(sides, model_type):
    stock, model = with_frozen_tower(model_type)
    (plain, usual), (frozen, cached) = sides(stock, model)
    ran = []
    for layer in (each for each in frozen.models()[0].modules() if isinstance(each, torch.nn.Linear)):
        layer.register_forward_hook(lambda *_: ran.append(1))
    for options in ({}, {"padding_free": True, "model": model}):
        expected = loss_and_gradients(model, DataCollatorForVisionChat(plain, **options)(list(usual)))
        assert ran
        ran.clear()
        batch = DataCollatorForVisionChat(frozen, **options)(list(cached))
        torch.testing.assert_close(loss_and_gradients(model, batch), expected, rtol=1e-4, atol=1e-5)
        assert not ran and "pixel_values" not in batch
    assert any(each.any() for name, each in expected[1].items() if "language" not in name and "model." in name)

    sent = pickle.loads(pickle.dumps(DataCollatorForVisionChat(frozen))).processor  # as to a spawned worker
    assert sent.stamp() == frozen.stamp()
    assert sent.encode_row(usual[0])["image_features"] == list(cached[0]["image_features"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model_type", "lora", "settings"),
    [
        ("llava_next", None, {"activation_checkpointing": True, "dataloader_num_workers": 1}),
        ("qwen3_vl", {"target_modules": r".*(merger.*fc\d|language.*q_proj)"}, {}),
        ("smolvlm", {"target_modules": r".*text_model.*q_proj", "modules_to_save": ["connector"]}, {}),
    ],
)
def test_the_stock_trainer_trains_and_evaluates_as_from_pixels(sides, training_arguments, model_type, lora, settings):
    stock, model = with_frozen_tower(model_type)
    model = get_peft_model(model, LoraConfig(init_lora_weights=False, **lora)) if lora else model
    start, ends = copy.deepcopy(model.state_dict()), []
    for processor, rows in sides(stock, model):
        model.load_state_dict(start)
        collator, key = DataCollatorForVisionChat(processor, padding_free=True), processor.fingerprint()
        arguments = training_arguments(max_steps=2, optim="sgd", learning_rate=0.5, **settings)
        trainer = Trainer(model, arguments, collator, pack(rows, 4000))
        loss = trainer.train().training_loss
        # LLaVA's own image outputs hold a None, which Trainer cannot pad. A list replaces its default, ["cache"].
        ignored = None if processor.models() else ["image_outputs", "cache"]
        predicted = Trainer(model, arguments, DataCollatorForVisionChat(processor)).predict(rows, ignored)
        logits = predicted.predictions if isinstance(predicted.predictions, np.ndarray) else predicted.predictions[0]
        ends.append((loss, trainer.evaluate(rows)["eval_loss"], logits, copy.deepcopy(model.state_dict())))
        assert processor.fingerprint() == key  # so the next run finds its build
    torch.testing.assert_close(*ends, rtol=1e-3, atol=1e-4)
    moved = [name for name, each in ends[1][-1].items() if not each.equal(start[name])]
    assert any(part in name for name in moved for part in ("projector", "merger", "connector"))
    assert not check(model, DataCollatorForVisionChat(processor), rows).problems


@pytest.mark.slow
def test_the_batch_can_be_pinned_and_moved_and_the_saved_model_is_stock(sides, tmp_path, monkeypatch):
    stock, model = with_frozen_tower("qwen2_5_vl")
    model.save_pretrained(tmp_path / "before")
    _, (frozen, rows) = sides(stock, model)
    batch, pinned = DataCollatorForVisionChat(frozen)(list(rows)), []
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned.append(x) or x.clone())
    assert model(**pin_memory(batch)).loss == model(**batch).loss
    assert any(each.is_floating_point() for each in pinned)
    assert send_to_device(batch, "meta")["mm_encoder_outputs"]["image"]["tensors"][0][-1].is_meta
    model.save_pretrained(tmp_path / "after")
    for path in (tmp_path / "before").iterdir():
        assert (tmp_path / "after" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_what_would_train_wrongly_is_refused(sides, training_arguments):
    stock, model = with_frozen_tower("qwen2_5_vl")
    _, (frozen, rows) = sides(stock, model)
    collator, other = DataCollatorForVisionChat(frozen), with_frozen_tower("qwen2_5_vl")[1]
    with pytest.raises(CorpusError, match="Give this very model"):
        other(**collator(list(rows)))
    shaken(other.model.visual.blocks)
    with pytest.raises(CorpusError, match="cached from another model"):
        Trainer(other, training_arguments(max_steps=1), collator, rows).train()
    model.model.visual.blocks[0].requires_grad_(True)
    with pytest.raises(CorpusError, match=r"blocks\.0.* is trainable.*Freeze visual, but for visual\.merger,"):
        collator(list(rows))
    model.model.visual.requires_grad_(False)
    with pytest.raises(CorpusError, match="another vision_tower"):  # these rows stop short of the projector
        DataCollatorForVisionChat(VisionChatProcessor.wrap(stock, append_eos=True, frozen=model))(list(rows))


def test_a_model_that_reads_its_tower_beside_its_projector_is_refused(monkeypatch):
    stock, model = with_frozen_tower("gemma3")
    features = type(model.model).get_image_features

    def with_a_bypass(self, pixel_values, **named):
        outputs = features(self, pixel_values, **named)
        outputs.pooler_output = outputs.pooler_output + 1e-9 * outputs.last_hidden_state.mean((1, 2), keepdim=True)
        return outputs

    monkeypatch.setattr(type(model.model), "get_image_features", with_a_bypass)
    with pytest.raises(CorpusError, match=r"cannot serve this gemma3 model.*before its projector.*Freeze the proj"):
        VisionChatProcessor.wrap(stock, frozen=model)
    model.model.multi_modal_projector.requires_grad_(False)
    assert "image_features" in VisionChatProcessor.wrap(stock, frozen=model).features()
