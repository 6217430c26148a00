"""Each fault is planted in a sound set-up, and must be the only one found. Weights are random."""

import datasets
import peft
import pytest
import torch
from transformers import AutoModelForSpeechSeq2Seq

import polycorpus
from polycorpus.scripts.demos.asr import save_tiny_whisper
from polycorpus.scripts.demos.music import tiny_acestep
from polycorpus.scripts.demos.speech import save_tiny_csm
from support import music, speech, speech_recognition, vision
from support.checking import editing, found, tiny, tunes, windows, with_dna, with_midi


def only(code, *set_up, **limits):
    problems = found(*set_up, **limits)
    assert list(problems) == [code]
    return problems[code]


def with_loss(model, loss):
    """`loss(outputs, batch)` replaces the model's own."""

    def replace(module, args, batch, outputs):
        outputs["loss"] = None if outputs.loss is None else loss(outputs, batch)

    model.register_forward_hook(replace, with_kwargs=True)
    return model


def test_a_batch_that_the_model_does_not_take():
    model, collator, rows = with_midi()
    assert "does not take" in only("batch", torch.nn.Linear(2, 2), collator, rows)
    assert "no single loss" in only("batch", model.model, collator, rows)
    assert "longer than the 32 rows" in only("batch", *with_midi("GPT2LMHeadModel", {"n_positions": 32}))


def test_rows_that_the_collator_refuses():
    model, collator, rows = with_midi()
    assert "1 of the 7 rows checked, such as 'x'" in only(
        "refused", model, collator, [*rows, {"id": "x", "midi": b"?"}]
    )


def test_ids_beyond_the_embedding():
    assert "embed_tokens.weight has 50 entries" in only("ids_beyond_embedding", *with_midi(settings={"vocab_size": 50}))
    model, collator, _ = with_dna("BertForSequenceClassification", objective="classification")
    rows = [*windows(label=0), {"id": "third", "seq": "ACGT" * 25, "label": 2}]
    assert "'third' has the id 2" in only("ids_beyond_embedding", model, collator, rows)


def test_one_high_id_among_more_rows_than_are_collated():
    model, collator, _ = with_midi()
    rows = [{"id": str(n), "input_ids": [1, *range(5, 15), 9999 if n == 1234 else 7, 2]} for n in range(3000)]
    table = datasets.Dataset.from_list(rows)
    assert "'1234' has the id 9,999" in only("ids_beyond_embedding", model, collator, table, max_rows=8)


def test_rows_with_no_label():
    model, collator, rows = with_dna()
    assert "such as 'gap'" in only("no_labels", model, collator, [*rows, {"id": "gap", "seq": "N" * 90}])
    unlabelled = editing(collator, lambda batch: {"labels": torch.full_like(batch["labels"], -100)})
    assert "6 of the 6 rows" in only("no_labels", model, unlabelled, rows)


def test_no_end_token(load, tmp_path):
    model, collator, rows = with_midi()
    end = collator.processor.eos_token_id
    masking = editing(collator, lambda batch: {"labels": batch["labels"].masked_fill(batch["labels"] == end, -100)})
    only("no_end_token", model, masking, rows)
    stock = vision.stock_processor("llava")
    talks = load("vision", vision.write_corpus(tmp_path))
    stock.chat_template = stock.chat_template.replace("eos_token", "''")
    with pytest.warns(polycorpus.CorpusWarning, match="learn to stop"):
        collator = polycorpus.DataCollatorForVisionChat(polycorpus.VisionChatProcessor.wrap(stock, append_eos=False))
    only("no_end_token", vision.tiny_model(stock), collator, talks)


def test_a_loss_that_is_not_finite():
    model, collator, rows = with_midi()
    model.model.norm.weight.data[0] = torch.nan
    assert "is nan" in only("loss_not_finite", model, collator, rows)
    model = with_loss(with_midi()[0], lambda outputs, _: outputs.loss + (0 * outputs.logits.sum()).sqrt())
    assert "gradient_not_finite" in found(model, collator, rows)


