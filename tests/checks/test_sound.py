"""A sound set-up of each family has no problem, and a check leaves no trace. Weights are random."""

import copy
import json
import random

import datasets
import numpy as np
import peft
import pytest
import torch
from transformers import AutoModelForCTC, AutoProcessor

import polycorpus
from support import speech_recognition, vision
from support.checking import found, tunes, windows, with_dna, with_midi
from support.command_line import as_flags, run_json, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*rows? kept")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("speech", ""),
        ("speech", "--lora-rank 2 --padding-free --bf16"),
        ("vision", "--padding-free"),
        ("midi", "--streaming --max-steps 1"),
        ("variants", "--max-n-fraction 0.5"),
        ("music", "--lora-rank 2"),
    ],
)
def test_each_recipe_sets_up_a_sound_run(kind, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = write_corpus(kind, tmp_path)
    places = ["--model", corpus.model, "--cache-dir", tmp_path / "cache", "--output-dir", "out"]
    result = run_json("check", kind, corpus.path, *places, *as_flags(corpus.options), *flags.split())
    assert result["problems"] == []
    assert not any("tried" in note or "nothing shows" in note for note in result["notes"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("LlamaForCausalLM", {}, {"max_length": 100, "transpose": 3}),
        ("LlamaForCausalLM", {}, {"max_length": 200, "padding": "max_length"}),
        ("GPT2LMHeadModel", {}, {"padding_free": True, "pad_to_multiple_of": 16}),
        ("MambaForCausalLM", {}, {"max_length": 100}),
        ("MixtralForCausalLM", {"num_key_value_heads": 2, "num_local_experts": 64, "output_router_logits": True}, {}),
    ],
)
def test_causal_models(name, settings, options):
    assert found(*with_midi(name, settings, **options)) == {}


@pytest.mark.parametrize(
    ("name", "objective"), [("BertForMaskedLM", "mlm"), ("EsmForMaskedLM", "dlm"), ("LlamaForCausalLM", "clm")]
)
def test_dna_with_repeats_weighed_down(name, objective):
    model, collator, rows = with_dna(name, objective=objective)
    runs = [{"id": "runs", "seq": "A" * 30 + "c" * 30}]  # where a label is also the next input
    assert found(polycorpus.WeightedLM(model, 0.0), collator, rows + runs) == {}


@pytest.mark.parametrize(("objective", "label"), [("classification", 1), ("regression", [0.5, 7.0])])
def test_labels_of_whole_rows(objective, label):
    settings = {"problem_type": "regression"} if objective == "regression" else {}
    model, collator, _ = with_dna("BertForSequenceClassification", settings, objective=objective)
    assert found(model, collator, windows(label=label)) == {}


@pytest.mark.parametrize("masks", [False, True])
def test_ctc(masks, tmp_path):
    speech_recognition.save_tiny_ctc(tmp_path, masks)
    model = AutoModelForCTC.from_pretrained(tmp_path, layerdrop=0.7)
    collator = polycorpus.DataCollatorForASR(polycorpus.ASRProcessor.wrap(AutoProcessor.from_pretrained(tmp_path)))
    rows = [speech_recognition.talk(("HI THERE", seconds), id=str(seconds)) for seconds in (0.5, 1.0)]
    assert found(model, collator, rows) == {}


@pytest.mark.slow
def test_lora_on_narrow_weights_and_autocast():
    model, collator, rows = with_midi()
    with torch.autocast("cpu", torch.bfloat16):
        assert found(model, collator, rows) == {}
    model = peft.get_peft_model(model.bfloat16(), peft.LoraConfig(target_modules="all-linear"))
    assert found(model, collator, rows) == {}


@pytest.mark.parametrize("pictures", [0, 1])
def test_a_tower_that_few_rows_or_none_reach(pictures, load, tmp_path):
    stock = vision.stock_processor("smol")
    processor = polycorpus.VisionChatProcessor.wrap(stock)
    if pictures:
        vision.write_picture(tmp_path / "0.png")
    records = [vision.record(None, f"{n} and one?", f"That makes {n + 1}.") for n in range(12)]
    rows = load("vision", vision.write_records(tmp_path, records + [vision.record("0.png")] * pictures))
    assert found(vision.tiny_model(stock), polycorpus.DataCollatorForVisionChat(processor), rows) == {}


def test_experts_that_no_row_reaches():
    model, collator, rows = with_midi()
    model.experts = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(4))
    model.model.norm.register_forward_hook(lambda _, __, states: states + model.experts[0](states))
    checkup = polycorpus.check(model, collator, rows)
    assert checkup.problems == [] and "experts.1.weight" in checkup.notes[0]


