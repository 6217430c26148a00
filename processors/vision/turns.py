"""Which characters of a rendered conversation are the assistant's: its words, reasoning and calls, and their end."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.processors.vision.marks import OPEN, CorpusText, Span, TemplateInput, locate, shared_end, shared_start
from polycorpus.processors.vision.template import Template, any_of, say
from polycorpus.rows.vision import Message

_LONGEST_TOKEN = 64
_NOT_WRITTEN = {
    "call": ("tool call not in the chat template", "it does not write the call of {}"),
    "tool": ("tools not in the chat template", "it does not write the definition of {}"),
    "result": ("tool result not in the chat template", "it does not write {}"),
    "reasoning": ("reasoning not in the chat template", "it does not write {}"),
}


class Rendered(NamedTuple):
    text: str
    written: Sequence[Span] = ()  # what the corpus wrote, as against the template
    answers: Sequence[Span] = ()  # each with its end of turn
    untrained: Sequence[Span] = ()  # the turns that are marked so
    left_out: Sequence[BadRecord] = ()
    prompt_end: int = 0  # where the last answer starts, if the tokenizer would not end a token there by itself
    add_special_tokens: bool = True  # False for a part of a sequence, which gets no BOS


class Reading(NamedTuple):
    """A conversation as its template writes it."""

    text: str
    written: list[Span]
    spans: dict[int, list[Span]]  # of each turn; an answer's include its markup and its end
    left_out: list[BadRecord]
    dropped_reasoning: dict[int, BadRecord]  # by turn: what the template writes only in a last turn


class Turns:
    """Reads the one rendering of the whole conversation, so it holds for templates that rewrite earlier turns."""

    def __init__(self, template: Template, controls: re.Pattern[str], append_eos: bool) -> None:
        self.template = template
        self._controls = controls
        self.eos = ""  # what is appended to each answer
        has_end_token = any(template.added_tokens.search(end) for end in template.turn_ends)
        if append_eos and not has_end_token:
            self.eos = template.tokenizer.eos_token or ""
        ends = [] if self.eos else template.turn_ends
        self._end = re.compile(rf"\s*(?:{any_of(ends).pattern})")
        self.are_ended = bool(ends or self.eos)
        self.stops: tuple[str, ...] = ()
        if self.are_ended:
            self.stops = tuple(filter(None, [self.eos, *ends, template.call_end()]))

    def stop_token_ids(self) -> list[int]:
        """Return the tokens that end a trained answer. An end that is ordinary text has none."""
        tokens = [token for stop in self.stops for token in self.template.added_tokens.findall(stop)[-1:]]
        return self.template.tokenizer.convert_tokens_to_ids(list(dict.fromkeys(tokens)))

    def as_given(self, script: TemplateInput) -> TemplateInput:
        """Return the conversation in the form that `read` and the template take."""
        return script._replace(messages=[self._as_given(message) for message in script.messages])

    def read(self, script: TemplateInput) -> Reading:
        """Render the conversation, and find each turn in the text."""
        text, texts = locate(script, self.template.render, self._controls)
        by_turn = defaultdict(list)
        left_out = []
        dropped_reasoning = {}
        for found in texts:
            by_turn[found.turn].append(found)
            if _is_whole(found):
                continue
            if found.kind == "reasoning" and self._is_written_when_last(script, found):
                detail = f"the chat template leaves out {found.words.strip()[:40]!r}, by design"
                dropped_reasoning[found.turn] = BadRecord("reasoning of an earlier turn", detail)
            else:
                left_out.append(_lost_text(script, found))
        spans: dict[int, list[Span]] = {}
        for turn, message in enumerate(script.messages):
            shown = [found for found in by_turn[turn] if found.spans]
            if message["role"] == "assistant":
                spans[turn] = _merged(self._answer(script, turn, text, shown))
            else:
                spans[turn] = _merged(found.spans[0] for found in shown)
        written = [span for found in texts for span in found.spans]
        if self.eos:
            answers = (spans[turn] for turn, message in enumerate(script.messages) if message["role"] == "assistant")
            ends = {end for own in answers for _, end in own if text.endswith(self.eos, 0, end)}
            # The appended EOS is ours, and not the corpus's.
            written = [(start, end - len(self.eos) if end in ends else end) for start, end in written]
        return Reading(text, _merged(written), spans, left_out, dropped_reasoning)

    def _as_given(self, message: Message) -> Message:
        """Move reasoning to its own field where the template would cut it from the text, and append any EOS."""
        parts = list(message["content"])
        places = [place for place, part in enumerate(parts) if "text" in part]
        if message["role"] != "assistant" or not places:
            return message
        thought, closed, rest = parts[places[0]]["text"].partition("</think>")
        if closed and self.template.reads_think_tags and "reasoning_content" not in message:
            parts[places[0]] = {"type": "text", "text": rest.lstrip("\n")}
            thought = thought.lstrip().removeprefix("<think>").strip("\n")
            if thought.strip():
                message = {**message, "reasoning_content": thought}
        if self.eos and "tool_calls" not in message:
            whole = parts[places[-1]]["text"]
            words = whole.rstrip()
            parts[places[-1]] = {"type": "text", "text": words + self.eos + whole[len(words) :]}
        return {**message, "content": [part for part in parts if part.get("text", "image").strip()]}

    def _is_written_when_last(self, script: TemplateInput, own: CorpusText) -> bool:
        last = self.template.render(
            TemplateInput([*_lead_up(script, own.turn), script.messages[own.turn]], script.tools)
        )
        return own.words.strip() in last

    def _answer(self, script: TemplateInput, turn: int, text: str, shown: list[CorpusText]) -> Iterator[Span]:
        """Yield the spans that the model writes in an assistant's turn. They may overlap."""
        words = [found.spans[0] for found in shown if found.kind == "text"]
        if words:
            end = self._end.match(text, words[-1][1])
            yield words[0][0], end.end() if end else words[-1][1]
        if any(found.kind in ("reasoning", "call") for found in shown):
            yield from self._with_markup(script, turn, text, shown)

    def _with_markup(self, script: TemplateInput, turn: int, text: str, shown: list[CorpusText]) -> Iterator[Span]:
        """Yield the turn's texts with the template's markup around reasoning and calls, which the model writes too.

        What it writes shows when the turn is rendered as the last one. Each text of the turn is widened for as long
        as the whole conversation agrees with that, which leaves out any results that the template puts in between.
        """
        reasons = any(found.kind == "reasoning" for found in shown)
        earlier = _lead_up(script, turn)
        message = {key: value for key, value in script.messages[turn].items() if reasons or key != "reasoning_content"}
        last, texts = locate(TemplateInput([*earlier, message], script.tools), self.template.render, self._controls)
        head, _, tail = self.template.render(
            TemplateInput([*earlier, say("assistant", OPEN)], script.tools)
        ).rpartition(OPEN)
        first = shared_start(head, last)
        if reasons:
            prompt = self.template.render(TemplateInput(earlier, script.tools, prompt=True))
            if last.startswith(prompt):
                first = min(first, len(prompt))
        closing = self._end.match(tail)
        final = len(last.removesuffix(tail[closing.end() :] if closing else tail).rstrip())
        spans: dict[tuple[str, str], list[Span]] = {}
        for found in texts:
            if found.turn == len(earlier) and found.spans:
                spans.setdefault((found.kind, found.words), []).append(found.spans[0])
        for found in shown:
            alike = spans.get((found.kind, found.words))
            if alike:
                own_start, own_end = alike.pop(0)
                yield self._widened(text, found, before=last[first:own_start], after=last[own_end:final])
            elif found.kind in ("reasoning", "call"):
                raise BadRecord("refused by the chat template", f"it writes {found.words[:40]!r} only in earlier turns")

    def _widened(self, text: str, own: CorpusText, before: str, after: str) -> Span:
        """Return the span of `own`, widened as far as `text` agrees with the markup `before` and `after` it."""
        start, end = own.spans[0]
        start -= shared_end(text[max(start - len(before), 0) : start], before)
        end += shared_start(text[end : end + len(after)], after)
        start = self.token_at(text, start)[1]
        end = self.token_at(text, end)[0]
        stop = "".join(self._controls.findall(after)[-1:])  # Gemma 4 writes words between a last call and this
        if own.kind == "call" and not text.endswith(stop, 0, end) and text.startswith(stop, end):
            end += len(stop)
        return start, end

    def token_at(self, text: str, place: int) -> Span:
        """Return the span of the special token that `place` would split, or else the empty span there."""
        near = self._controls.finditer(text, max(place - _LONGEST_TOKEN, 0), place + _LONGEST_TOKEN)
        return next((found.span() for found in near if found.start() < place < found.end()), (place, place))


