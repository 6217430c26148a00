"""Each answer follows the tokens of its inference prompt, and has labels from there through a token that stops.

The templates are the real ones that TRL ships, and some with awkward habits. The tokenizers are trained here.
"""

import random
import re
from importlib.util import find_spec
from pathlib import Path

import datasets
import pytest
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

import polycorpus
from polycorpus import BadRecord, DataCollatorForVisionChat, VisionChatProcessor
from support.stored import STORED
from support.vision import SMOL_TEMPLATE, continuations, picture, record, say, write_picture, write_records
from support.vision_families import real_template, tiny_processor

pytestmark = pytest.mark.filterwarnings("ignore:Part of a conversation")

BODY = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"


def template(turn, prompt):
    return (
        "{% for m in messages %}"
        + turn
        + "{% endfor %}{% if add_generation_prompt %}{{ "
        + repr(prompt)
        + " }}{% endif %}"
    )


AWKWARD = {
    "the space is the answer's": SMOL_TEMPLATE,
    "the space is the prompt's": template("{{ m.role }}: " + BODY + "<|end|>\n", "assistant: "),
    "a blank line": template("{{ m.role }}\n\n" + BODY + "<|end|>", "assistant\n\n"),
    "another opening": template("{{ m.role }}: " + BODY + "<|end|>", "Answer:\n"),
    "no end": template("{{ m.role }}: " + BODY + " ", "assistant:"),
    "an end of plain text": template("{{ m.role }}: " + BODY + "\n###", "assistant:"),
    "an end only between turns": template(
        "{{ m.role }}: " + BODY + "{{ '' if loop.last and m.role != 'user' else '<|end|>' }}", "assistant:"
    ),
    "generation marks": template("{{ m.role }}: {% generation %}" + BODY + "{% endgeneration %}<|end|>", "assistant:"),
}
COMMON = (
    *("smolvlm_v2", "llava_next", "qwen2_5_vl", "qwen3_vl", "qwen3_5_think", "qwen3_5_nothink", "gemma3", "gemma4"),
    *("gemma4_v10", "glm4_7", "mistral_nemo", "deepseek_r1_distill", "llama3_1", "qwen3_vl_training"),
)
EVERY = sorted(path.stem for path in (Path(find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
ANSWERS = ("Yes", "12", "3.5 kg", " Yes", "  7", "\nYes", "\n\n- a", "猫です", "Привет", "٣", "<b>", ":", "🙂")
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "zoom",
            "description": "Look.",
            "parameters": {"type": "object", "properties": {"x": {"type": "integer", "description": "Where."}}},
        },
    }
]
CALL = {"type": "function", "id": "abcdefghi", "function": {"name": "zoom", "arguments": {"x": 12}}}
SPECIAL = re.compile(r"<[|｜/]?[A-Za-z\"｜][\w|｜▁/-]*>|\[/?[A-Z][A-Z_]+\]")


def tokenizer_for(source, style):
    """Its merges join spaces, colons and line breaks to what follows, but never to a digit."""
    backend = Tokenizer(models.BPE(byte_fallback=style != "bytes"))
    specials = sorted({"<s>", "</s>", "<image>", *SPECIAL.findall(source)} - {"<b>"})
    words = ["assistant: Yes Yes\n\nYes \n\n\n- a Привет 猫です Assistant: Yes model\n\n user::"] * 3
    if style == "bytes":
        backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
        backend.post_processor = processors.ByteLevel(trim_offsets=True)
        trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.Fuse()])
        alphabet = sorted({*map(chr, range(10, 127)), *source, *"".join(ANSWERS)})
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(words, trainer)
    if style == "old metaspace":  # as in Llama 2: a space after each special token
        backend.pre_tokenizer = None
        backend.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    backend.add_special_tokens(specials)
    if style == "closing metaspace":
        ends = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
        backend.post_processor = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=ends)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def wrapped(source, style="bytes"):
    pixels = transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8)
    stock = transformers.LlavaProcessor(pixels, tokenizer_for(source, style), patch_size=8, chat_template=source)
    return stock, VisionChatProcessor.wrap(stock)


def conversations(draw, count, images):
    question, later = say("user", *[None] * len(images), "Count."), say("user", "Sure?")
    result = say("tool", "RESULT") | {"tool_call_id": "abcdefghi", "name": "zoom"}
    for _ in range(count):
        first, second = (say("assistant", answer) for answer in draw.sample(ANSWERS, 2))
        yield [question, first], None
        yield [*[say("system", "Be brief.")] * draw.randrange(2), question, first, later, second], None
    yield [question, say("assistant") | {"tool_calls": [CALL]}, result, first, later, second], TOOLS
    yield [question, first | {"reasoning_content": "Hm."}, later, second | {"reasoning_content": "Again."}], None


def prompt_ids(stock, processor, messages, tools):
    text = processor.apply_chat_template(messages, tools=tools, add_generation_prompt=True)
    return stock(
        text=text, images=picture() if "<image>" in text else None, add_special_tokens=not text.startswith("<s>")
    )["input_ids"][0]


