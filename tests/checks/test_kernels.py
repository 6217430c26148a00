"""`check` and the packing trial on float32 weights with a 16-bit kernel, and on a model that takes few inputs."""

import pytest
import torch

import polycorpus
from support import vision
from support.checking import found, windows, with_midi
from support.gpu_stand_ins import flash_attention
from support.vision_families import tiny_model, tiny_processor


@pytest.fixture
def calls():
    with flash_attention() as calls:
        yield calls


def with_flash(**options):
    model, collator, rows = with_midi(max_length=64, **options)
    model.set_attn_implementation("flash_attention_2")
    return model, collator, rows


@pytest.mark.parametrize("autocast", [False, True])
def test_check_with_flash_attention(autocast, calls):
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        checkup = polycorpus.check(*with_flash(padding_free=True))
        assert list(found(*with_flash(shifted=True))) == ["label_shift"]
    assert checkup.problems == [] and calls
    assert ["bf16=True" in note for note in checkup.notes] == [True] * (not autocast)


@pytest.mark.filterwarnings("error::polycorpus.CorpusWarning")
def test_packing_is_tried_with_flash_attention(calls):
    model, collator, rows = with_flash(padding_free=True)
    collator.model = model
    assert "attention_mask" not in collator(rows) and calls
    model.model.norm.register_forward_hook(lambda _, __, states: states.cumsum(1))
    with pytest.raises(polycorpus.CorpusError, match="see each other"):
        polycorpus.DataCollatorForMidi(collator.processor, padding_free=True, model=model)(rows)


def test_packing_that_flash_attention_cannot_take_is_refused(calls):
    stock = tiny_processor("gemma4")
    model = tiny_model("gemma4", stock)
    model.config.text_config._attn_implementation_internal = "flash_attention_2"
    collator = polycorpus.DataCollatorForVisionChat(
        polycorpus.VisionChatProcessor.wrap(stock), padding_free=True, model=model
    )
    row = {
        "messages": [vision.say("user", None, "What?"), vision.say("assistant", "Noise.")],
        "images": [vision.picture()],
    }
    with pytest.raises(polycorpus.CorpusError, match=r"flash attention"):
        collator([row, row])


class Bigrams(torch.nn.Module):
    """Like HyenaDNA, it takes no attention mask and no other keyword."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(7, 7)

    def forward(self, input_ids, labels=None):
        logits = self.table(input_ids)
        loss = None if labels is None else torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:])
        return {"loss": loss, "logits": logits}


def test_inputs_that_a_model_does_not_take_are_left_out():
    processor = polycorpus.DNAProcessor()
    assert found(Bigrams(), polycorpus.DataCollatorForDNA(processor, objective="clm"), windows()) == {}
    with pytest.raises(polycorpus.CorpusError, match=r"position_ids.*padding_free=False"):
        polycorpus.DataCollatorForDNA(processor, objective="clm", padding_free=True, model=Bigrams())(windows())
