"""Every image-text family in the installed transformers: our batch is its processor's own, or it is refused by name.

Weights are random and pictures are noise. The manual's table is written from this run.
"""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers

from polycorpus import CorpusError, DataCollatorForVisionChat, VisionChatProcessor
from support.video import own_video_batch, video_rows
from support.vision import continuations, picture, say
from support.vision_families import MODELS, default_config, shaken, tiny_model, tiny_processor

MANUAL = Path(__file__).parents[3] / "docs/vision-models.md"
EXPECTED = {
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma3", "gemma4", "paligemma", "mistral3"), "packed"),
    **dict.fromkeys(("llava", "llava_next", "llava_onevision", "internvl", "idefics3", "smolvlm"), "packed"),
    "qwen3_5": "padded",
    "janus": "packed",
    **dict.fromkeys(("t5gemma2", "diffusion_gemma", "blip-2", "florence2"), "refused"),
}
WITH_VIDEO = ("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma4", "llava_onevision", "internvl", "smolvlm")
HEADINGS = {
    "packed": "served, padded or packed",
    "padded": "served padded; packing is refused",
    "batches": "served; batches compared, but no tiny model was run",
    "refused": "refused",
    "not built": "untested: no tiny processor was made",
}
ONE = {"messages": [say("user", None, "What is it?"), say("assistant", "Noise.")], "images": [picture(0, (90, 60))]}
TWO = {
    "messages": [
        say("user", None, None, "Same?"),
        say("assistant", "No, é."),
        say("user", "Why?"),
        say("assistant", "So"),
    ],
    "images": [picture(1, (60, 130)), picture(2, (64, 64))],
}
NONE = {"messages": [say("user", "Two and two?"), say("assistant", "4")], "images": []}
PAIR = {"messages": TWO["messages"][:2], "images": TWO["images"]}
LATER = TWO | {"messages": [*ONE["messages"], say("user", None, "How many?"), say("assistant", "12")]}
stock_of, rows_in = cache(tiny_processor), cache(video_rows)


def own_batch(stock, rows, prompt=False):
    options = {"padding": True, "padding_side": "left" if prompt else "right", "return_tensors": "pt"}
    images = [row["images"] for row in rows]
    if stock.chat_template is None:
        prefixes, suffixes = ([row["messages"][turn]["content"][-1]["text"] for row in rows] for turn in (0, 1))
        return dict(stock(images, prefixes, None if prompt else suffixes, **options))
    chats = [row["messages"][: -1 if prompt else None] for row in rows]
    texts = stock.apply_chat_template(chats, add_generation_prompt=prompt)
    options |= {"add_special_tokens": False} if texts[0].startswith("<s>") else {}
    return dict(stock(text=texts, images=images if any(images) else None, **options))


def assert_same(batch, own):
    """Only PaliGemma's processor makes labels."""
    ours = {name: value for name, value in batch.items() if name != "labels" or name in own}
    torch.testing.assert_close(ours, own, rtol=0, atol=0, check_dtype=False)


def assert_answers_follow_their_prompts(stock, processor, rows):
    """The family's own prompt, then labels on the answer and on one token that stops `generate`, and no others."""
    processor.configure_generation(config := transformers.GenerationConfig())
    for row in rows:
        batch, expected = DataCollatorForVisionChat(processor)([row]), 0
        for turn in range(1, len(row["messages"]), 2):
            count = sum(part["type"] == "image" for each in row["messages"][:turn] for part in each["content"])
            so_far = {"messages": row["messages"][: turn + 1], "images": row["images"][:count]}
            prompt = own_batch(stock, [so_far], prompt=True)["input_ids"][0].tolist()
            (written,) = continuations(batch, prompt)
            answer = re.escape(row["messages"][turn]["content"][0]["text"])
            assert re.fullmatch(rf"( |\n</think>\n\n)?{answer}<[^<>]+>", stock.tokenizer.decode(written))
            assert written[-1] in config.eos_token_id
            expected += len(written)
        assert (batch["labels"] != -100).sum() == expected


def first_that_works(attempt, choices):
    for choice in choices:
        try:
            return choice, attempt(choice)
        except Exception as error:
            failure = error
    return None, failure