@pytest.mark.slow
def test_a_loss_far_from_what_the_model_should_give():
    model, collator, rows = with_midi()
    model.lm_head.weight.data *= 200
    assert "blind guessing" in only("loss_far_off", model, collator, rows)
    for scale in (0, 0.01, 100):
        only("loss_far_off", with_loss(with_midi()[0], lambda outputs, _, by=scale: by * outputs.loss), collator, rows)


@pytest.mark.parametrize("narrow", [False, True])
def test_attention_in_both_directions(narrow):
    with torch.autocast("cpu", torch.bfloat16, enabled=narrow):
        assert "moved its logits" in only("sees_labels", *with_midi("BertLMHeadModel"))


def test_labels_that_are_their_own_inputs():
    assert "its own input" in only("sees_labels", *with_dna(objective="clm"))
    model, collator, rows = with_dna()
    unmasked = lambda batch: {"input_ids": torch.where(batch["labels"] < 0, batch["input_ids"], batch["labels"])}  # noqa: E731
    only("sees_labels", model, editing(collator, unmasked), rows)


def test_labels_at_the_wrong_position():
    assert "shifted twice" in only("label_shift", *with_midi(shifted=True))
    assert "is causal" in only("label_shift", *with_dna("LlamaForCausalLM"))


@pytest.mark.slow
def test_packed_samples_that_see_each_other():
    assert "see each other" in only("packing", *with_midi("MambaForCausalLM", padding_free=True))
    model, collator, rows = with_midi(padding_free=True)
    run_on = editing(collator, lambda batch: {"attention_mask": torch.ones_like(batch["input_ids"])})
    assert "see each other" in only("packing", model, run_on, rows)


def test_a_subclass_that_packs_without_positions():
    class Joined(polycorpus.DataCollatorForMidi):
        def collate(self, rows, draws):
            return {name: each for name, each in super().collate(rows, draws).items() if name != "position_ids"}

    model, collator, rows = with_midi()
    only("packing", model, Joined(collator.processor, padding_free=True), rows)


def test_any_function_as_the_collator():
    def stacking(rows):
        return dict.fromkeys(("input_ids", "labels"), torch.tensor([row["ids"] for row in rows]))

    model, rows = tiny("LlamaForCausalLM", 30), [{"ids": list(range(n, n + 12))} for n in range(4)]
    assert found(model, stacking, rows) == {}
    assert "one by one" in only("refused", model, stacking, [*rows, {"ids": [1, 2, 3]}])
    only("sees_labels", tiny("BertLMHeadModel", 30), stacking, rows)


@pytest.mark.slow
def test_padding_that_changes_the_loss():
    model, collator, rows = with_midi()
    assert "has labels" in only("padding", model, editing(collator, lambda batch: {"labels": batch["input_ids"]}), rows)
    diluted = with_loss(model, lambda outputs, batch: outputs.loss * batch["attention_mask"].float().mean())
    assert "when each row is alone" in only("padding", diluted, collator, rows)
    model, collator, rows = with_dna()
    assert "logits differ" in only("padding", model, editing(collator, lambda _: {"attention_mask": None}), rows)