def assert_labels_agree_with_generation(source, style, count):
    stock, processor = wrapped(source, style)
    thinking = VisionChatProcessor.wrap(stock)
    thinking.chat_template = "{% set enable_thinking = true %}" + source
    processor.configure_generation(config := transformers.GenerationConfig())
    takes_picture = "<image>" in processor.apply_chat_template([say("user", None, "?")])
    images = [picture()] if takes_picture else []  # other families' pictures are in test_every_family.py
    for messages, tools in conversations(random.Random(source + style), count, images):
        try:
            batch = DataCollatorForVisionChat(processor)([{"messages": messages, "images": images, "tools": tools}])
        except BadRecord:
            assert tools or messages[0]["role"] == "system" or "reasoning_content" in messages[1]
            continue
        labelled = 0
        for turn, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            found = continuations(batch, prompt_ids(stock, processor, messages[:turn], tools))
            if not found and "reasoning_content" in message:
                found = continuations(batch, prompt_ids(stock, thinking, messages[:turn], tools))
            assert len(found) == 1, (turn, [each[-250:] for each in stock.batch_decode(batch["input_ids"])])
            *before, end = found[0]
            text = stock.decode(found[0])
            assert end in config.eos_token_id and not set(before) & set(config.eos_token_id), text
            said = message["content"][0]["text"].strip() if message["content"] else "zoom"
            assert said in text and message.get("reasoning_content", "") in text
            assert not any(words in text for words in ("Count.", "Sure?", "RESULT", "Be brief."))
            labelled += len(found[0])
        assert labelled == (batch["labels"] != -100).sum()


@pytest.mark.slow
@pytest.mark.parametrize("style", ["bytes", "metaspace", "old metaspace", "closing metaspace"])
@pytest.mark.parametrize("name", [*AWKWARD, *COMMON])
def test_labels_agree_with_generation(name, style):
    assert_labels_agree_with_generation(AWKWARD.get(name) or real_template(name), style, 6 if name in AWKWARD else 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name in EVERY if name not in COMMON and not re.search(r"training|_v\d+$", name)]
)
def test_every_other_real_template(name):
    assert_labels_agree_with_generation(real_template(name), "bytes", 1)


def written(source, messages):
    """What each row teaches the model to write."""
    stock, processor = wrapped(source)
    batch = DataCollatorForVisionChat(processor)([{"messages": messages, "images": []}])
    return [stock.decode(labels[labels != -100]) for labels in batch["labels"]]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("smolvlm_v2", [" 12<end_of_utterance> Yes<end_of_utterance>"]),
        ("qwen3_vl", ["12<|im_end|>Yes<|im_end|>"]),
        ("qwen3_5_think", ["\n</think>\n\nYes<|im_end|>", "\n</think>\n\n12<|im_end|>"]),
        ("qwen3_5_nothink", ["Yes<|im_end|>", "12<|im_end|>"]),
        ("gemma4_v10", ["Yes<turn|>", "12<turn|>"]),
        ("glm4_7", ["</think>Yes</s>", "</think>12</s>"]),
        ("lfm2_2_5_v3", ["</think>Yes<|im_end|>", "</think>12<|im_end|>"]),
    ],
)
def test_a_conversation_is_one_row_unless_the_template_rewrites_it(name, expected):
    messages = [say("user", "Count."), say("assistant", "12"), say("user", "Sure?"), say("assistant", "Yes")]
    assert written(real_template(name), messages) == expected


def test_the_chosen_answer_of_a_pair():
    stock, processor = wrapped(SMOL_TEMPLATE)
    batch = DataCollatorForVisionChat(processor)(
        [{"prompt": "Count.", "chosen": "12", "rejected": "9", "images": [picture()]}]
    )
    (labels,) = continuations(batch, prompt_ids(stock, processor, [say("user", None, "Count.")], None))
    assert stock.decode(labels) == " 12<end_of_utterance>"


def test_built_rows_of_earlier_answers_equal_plain_ones(load, tmp_path):
    conversation = record(["0.png", "1.png"], "<image>Count.", "12")
    conversation["conversations"] += record(None, "<image>And here?", "7")["conversations"]
    for number in range(2):
        write_picture(tmp_path / f"{number}.png", number)
    processor = VisionChatProcessor.wrap(tiny_processor("qwen3_5"))
    collator, plain = (
        DataCollatorForVisionChat(processor),
        load("vision", write_records(tmp_path, [conversation]))["train"],
    )
    expected = collator(list(plain))
    assert len(expected["input_ids"]) == 2 and len(expected["image_grid_thw"]) == 3
    for rows in (load("vision", tmp_path, processor=processor)["train"], polycorpus.process(plain, processor)):
        for form in (rows, polycorpus.pack(rows, 1000)):
            batch = collator(list(form))
            assert all(batch[name].equal(each) for name, each in expected.items())


def test_rows_of_an_earlier_release_get_the_missing_label():
    rows = list(datasets.load_from_disk(STORED / "0.1.0/vision/processed"))
    processor = VisionChatProcessor.from_pretrained(STORED / "0.1.0/vision/processor")
    with pytest.warns(polycorpus.CorpusWarning, match="processed again"):
        labels = DataCollatorForVisionChat(processor)(rows)["labels"]
    assert all(processor.decode(row[row != -100]).startswith(" ") for row in labels)


def test_generation_keeps_its_own_end_tokens():
    processor = VisionChatProcessor.wrap(tiny_processor("gemma4"))
    config = transformers.GenerationConfig(eos_token_id=processor.tokenizer.eos_token_id)
    for _ in range(2):
        processor.configure_generation(config)
        assert processor.tokenizer.convert_ids_to_tokens(config.eos_token_id) == ["</s>", "<turn|>", "<|tool_response>"]


def test_a_prompt_has_no_stray_space_before_its_answer():
    """SentencePiece would put one before a continuation that is tokenized alone."""
    stock, processor = wrapped(AWKWARD["the space is the prompt's"], "metaspace")
    ids = processor([say("user", "Sure?"), say("assistant", "Yes")])["input_ids"][0]
    assert stock.decode(ids).endswith("assistant: Yes<|end|>\n")
