"""Records in other tools' spellings become one conversation, with nothing coerced. The records are synthetic."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from polycorpus.errors import BadRecord, InvalidRecord, OptionError
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision import read_chats

AB = ["a.jpg", "b.jpg"]


def user(content, **more):
    return {"role": "user", "content": content, **more}


def bot(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(words):
    return {"type": "text", "text": words}


def shown(row):
    """Each conversation as one text, with `|` between its messages and each file's name in braces."""
    conversations = []
    for chat in read_chats(row):
        media = {"image": iter(chat.images), "video": iter(chat.videos)}
        messages = [
            "".join(part["text"] if "text" in part else f"{{{next(media[part['type']])}}}" for part in each["content"])
            for each in chat.messages
        ]
        assert not [*media["image"], *media["video"]]
        conversations.append("|".join(messages))
    return conversations


TAGS = [
    *("<image>", "<IMAGE>", "<Image>", "<img>", "<image/>", "<img></img>", "[image]", "{image}", "[IMG]", "<|image|>"),
    *("<|image_pad|>", "<image_placeholder>", "<ImageHere>", "<start_of_image>", "<IMG_CONTEXT>", "<image_soft_token>"),
    *("<Img><ImageHere></Img>", "(<image>./</image>)", "<image>./</image>", "<im_start><image><im_end>"),
    *("<Image><image></Image>", "<|vision_start|><|image_pad|><|vision_end|>", "<|img|><|imgpad|><|endofimg|>"),
    *("<|begin_of_image|><|image|><|end_of_image|>", "<|media_start|>image<|media_content|><|media_pad|><|media_end|>"),
    *("<img>" + "<IMG_CONTEXT>" * 256 + "</img>", "<image>" * 256, "<|vision_start|><|vision_end|>"),
    *("<|image_#|>", "<image_0#>", "<image #>", "<image#>", "<img_#>", "<image-#>", "[Image #]"),
    *("<img>@</img>", "<|vision_start|>@<|vision_end|>", "<image>@</image>", "![photo](@)", '<img src="@" alt="">'),
]


@pytest.mark.parametrize("tag", TAGS, ids=lambda tag: tag[:30])
def test_each_picture_is_in_the_turn_that_names_it(tag):
    first, second = (tag.replace("#", str(n + 1)).replace("@", name) for n, name in enumerate(AB))
    messages = [user(f"{first}\nWhat?"), bot("Red."), user(f"And this? {second}"), bot("Blue.")]
    assert shown({"images": AB, "messages": messages}) == ["{a.jpg}What?|Red.|And this?{b.jpg}|Blue."]


@pytest.mark.parametrize("seed", range(20))
def test_tags_in_any_order_name_their_own_pictures(seed):
    draw = random.Random(seed)
    names = [f"{n}.jpg" for n in range(draw.randint(2, 5))]
    order = draw.sample(range(len(names)), len(names))
    spell = draw.choice([lambda n: f"<|image_{n + 1}|>", lambda n: f"<image_0{n}>", lambda n: f"<img>{n}.jpg</img>"])
    messages = [message for n in order for message in (user(f"{spell(n)}Q"), bot("A"))]
    assert shown({"images": names, "messages": messages}) == ["|".join(f"{{{n}.jpg}}Q|A" for n in order)]


def asked(question, answer="A", **more):
    return {"image": "a.jpg", "question": question, "answer": answer, **more}


def chat(*messages, **more):
    return {"messages": list(messages), **more}