def test_padding_up_to_a_fixed_width():
    model, collator, rows = with_dna(padding="max_length", max_length=256)
    model.register_forward_pre_hook(lambda _, args, batch: (args, batch | {"attention_mask": None}), with_kwargs=True)
    only("padding", model, collator, rows[:1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_master_weights(dtype):
    model, collator, rows = with_midi()
    assert "dtype=torch.float32" in only("narrow_weights", model.to(dtype), collator, rows).cure


def test_weights_that_get_no_gradient():
    model, collator, rows = with_midi()
    model.extra = torch.nn.Linear(2, 2)
    assert "extra.weight, extra.bias." in only("no_gradient", model, collator, rows)
    assert "No weight is trainable" in only("no_gradient", model.requires_grad_(False), collator, rows)
    model = with_midi()[0]
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, states: states.detach())
    assert "layers.0.mlp" in only("no_gradient", model, collator, rows)


def test_a_tower_that_is_cut_off(load, tmp_path):
    stock = vision.stock_processor("llava")
    model, processor = vision.tiny_model(stock), polycorpus.VisionChatProcessor.wrap(stock, append_eos=True)
    model.model.multi_modal_projector.register_forward_pre_hook(lambda _, states: states[0].detach())
    rows = load("vision", vision.write_corpus(tmp_path))
    assert "vision_tower" in only("no_gradient", model, polycorpus.DataCollatorForVisionChat(processor), rows)


@pytest.mark.slow
def test_the_same_content_in_a_held_out_split():
    model, collator, rows = with_midi()
    copy = {**rows[2], "id": "copy"}
    assert "copy" in only("duplicates", model, collator, {"validation": [*tunes(2, 8), copy], "train": rows})
    marked = [*({**row, "split": "train"} for row in rows), {**copy, "split": "test"}]
    assert 'near_duplicates="group"' in only("duplicates", model, collator, marked)
    only("duplicates", model, collator, datasets.Dataset.from_list(marked))
    assert found(model, collator, {"train": rows, "train_more": [copy], "dev": tunes(1, 8), "test": tunes(1, 8)}) == {}


@pytest.mark.slow
def test_csm(load, tmp_path):
    save_tiny_csm(tmp_path / "model")
    processor = polycorpus.CSMProcessor.from_pretrained(tmp_path / "model")
    model = polycorpus.CSMForTraining.from_pretrained(tmp_path / "model")
    talks = [(f"Turn {n}.", speech.noise(n, 0.8 + n / 2)) for n in range(3)]
    rows = [{"id": text, "messages": [speech.message(0, text)], "audios": [audio]} for text, audio in talks]
    collator = polycorpus.DataCollatorForCSM(processor)
    peeking = model.backbone_model.norm.register_forward_hook(lambda _, __, states: states + states.roll(-1, 1))
    assert "sees_labels" in found(model, collator, rows)
    peeking.remove()
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
    assert "codec_model" in only("no_gradient", adapted, collator, rows)


@pytest.mark.slow
def test_whisper(tmp_path):
    save_tiny_whisper(tmp_path, seconds=1)
    model = AutoModelForSpeechSeq2Seq.from_pretrained(tmp_path)
    processor = polycorpus.ASRProcessor.from_pretrained(tmp_path, language="en")
    collator = polycorpus.DataCollatorForASR(processor)
    rows = [speech_recognition.talk(("Hello there" + " you" * n, 0.5 + n / 10), id=str(n)) for n in range(3)]
    assert found(model, collator, rows) == {}
    start, end = model.config.decoder_start_token_id, processor.tokenizer.eos_token_id
    edits = {
        "label_shift": lambda batch: {"labels": torch.nn.functional.pad(batch["labels"], (1, 0), value=start)},
        "sees_labels": lambda batch: {"decoder_input_ids": batch["labels"].clamp(min=0)},
        "padding": lambda batch: {"labels": batch["labels"].masked_fill(batch["labels"] < 0, end)},
        "no_end_token": lambda batch: {"labels": batch["labels"].masked_fill(batch["labels"] == end, -100)},
    }
    for code, edit in edits.items():
        only(code, model, editing(collator, edit), rows)


def test_latents():
    pipeline, collator = tiny_acestep(), polycorpus.DataCollatorForLatents()
    model = polycorpus.AceStepForTraining(pipeline.transformer, pipeline.condition_encoder.null_condition_emb)
    rows = [{"id": str(n), **music.latent_sample(n, frames=8 + 4 * n)} for n in range(3)]
    assert found(model, collator, rows) == {}
    assert "wide" in only("batch", model, collator, [{"id": "wide", **music.latent_sample(widths=(6, 12, 32))}])
    only("batch", tiny("LlamaForCausalLM", 7), collator, rows)
