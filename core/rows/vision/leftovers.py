"""What other programs leave around a text: a template's tokens, or the printed result of a captioning model."""

import re
from typing import Any

from polycorpus.rows.literals import as_literal
from polycorpus.rows.vision.messages import ParsedMessage

_END_TOKENS = (
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|end_of_text|>", "<|end|>", "<|eos|>", "<|eot|>"),
    *("<end_of_turn>", "<end_of_utterance>", "<eos>", "<EOS>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
    *("<|endofchunk|>", "<pad>", "[SEP]", "[PAD]"),
)
_START_TOKENS = re.compile(r"(?:\s*+(?:</?s>|<pad>|<bos>|<sos>|\[CLS\]|<\|(?:startoftext|begin_of_text)\|>))++\s*+")
_PAIRED_END = "</s>"  # also HTML's, where it closes a text that is struck out
_ANSWER_FRAMES = (("<start>", "<end>"), ("startseq ", " endseq"))
_PROMPT_FRAMES = (("USER:", "ASSISTANT:"), ("[INST]", "[/INST]"), ("<s>[INST]", "[/INST]"))
_LAST_CHARACTERS = frozenset(">q:]")
_RESULT_KEY = re.compile(r"generated_text|<(?:(?:MORE_)?DETAILED_)?CAPTION>|<OCR>")  # transformers' and Florence-2's
_LONGEST_OPENING = 40  # characters up to the end of that key


def remove_template_tokens(turns: list[ParsedMessage]) -> None:
    """Remove the tokens that a template would write a second time, from the ends of each question and answer."""
    for turn in turns:
        role, content = turn.message["role"], turn.message["content"]
        text = content[-1].get("text") if content else None
        if not text or text.rstrip()[-1:] not in _LAST_CHARACTERS:
            continue
        if role == "assistant":
            bare = _without_outer_tokens(_unframed(text, _ANSWER_FRAMES))
        else:
            bare = _unframed(text, _PROMPT_FRAMES) if role == "user" else text
        if bare and bare != text:
            content[-1] = {**content[-1], "text": bare}


def generated_text(cell: Any) -> Any:
    """Return the text in the printed result of a model, or else the cell.

    >>> generated_text("[{'generated_text': 'a cat'}]"), generated_text("{'total': '3'}")
    ('a cat', "{'total': '3'}")
    """
    if isinstance(cell, str) and not (cell.startswith(("[", "{")) and _RESULT_KEY.search(cell, 0, _LONGEST_OPENING)):
        return cell
    result = as_literal(cell)
    if isinstance(result, list) and len(result) == 1:
        result = result[0]
    if not isinstance(result, dict) or len(result) != 1:
        return cell
    ((key, text),) = result.items()
    return text if isinstance(text, str) and _RESULT_KEY.fullmatch(str(key)) else cell


def _unframed(text: str, frames: tuple[tuple[str, str], ...]) -> str:
    """Return what lies inside one of the frames, unless it holds further turns."""
    whole = text.strip()
    for opening, closing in frames:
        if whole.startswith(opening) and whole.endswith(closing) and whole.count(closing) == 1:
            return whole.removeprefix(opening).removesuffix(closing).strip()
    return text


def _without_outer_tokens(text: str) -> str:
    """Return an answer without the special tokens at its two ends."""
    start = _START_TOKENS.match(text)
    inner = text[start.end() :] if start else text
    tokens = _END_TOKENS if "<s>" in inner else (*_END_TOKENS, _PAIRED_END)
    whole = end = len(inner.rstrip())
    while token := next((each for each in tokens if inner.endswith(each, 0, end)), None):
        end -= len(token)
        while end and inner[end - 1].isspace():
            end -= 1
    is_struck_out = _PAIRED_END in inner[:end] and "<s>" in text
    return text if end == whole or is_struck_out else inner[:end]
