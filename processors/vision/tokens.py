"""From a rendered conversation to token ids, each with its type, and which of them to keep of a long one."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase

from polycorpus.errors import BadRecord
from polycorpus.processors.vision.marks import Span
from polycorpus.processors.vision.template import Template, any_of
from polycorpus.processors.vision.turns import Rendered

# The values of `token_types`. Images may stand side by side, so the first token of each has a type of its own.
# A video's other tokens are IMAGE too.
UNTRAINED, CONTEXT, ANSWER, IMAGE_START, IMAGE, VIDEO_START = range(-1, 5)
STARTS = {"image": IMAGE_START, "video": VIDEO_START}
# Special tokens that mark places in a picture, such as <|box_start|>, <ref> and <loc0012>.
_GROUNDING = re.compile(r"(?<![a-z])(b?box|ref|quad|points?|loc|seg|det|grounding)(?![a-z])", re.IGNORECASE)
_THINK_TAGS = ("<think>", "</think>")
_LEADS = ("\n", "?", "0", "a")  # texts to tokenize before a continuation, one of which will not join it
_REACH = 64  # characters on each side of a prompt's end, beyond which no text changes the tokens there


class Expanded(NamedTuple):
    """A conversation in which the model's own processor has replaced each placeholder."""

    rendered: Rendered
    media: Sequence[tuple[str, Span]]  # "image" or "video", and what stands for it
    add_special_tokens: bool


