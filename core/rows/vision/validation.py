"""The one validation of a conversation, whichever layout it came from: could this be what was asked and answered?"""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from polycorpus.errors import InvalidRecord
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.dialogues import CAPTION_PROMPT
from polycorpus.rows.vision.messages import Message, as_conversation, texts_of
from polycorpus.rows.vision.pairs import Pair
from polycorpus.rows.vision.records import ParsedRecord
from polycorpus.rows.vision.tags import find_tags
from polycorpus.rows.vision.values import file_name, first_filled, listed

_FILE_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".txt", ".json", ".xml", ".md", ".html", ".csv", ".npy", ".pt")
_LONGEST_PATH = 300
_MANY_LINES = 3
_SHORTEST_SENTENCE = 4  # words
_SHOWN = 80  # characters of a text
_ASKS_FOR_A_FILE = re.compile(r"file|path|url|link|文件|路径", re.IGNORECASE)
_ASKS_TO_READ = re.compile(r"name|address|text|read|written|say|ocr|transcri|文字", re.IGNORECASE)
_TEMPLATE_TURN = re.compile(
    r"(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>|<\|)(?:assistant|model)\b|\[/INST\]|<end_of_utterance>\s"
)
_TEMPLATE_START = re.compile(r"\s*+(?:<s>\s*+)?(?:<\||<bos>|<start_of_turn>|\[INST\])")
_RENDERED_START = re.compile(
    r"(?:<s>|<bos>|<\|begin_of_text\|>)?(?:(?:<\|im_start\|>|<start_of_turn>|<\|start_header_id\|>)(?:system|user)\b"
    r"|<\|(?:system|user)\|>)"
)
_GLUED = re.compile(r"[.!?][A-Z]")
_URL = re.compile(r"https?://\S++")
_ASKER = re.compile(r"\s*+(?:<[^<>]*+>\s*+)?(?:###\s*+)?(?:user|human|question|instruction|Q)\s?:", re.IGNORECASE)
_ANSWERER = re.compile(r"\s(?:###\s?)?(?:assistant|gpt|answer|response|A)\s?:", re.IGNORECASE)
_CONTAINER = re.compile(r"""\s*+(?:\[\s*+\{?|\{)\s*+(?:'[^'\n]*+'|"[^"\n]*+")(?:[,:]|\s++['"])""")
_PRINTED_VALUE = re.compile(
    r"""\[object\ Object\] | <[\w.]++\ (?:image\ mode=|object\ at\ 0x)
    | (?:Chat)?(?:Completion|AI|Text|GenerateContent)\w*+\(\s*+[a-z_]++=  # a client library's reply
    | (?:Error\ code:\ \d{3}\ -\ )?\{['"]error['"]:\ ?\{\s*+['"](?:message|code)['"]  # or its error
    | \d++\ {4}.*+\nName:\ .*?,\ dtype:\ \w++\Z  # a cell of pandas
    | (?:data:image/\w++;base64,|/9j/|iVBORw0K)[\w+/]{100}""",
    re.VERBOSE,
)
# As Python prints them: one sentence in a list or a tuple, or the parts of a message.
_WRAPPED_TEXT = re.compile(
    r"""\['(?:[^'\s]++\s){3}[^']*+'\]\Z | \('[^']++',\)\Z | \[\{'type':\ 'text',\ 'text':""",
    re.VERBOSE,
)
_ASKS_FOR_A_STRUCTURE = re.compile(r"json|python|list|tuple|array|format|列表|格式", re.IGNORECASE)
_DECODED_CHAT = re.compile(r"(?:system\n.*+\n)?user\n(?s:.*?)\n(?:assistant|model)\n")  # less its special tokens
_PRINTED_BYTES = re.compile(r"""b'(?:[^'\\]|\\.)++'|b"(?:[^"\\]|\\.)++\"""")
# YOLO's class and shares of the picture, or ICDAR's four corners and any text.
_BOX_LINE = re.compile(r"\d++(?:[ \t]++(?:[01]\.\d++(?:e-\d++)?|[01])){4,}+|(?:-?\d++, ?){7}-?\d++(?:,.*+)?")
_GENERATION_SETTINGS = re.compile(r"^Steps: \d++, Sampler: ", re.MULTILINE)
_QUESTION = re.compile(
    r"[?？؟]\s*+(?:\n|\Z)|\?\s++(?:Answer|Please|Reply|Respond|Options|Choose)\b"
    r"|\A(?:Please )?(?:Describe|Explain|Analy[sz]e|Transcribe|Identify|Provide|Extract|Answer) (?:the|this|a|what)\b"
)


