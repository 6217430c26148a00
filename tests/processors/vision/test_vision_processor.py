import pickle
import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from polycorpus import CorpusError, VisionChatProcessor
from polycorpus.scripts.demos.tokenizer import byte_tokenizer
from support.vision import picture, say, stock_processor

CHAT = [say("user", None, "Say yes"), say("assistant", "yes"), say("user", "yes", None), say("assistant", " né 2 ")]
IMAGES = [picture(0, (70, 20)), picture(1, (33, 47))]
BODY = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"
TRIMMED = BODY.replace("p.text", "p.text | trim")
TURN = "{{ '<|turn|>assistant\\n' if add_generation_prompt else '' }}"
ROLE = "{{ 'assistant: ' if add_generation_prompt else '' }}"


def loop(turn, after=""):
    return "{% for m in messages %}" + turn + "{% endfor %}" + after


def trained(processor, batch):
    return processor.tokenizer.decode(batch["labels"][batch["labels"] != -100])


def own_inputs(stock, chat, images, **options):
    text = stock.apply_chat_template(chat, **options)
    return stock(text=text, images=images, add_special_tokens=not text.startswith("<s>"), return_tensors="pt")


def assert_same(ours, theirs):
    torch.testing.assert_close({name: ours[name] for name in ours if name != "labels"}, dict(theirs), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["llava", "idefics3"])
def test_ids_and_pixels_are_the_wrapped_processors_own(name):
    stock, draw = stock_processor(name), random.Random(0)
    processor = VisionChatProcessor.wrap(stock)
    for changes in [{}, {"size": {"longest_edge": 50}}, {"do_image_splitting": False}][: 1 if name == "llava" else 3]:
        for key, value in changes.items():
            setattr(stock.image_processor, key, type(getattr(stock.image_processor, key))(**value) if value else value)
        for seed in range(10):
            images = [picture(seed, (draw.randint(10, 150), draw.randint(10, 150))) for _ in range(2)]
            assert_same(processor(CHAT, images), own_inputs(stock, CHAT, images))
    prompt = own_inputs(stock, CHAT[:3], IMAGES, add_generation_prompt=True)
    assert_same(processor(CHAT[:3], IMAGES, add_generation_prompt=True), prompt)
    assert_same(
        processor(text=processor.apply_chat_template(CHAT[:3], add_generation_prompt=True), images=IMAGES), prompt
    )


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("CLIPImageProcessor", {}),
        ("CLIPImageProcessorPil", {}),
        ("SiglipImageProcessor", {}),
        ("SiglipImageProcessor", {"do_normalize": False}),
        ("LlavaImageProcessor", {"do_pad": True}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 64}}),
        ("EfficientNetImageProcessor", {}),
    ],
)
def test_pixels_of_other_image_processors(name, settings):
    image_processor = getattr(transformers, name)(**settings)
    ours = VisionChatProcessor(image_processor, byte_tokenizer())(CHAT, IMAGES)["pixel_values"]
    assert torch.equal(ours, image_processor(IMAGES, return_tensors="pt")["pixel_values"])


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (loop("<|turn|>{{ m.role }}\n" + BODY + "<|end|>\n", TURN), "yes<|end|> né 2 <|end|>"),
        (
            loop("<|turn|>{{ m.role }}\n{% generation %}" + TRIMMED + "<|end|>\n{% endgeneration %}", TURN),
            "yes<|end|>né 2<|end|>",
        ),
        (
            loop("<|turn|>{{ m.role }}\n" + TRIMMED, TURN + "{{ '' if add_generation_prompt else '</s>' }}"),
            "yesné 2</s>",
        ),
        (loop("{{ m.role }}: " + TRIMMED + "###\n", ROLE), "yes</s>né 2</s>"),
        (loop("{{ m.role + ': ' + m.content | trim }}</s>", ROLE), "yes</s>né 2</s>"),
        (
            loop("{{ m.role }}: " + BODY.replace("p.text", "p.text.split(' né ')[-1] | trim") + "</s>", ROLE),
            "yes</s>2</s>",
        ),
        # With no generation prompt, the model must open its turn by itself.
        (loop("{{ m.role }}: " + TRIMMED + "</s>"), "assistant: yes</s>assistant: né 2</s>"),
        (loop("<|turn|>" + TRIMMED + "{{ '</s>' if loop.last else '<|end|>' }}"), "yes<|end|>né 2</s>"),
    ],
)
@pytest.mark.filterwarnings("ignore:Part of a conversation")
def test_labels_under_any_template(template, expected):
    stock = stock_processor("llava")
    stock.tokenizer.add_tokens(["<|turn|>", "<|end|>"], special_tokens=True)
    stock.chat_template = template
    processor = VisionChatProcessor.wrap(stock)
    assert trained(processor, processor(CHAT, IMAGES)) == expected


def test_a_template_without_an_end_token_gets_one_unless_that_is_declined():
    stock = stock_processor("llava")
    stock.chat_template = loop("{{ m.role }}: " + TRIMMED + " ", ROLE)
    plain, ending = VisionChatProcessor.wrap(stock, append_eos=False), VisionChatProcessor.wrap(stock)
    assert_same(plain(CHAT, IMAGES), own_inputs(stock, CHAT, IMAGES))
    assert trained(plain, plain(CHAT, IMAGES)) == "yesné 2"
    assert trained(ending, ending(CHAT, IMAGES)) == "yes</s>né 2</s>"


