"""Rendering a conversation with any chat template, in the form that this template takes."""

import re
from collections.abc import Iterable
from typing import Any

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerBase

from polycorpus.errors import BadRecord, OptionError
from polycorpus.processors.vision.marks import BEGIN, CLOSE, OPEN, TemplateInput
from polycorpus.rows.vision import Message

DEFAULT_TEMPLATE = (
    "{% for message in messages %}{% if not loop.first %}{{ '\\n' }}{% endif %}"
    "{% for part in message.content if part.type == 'image' %}{{ image_token + '\\n' }}{% endfor %}"
    "{{ {'user': 'Human', 'assistant': 'Assistant', 'system': 'System'}[message.role] }}:"
    "{% for part in message.content if part.type == 'text' %} {{ part.text | trim }}{% endfor %}"
    "{% if message.role == 'assistant' %}{{ eos_token or sep_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\nAssistant:' }}{% endif %}"
)


class Template:
    """Learns a template's habits by trying it. `placeholders` has the token of "image", and perhaps of "video"."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, source: str, placeholders: dict[str, str]) -> None:
        self.tokenizer = tokenizer
        self.source = source
        self.placeholders = placeholders
        self._as_strings: set[str] = set()  # the roles whose content it does not take as parts
        self._as_texts: set[str] = set()  # the types of part that it passes over
        self._takes_empty_list = True
        question = say("user", OPEN)
        plain = self._try_render(question)
        with_image = self._try_render(say("user", OPEN, "image"))
        if not _shows(with_image, OPEN) or with_image == plain:
            self._as_strings = {"system", "user", "assistant", "tool"}
        if not _shows(self._try_render(say("system", CLOSE), question), CLOSE):
            self._as_strings.add("system")
        if not _shows(self._try_render(question, _ANSWER), CLOSE):
            self._as_strings.add("assistant")
        self._takes_empty_list = bool(
            self._try_render(question, {"role": "assistant", "content": []})
        )  # as beside a call
        if "video" in placeholders and self._try_render(say("user", OPEN, "video")) == plain:
            self._as_texts.add("video")  # as SmolVLM2's does, for which transformers too writes the bare token
        self.shown = {kind: self._try_render(say("user", "?", kind)) for kind in placeholders}  # a question about one
        self.reads_think_tags = "</think>" in source and BEGIN in self._try_render(question, _THOUGHT)
        self.added_tokens = any_of(filter(str.strip, tokenizer.get_added_vocab()))
        try:
            self.turn_ends = self._turn_ends()
        except BadRecord as error:
            raise OptionError(f"The chat template cannot render a plain conversation: {error.detail}") from error

    def render(self, script: TemplateInput) -> str:
        """Return the conversation's text. Raise `BadRecord` if the template refuses it."""
        try:
            return self.tokenizer.apply_chat_template(
                [{**message, "content": self._content(message)} for message in script.messages],
                tools=script.tools,
                chat_template=self.source,
                tokenize=False,
                add_generation_prompt=script.prompt,
                image_token=self.placeholders["image"],
                **({"enable_thinking": True} if script.thinking else {}),
            )
        except (TemplateError, TypeError, ValueError) as error:
            raise BadRecord("refused by the chat template", str(error)) from error

    def around_media(self, tokens: re.Pattern[str]) -> set[str]:
        """Return the `tokens` that the template writes only for an image or a video, such as <|vision_start|>."""
        usual = tokens.findall(self._try_render(say("user", OPEN)))
        return {*tokens.findall("".join(self.shown.values()))} - {*usual, *self.placeholders.values()}

    def _content(self, message: Message) -> str | list[dict[str, Any]]:
        """Return a message's content in the form that the template takes: parts, or one string."""
        parts = message["content"]
        role = message["role"]
        is_result = role == "tool" and all("text" in part for part in parts)
        if role in self._as_strings or is_result or not (parts or self._takes_empty_list):
            return "".join(part["text"] if "text" in part else self.placeholders[part["type"]] + "\n" for part in parts)
        bare = {kind: {"type": "text", "text": self.placeholders[kind]} for kind in self._as_texts}
        return [bare.get(part["type"], part) for part in parts]

    def _try_render(self, *messages: Message) -> str:
        """Return the messages' text, or "" if the template refuses them."""
        try:
            return self.render(TemplateInput(list(messages)))
        except BadRecord:
            return ""

    def _turn_ends(self) -> list[str]:
        """Return what closes an answer, at the end of a conversation and in its middle."""
        token = self.added_tokens
        turns = [say("user", OPEN), _ANSWER, say("user", BEGIN)]
        tail = self.render(TemplateInput(turns[:2])).partition(CLOSE)[2].strip()
        longer = self._try_render(*turns)
        # A token that also leads the first turn opens the next one, rather than closing this one.
        leading = longer.partition(OPEN)[0]
        middle = longer.partition(CLOSE)[2].lstrip()
        first = token.search(tail)
        end = tail[: first.end()] if first else tail
        # Some templates close each part of a turn with one token, and the whole turn with a second.
        second = token.match(tail, len(end))
        if second and second[0] not in leading and middle.startswith(end + second[0]):
            return [end + second[0]]
        ends = [end]
        between_turns = token.match(middle)
        if between_turns and between_turns[0] not in leading:
            ends.append(between_turns[0])
        return [end for end in ends if end]

    def call_end(self) -> str:
        """Return the token after a turn's last tool call, where a model waits for the result; else ""."""
        call = {"type": "function", "id": "abcdefghi", "function": {"name": "f", "arguments": {}}}
        one, two = (
            self._try_render(say("user", OPEN), {"role": "assistant", "content": [], "tool_calls": [call] * count})
            for count in (1, 2)
        )
        end = "".join(self.added_tokens.findall(one.partition(OPEN)[2])[-1:])
        plain = self._try_render(say("user", OPEN), _ANSWER)
        closes_each_call = two.count(end) > one.count(end)
        return "" if end in plain or closes_each_call or not one.rstrip().endswith(end) else end


def say(role: str, text: str, *media: str) -> Message:
    """Return a message with a part for each of the `media`, and then the text."""
    return {"role": role, "content": [*({"type": kind} for kind in media), {"type": "text", "text": text}]}


def any_of(strings: Iterable[str]) -> re.Pattern[str]:
    """Return a pattern that matches the longest of the strings, and nothing if there are none."""
    return re.compile("|".join(map(re.escape, sorted(strings, key=len, reverse=True))) or "(?!)")


def _shows(text: str, mark: str) -> bool:
    """Return whether the text has the mark, and not inside the print of a list of parts."""
    return mark in text and not re.search(r"""['"]type['"]: ?['"]text""", text)


_ANSWER = say("assistant", CLOSE)
_THOUGHT = {**_ANSWER, "reasoning_content": BEGIN}