class ChatTokenizer:
    """Tokenizes rendered conversations, and gives each token its type.

    Args:
        template: The chat template, with its tokenizer.
        media_ids: The ids that stand for media, beyond the template's placeholders.
        closing_tokens: Keep what the tokenizer adds after any text.
    """

    def __init__(self, template: Template, media_ids: Iterable[int | None], *, closing_tokens: bool) -> None:
        tokenizer: PreTrainedTokenizerBase = template.tokenizer
        self.tokenizer = tokenizer
        self.closing_tokens = closing_tokens
        self.image_id = tokenizer.convert_tokens_to_ids(template.placeholders["image"])
        named = {*tokenizer.convert_tokens_to_ids([*template.placeholders.values()]), *media_ids}
        named.update(tokenizer.all_special_ids)
        self._controls = {
            number: token.content
            for number, token in tokenizer.added_tokens_decoder.items()
            if token.special or number in named or (token.content.strip() and token.content in template.source)
        }
        # A corpus may write the tokens that belong inside an answer. All others are spelled out as text.
        spelled = (number for number, token in self._controls.items() if not _is_content(token, template))
        self._control_ids = np.array(list(spelled))
        self.controls = any_of(self._controls.values())
        self._around_media = set(tokenizer.convert_tokens_to_ids(list(template.around_media(self.controls))))
        closes_every_text = tokenizer.is_fast and tokenizer("a").sequence_ids()[-1:] == [None]
        self._closes_prompts = closing_tokens and closes_every_text
        self.prompt_suffix = ""  # what the model's own processor appends to any text, as Chameleon's does

    def encode(self, rendered: Rendered, images: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return ids and types. `images` has the ids that replace each placeholder."""
        ids, offsets = self._tokenize(rendered, rendered.add_special_tokens and not self.has_bos(rendered.text))
        places = np.flatnonzero((ids == self.image_id) & ~_overlap(offsets, rendered.written)).tolist()
        if len(places) != len(images):
            raise BadRecord("images do not match the prompt", f"{len(places)} placeholders for {len(images)} images")
        typed = ((image, np.where(np.arange(len(image)), IMAGE, IMAGE_START)) for image in images)
        return self._replaced(rendered, ids, _text_types(rendered, offsets), offsets, zip(places, typed, strict=True))

    def encode_expanded(self, expanded: Expanded) -> tuple[np.ndarray, np.ndarray]:
        """Return ids and types for a conversation whose placeholders are already replaced."""
        rendered = expanded.rendered
        ids, offsets = self._tokenize(rendered, expanded.add_special_tokens, [span for _, span in expanded.media])
        types = _text_types(rendered, offsets)
        # The template's own tokens beside an image go with it, or two images could come to touch in a cut row.
        beside = np.isin(ids, list(self._around_media)) & ~_overlap(offsets, rendered.written)
        for kind, span in expanded.media:
            first, last = np.flatnonzero(_overlap(offsets, [span]))[[0, -1]]
            if first > 0 and beside[first - 1] and types[first - 1] < IMAGE_START:
                first -= 1
            if last + 1 < len(ids) and beside[last + 1]:
                last += 1
            types[first : last + 1] = IMAGE
            types[first] = STARTS[kind]
        return self._replaced(rendered, ids, types, offsets, ())

    def has_bos(self, text: str) -> bool:
        """Return whether the text starts with BOS. If so, `apply_chat_template` has the tokenizer add nothing."""
        return bool(self.tokenizer.bos_token) and text.startswith(self.tokenizer.bos_token)

    def keeps_prompt(self, text: str, end: int) -> bool:
        """Return whether the tokens of `text` begin with those that `text[:end]` has alone."""
        if self.prompt_suffix or (self._closes_prompts and not self.has_bos(text)):
            return False
        # No token reaches across a special one, so only the stretch between two of those can change.
        nearby = max(end - _REACH, 0)
        start = max((found.start() for found in self.controls.finditer(text, nearby, end)), default=nearby)
        following = self.controls.search(text, end)
        stop = following.end() if following and following.start() < end + _REACH else end + _REACH
        texts = [text[start:end], text[start:stop]]
        prompt, continued = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return bool(continued[: len(prompt)] == prompt)

    def _replaced(
        self, rendered: Rendered, ids: np.ndarray, types: np.ndarray, offsets: np.ndarray, images: Iterable[Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Put in each (place, (ids, types)) of `images`, and spell out the special tokens that the corpus wrote."""
        special = _overlap(offsets, rendered.written) & np.isin(ids, self._control_ids, kind="sort")
        unknown = self.tokenizer.unk_token_id
        replacements: dict[int, tuple[Any, Any]] = dict(images) | {
            place: (self._as_text(ids[place]), types[place])
            for place in np.flatnonzero(special).tolist()
            # The unknown token also stands for words that really are unknown.
            if ids[place] != unknown or self._controls[unknown] in rendered.text[slice(*offsets[place])]
        }
        counts = np.ones(len(ids), int)
        counts[list(replacements)] = [len(new) for new, _ in replacements.values()]
        ids = ids.repeat(counts)
        types = types.repeat(counts)
        ends = counts.cumsum()
        for place, (new_ids, new_types) in replacements.items():
            span = slice(ends[place] - counts[place], ends[place])
            ids[span] = new_ids
            types[span] = new_types
        return ids, types

    def _tokenize(
        self, rendered: Rendered, add_special_tokens: bool, media: Sequence[Span] = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids, and the span of characters that each covers."""
        if not self.tokenizer.is_fast:
            return self._tokenize_by_stretch(rendered, add_special_tokens, media)
        text = rendered.text
        if not rendered.prompt_end:
            return self._with_offsets(text, add_special_tokens)
        cut = rendered.prompt_end
        prompt_ids, prompt_offsets = self._with_offsets(text[:cut] + self.prompt_suffix, add_special_tokens)
        answer_ids, answer_offsets = self._continuation(text[cut:])
        all_offsets = np.concatenate([prompt_offsets.clip(max=cut), answer_offsets + cut])
        return np.concatenate([prompt_ids, answer_ids]), all_offsets

    def _tokenize_by_stretch(
        self, rendered: Rendered, add_special_tokens: bool, media: Sequence[Span]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Tokenize each stretch between two edges alone, for a slow tokenizer, which gives no offsets."""
        spans = (*rendered.written, *rendered.answers, *rendered.untrained, *media)
        edges = sorted({0, len(rendered.text), *(edge for span in spans for edge in span)})
        ids: list[int] = []
        offsets: list[Span] = []
        if add_special_tokens and self.tokenizer.encode("")[:1] == [self.tokenizer.bos_token_id]:
            ids.append(self.tokenizer.bos_token_id)
            offsets.append((0, 0))
        for start, end in pairwise(edges):
            stretch = self._ids(rendered.text[start:end])
            ids += stretch
            offsets += [(start, end)] * len(stretch)
        return np.array(ids, np.int32), np.array(offsets).reshape(-1, 2)

    def _with_offsets(self, text: str, add_special_tokens: bool) -> tuple[np.ndarray, np.ndarray]:
        encoded = self.tokenizer(text, add_special_tokens=add_special_tokens, verbose=False).encodings[0]
        from_text = encoded.sequence_ids  # None for a token that the tokenizer has added
        end = len(encoded)
        while not self.closing_tokens and end and from_text[end - 1] is None:
            end -= 1
        return np.array(encoded.ids[:end], np.int32), np.array(encoded.offsets[:end], int).reshape(-1, 2)

    def _continuation(self, text: str) -> tuple[np.ndarray, np.ndarray]:
        """Return ids and offsets without the space that SentencePiece puts at the start of whatever it is given."""
        for lead in _LEADS:
            lead_ids = self._ids(lead)
            ids, offsets = self._with_offsets(lead + text, add_special_tokens=False)
            if ids[: len(lead_ids)].tolist() == lead_ids:
                return ids[len(lead_ids) :], offsets[len(lead_ids) :] - len(lead)
        return self._with_offsets(text, add_special_tokens=False)

    def _ids(self, text: str, **options: Any) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)

    def _as_text(self, control: int) -> list[int]:
        """Return the ordinary tokens that spell a special token."""
        # After a line break, since SentencePiece puts a space at the start of whatever it is given.
        lead = self._ids("\n")
        text = self._controls[int(control)]
        for pieces in ([text], list(text)):
            ids = []
            for piece in pieces:
                led = self._ids("\n" + piece, split_special_tokens=True)
                if led[: len(lead)] == lead:
                    ids += led[len(lead) :]
                else:
                    ids += self._ids(piece, split_special_tokens=True)
            if ids != [control] and self._controls.keys() & ids <= {self.tokenizer.unk_token_id}:
                return ids
        raise BadRecord("special token in the text", f"this tokenizer cannot spell {text} as plain text")


def kept_tokens(types: np.ndarray, limit: int) -> np.ndarray | None:
    """Return the positions to keep: at most `limit`, of whole images only, some of them in an answer.

    The end goes first. If no answer would be left, the middle of the first prompt's text goes too.
    None if even the images before the first answer leave no room for it.

    >>> kept_tokens(np.array([CONTEXT, ANSWER, CONTEXT, IMAGE_START, IMAGE, ANSWER]), 4).tolist()
    [0, 1, 2]
    >>> kept_tokens(np.array([CONTEXT, IMAGE_START, IMAGE, CONTEXT, CONTEXT, CONTEXT, ANSWER]), 5).tolist()
    [0, 1, 2, 5, 6]
    """
    if len(types) <= limit:
        return np.arange(len(types))
    answer = 1 + int(np.argmax(types[1:] == ANSWER))  # the first token is never predicted
    if answer < limit:
        return np.arange(np.flatnonzero(types[: limit + 1] != IMAGE)[-1])
    text = np.flatnonzero(types[:answer] <= CONTEXT)
    room = limit - (answer - len(text))
    if room < 2:
        return None
    answer_length = int(np.argmax(np.append(types[answer:], CONTEXT) != ANSWER))
    from_answer = min(answer_length, max(room // 2, room - len(text)))
    from_text = min(room - from_answer, len(text))
    head = from_text // 2
    return np.delete(np.arange(answer + from_answer), text[head : len(text) - (from_text - head)])


def _is_content(token: str, template: Template) -> bool:
    """Return whether a corpus may write this special token inside an answer."""
    return token in _THINK_TAGS or (bool(_GROUNDING.search(token)) and token not in template.source)


def _text_types(rendered: Rendered, offsets: np.ndarray) -> np.ndarray:
    marked = [_overlap(offsets, rendered.untrained), _overlap(offsets, rendered.answers)]
    return np.select(marked, [UNTRAINED, ANSWER], CONTEXT).astype(np.int8)


def _overlap(offsets: np.ndarray, spans: Sequence[Span]) -> np.ndarray:
    """Return whether each token has a character in one of the spans, which do not overlap each other."""
    if not spans:
        return np.zeros(len(offsets), bool)
    starts, ends = np.array(sorted(spans)).T
    return np.searchsorted(starts, offsets[:, 1], "left") > np.searchsorted(ends, offsets[:, 0], "right")
