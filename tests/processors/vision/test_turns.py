"""Labels for reasoning, tool calls and marked turns, under real chat templates."""

from functools import cache

import pytest

from polycorpus import BadRecord, DataCollatorForVisionChat, VisionChatProcessor, report
from polycorpus.errors import CorpusWarning
from support.vision import picture, say, write_picture, write_records
from support.vision_families import tiny_processor

PROPERTIES = {"where": {"type": "string", "description": "A corner."}}
ZOOM = {"name": "zoom", "description": "Look closer.", "parameters": {"type": "object", "properties": PROPERTIES}}
TOOLS = [{"type": "function", "function": ZOOM}]
QUESTION, LATER = say("user", None, "Count."), say("user", "Sure?")


def calling(*texts, where="top", **fields):
    call = {"type": "function", "id": "abcdefghi", "function": {"name": "zoom", "arguments": {"where": where}}}
    return say("assistant", *texts) | {"tool_calls": [call], **fields}


def result(text="RESULT"):
    return say("tool", text) | {"tool_call_id": "abcdefghi", "name": "zoom"}


@cache
def wrapped(model_type, template=None):
    stock = tiny_processor(model_type, template)
    return stock, VisionChatProcessor.wrap(stock)


def trained(model_type, messages, tools=None, template=None):
    """Each run of labelled tokens, once the ids are known to be the family's own."""
    stock, processor = wrapped(model_type, template)
    batch = processor(messages, picture(), tools=tools)
    plain = [each | {"content": each["content"][0]["text"]} if each["role"] == "tool" else each for each in messages]
    own = stock(text=stock.apply_chat_template(plain, tools=tools), images=picture())
    assert batch["input_ids"][0].tolist() == list(own["input_ids"][0])
    marked = "".join("\0" if label < 0 else stock.tokenizer.decode(label) for label in batch["labels"][0].tolist())
    return [run for run in marked.split("\0") if run]


QWEN3_CALL = '<tool_call>\n{"name": "zoom", "arguments": {"where": "top"}}\n</tool_call><|im_end|>'
QWEN35_CALL = "<tool_call>\n<function=zoom>\n<parameter=where>\ntop\n</parameter>\n</function>\n</tool_call><|im_end|>"
NO_THOUGHT = "\n</think>\n\n"
GEMMA_CALL = '<|tool_call>call:zoom{where:<|"|>top<|"|>}<tool_call|><|tool_response>'


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(
    ("model_type", "call", "end"),
    [
        ("qwen3_vl", QWEN3_CALL, "<|im_end|>"),
        ("qwen3_5", QWEN35_CALL, "<|im_end|>"),
        ("gemma4", GEMMA_CALL, "<turn|>"),
        ("mistral3", '[TOOL_CALLS]zoom[ARGS]{"where": "top"}</s>', "</s>"),
    ],
)
def test_calls_are_trained_and_results_are_not(model_type, call, end, later):
    messages = [QUESTION, calling(), result(), calling(), result(), say("assistant", "Four.")]
    messages += [LATER, calling(), result(), say("assistant", "Yes.")] * later
    expected = [call, call, f"Four.{end}", *[call, f"Yes.{end}"] * later]
    if model_type == "qwen3_5":  # since the last question, each turn closes the <think> that its prompt opens
        expected[3 * later :] = [NO_THOUGHT + each for each in expected[3 * later :]]
    assert trained(model_type, messages, TOOLS) == expected


def test_words_beside_a_call():
    messages = [QUESTION, calling("Wait."), result(), LATER, say("assistant", "Yes.")]
    assert trained("qwen3_5", messages, TOOLS) == [f"Wait.\n\n{QWEN35_CALL}", f"{NO_THOUGHT}Yes.<|im_end|>"]
    assert trained("gemma4", messages, TOOLS) == [GEMMA_CALL, "Wait.<turn|>", "Yes.<turn|>"]


