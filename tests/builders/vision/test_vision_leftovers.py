"""Texts that other programs have wrapped, columns that a prompt would lack, and synthetic drawings that look alike."""

import io

import numpy as np
import pytest
from datasets import load_dataset
from PIL import Image, ImageDraw

import polycorpus
from polycorpus.builders.vision.near_duplicates import compare_pictures, picture_sketch, picture_tokens
from polycorpus.errors import InvalidRecord, OptionError
from polycorpus.media.image import decode_image
from polycorpus.rows.vision import texts_of
from polycorpus.rows.vision.messages import _plain_turn, _turns
from polycorpus.rows.vision.plain import read_chats, read_chats_with_pages

DESCRIBE = "Describe this image."


def said(**cells):
    (chat,) = read_chats({"image": "a.jpg", **cells})
    return texts_of(chat.messages)


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ({"question": "What?", "answer": "A cat.<|im_end|>\n"}, ["What?", "A cat."]),
        ({"question": "What?", "answer": "A cat. </s><eos>"}, ["What?", "A cat."]),
        ({"question": "What?", "answer": "It costs <s>3</s>"}, ["What?", "It costs <s>3</s>"]),
        ({"prompt": "USER: <image>\nWhat? ASSISTANT:", "completion": "A cat."}, ["What?", "A cat."]),
        ({"question": "<|IMAGE_START|><|image@placeholder|><|IMAGE_END|>What?", "answer": "No"}, ["What?", "No"]),
        ({"caption": "<start> a cat <end>"}, [DESCRIBE, "a cat"]),
        ({"caption": "[{'generated_text': 'a cat'}]"}, [DESCRIBE, "a cat"]),
        ({"caption": "{'<DETAILED_CAPTION>': 'a cat'}"}, [DESCRIBE, "a cat"]),
        ({"caption": "</s><s>a cat</s><pad>"}, [DESCRIBE, "a cat"]),
        ({"caption": "[CLS] a cat [SEP]"}, [DESCRIBE, "a cat"]),
        ({"caption": "<s>3</s> or <s>4</s>"}, [DESCRIBE, "<s>3</s> or <s>4</s>"]),
        ({"question": "&lt;image&gt;\nWhat?", "answer": "No"}, ["What?", "No"]),
        ({"question": "What?", "opa": "cat", "opb": "dog", "answer": "B"}, ["What?\nA. cat\nB. dog", "B. dog"]),
        ({"question": "What?", "a0": "cat", "a1": "dog", "answer": 1}, ["What?\nA. cat\nB. dog", "B. dog"]),
        ({"question": "As a list?", "answer": "['a cat on a mat']"}, ["As a list?", "['a cat on a mat']"]),
        ({"caption": "12 50"}, [DESCRIBE, "12 50"]),
        ({"instruction": "What?", "input": "a.jpg", "output": "A cat."}, ["What?", "A cat."]),
        ({"prefix": "What?", "suffix": "A cat."}, ["What?", "A cat."]),
        ({"problem": "How many?", "solution": "3"}, ["How many?", "3"]),
        ({"problem": "How many?", "solution": "Count them.", "answer": "3"}, ["How many?", "3"]),
        ({"query": "How many?", "label": ["0"], "human_or_machine": 0}, ["How many?", "0"]),
        ({"question": "How many?", "query": "Hint: count.\nQuestion: How many?", "answer": "3"}, ["How many?", "3"]),
    ],
)
def test_only_what_is_said_stays(cells, texts):
    assert said(**cells) == texts


@pytest.mark.parametrize(
    "caption",
    [
        "b'a cat'",
        "('a cat',)",
        "0    a cat\nName: caption, dtype: object",
        "ChatCompletionMessage(content='a cat', role='assistant')",
        "{'error': {'message': 'Rate limit reached'}}",
        "system\nBe kind.\nuser\nWhat?\nassistant\na cat",
        "/9j/" + "A" * 200,
        "0 0.5 0.5 0.25 0.3\n1 0.1 0.2 0.1 1",
        "72,25,326,25,326,64,72,64,TOTAL",
        "a cat\nNegative prompt: blurry\nSteps: 20, Sampler: Euler a, Seed: 1",
    ],
)
def test_captions_that_are_none(caption):
    with pytest.raises(InvalidRecord):
        said(caption=caption)


@pytest.mark.parametrize(
    ("cells", "column"),
    [
        ({"prompt": "You are a radiologist.", "question": "Which organ?", "answer": "liver"}, "question"),
        ({"instruction": "Answer in French.", "question": "Colour?", "answer": "rouge"}, "instruction"),
        ({"context": "She is 40.", "question": "Age?", "answer": "40"}, "context"),
        ({"caption": "the left dog", "bbox": [1, 1, 20, 20]}, "bbox"),
        ({"question": "What?", "answer": "a", "output_1": "a", "output_2": "b", "preference": 2}, "preference"),
    ],
)
def test_unread_columns_that_change_the_meaning(cells, column):
    with pytest.raises(OptionError, match=f"'{column}'"):
        said(**cells)


@pytest.mark.parametrize(
    "turns",
    [
        [("human", "What?"), ("gpt", "['A cat on a mat.']")],
        [("human", "What?"), ("gpt", "[{'type': 'text', 'text': 'A cat.'}]")],
        [("gpt", "What?"), ("human", "A cat.")],
    ],
)
def test_answers_that_are_none(turns):
    with pytest.raises(InvalidRecord):
        said(conversations=[{"from": role, "value": text} for role, text in turns])


def test_a_message_may_name_its_own_picture():
    messages = [{"role": "user", "content": "What?", "image_path": "b.jpg"}, {"role": "assistant", "content": "A cat."}]
    assert read_chats({"messages": messages})[0].images == ["b.jpg"]
    assert read_chats({"messages": messages, "image": "a.jpg"})[0].images == ["a.jpg", "b.jpg"]


