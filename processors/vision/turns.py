"""Which characters of a rendered conversation are the assistant's: its words, reasoning and calls, and their end."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.processors.vision.marks import OPEN, Script, Span, Text, locate, shared_end, shared_start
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
        self.template, self._controls = template, controls
        has_end_token = any(template.added_tokens.search(end) for end in template.turn_ends)
        self.eos = (template.tokenizer.eos_token or "") if append_eos and not has_end_token else ""
        ends = [] if self.eos else template.turn_ends
        self._end = re.compile(rf"\s*(?:{any_of(ends).pattern})")
        self.are_ended = bool(ends or self.eos)
        self.stops = tuple(filter(None, [self.eos, *ends, template.call_end()])) if self.are_ended else ()

    def stop_token_ids(self) -> list[int]:
        """Return the tokens that end a trained answer. An end that is ordinary text has none."""
        tokens = [token for stop in self.stops for token in self.template.added_tokens.findall(stop)[-1:]]
        return self.template.tokenizer.convert_tokens_to_ids(list(dict.fromkeys(tokens)))

    def as_given(self, script: Script) -> Script:
        """Return the conversation in the form that `read` and the template take."""
        return script._replace(messages=[self._as_given(message) for message in script.messages])

    def read(self, script: Script) -> Reading:
        """Render the conversation, and find each turn in the text."""
        text, texts = locate(script, self.template.render, self._controls)
        by_turn = defaultdict(list)
        left_out, dropped_reasoning = [], {}
        for each in texts:
            by_turn[each.turn].append(each)
            if _is_whole(each):
                continue
            if each.kind == "reasoning" and self._is_written_when_last(script, each):
                detail = f"the chat template leaves out {each.words.strip()[:40]!r}, by design"
                dropped_reasoning[each.turn] = BadRecord("reasoning of an earlier turn", detail)
            else:
                left_out.append(_loss(script, each))
        spans: dict[int, list[Span]] = {}
        for turn, message in enumerate(script.messages):
            shown = [each for each in by_turn[turn] if each.spans]
            if message["role"] == "assistant":
                spans[turn] = _merged(self._answer(script, turn, text, shown))
            else:
                spans[turn] = _merged(each.spans[0] for each in shown)
        written = [span for each in texts for span in each.spans]
        if self.eos:
            answers = (spans[turn] for turn, message in enumerate(script.messages) if message["role"] == "assistant")
            ends = {end for own in answers for _, end in own if text.endswith(self.eos, 0, end)}
            written = [(start, end - len(self.eos) * (end in ends)) for start, end in written]
        return Reading(text, _merged(written), spans, left_out, dropped_reasoning)

    def _as_given(self, message: Message) -> Message:
        """With the reasoning in its own field where the template would cut it from the text, and any appended EOS."""
        parts = list(message["content"])
        places = [place for place, part in enumerate(parts) if "text" in part]
        if message["role"] != "assistant" or not places:
            return message
        thought, closed, rest = parts[places[0]]["text"].partition("</think>")
        if closed and self.template.reads_think_tags and "reasoning_content" not in message:
            parts[places[0]] = {"type": "text", "text": rest.lstrip("\n")}
            if (thought := thought.lstrip().removeprefix("<think>").strip("\n")).strip():
                message = {**message, "reasoning_content": thought}
        if self.eos and "tool_calls" not in message:
            words = (whole := parts[places[-1]]["text"]).rstrip()
            parts[places[-1]] = {"type": "text", "text": words + self.eos + whole[len(words) :]}
        return {**message, "content": [part for part in parts if part.get("text", "image").strip()]}

    def _is_written_when_last(self, script: Script, own: Text) -> bool:
        last = self.template.render(Script([*_lead_up(script, own.turn), script.messages[own.turn]], script.tools))
        return own.words.strip() in last

    def _answer(self, script: Script, turn: int, text: str, shown: list[Text]) -> Iterator[Span]:
        words = [each.spans[0] for each in shown if each.kind == "text"]
        if words:
            end = self._end.match(text, words[-1][1])
            yield words[0][0], end.end() if end else words[-1][1]
        if any(each.kind in ("reasoning", "call") for each in shown):
            yield from self._with_markup(script, turn, text, shown)

    def _with_markup(self, script: Script, turn: int, text: str, shown: list[Text]) -> Iterator[Span]:
        """The template's markup around reasoning and calls is the model's to write too.

        What it writes shows when the turn is rendered as the last one. Each text of the turn is widened for as long
        as the whole conversation agrees with that, which leaves out any results that the template puts in between.
        """
        reasons = any(each.kind == "reasoning" for each in shown)
        earlier = _lead_up(script, turn)
        message = {key: value for key, value in script.messages[turn].items() if reasons or key != "reasoning_content"}
        last, texts = locate(Script([*earlier, message], script.tools), self.template.render, self._controls)
        head, _, tail = self.template.render(Script([*earlier, say("assistant", OPEN)], script.tools)).rpartition(OPEN)
        first = shared_start(head, last)
        if reasons and last.startswith(prompt := self.template.render(Script(earlier, script.tools, prompt=True))):
            first = min(first, len(prompt))
        closing = self._end.match(tail)
        final = len(last.removesuffix(tail[closing.end() :] if closing else tail).rstrip())
        spans: dict[tuple[str, str], list[Span]] = {}
        for each in texts:
            if each.turn == len(earlier) and each.spans:
                spans.setdefault((each.kind, each.words), []).append(each.spans[0])
        for each in shown:
            if alike := spans.get((each.kind, each.words)):
                (start, end), (own_start, own_end) = each.spans[0], alike.pop(0)
                before, after = last[first:own_start], last[own_end:final]
                start -= shared_end(text[max(start - len(before), 0) : start], before)
                end = self.token_at(text, end + shared_start(text[end : end + len(after)], after))[0]
                stop = "".join(self._controls.findall(after)[-1:])  # Gemma 4 writes words between a last call and this
                is_cut_short = each.kind == "call" and not text.endswith(stop, 0, end) and text.startswith(stop, end)
                yield self.token_at(text, start)[1], end + len(stop) * is_cut_short
            elif each.kind in ("reasoning", "call"):
                raise BadRecord("refused by the chat template", f"it writes {each.words[:40]!r} only in earlier turns")

    def token_at(self, text: str, place: int) -> Span:
        """The special token that `place` would split; else the empty span there."""
        near = self._controls.finditer(text, max(place - _LONGEST_TOKEN, 0), place + _LONGEST_TOKEN)
        return next((found.span() for found in near if found.start() < place < found.end()), (place, place))


def _is_whole(own: Text) -> bool:
    return own.kind == "detail" or any(end - start >= len(own.words.strip()) for start, end in own.spans)


def _loss(script: Script, own: Text) -> BadRecord:
    """Return what to report of a text that is not all there. Raise where the row makes no sense without it."""
    shown, kind = repr(own.words.strip()[:40]), str(own.kind)
    if kind == "text" and script.messages[own.turn]["role"] == "tool":
        kind = "result"
    if kind in _NOT_WRITTEN and not own.spans:
        reason, detail = _NOT_WRITTEN[kind]
        raise BadRecord(reason, detail.format(shown) + "; set the processor's chat_template to one that does")
    return BadRecord("text not in the chat template", f"it leaves out all or part of {shown}")


def _lead_up(script: Script, turn: int) -> list[Message]:
    """The last question, and the last exchange with tools since: more would make a long run of calls quadratic."""
    places = range(turn - 1, -1, -1)
    asked, answered = (
        next((at for at in places if script.messages[at]["role"] == role), -1) for role in ("user", "assistant")
    )
    return (
        script.messages[:turn]
        if asked < 0
        else [script.messages[asked], *script.messages[max(asked + 1, answered) : turn]]
    )


def _merged(spans: Iterable[Span]) -> list[Span]:
    """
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