IMAGE = {"type": "image"}
QA = "{a.jpg}Q|A"
DESCRIBED = "{a.jpg}Describe this image.|"
READ = {
    "minicpm-v": (
        chat(user("Is <image_01> like <image_00>?"), bot("A"), image={"<image_00>": "a.jpg", "<image_01>": "b.jpg"}),
        "Is {b.jpg} like {a.jpg}?|A",
    ),
    "minicpm-v, padded": (chat(user("<image_00>Q"), bot("A"), image={"<image_00>": "a.jpg", "<image_01>": None}), QA),
    "one of two named": (
        {"image_1": "a.jpg", "image_2": "b.jpg", "question": "Is it <image 2>?", "answer": "A"},
        "{a.jpg}Is it {b.jpg}?|A",
    ),
    "a number refers to a placed picture": (asked("<image>\nWho is in <image 1>?"), "{a.jpg}Who is in image 1?|A"),
    "a tag beside a part": (chat(user([IMAGE, text("<image>\nQ")]), bot("A"), image="a.jpg"), QA),
    "a numbered tag beside a part": (chat(user([IMAGE, text("<|image_1|>\nQ")]), bot("A"), image="a.jpg"), QA),
    "a sentence places the parts": (
        chat(user([IMAGE, IMAGE, text("Is <image> like <image>?")]), bot("A"), images=AB),
        "Is {a.jpg} like {b.jpg}?|A",
    ),
    "a part and then a tag": (
        chat(user([IMAGE, text("Q")]), bot("A"), user("<image>R"), bot("B"), images=AB),
        QA + "|{b.jpg}R|B",
    ),
    "parts with an index": (
        chat(user([IMAGE | {"index": 1}, IMAGE | {"index": 0}, text("Q")]), bot("A"), images=AB),
        "{b.jpg}{a.jpg}Q|A",
    ),
    "deepseek-vl": (
        chat({"role": "<|User|>", "content": "Is <image> red?", "images": ["a.jpg"]}, bot("A")),
        "Is {a.jpg} red?|A",
    ),
    "a video's token": (
        chat(user("<|vision_start|><|video_pad|><|vision_end|>Q"), bot("A"), video="a.mp4"),
        "{a.mp4}Q|A",
    ),
    "oumi": (chat(user([{"type": "image_path", "content": "a.jpg"}, {"type": "text", "content": "Q"}]), bot("A")), QA),
    "oumi's bytes": (chat(user([{"type": "image_binary", "binary": "QQ=="}]), bot("A")), "{data:;base64,QQ==}|A"),
    "qwen": (chat(user([{"image": "a.jpg"}, {"text": "Q"}]), bot([{"text": "A"}])), QA),
    "anthropic": (
        chat(user([IMAGE | {"source": {"type": "base64", "data": "QQ=="}}, text("Q")]), bot("A"), system=[text("S")]),
        "S|{data:;base64,QQ==}Q|A",
    ),
    "bedrock": (
        chat(user([{"image": {"source": {"s3Location": {"uri": "a.jpg"}}}}, {"text": "Q"}]), bot([{"text": "A"}])),
        QA,
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "S"}]},
            "contents": [
                {"role": "user", "parts": [{"fileData": {"mimeType": "image/png", "fileUri": "a.jpg"}}, {"text": "Q"}]},
                {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "A"}]},
            ],
        },
        "S|" + QA,
    ),
    "openai's pairs": (
        {
            "image": "a.jpg",
            "input": chat(user("Q")),
            "preferred_output": [bot("A")],
            "non_preferred_output": [bot("B")],
        },
        QA,
    ),
    "rlhf-v": ({"image": "a.jpg", "text": json.dumps({"question": "Q", "chosen": "A", "rejected": "B"})}, QA),
    "messages under text": ({"image": "a.jpg", "text": json.dumps([user("Q"), bot("A")])}, QA),
    "messages from pandas": ({"image": "a.jpg", "messages": str([user("Q"), bot("A")])}, QA),
    "messages from numpy": (
        {"image": "a.jpg", "messages": str(np.array([user(np.array([text("Q")])), bot(np.array([text("A")]))]))},
        QA,
    ),
    "a prompt as text": ({"image": "a.jpg", "prompt": json.dumps([user("Q")]), "completion": str([bot("A")])}, QA),
    "a pair as text": ({"image": "a.jpg", "prompt": "Q", "chosen": str([bot("A")]), "rejected": str([bot("B")])}, QA),
    "parts as text": (chat(user(json.dumps([IMAGE, text("Q")])), bot(json.dumps([text("A")])), image="a.jpg"), QA),
    "answers as text": (asked("Q", "['B', 'A', 'A']"), QA),
    "answers as JSON": (asked("Q", '["B", "A", "a"]'), QA),
    "spellings of one answer": (asked("Q", "['A', 'a.']"), QA),
    "votes as text": (asked("Q", str([{"answer": each, "answer_id": 1} for each in "BAA"])), QA),
    "a question as text": (asked("['Q']", "['A']"), QA),
    "a question's id": ({"question_id": 1, "image": "a.jpg", "text": "Q", "answer": "A"}, QA),
    "other letter cases": ({"Image": "a.jpg", "Question": "Q", "Answer": "A"}, QA),
    "captions as text": ({"image": "a.jpg", "text": "['One.' 'Two.']"}, DESCRIBED + "One.", DESCRIBED + "Two."),
    "ocr-vqa": ({"image": "a.jpg", "questions": ["Q", "R"], "answers": ["A", "B"]}, QA, "{a.jpg}R|B"),
    "several chosen": ({"image": "a.jpg", "prompt": "Q", "chosen": ["A", "B"], "rejected": "C"}, QA, "{a.jpg}Q|B"),
}


