"""Scoring answers to questions about images and videos."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import median

from polycorpus.errors import BadRecord
from polycorpus.protocol import Row
from polycorpus.recipes.metrics.answers import ANSWER_METRICS, has_right_choice
from polycorpus.recipes.metrics.base import Example, Metric
from polycorpus.recipes.metrics.ngrams import BLEU_AND_CHRF, CIDER, caption_tokens
from polycorpus.recipes.scoring.task import Task
from polycorpus.rows.vision import read_chats, texts_of
from polycorpus.rows.vision.dialogues import Conventions
from polycorpus.rows.vision.records import read_record

_SHORT_ANSWER = 5  # words
_FEW_ANNOTATORS = 3
_SPARE_TOKENS, _MOST_TOKENS = 16, 256


class AnswerTask(Task):
    """Compares the model's answer with the last answer of the conversation, or with every accepted one."""

    max_scored_rows = 200

    def reference(self, row: Row) -> Example | None:
        messages = read_chats(row, unlabelled=True)[0].messages
        accepted, choices = _accepted_answers(row)
        if not accepted and messages[-1]["role"] == "assistant":
            accepted = ["".join(texts_of(messages[-1:]))]
        accepted = [answer.strip() for answer in accepted if answer.strip()]
        if not accepted:  # a call of a tool has no text either
            return None
        asked = next(message for message in reversed(messages) if message["role"] == "user")
        commonest = max(accepted, key=accepted.count)
        return Example(row["id"], commonest, None, accepted, "\n".join(texts_of([asked])), choices)

    def all_metrics(self) -> Sequence[Metric]:
        return [*ANSWER_METRICS, CIDER, *BLEU_AND_CHRF]

    def usual_metrics(self, examples: Sequence[Example]) -> Sequence[str]:
        is_choice = [has_right_choice(example) for example in examples]
        others = [example for example, has_choices in zip(examples, is_choice, strict=True) if not has_choices]
        names = ["exact_match"]
        if others and median(len(caption_tokens(example.reference)) for example in others) > _SHORT_ANSWER:
            names = ["cider", "bleu", "chrf", "exact_match"]
        elif others and median(len(example.references) for example in others) > _FEW_ANNOTATORS:
            names = ["vqa_accuracy", "exact_match", "anls"]
        elif others:
            names = ["exact_match", "anls"]
        if any(is_choice):
            names.insert(len(names) if others else 0, "choice_accuracy")
        return names

    def token_limit(self, rows: Iterable[Row]) -> int:
        """Allow twice the longest answer. A model that has not learned to stop would run on for long."""
        longest = 0
        for row in rows:
            with suppress(BadRecord):
                example = self.reference({"id": "", **row})
                if example is not None:
                    longest = max(longest, len(self.processor.tokenizer.tokenize(example.reference)))
        return min(2 * longest + _SPARE_TOKENS, _MOST_TOKENS)


def _accepted_answers(row: Row) -> tuple[list[str], list[str]]:
    """Return the references and the choices: those that the builder listed, or those of a record as it was shipped."""
    if row.get("messages") is not None:
        references, choices = (row.get(name) for name in ("references", "choices"))
        return ([], []) if references is None else (list(references), [] if choices is None else list(choices))
    record = read_record(row, Conventions(unlabelled=True))
    return list(record.references), record.dialogues.choices