def validate(parsed: ParsedRecord, is_file: Callable[[str], bool]) -> InvalidRecord | None:
    """Return why the record would give a wrong row, if it would. `is_file` says whether the corpus has a path."""
    fault = next(_prompt_faults(parsed), None) or next(_target_faults(parsed, is_file), None)
    return None if fault is None else InvalidRecord(*fault)


def reads_as_question(text: str) -> bool:
    """Return whether a text asks for something. Some captions do, so only most of a corpus's can show a mistake."""
    return bool(_QUESTION.search(text))


def reads_as_several(caption: str) -> bool:
    """Return whether each line of a text is a sentence by itself, as in the files of ten captions that CUB has."""
    if caption.count("\n") < _MANY_LINES - 1:
        return False
    lines = [line.strip() for line in caption.splitlines()]
    if not all(line[:1].isalpha() and line.count(" ") >= _SHORTEST_SENTENCE - 1 and ":" not in line for line in lines):
        return False
    return 2 * sum(line.endswith(".") for line in lines) > len(lines) or caption.islower()


def _prompt_faults(parsed: ParsedRecord) -> Iterator[tuple[str, str]]:
    chat = parsed.chats[0]
    for text in texts_of(message for message in chat.messages if message["role"] in ("user", "system")):
        if _RENDERED_START.match(text):
            fix = "give only what the user asks, with transform="
            yield "a prompt that a chat template has rendered", f"{text[:_SHOWN]!r}; {fix}"
        for tag in find_tags(text):
            if not tag.is_sure:
                continue
            spelled = text[tag.start : tag.end][:_SHOWN]
            if tag.kind == "audio":
                yield "a tag for audio, which is not read", f"leave out records with {spelled} by where="
            elif not (chat.images or chat.videos):
                fix = 'if a column names its picture, pass columns={"image": "its name"}'
                yield "a tag for media in a record that has none", f"it has {spelled}; {fix}"
            elif tag.is_at_edge or not tag.is_plain:
                yield "a tag that no image or video is left for", f"it has {spelled}; remove it, or add its file"
    has_question_column = not parsed.cells.keys().isdisjoint(columns.QUESTION_COLUMNS)
    if has_question_column and not parsed.dialogues.is_caption and parsed.lacks_question:
        yield "an answer whose question is blank", "fill it in, or leave it out with where="