@pytest.mark.parametrize("name", READ)
def test_a_spelling(name):
    row, *expected = READ[name]
    assert shown(row) == expected


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("Give the objects as JSON.", '["cat", "cat", "dog"]'),
        ("Give a Python list.", "['cat', 'dog']"),
        ("Which animals?", '["cat", "dog"]'),
        ("Where?", "[0.1, 0.2, 0.2, 0.9]"),
        ("Parse it.", '{"question": "Why?", "answer": null, "role": "user"}'),
        ("Parse it.", '[{"type": "text", "text": "Title"}]'),
        ("Which blocks?", '[{"from": "user", "to": "server"}]'),
        ("Write its SVG.", '<svg><image> <img src="a.jpg"></svg>'),
        ("What does the <img> tag do?", "It shows <img>a.jpg</img>."),
        ("Is `<image>` or `<video>` right?", "Use <video controls></video>."),
        ("How do I centre <video> and <audio> in HTML?", "<video>"),
        ("Fix this:\n```\n<video>\n<img>\n```", "[image]"),
        ('Why is <img src="logo.png"> broken? See [IMG]x.png[/IMG].', "See ![](a.jpg)"),
        ("What is the open file's name?", "docs/report.png"),
        ("Transcribe it.", "User: Hi.\nAssistant: Hello."),
        ("What is the value?", "nan"),
        ("Give this chat as JSON.", json.dumps([user("Hi."), bot("Hello.")])),
    ],
)
def test_text_stays_as_written(question, answer):
    expected = [f"{{a.jpg}}{question}|{answer}"]
    assert shown(asked(question, answer)) == shown(chat(user(question), bot(answer), image="a.jpg")) == expected


@pytest.mark.parametrize("caption", ['{"gt_parse": {"total": "5"}}', "[laughs] A cat.", "{x}^{2}", "Why me?", "[1, 2]"])
def test_a_caption_stays_as_written(caption):
    assert shown({"image": "a.jpg", "text": caption}) == [DESCRIBED + caption]


def captioned(caption, **more):
    return {"image": "a.jpg", "text": caption, **more}