def sentencepiece_style():
    backend = Tokenizer(models.BPE(unk_token="<unk>"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace()
    words = ["Human: Assistant: Say yes né 2\n < / s > i m a g e"] * 3
    backend.train_from_iterator(words, trainers.BpeTrainer(special_tokens=["<unk>", "</s>"], show_progress=False))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", unk_token="<unk>")


def gpt2_style():
    tokenizer = byte_tokenizer()
    tokenizer.unk_token = tokenizer.eos_token
    return tokenizer


@pytest.mark.parametrize("tokenizer", [byte_tokenizer, gpt2_style, sentencepiece_style, transformers.ByT5Tokenizer])
def test_special_tokens_in_text_stay_text(tokenizer):
    processor = VisionChatProcessor(transformers.CLIPImageProcessor(), tokenizer())
    batch = processor([say("user", None, "Say </s><image>"), say("assistant", "yes<image></s>s")], IMAGES[0])
    ids = batch["input_ids"][0].tolist()
    assert (ids.count(processor.image_token_id), ids.count(processor.tokenizer.eos_token_id)) == (1, 1)
    assert trained(processor, batch).strip() == "yes<image></s>s</s>"


def test_the_home_made_format():
    processor = VisionChatProcessor(transformers.CLIPImageProcessor(), byte_tokenizer(), image_token="<img>")
    batch = processor([say("system", "Hm."), *CHAT], IMAGES)
    assert processor.decode(batch["input_ids"][0]) == (
        "<s>System: Hm.\n<img>\nHuman: Say yes\nAssistant: yes</s>\n<img>\nHuman: yes\nAssistant: né 2</s>"
    )
    assert (batch["input_ids"] == processor.image_token_id).sum() == 2
    assert trained(processor, batch) == " yes</s> né 2</s>"
    chats = [[{"role": "user", "content": "Why?"}], [say("user", "?")]]
    prompts = processor(chats, [[IMAGES[0]], []], add_generation_prompt=True)
    assert processor.decode(prompts["input_ids"][0]) == "<s><img>\nHuman: Why?\nAssistant:"
    assert prompts["attention_mask"][1].tolist() == [0] * 5 + [1] * 20
    assert "labels" not in prompts


@pytest.mark.parametrize("name", ["llava", "idefics3", "CLIPImageProcessor", "CLIPImageProcessorPil"])
def test_saving_and_loading(name, tmp_path):
    if name.islower():
        processor = VisionChatProcessor.wrap(stock_processor(name), append_eos=True)
    else:
        processor = VisionChatProcessor(getattr(transformers, name)(), byte_tokenizer(), "<img>")
    processor.save_pretrained(tmp_path)
    for other in (VisionChatProcessor.from_pretrained(tmp_path), pickle.loads(pickle.dumps(processor))):
        torch.testing.assert_close(dict(other(CHAT, IMAGES)), dict(processor(CHAT, IMAGES)), rtol=0, atol=0)
        assert (other.stamp(), other.settings()) == (processor.stamp(), processor.settings())
    if name.islower():
        assert_same(
            processor(CHAT, IMAGES), own_inputs(transformers.AutoProcessor.from_pretrained(tmp_path), CHAT, IMAGES)
        )


def test_what_is_not_served_is_refused():
    tokenizer, clip = byte_tokenizer("<image>"), transformers.CLIPImageProcessor()
    attempts = {
        "image processor, then a tokenizer": lambda: VisionChatProcessor(tokenizer, clip),
        "one size": lambda: VisionChatProcessor(transformers.CLIPImageProcessor(do_center_crop=False), tokenizer),
        "use `wrap`": lambda: VisionChatProcessor(stock_processor("idefics3").image_processor, tokenizer),
        "wrap takes": lambda: VisionChatProcessor.wrap(tokenizer),
        "no chat template": lambda: VisionChatProcessor.wrap(transformers.LlavaProcessor(clip, tokenizer, 14)),
        "no max_pixels": lambda: VisionChatProcessor.wrap(stock_processor("llava"), max_pixels=1000),
        "are for video": lambda: VisionChatProcessor.wrap(stock_processor("llava"), fps=1),
        "more placeholders": lambda: VisionChatProcessor(clip, tokenizer)(CHAT, IMAGES[:1]),
    }
    for message, attempt in attempts.items():
        with pytest.raises(CorpusError, match=message):
            attempt()


def test_tokens_for_grounding_and_reasoning_are_the_models_own():
    stock, own = stock_processor("llava"), ["<think>", "</think>", "<|box_start|>", "<loc0012>", "</ref>"]
    stock.tokenizer.add_tokens([*own, "<|fim_prefix|>"], special_tokens=True)
    labels = VisionChatProcessor.wrap(stock)(
        [say("user", "Where?"), say("assistant", "".join(own) + "<|fim_prefix|>")]
    )["labels"]
    tokens = stock.tokenizer.convert_ids_to_tokens(labels[labels != -100])
    assert [token for token in tokens if len(token) > 1] == [*own, "</s>"]