def _target_faults(parsed: ParsedRecord, is_file: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    messages = [message for chat in parsed.chats for message in chat.messages]
    messages += [message for pair in parsed.pairs if isinstance(pair, Pair) for message in pair.rejected]
    is_caption, is_in_column = parsed.dialogues.is_caption, _is_target_in_column(parsed)
    for message in (message for message in messages if message["role"] == "assistant"):
        text = "".join(part.get("text") or f"<{part['type']}>" for part in message["content"])
        if _is_path(text.strip(), parsed, is_file):
            fix = "put the text itself there, or name the column that has it with columns="
            yield "a file's path as the target", f"{text[:_SHOWN]!r}; {fix}"
        elif _is_conversation(text, is_caption) or _is_serialised_chat(text, parsed):
            fix = "make `messages` of it with transform="
            yield "a whole conversation as the target", f"{text[:_SHOWN]!r}; {fix}"
        elif _are_glued(message):
            yield "an answer of several texts", f"{text[:_SHOWN]!r}; join them, or make a record of each"
        elif _PRINTED_VALUE.match(text) or _is_wrapped(text, parsed) or (is_caption and _is_printed(text)):
            yield "a printed value as the target", f"{text[:_SHOWN]!r}; write the text that the model is to give"
        elif is_caption and _is_annotation(text) and parsed.user_texts == [CAPTION_PROMPT]:
            fix = "make a text of it with transform=, or say what is asked with caption_prompt="
            yield "boxes or settings as the caption", f"{text[:_SHOWN]!r}; {fix}"
        elif not is_caption and is_in_column and any(part["type"] != "text" for part in message["content"]):
            yield "an answer with a tag for media", f"{text[:_SHOWN]!r}; move the tag into the question"
        elif is_caption and any(tag.is_sure for tag in find_tags(text)):
            fix = 'if it is a prompt, name its column: columns={"question": "its name"}'
            yield "a caption with a tag for media", f"{text[:_SHOWN]!r}; {fix}"


def _is_target_in_column(parsed: ParsedRecord) -> bool:
    """Return whether the target has a column of its own, which may have been mistaken for one of answers."""
    return first_filled(parsed.cells, *columns.CHAT_COLUMNS) is None


def _are_glued(message: Message) -> bool:
    """Return whether a template would run two of a message's texts together, as in "A dog.A fox."."""
    texts = [part.get("text", " ") for part in message["content"]]
    return any(_GLUED.fullmatch(first[-1:] + second[:1]) for first, second in pairwise(texts))


def _is_serialised_chat(text: str, parsed: ParsedRecord) -> bool:
    """Return whether a target is the JSON of messages or of an API's reply, and no JSON was asked for."""
    if not text.startswith(("[", "{")) or "assistant" not in text:
        return False
    value = as_literal(text)
    is_reply = isinstance(value, dict) and value.get("object") == "chat.completion"
    is_chat = is_reply or as_conversation(listed(value.get("messages", value) if isinstance(value, dict) else value))
    return bool(is_chat) and not any("json" in each.lower() for each in texts_of(parsed.chats[0].messages[:-1]))


def _is_path(text: str, parsed: ParsedRecord, is_file: Callable[[str], bool]) -> bool:
    """Return whether a target is only a path. A picture may show a file's name, so a question can ask for one."""
    if parsed.dialogues.is_caption and _URL.fullmatch(text):
        return not _ASKS_TO_READ.search(" ".join(parsed.user_texts))
    if len(text) > _LONGEST_PATH or not text.lower().endswith(_FILE_SUFFIXES) or "\n" in text:
        return False
    prompt, is_caption = " ".join(parsed.user_texts), parsed.dialogues.is_caption
    if _ASKS_FOR_A_FILE.search(prompt):
        return False
    path, chat = file_name(text), parsed.chats[0]
    own_names = {file_name(cell).rpartition("/")[2] for cell in (*chat.images, *chat.videos)}
    if path.rpartition("/")[2] in own_names or is_file(text):
        return True
    if " " in path or _ASKS_TO_READ.search(prompt):
        return False
    return is_caption or (_is_target_in_column(parsed) and "/" in path and "://" not in path)


def _is_conversation(text: str, is_caption: bool) -> bool:
    """Return whether a target has both sides of a chat. An answer may be the text of a screenshot of one."""
    if is_caption and _DECODED_CHAT.match(text):
        return True
    if "<" not in text and ":" not in text and "[" not in text:
        return False
    if _TEMPLATE_START.match(text) and _TEMPLATE_TURN.search(text):
        return True
    if not is_caption:
        return False
    return bool((_ASKER.match(text) or "USER:" in text) and _ANSWERER.search(text)) or "[/INST]" in text


def _is_wrapped(text: str, parsed: ParsedRecord) -> bool:
    """Return whether a target is one text inside a printed list, which no prompt asks for."""
    if not _WRAPPED_TEXT.match(text):
        return False
    prompts = texts_of(message for message in parsed.chats[0].messages if message["role"] != "assistant")
    return not any(map(_ASKS_FOR_A_STRUCTURE.search, prompts))


def _is_annotation(caption: str) -> bool:
    """Return whether a caption is a detector's file of labels, or has the settings of an image generator."""
    if caption[:1].isdigit() and all(map(_BOX_LINE.fullmatch, filter(None, map(str.strip, caption.splitlines())))):
        return True
    return "Sampler: " in caption and bool(_GENERATION_SETTINGS.search(caption))


def _is_printed(caption: str) -> bool:
    """Return whether a caption is a null, bytes, or a list or an object that was cut short or damaged."""
    if caption == "nan" or _PRINTED_BYTES.fullmatch(caption):
        return True
    return bool(_CONTAINER.match(caption)) and as_literal(caption) is caption