def test_a_model_that_draws_noise_as_it_evaluates():
    model, collator, rows = with_midi()
    model.model.norm.register_forward_hook(lambda _, __, states: states + torch.randn(32))
    assert found(model, collator, rows) == {}


def test_a_sharded_model_is_not_run():
    """DeepSpeed marks its weights so. A rank that ran the model alone would wait for the others for ever."""
    model, collator, rows = with_midi()
    model.lm_head.weight.ds_id = 0
    model.register_forward_pre_hook(lambda *_: pytest.fail("it ran"))
    checkup = polycorpus.check(model, collator, rows)
    assert checkup.problems == [] and "sharded model was not run" in checkup.notes[0]


@pytest.mark.slow
def test_rows_in_any_form():
    model, collator, rows = with_midi(padding_free=True)
    table = polycorpus.process(datasets.Dataset.from_list(tunes(12)), collator.processor)
    for form in (table, table.to_iterable_dataset(), polycorpus.pack(table, 512), {"train": rows, "dev": tunes(2, 9)}):
        assert found(model, collator, form) == {}
    assert found(model, lambda some: collator(some), table) == {}
    for wrong in ([], {}, "tunes/", iter(rows)):
        with pytest.raises(polycorpus.CorpusError, match=r"no rows|Give a Dataset"):
            polycorpus.check(model, collator, wrong)
    with pytest.raises(polycorpus.CorpusError, match="a loaded model"):
        polycorpus.check("gpt2", collator, rows)


def test_nothing_changes():
    model, collator, rows = with_midi("GPT2LMHeadModel", padding_free=True, transpose=2)
    model.norm = torch.nn.BatchNorm1d(32)
    model.transformer.ln_f.register_forward_hook(lambda _, __, states: states + 0 * model.norm(states.mT).mT)
    model.train().transformer.h[0].eval()
    gradient = model.lm_head.weight.grad = torch.ones_like(model.lm_head.weight)

    def state():
        generators = [random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()]
        weights = {name: each.tolist() for name, each in model.state_dict().items()}
        modes = [each.training for each in model.modules()]
        gradients = [each.grad is None for each in model.parameters()]
        return generators, weights, modes, gradients, dict(vars(collator)), copy.deepcopy(rows)

    before = state()
    with torch.no_grad():
        assert found(model, collator, rows) == {}
    assert state() == before
    assert model.lm_head.weight.grad is gradient and (gradient == 1).all()
    model(**collator(rows)).loss.backward()
    assert all(each.grad is not None for each in model.parameters())


def test_a_model_that_sets_hooks_up_on_its_first_call_works_afterwards(load, tmp_path):
    stock = vision.stock_processor("llava")
    collator = polycorpus.DataCollatorForVisionChat(polycorpus.VisionChatProcessor.wrap(stock))
    rows, model = list(load("vision", vision.write_corpus(tmp_path))["train"]), vision.tiny_model(stock)
    untouched = copy.deepcopy(model)
    assert found(model, collator, rows) == {}
    assert torch.equal(model(**collator(rows)).loss, untouched(**collator(rows)).loss)


def test_rwkv_gets_its_weights_back():
    model, collator, rows = with_midi("RwkvForCausalLM", {"rescale_every": 1})
    before = copy.deepcopy(model.state_dict())
    assert found(model, collator, rows) == {}
    assert all(torch.equal(before[name], each) for name, each in model.state_dict().items())


def test_the_page_shows_it():
    model, collator, rows = with_midi()
    assert "check" not in polycorpus.show(rows, collator).summary
    assert "The check on the model found no problem" in polycorpus.show(rows, collator, model=model).html
    model.add_module("<b>", torch.nn.Linear(2, 2))
    page = polycorpus.show(rows, collator, model=model)
    assert [each["code"] for each in json.loads(json.dumps(page.summary))["check"]["problems"]] == ["no_gradient"]
    assert 'data-problem="no_gradient"' in page.html and "&lt;b&gt;.weight" in page.html
    assert "Problem: Trainable weights get no gradient" in repr(page)
