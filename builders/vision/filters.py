"""The options that leave a conversation out for its text or its length. None of them needs its images."""

from typing import NamedTuple

from polycorpus.builders.vision.example import Example
from polycorpus.builders.vision.options import VisionOptions
from polycorpus.rows.vision import Message, texts_of

VISUAL_WORDS = ("see", "image", "picture", "photo", "visual", "look", "show", "appear", "visible")
_CHARACTERS_PER_TOKEN = 4


class Rejection(NamedTuple):
    reason: str
    detail: str


class Filters:
    """Each check returns why it leaves a conversation out, or None. `estimates_tokens` is for a build of plain rows."""

    def __init__(self, options: VisionOptions, *, estimates_tokens: bool) -> None:
        self._options, self._estimates_tokens = options, estimates_tokens
        words = VISUAL_WORDS if options.require_keywords is True else options.require_keywords
        self._keywords = [word.casefold() for word in words or ()]

    def keep_any(self, example: Example) -> bool:
        """Return whether any of the example's conversations passes."""
        return not all(map(self.check, example.conversations))

    def check(self, messages: list[Message]) -> Rejection | None:
        if self._keywords:
            texts = [text.casefold() for text in texts_of(messages)]
            if not any(word in text for text in texts for word in self._keywords):
                return Rejection("none of require_keywords", ", ".join(self._keywords)[:80])
        return self.check_length(messages)

    def check_length(self, messages: list[Message]) -> Rejection | None:
        characters = sum(map(len, texts_of(messages)))
        rejection = _over("max_turns", len(messages), self._options.max_turns)
        rejection = rejection or _over("max_characters", characters, self._options.max_characters)
        if rejection is None and self._estimates_tokens:
            return self.check_tokens(characters / _CHARACTERS_PER_TOKEN)
        return rejection

    def check_tokens(self, count: float) -> Rejection | None:
        return _over("max_tokens", count, self._options.max_tokens)


def _over(option: str, count: float, limit: int | None) -> Rejection | None:
    if limit is None or count <= limit:
        return None
    return Rejection(f"over {option}", f"{count:g} > {limit}")
