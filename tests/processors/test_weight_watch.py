"""Weights that change after `frozen=`, in tiny models with random weights."""

import pickle
from types import SimpleNamespace

import pytest
import torch
from transformers import Trainer, WhisperForConditionalGeneration

from polycorpus import (
    ASRProcessor,
    CorpusError,
    DataCollatorForASR,
    DataCollatorForCSM,
    DataCollatorForVisionChat,
    VisionChatProcessor,
)
from polycorpus.processors import weight_watch
from polycorpus.processors.fingerprints import weights_digest
from polycorpus.scripts.demos.asr import save_tiny_whisper
from support import speech, vision
from support.vision_families import tiny_model, tiny_processor

pytestmark = pytest.mark.filterwarnings("ignore::polycorpus.errors.CorpusWarning")


@pytest.fixture(params=["speech", "vision"])
def run(request, load, tmp_path):
    """A model, its processor, and a collator that has made one batch of the cached rows."""
    if request.param == "speech":
        save_tiny_whisper(tmp_path / "model")
        model = WhisperForConditionalGeneration.from_pretrained(tmp_path / "model")
        processor = ASRProcessor.from_pretrained(tmp_path / "model", language="en", frozen=model)
        folder, collator = speech.write_corpus(tmp_path / "data", 2), DataCollatorForASR
    else:
        model = tiny_model("llava", stock := tiny_processor("llava"))
        processor = VisionChatProcessor.wrap(stock, append_eos=True, frozen=model)
        folder, collator = vision.write_corpus(tmp_path / "data"), DataCollatorForVisionChat
    cached = processor.models()[0].requires_grad_(False)

    def build():
        return list(load(request.param, folder, processor=processor, split="train"))

    made = SimpleNamespace(model=model, processor=processor, build=build, rows=build(), collator=collator(processor))
    made.weight = next(each for each in cached.parameters() if each.ndim > 1)
    made.collator(made.rows)
    return made


def load_other_weights(run):
    run.model.load_state_dict({name: each + 0.1 for name, each in run.model.state_dict().items()})


@pytest.mark.parametrize("edit", [load_other_weights, lambda run: run.weight.data.view(-1)[7:8].add_(0.5)])
def test_changed_weights_are_refused_until_the_rows_are_built_again(run, edit, training_arguments):
    edit(run)
    with pytest.raises(CorpusError, match="weights have changed"):
        Trainer(run.model, training_arguments(max_steps=1), run.collator, run.rows).train()
    with pytest.raises(CorpusError, match="made with another"):
        run.collator(run.rows)
    fresh = run.build()
    assert fresh[0]["encoding"] != run.rows[0]["encoding"]
    run.collator(fresh)
    run.processor.frozen_part().check_weights(run.model)
    with pytest.raises(CorpusError, match="made with another"):
        run.collator(run.rows)


def test_the_collator_alone_notices_an_edit_of_data(run):
    run.weight.data.mul_(1.001)
    with pytest.raises(CorpusError, match="made with another"):
        run.collator(run.rows)


def test_casts_and_the_same_weights_again_are_no_change(run):
    run.model.load_state_dict({name: each.clone() for name, each in run.model.state_dict().items()})
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.float32):
        run.model.to(dtype)
        run.processor.frozen_part().check_weights(run.model)
        for collator in (run.collator, type(run.collator)(run.processor), pickle.loads(pickle.dumps(run.collator))):
            collator(run.rows)


def test_other_weights_in_a_codec_are_noticed_and_a_cast_is_not(load, tmp_path):
    processor = speech.toy_processor()
    codec = processor.audio_tokenizer
    codec.extra = torch.nn.Parameter(torch.ones(2))
    rows = list(load("speech", speech.write_corpus(tmp_path, 1), processor=processor)["train"])
    collator = DataCollatorForCSM(processor)
    collator(rows)
    codec.load_state_dict(codec.state_dict())
    collator(rows)
    codec.double()
    collator(rows)
    codec.float().load_state_dict(codec.state_dict() | {"extra": torch.zeros(2)})
    with pytest.raises(CorpusError, match="another codec"):
        collator(rows)


def test_one_value_outside_the_sample_is_found_by_a_whole_reading(monkeypatch):
    monkeypatch.setattr(weight_watch, "_SAMPLED", 4)
    layer, watch = torch.nn.Linear(16, 16), weight_watch.WeightWatch()
    assert watch.digest(layer) == weights_digest(layer)
    layer.bfloat16().float()
    watch.read(layer)
    assert not watch.has_changed
    layer.weight.data[0, 1] += 1
    watch.read(layer)
    assert watch.has_changed