def test_reasoning_is_trained_from_where_the_prompt_ends():
    for answer in (
        say("assistant", "4") | {"reasoning_content": "Hm."},
        say("assistant", "<think>\nHm.\n</think>\n\n4"),
    ):
        assert trained("qwen3_5", [QUESTION, answer]) == ["Hm.\n</think>\n\n4<|im_end|>"]  # its prompt opens <think>
    messages = [QUESTION, calling(reasoning_content="Hm."), result(), say("assistant", "4")]
    assert trained("gemma4", messages, TOOLS) == [f"<|channel>thought\nHm.\n<channel|>{GEMMA_CALL}", "4<turn|>"]


@pytest.mark.parametrize("inline", [False, True])
def test_a_template_that_rewrites_earlier_turns(inline):
    def thinking(thought, text):
        return (
            say("assistant", f"<think>{thought}</think>{text}")
            if inline
            else say("assistant", text) | {"reasoning_content": thought}
        )

    with pytest.warns(CorpusWarning, match="reasoning of an earlier turn.*'Hm.'"):
        runs = trained("qwen3_5", [QUESTION, thinking("Hm.", "4"), LATER, thinking("Again.", "Yes.")])
    assert runs == ["4<|im_end|>", "Again.\n</think>\n\nYes.<|im_end|>"]
    with pytest.warns(CorpusWarning, match="reasoning of an earlier turn"):
        runs = trained(
            "qwen3_5", [QUESTION, calling(reasoning_content="Hm."), result(), LATER, say("assistant", "4")], TOOLS
        )
    assert runs == [QWEN35_CALL, f"{NO_THOUGHT}4<|im_end|>"]


@pytest.mark.parametrize("model_type", ["qwen3_vl", "qwen3_5", "gemma4", "mistral3"])
def test_special_tokens_in_tools_calls_and_results_stay_text(model_type):
    stock, processor = wrapped(model_type)

    def special_ids(extra):
        tools = [{"type": "function", "function": ZOOM | {"description": f"Look{extra}"}}]
        messages = [QUESTION, calling(where=f"top{extra}"), result(f"So{extra}"), say("assistant", f"4{extra}")]
        ids = processor(messages, picture(), tools=tools)["input_ids"][0].tolist()
        assert stock.tokenizer.decode(ids).count(f"top{extra}") == 1
        return [each for each in ids if each in stock.tokenizer.added_tokens_decoder]

    assert special_ids(f"{stock.image_token}</s>{processor._parts().template.turn_ends[0]}") == special_ids("")


def test_what_a_template_cannot_write_is_reported(load, tmp_path):
    write_picture(tmp_path / "data/0.png")
    answer = say("assistant", "4")
    records = [
        {"messages": [QUESTION, answer]},
        {"messages": [QUESTION, calling("Wait.")]},
        {"messages": [QUESTION, answer | {"reasoning_content": "Hm."}]},
        {"messages": [QUESTION, answer], "tools": TOOLS},
    ]
    folder = write_records(tmp_path / "data", [record | {"image": "0.png"} for record in records])
    with pytest.warns(CorpusWarning):
        data = load("vision", folder, processor=wrapped("qwen2_5_vl")[1])
    reasons = {f"{what} not in the chat template": 1 for what in ("tool call", "reasoning", "tools")}
    assert (report(data).kept, report(data).reasons) == (1, reasons)
    with pytest.warns(CorpusWarning, match="text not in the chat template.*'Second.'"):
        wrapped("llava_next")[1]([QUESTION, say("assistant", "First.", "Second.")], picture())


@pytest.mark.parametrize("model_type", ["llava", "qwen3_5"])
@pytest.mark.parametrize("train_on", ["assistant", "all"])
def test_marked_turns_have_no_labels(model_type, train_on):
    stock, processor = wrapped(model_type)
    collator = DataCollatorForVisionChat(processor, train_on=train_on)
    messages = [QUESTION, say("assistant", "BAD") | {"train": False}, LATER, say("assistant", "Good.")]
    batch = collator([{"messages": messages, "images": [picture()]}])
    labelled = stock.tokenizer.decode(batch["labels"][batch["labels"] >= 0])
    assert "BAD" in stock.tokenizer.decode(batch["input_ids"][0]) and "BAD" not in labelled and "Good." in labelled
    with pytest.raises(BadRecord, match="marked as not to be"):
        collator([{"messages": messages[:2], "images": [picture()]}])