def _is_whole(own: CorpusText) -> bool:
    return own.kind == "detail" or any(end - start >= len(own.words.strip()) for start, end in own.spans)


def _lost_text(script: TemplateInput, own: CorpusText) -> BadRecord:
    """Return what to report of a text that is not all there. Raise where the row makes no sense without it."""
    shown = repr(own.words.strip()[:40])
    kind = str(own.kind)
    if kind == "text" and script.messages[own.turn]["role"] == "tool":
        kind = "result"
    if kind in _NOT_WRITTEN and not own.spans:
        reason, detail = _NOT_WRITTEN[kind]
        raise BadRecord(reason, detail.format(shown) + "; set the processor's chat_template to one that does")
    return BadRecord("text not in the chat template", f"it leaves out all or part of {shown}")


def _lead_up(script: TemplateInput, turn: int) -> list[Message]:
    """Return the last question, and the last exchange with tools since. More would make a run of calls quadratic."""
    question = _last_turn_of("user", script, turn)
    if question < 0:
        return script.messages[:turn]
    exchange = max(question + 1, _last_turn_of("assistant", script, turn))
    return [script.messages[question], *script.messages[exchange:turn]]


def _last_turn_of(role: str, script: TemplateInput, before: int) -> int:
    """Return the number of the role's last turn before another, or -1."""
    return next((turn for turn in reversed(range(before)) if script.messages[turn]["role"] == role), -1)


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Return the spans in order, with overlapping ones joined and empty ones left out.

    >>> _merged([(5, 6), (0, 2), (1, 3), (4, 4)])
    [(0, 3), (5, 6)]
    """
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start < merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        elif start < end:
            merged.append((start, end))
    return merged
