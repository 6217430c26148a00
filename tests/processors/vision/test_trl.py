"""`VisionChatProcessor` as TRL's `processing_class`. The model's own processor is the oracle; weights are random."""

import copy
import math

import pytest
import torch

from polycorpus import VisionChatProcessor, process
from polycorpus.errors import OptionError
from support import vision_families
from support.vision import picture, say, stock_processor, tiny_model, write_corpus, write_picture, write_records

trl = pytest.importorskip("trl")
pytestmark = pytest.mark.filterwarnings("ignore")

QUIET = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "bf16": False, "logging_steps": 1}
PAIRS = [
    {"image": "0.png", "question": "What is it?", "chosen": "Noise.", "rejected": "A cat on a mat."},
    {"image": ["1.png", "0.png"], "question": "Are the two the same?", "chosen": "No", "rejected": "Yes"},
]


def stock_and_model(name):
    if name == "idefics3":
        stock = stock_processor(name)
        return stock, tiny_model(stock)
    stock = vision_families.tiny_processor(name)
    return stock, vision_families.tiny_model(name, stock)


def losses(trainer):
    trainer.train()
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


def test_prompt_only_rows_hold_no_last_answer(load, tmp_path):
    write_corpus(tmp_path)
    write_records(tmp_path, [{"image": "0.png", "question": "Open?"}], "more.jsonl")
    rows = load("vision", tmp_path, prompt_only=True)["train"]
    assert "messages" not in rows.column_names
    assert list(rows["solution"]) == ["Noise.", "4", "No.", "More noise, again.", None]
    assert [[message["role"] for message in prompt] for prompt in rows["prompt"]][2:4] == [
        ["user"],
        ["user", "assistant", "user"],
    ]
    assert [len(images) for images in rows["images"]] == [1, 0, 2, 1, 1]
    streamed = load("vision", tmp_path, prompt_only=True, streaming=True)["train"]
    assert [(row["prompt"], row["solution"]) for row in streamed] == [(row["prompt"], row["solution"]) for row in rows]
    again = process(load("vision", tmp_path, unlabelled=True)["train"], kind="vision", prompt_only=True)
    assert (list(again["prompt"]), list(again["solution"])) == (list(rows["prompt"]), list(rows["solution"]))
    with pytest.raises(OptionError, match="prompt_only.*leave out processor="):
        load("vision", tmp_path, prompt_only=True, processor=VisionChatProcessor.wrap(stock_processor("idefics3")))


def test_a_call_takes_the_arguments_of_transformers():
    stock = stock_processor("llava")
    ours = VisionChatProcessor.wrap(stock, append_eos=False)
    started = [say("user", None, "What is it?"), say("assistant", "It is")]
    text = ours.apply_chat_template(started, continue_final_message=True)
    assert text == stock.apply_chat_template(started, continue_final_message=True) and text.endswith("It is")
    inputs = {"text": [text, "So."], "images": [[picture()], []], "return_tensors": None}
    for options in ({"padding": False}, {"padding": True, "padding_side": "right"}):
        for add_special_tokens in (True, False):
            given = inputs | options | {"add_special_tokens": add_special_tokens}
            assert ours(**given)["input_ids"] == stock(**given)["input_ids"]
    with pytest.raises(OptionError, match="takes no enable_thinking"):
        ours.apply_chat_template(started, enable_thinking=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["idefics3", "qwen2_5_vl", "gemma3"])
def test_dpo_trains_as_with_the_stock_processor(name, load, tmp_path):
    for number in (0, 1):
        write_picture(tmp_path / f"corpus/{number}.png", number, (56, 56))
    rows = load("vision", write_records(tmp_path / "corpus", PAIRS))["train"]
    stock, model = stock_and_model(name)
    found = []
    for processor in (stock, VisionChatProcessor.wrap(stock)):
        config = trl.DPOConfig(str(tmp_path / "run"), max_steps=2, learning_rate=1e-2, max_length=None, **QUIET)
        models = copy.deepcopy(model), copy.deepcopy(model)
        trainer = trl.DPOTrainer(*models, config, train_dataset=rows, processing_class=processor)
        found.append((trainer.data_collator(list(rows)), losses(trainer)))
    (expected, expected_losses), (batch, our_losses) = found
    assert batch.keys() == expected.keys()
    for key in batch:
        torch.testing.assert_close(batch[key], expected[key], check_dtype=False, msg=key)
    assert our_losses == pytest.approx(expected_losses, abs=1e-4)
    assert our_losses[0] == pytest.approx(math.log(2), abs=1e-3) and our_losses[1] < our_losses[0]
    VisionChatProcessor.from_pretrained(tmp_path / "run/checkpoint-2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["idefics3", "qwen2_5_vl", "gemma3"])
def test_grpo_trains_as_with_the_stock_processor(name, load, tmp_path):
    rows = load("vision", write_corpus(tmp_path / "corpus"), prompt_only=True)["train"]
    stock, model = stock_and_model(name)
    banned = {"suppress_tokens": list(stock.tokenizer.added_tokens_decoder)}  # a random model would write image tokens
    sizes = {"num_generations": 2, "per_device_train_batch_size": 4, "max_completion_length": 4, "max_steps": 2}
    found = []
    for processor in (stock, VisionChatProcessor.wrap(stock)):
        seen = []

        def reward(completions, solution, seen=seen, **columns):
            texts = [completion[0]["content"] for completion in completions]
            seen.extend(zip(solution, texts, strict=True))
            return [float(sum(text.encode())) for text in texts]

        config = trl.GRPOConfig(str(tmp_path / "run"), learning_rate=1e-2, generation_kwargs=banned, **sizes, **QUIET)
        trained = copy.deepcopy(model)
        trl.GRPOTrainer(trained, reward, config, train_dataset=rows, processing_class=processor).train()
        found.append((seen, trained.lm_head.weight))
    (expected, expected_head), (seen, head) = found
    assert seen == expected and {solution for solution, _ in seen} == set(rows["solution"])
    torch.testing.assert_close(head, expected_head, atol=1e-3, rtol=0)
    assert (head - model.lm_head.weight).abs().max() > 5e-3