@cache
@torch.no_grad()
def outcome(model_type):
    """It asserts all that can be checked for the family, and says how far that went."""
    _, stock = first_that_works(stock_of, [model_type])
    if isinstance(stock, Exception):
        return "not built", stock
    try:
        processor = VisionChatProcessor.wrap(stock)
    except CorpusError as error:
        assert type(stock).__name__ in str(error)
        return "refused", error
    # Not every family's own processor takes a row without images, or with two.
    batches = [[ONE, PAIR]] if stock.chat_template is None else [[ONE, NONE, TWO], [ONE, TWO], [ONE, ONE]]
    rows, own = first_that_works(lambda rows: own_batch(stock, rows), batches)
    if rows is None:
        return "not built", own
    assert_answers_follow_their_prompts(stock, processor, rows + [LATER] * (TWO in rows))
    if model_type == "chameleon":  # its processor puts the token that ends a prompt after the answer
        return "batches", None
    if len(DataCollatorForVisionChat(processor)(rows)["input_ids"]) > len(rows):  # the template rewrites earlier turns
        rows = [PAIR if row is TWO else row for row in rows]
        own = own_batch(stock, rows)
    batch = DataCollatorForVisionChat(processor)(rows)
    assert_same(batch, own)
    if NONE in rows:  # a batch without images, and prompts, which are padded on the left
        own_text, own_prompts = own_batch(stock, [NONE]), own_batch(stock, rows, prompt=True)
        assert_same(DataCollatorForVisionChat(processor)([NONE]), own_text)
        prompts = [row["messages"][:-1] for row in rows]
        assert_same(processor(prompts, [row["images"] for row in rows], add_generation_prompt=True), own_prompts)
    try:
        (empty := torch.nn.Module()).config = default_config(model_type)
        DataCollatorForVisionChat(processor, model=empty)
    except CorpusError as error:
        assert model_type in str(error)
        return "refused", error
    _, model = first_that_works(lambda _: tiny_model(model_type, stock), [None])
    if isinstance(model, Exception):
        return "batches", model
    shaken(model)
    _, expected = first_that_works(lambda inputs: float(model(**inputs).loss), [own | {"labels": batch["labels"]}])
    if isinstance(expected, Exception):
        return "batches", expected
    loss = model(**batch).loss
    assert loss.isfinite() and loss.item() == pytest.approx(expected, rel=1e-5)
    try:
        packed = DataCollatorForVisionChat(processor, padding_free=True, pad_to_multiple_of=8, model=model)(rows)
    except CorpusError as error:
        assert "padding_free=False" in str(error)
        return "padded", error
    assert len(packed["input_ids"]) == 1 and model(**packed).loss.item() == pytest.approx(expected, rel=2e-5)
    return "packed", None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model_type", MODELS)
def test_a_family_is_served_exactly_or_refused(model_type):
    result, why = outcome(model_type)
    assert result == EXPECTED.get(model_type, result), why
    if result == "not built":
        pytest.skip(f"no tiny processor: {why!r}")


@cache
@torch.no_grad()
def takes_video(model_type, folder):
    """False too where the family's own processor or the tiny model cannot take these videos."""
    if outcome(model_type)[0] in ("refused", "not built"):
        return False
    stock, rows = stock_of(model_type), rows_in(folder)
    if getattr(stock, "video_processor", None) is None:
        with pytest.raises(CorpusError, match=f"{type(stock).__name__} takes none"):
            DataCollatorForVisionChat(VisionChatProcessor.wrap(stock))(rows)
        return False
    _, own = first_that_works(lambda _: own_video_batch(stock, rows, [[0, 10, 19, 29], [0, 6, 13, 19]]), [None])
    if isinstance(own, Exception):
        return False
    processor = VisionChatProcessor.wrap(stock, fps=2, max_frames=4)
    batch = DataCollatorForVisionChat(processor)(rows)
    assert_same(batch, own)
    if outcome(model_type)[0] == "packed" and model_type in EXPECTED:
        model = shaken(tiny_model(model_type, stock))
        packed = DataCollatorForVisionChat(processor, padding_free=True, model=model)(rows)
        assert model(**packed).loss.item() == pytest.approx(model(**batch).loss.item(), rel=2e-5)
    return True


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("videos")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model_type", MODELS)
def test_videos_are_as_the_familys_processor_makes_them(model_type, folder):
    assert takes_video(model_type, folder) or model_type not in WITH_VIDEO


@pytest.mark.filterwarnings("ignore")
def test_the_manuals_table_is_this_run(folder):
    page = MANUAL.read_text()
    if f"transformers {transformers.__version__}" not in page:
        pytest.skip("the table is of another version of transformers")
    groups = defaultdict(list)
    for model_type in sorted(MODELS):
        groups[outcome(model_type)[0]].append(f"`{model_type}`" + " (video)" * takes_video(model_type, folder))
    table = "\n".join(f"| {heading} | {', '.join(groups[result])} |" for result, heading in HEADINGS.items())
    assert table in page, f"Put this in {MANUAL.name}:\n{table}"