@pytest.mark.parametrize(
    ("row", "error", "words"),
    [
        (captioned("Describe it.", question_id=3), InvalidRecord, "question without an answer"),
        (captioned("A cat.", question="Why?"), OptionError, "the question in 'question' has no answer"),
        (asked("Why?", "", caption="A cat."), BadRecord, "no assistant turn"),
        (captioned("labels/a.txt"), InvalidRecord, "path as the target"),
        (asked("What is it?", "pics/a.jpg"), InvalidRecord, "path as the target"),
        (captioned("USER: <image>\nQ ASSISTANT: A"), InvalidRecord, "whole conversation"),
        (captioned("Question: Why? Answer: So."), InvalidRecord, "whole conversation"),
        (asked("Q", "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\nA"), InvalidRecord, "whole conversation"),
        (captioned("<image>\nWhat is it?"), BadRecord, "caption with a tag"),
        (captioned("['A cat.', 'A d"), InvalidRecord, "printed value"),
        (captioned(["a", "dog", "runs"]), InvalidRecord, "list of words"),
        (chat(user("Q"), bot(["A dog.", "A fox."])), BadRecord, "list of texts"),
        (chat(user("Q"), bot({"text": "A", "box": [1, 2]})), BadRecord, "message that is not text"),
        (chat(user("Q"), bot([1, 2, 3])), BadRecord, "list of texts"),
        (chat(user("Q"), bot([text("A dog."), text("A fox.")])), InvalidRecord, "several texts"),
        (chat(user("Q"), bot(json.dumps([bot("A")]))), InvalidRecord, "whole conversation"),
        (captioned("https://example.org/p?id=3"), InvalidRecord, "path as the target"),
        (asked("<|im_start|>user\n<image>Q<|im_end|>"), InvalidRecord, "template has rendered"),
        (asked("Q", "<image>\nA"), InvalidRecord, "an answer with a tag"),
        (asked("<|image_1|><|audio_1|>Q"), InvalidRecord, "tag for audio"),
        (asked("Q", "B", choices="cat, dog"), OptionError, "not in the prompt"),
        ({"question": "Q", "response": ["A dog.", "A fox."]}, OptionError, "none is the commonest"),
        (asked("<|image_2|>Q"), BadRecord, "no image 2"),
        (asked("<|vision_start|>Q"), InvalidRecord, "no image or video is left"),
        (chat(user([IMAGE]), bot("A"), user("<image>R"), bot("B"), image="a.jpg"), InvalidRecord, "is left for"),
        (chat(user("<|image_1|>Q"), bot("A")), InvalidRecord, "record that has none"),
        (chat(user([{"type": "video", "video": "a.mp4", "video_end": 3}]), bot("A")), BadRecord, "part of a video"),
        (chat(user("Q"), bot("A"), video="a.mp4", start=2, end=3), OptionError, "read whole"),
        ({"image_id": 7, "question": "Q", "answer": "A"}, BadRecord, "only its picture's id"),
    ],
)
def test_a_wrong_row_is_never_given(row, error, words):
    with pytest.raises(error, match=words):
        read_chats(row)


def test_only_the_nulls_that_arrow_added_are_removed():
    def calling(name, arguments):
        schema = {"name": name, "parameters": {"properties": {key: {"type": "string"} for key in arguments}}}
        return chat(user("Q"), bot("", tool_calls=[{"name": name, "arguments": arguments}]), tools=[schema])

    rows = [calling("zoom", {"area": {"x": 1}}), calling("find", {"word": "x", "area": {"y": 2}})]
    assert list(map(read_chats, pa.Table.from_pylist(rows).to_pylist())) == list(map(read_chats, rows))
    (meant,) = read_chats(calling("zoom", {"area": None}))
    assert meant.messages[-1]["tool_calls"][0]["function"]["arguments"] == {"area": None}


def test_anthropics_and_geminis_tools_are_openais():
    call = {"id": "c", "name": "zoom"}
    openai = [bot(None, tool_calls=[call | {"arguments": {"by": 2}}]), {"role": "tool", "content": '{"ok": 1}'}]
    openai[1]["tool_call_id"] = "c"
    anthropic = [bot([call | {"type": "tool_use", "input": {"by": 2}}])]
    anthropic += [user([{"type": "tool_result", "tool_use_id": "c", "content": [text('{"ok": 1}')]}])]
    gemini = [{"role": "model", "parts": [{"functionCall": call | {"args": {"by": 2}}}]}]
    gemini += [{"parts": [{"functionResponse": {"id": "c", "response": {"ok": 1}}}]}]
    schema = {"name": "zoom", "parameters": {"type": "object"}}
    expected = read_chats(chat(user("Q"), *openai, tools=[schema]))
    assert (
        read_chats(chat(user("Q"), *anthropic, tools=[{"name": "zoom", "input_schema": {"type": "object"}}]))
        == expected
    )
    assert read_chats(chat(user("Q"), *gemini, tools=[{"functionDeclarations": [schema]}])) == expected


@pytest.mark.parametrize(
    "value", [["it's", 'a "b" array(c)'], [{"a": ["x", "y"]}, {"a": []}], [["a", "b"], ["c", "d"]]]
)
def test_lists_as_numpy_prints_them(value):
    nested = [
        {key: np.array(cell, object) for key, cell in each.items()} if isinstance(each, dict) else each
        for each in value
    ]
    assert as_literal(str(np.array(nested, object))) == as_literal(str(value)) == value
