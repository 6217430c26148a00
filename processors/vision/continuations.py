"""Laying a conversation out so that each answer continues the prompt from which a model would generate it."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial

from polycorpus.errors import BadRecord
from polycorpus.processors.vision.marks import Span, TemplateInput, shared_start
from polycorpus.processors.vision.tokens import ChatTokenizer
from polycorpus.processors.vision.turns import Reading, Rendered, Turns

_OPEN_THOUGHT = re.compile(r"<think>\s*\Z")
_UNFINISHED_TAG = re.compile(r"<[^<>\s]*\Z")


class Continuations:
    """Compares the rendered conversation with the inference prompt of each answer.

    The two may differ: a template may open a block of reasoning only in the prompt or rewrite earlier turns, and a
    tokenizer may join the prompt's last characters to the answer. The prompt always wins.
    """

    def __init__(self, turns: Turns, tokens: ChatTokenizer) -> None:
        self._turns = turns
        self._tokens = tokens

    def whole(self, script: TemplateInput) -> Rendered:
        """Return the conversation as one sequence, with labels on every trained answer."""
        script = self._turns.as_given(script)
        trained = _trained_turns(script)
        if script.prompt:
            reading = self._turns.read(script)
        else:
            reading = self._aligned(script, partial(self._prompt, script), trained)
        left_out = [*reading.left_out, *reading.dropped_reasoning.values()]
        return self._rendered(script, reading, trained)._replace(left_out=left_out)

    def split(self, script: TemplateInput, alone: Collection[int] = ()) -> Iterator[tuple[int, Rendered]]:
        """Yield sequences that between them label each trained answer once, exactly as it would be generated.

        Most conversations need one. Each comes with its number of messages, the longest first.

        Args:
            script: The whole conversation.
            alone: Turns that the caller knows to have another prompt than in the whole conversation.
        """
        script = self._turns.as_given(script)
        prompt_of = cache(partial(self._prompt, script))
        waiting = _trained_turns(script)
        count = len(script.messages)
        while waiting:
            part = script._replace(messages=script.messages[:count])
            reading = self._aligned(part, prompt_of, waiting)
            shown = [turn for turn in waiting if reading.spans[turn]]
            exact = [
                turn
                for turn in shown
                if turn == count - 1 or (turn not in alone and self._is_exact(reading, turn, prompt_of(turn)))
            ]
            if exact:
                yield count, self._rendered(part, reading, exact)
            waiting = sorted(set(shown) - set(exact))
            count = max(waiting, default=0) + 1
            alone = ()

    def _prompt(self, script: TemplateInput, turn: int) -> str | None:
        """Return the turn's inference prompt, or None if it has none, as an answer that opens a conversation has."""
        try:
            return self._turns.template.render(_before(script, turn)) if turn else None
        except BadRecord:
            return None

    def _aligned(self, script: TemplateInput, prompt_of: Callable[[int], str | None], turns: list[int]) -> Reading:
        """Return the reading in which those of `turns` that follow their prompt start at its end. The last does."""
        reading = self._turns.read(script)
        last = len(script.messages) - 1
        starts = {}
        if last in turns and reading.spans[last]:
            prompt = prompt_of(last)
            if prompt is not None and not reading.text.startswith(prompt):
                reading, starts[last] = self._after_prompt(script, reading)
            reading = self._ended(reading, last)
        for turn in turns:
            prompt = prompt_of(turn)
            if turn not in starts and prompt is not None and reading.text.startswith(prompt):
                starts[turn] = len(prompt)
        moved = {turn: _starting_at(start, reading.spans[turn]) for turn, start in starts.items()}
        return reading._replace(spans=reading.spans | moved)

    def _after_prompt(self, script: TemplateInput, reading: Reading) -> tuple[Reading, int]:
        """Return the last turn's prompt followed by that turn, and the prompt's length."""
        last = len(script.messages) - 1
        message = script.messages[last]
        prompt = self._turns.read(_before(script, last)._replace(thinking="reasoning_content" in message))
        start = self._end_of_prompt(prompt, reading, last)
        bridge = ""
        thought = _OPEN_THOUGHT.search(prompt.text)
        if thought and "</think>" not in reading.text[start:]:
            bridge = "\n</think>\n\n" if "\n" in thought[0] else "</think>"
        shift = len(prompt.text) + len(bridge) - start

        def moved(spans: list[Span]) -> list[Span]:
            return [(max(first, start) + shift, end + shift) for first, end in spans if end > start]

        joined = prompt._replace(
            text=prompt.text + bridge + reading.text[start:],
            written=[*prompt.written, *moved(reading.written)],
            spans=prompt.spans | {last: moved(reading.spans[last])},
            left_out=reading.left_out,
        )
        return joined, len(prompt.text)

    def _end_of_prompt(self, prompt: Reading, reading: Reading, turn: int) -> int:
        """Return the place in `reading` from which its last turn says more than `prompt` does."""
        text = reading.text
        first = reading.spans[turn][0][0]
        # The histories may differ, so the two are compared from the last words that the corpus wrote before the turn.
        opening = prompt.text[max((end for _, end in prompt.written), default=0) :]
        origin = max((end for _, end in reading.written if end <= first), default=0)
        place = origin + shared_start(opening, text[origin:])
        if place >= origin + len(opening.rstrip()):
            return place
        words = min((start for start, _ in reading.written if start >= first), default=first)
        place = self._turns.token_at(text, min(place, words))[0]
        tag = _UNFINISHED_TAG.search(text, origin, place)
        if tag:
            place = tag.start()
        if any(stop in text[place:first] for stop in self._turns.stops):  # the end of the question, written otherwise
            return first
        is_markup = "<" in text[place:first] or self._tokens.controls.search(text, place, first)
        return place if is_markup else max(place, first)

    def _ended(self, reading: Reading, turn: int) -> Reading:
        """Add the end token where a template writes it only between turns, or not after a call."""
        if self._has_end(reading, turn) or not self._turns.stops:
            return reading
        *others, (start, end) = reading.spans[turn]
        text = reading.text[:end] + self._turns.stops[0]
        return reading._replace(text=text, spans=reading.spans | {turn: [*others, (start, len(text))]})

    def _has_end(self, reading: Reading, turn: int) -> bool:
        return any(reading.text.endswith(self._turns.stops, start, end) for start, end in reading.spans[turn])

    def _is_exact(self, reading: Reading, turn: int, prompt: str | None) -> bool:
        """Return whether an earlier turn stands in the text as a model would have generated it."""
        if prompt is None:
            return True
        if turn in reading.dropped_reasoning or not reading.text.startswith(prompt):
            return False
        is_ended = self._has_end(reading, turn) or not self._turns.stops
        return is_ended and self._tokens.keeps_prompt(reading.text, len(prompt))

    def _rendered(self, script: TemplateInput, reading: Reading, labelled: list[int]) -> Rendered:
        """Return the reading with labels on the `labelled` turns."""
        answers = []
        untrained = []
        chosen = set(labelled)
        for turn, message in enumerate(script.messages):
            if turn in chosen:
                answers += reading.spans[turn]
            elif message["role"] == "assistant" or not message.get("train", True):
                untrained += reading.spans[turn]
        last = len(script.messages) - 1
        prompt_end = 0
        if last in chosen and reading.spans[last] and not script.prompt:
            start = reading.spans[last][0][0]
            if not self._tokens.keeps_prompt(reading.text, start):
                prompt_end = start
        return Rendered(reading.text, reading.written, sorted(answers), sorted(untrained), reading.left_out, prompt_end)


def _trained_turns(script: TemplateInput) -> list[int]:
    messages = enumerate(script.messages)
    return [turn for turn, message in messages if message["role"] == "assistant" and message.get("train", True)]


def _before(script: TemplateInput, turn: int) -> TemplateInput:
    return TemplateInput(script.messages[:turn], script.tools, prompt=True)


def _starting_at(start: int, spans: list[Span]) -> list[Span]:
    """Return the spans with the first one stretched or cut to begin at `start`.

    >>> _starting_at(4, [(5, 8), (9, 12)]), _starting_at(10, [(5, 8), (9, 12)])
    ([(4, 8), (9, 12)], [(10, 12)])
    """
    kept = [span for span in spans if span[1] > start]
    return [(start, kept[0][1]), *kept[1:]] if kept else []