def test_captions_in_their_own_folder_with_one_on_each_line(tmp_path):
    lines = [f"this bird has a {colour} belly." for colour in ("red", "pale", "dark")]
    for folder in ("images", "text"):
        (tmp_path / "birds" / folder).mkdir(parents=True)
    Image.new("RGB", (16, 16)).save(tmp_path / "birds/images/1.png")
    (tmp_path / "birds/text/1.txt").write_text("\n".join(lines))

    def targets(**options):
        rows = load_dataset("./builders/vision", data_dir=str(tmp_path / "birds"), cache_dir=str(tmp_path), **options)
        return [texts_of(row["messages"])[-1] for row in rows["train"]]

    with pytest.raises(polycorpus.CorpusError, match="each line"):
        targets()
    assert targets(transform=lambda record: record | {"caption": record["caption"].splitlines()}) == lines
    assert targets(columns={"caption": "caption"}) == ["\n".join(lines)]


def form(seed: int) -> Image.Image:
    rng, page = np.random.default_rng(seed), Image.new("RGB", (600, 800), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 600, 90), fill="navy")
    for top in range(140, 620, 60):
        draw.rectangle((40, top, 560, top + 60), outline=0)
        draw.text((250, top + 20), "".join(rng.choice(list("abcdefghijklmnop   "), 20)), fill=0)
    return page


def chart(seed: int) -> Image.Image:
    rng, page = np.random.default_rng(seed), Image.new("RGB", (640, 480), "white")
    draw = ImageDraw.Draw(page)
    draw.rectangle((60, 40, 600, 440), outline=0)
    draw.line([(x, int(rng.integers(200, 300))) for x in range(70, 600, 50)], fill="#1f77b4")
    return page


def are_near(*files: tuple[Image.Image, str, dict]) -> bool:
    thumbnails = []
    for image, format, options in files:
        with io.BytesIO() as file:
            image.save(file, format, **options)
            thumbnails.append(picture_sketch(decode_image(file.getvalue()), near=True).tokens)
    ours, theirs = (np.frombuffer(each, np.uint8)[None] for each in picture_tokens(thumbnails)[1])
    return bool(compare_pictures(ours, theirs).any())


@pytest.mark.parametrize("draw", [form, chart])
def test_drawings_from_one_template_are_not_near_but_their_copies_are(draw):
    for seed in range(3):
        page = draw(seed)
        assert not are_near((page, "PNG", {}), (draw(seed + 10), "PNG", {}))
        assert not are_near((page, "PNG", {}), (draw(seed + 10).crop((0, 0, page.width - 1, page.height)), "PNG", {}))
        assert are_near((page, "JPEG", {"quality": 95}), (page, "JPEG", {"quality": 30}))
        assert are_near((page, "PNG", {}), (page, "JPEG", {"quality": 60}))
        assert are_near((page, "PNG", {}), (page.resize((page.width // 2, page.height // 2)), "PNG", {}))


def oumi(kind, content, role="user"):
    return {"role": role, "type": kind, "content": content}


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("<image>\n</image>What?", "What?"),
        ("<image>\nWhat?</image>", "What?"),
        ("<image>What?</image>", "What?"),
        ("What?</image>", "What?"),
        ("<image_start><image><image_end>What?", "What?"),
        ("<image_id>0</image_id><image>./</image>What?", "What?"),
        ("<|image|><|begin_of_text|>What?", "What?"),
        ("[IMG][IMG][IMG_BREAK][IMG][IMG][IMG_END]What?", "What?"),
        ("What does the tag </image> do?", "What does the tag </image> do?"),
        ("Fix <a><image>1</image></a>", "Fix <a><image>1</image></a>"),
    ],
)
def test_what_went_with_a_placeholder_is_removed(prompt, text):
    assert said(question=prompt, answer="No") == [text, "No"]


def test_oumis_message_for_each_part():
    messages = [oumi("image_path", "a.jpg"), oumi("text", "What?"), oumi("text", "No", "assistant")]
    (chat,) = read_chats({"messages": messages})
    assert [[part["type"] for part in each["content"]] for each in chat.messages] == [["image", "text"], ["text"]]
    assert (chat.images, texts_of(chat.messages)) == (["a.jpg"], ["What?", "No"])


def test_numbered_captions_each_make_a_row():
    chats = read_chats({"image": "a.jpg", "caption_0": "A dog.", "caption_1": "A pup.", "caption_2": None})
    assert [texts_of(chat.messages)[-1] for chat in chats] == ["A dog.", "A pup."]


def test_a_page_in_the_metadata(tmp_path):
    first, *rest = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest)
    (chat,) = read_chats_with_pages({"image": str(tmp_path / "a.tif"), "text": "Blue.", "meta": {"page_number": 2}})
    assert [page.rgb.getpixel((0, 0)) for page in chat.images] == [(0, 0, 255)]


@pytest.mark.parametrize(
    "parts", [[{"type": "image"}, {"type": "text", "text": " Why? "}], [{"type": "image", "text": None}]]
)
def test_the_fast_path_for_parts_gives_the_same_turn(parts):
    message = {"role": "user", "content": parts}
    assert [_plain_turn(message)] == _turns(message)


@pytest.mark.parametrize(
    "printed",
    ["('pink', 'red', 'red')", "array(['red', 'red'], dtype=object)", "{'text': ['red'], 'answer_start': [0]}"],
)
def test_answers_that_python_printed(printed):
    assert said(question="What?", answer=printed) == ["What?", "red"]
    assert said(question="In Python?", answer=printed) == ["In Python?", printed]
