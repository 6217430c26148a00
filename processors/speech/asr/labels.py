"""Transcripts as Whisper's labels, and the settings with which it generates them."""

import warnings
from collections.abc import Sequence
from typing import Any

import pyarrow.compute as pc
from datasets import Dataset
from transformers import GenerationConfig, PreTrainedTokenizerBase
from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from polycorpus.errors import BadRecord, CorpusWarning, OptionError
from polycorpus.processors.speech.asr.english import may_be_english
from polycorpus.processors.speech.plain_text import plain_ids
from polycorpus.rows.languages import language_code

MAX_LABELS = 448  # the positions of Whisper's decoder
TIMESTAMPS_A_SECOND = 50
TASKS = ("transcribe", "translate")
_ENGLISH_ONLY_EOS = 50256  # the .en models have GPT-2's vocabulary, and never saw its language tokens
_OWN_CODES = {"jv": "jw"}
WITHOUT_SPACES = ("zh", "yue", "ja", "th", "lo", "my")


class WhisperLabels:
    """Writes Whisper's labels. They begin after the start token, which the model puts in front by itself."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, task: str, timestamps: bool) -> None:
        self.tokenizer = tokenizer
        self.task = task
        self.timestamps = timestamps
        self.ids = {name[2:-2]: number for name, number in tokenizer.get_vocab().items() if name.startswith("<|")}
        added = (token.content for token in tokenizer.added_tokens_decoder.values() if not token.special)
        self.event_tags = [name for name in added if name.startswith(("<", "[", "(", "{")) and "|" not in name]
        self.is_multilingual = tokenizer.eos_token_id != _ENGLISH_ONLY_EOS
        self.first_timestamp: int = self.ids["notimestamps"] + 1
        self.room = MAX_LABELS - 1  # for the segments, before EOS
        if self.is_multilingual:
            self.room -= 2  # the language and the task
        if not timestamps:
            self.room -= 1  # <|notimestamps|>
        self.labels_around_segment = 2 if timestamps else 0
        if task != "transcribe" and not self.is_multilingual:
            raise OptionError("An English-only Whisper cannot translate.")

    def language_code(self, language: str) -> str:
        """Return Whisper's code for "de", "de-AT", "deu" or "German"."""
        code = TO_LANGUAGE_CODE.get(str(language).strip().lower()) or language_code(language)
        code = _OWN_CODES.get(code, code)
        is_known = code in self.ids if self.is_multilingual else code == "en"
        if code not in LANGUAGES or not is_known:
            known = 'codes such as "de" and names such as "German"' if self.is_multilingual else "only English"
            raise BadRecord("language unknown to the model", f"{language!r}; it knows {known}")
        return code

    def spoken_language(self, of_row: str | None, stated: str | None, text: str) -> str:
        """Return the code for a row, from its own `language` or else from the processor's."""
        code = self.language_code(of_row) if of_row else stated
        if self.task == "translate" and code == "en":  # the language of the translation, as in talk.en.srt
            code = stated
        if code is None and self.is_multilingual:
            fix = 'Give the processor language="..." (--language), or the rows a `language` column.'
            if self.task == "translate" or not may_be_english(text):
                raise OptionError(f"Whisper must be told the language that is spoken for {text[:60]!r}. {fix}")
            warnings.warn(f"Rows that name no language are taken for English. {fix}", CorpusWarning, stacklevel=1)
        return code or "en"

    def text(self, text: str, language: str) -> list[int]:
        """Return the ids of one segment's text."""
        lead = "" if language in WITHOUT_SPACES and self.task == "transcribe" else " "
        reserved = range(self.first_timestamp, self.first_timestamp + 30 * TIMESTAMPS_A_SECOND + 1)
        return plain_ids(self.tokenizer, lead + " ".join(text.split()), reserved)

    def window(self, texts: Sequence[list[int]], spans: Sequence[tuple[float, float]], language: str) -> list[int]:
        """Return the labels of a window. `spans` has each text's start and end, in seconds."""
        labels = [self.ids[language], self.ids[self.task]] if self.is_multilingual else []
        if not self.timestamps:
            labels.append(self.ids["notimestamps"])
        for ids, span in zip(texts, spans, strict=True):
            start, end = (self.first_timestamp + round(seconds * TIMESTAMPS_A_SECOND) for seconds in span)
            labels += [start, *ids, end] if self.timestamps else ids
        return [*labels, self.tokenizer.eos_token_id]

    def languages_in(self, rows: object, stated: str | None) -> frozenset[str | None]:
        """Return the languages of processed rows. With None among them, there may be others."""
        if isinstance(rows, Dataset) and "labels" in rows.column_names:
            tables = rows.select_columns("labels").with_format("arrow").iter(10_000)
            tokens = {token for each in tables for token in pc.unique(pc.list_element(each["labels"], 0)).to_pylist()}
            return frozenset(code for code in LANGUAGES if self.ids.get(code) in tokens)
        if "language" in (getattr(rows, "column_names", None) or ()):  # a stream, or plain rows, that name their own
            return frozenset([None])
        return frozenset([stated])

    def configure_generation(self, config: GenerationConfig, language: str | None) -> None:
        """Make `generate` start as the labels do, and let it write every token that they may hold."""
        settings: dict[str, Any] = {
            "is_multilingual": self.is_multilingual,
            "language": language if self.is_multilingual else None,  # with None, the model detects it
            "task": self.task if self.is_multilingual else None,
            "return_timestamps": self.timestamps,
            "no_timestamps_token_id": self.ids["notimestamps"],
            "forced_decoder_ids": None,
            "max_length": config.max_length or MAX_LABELS,
            "_from_model_config": False,  # or loading would drop the settings that are Whisper's own
        }
        if self.is_multilingual:
            settings["lang_to_id"] = {f"<|{code}|>": self.ids[code] for code in LANGUAGES if code in self.ids}
            settings["task_to_id"] = {task: self.ids[task] for task in TASKS}
        # The stock lists ban quotes, colons, brackets, and the bare space with which a text in many scripts starts.
        for name in ("suppress_tokens", "begin_suppress_tokens"):
            banned = getattr(config, name) or ()
            settings[name] = [token for token in banned if token >= self.tokenizer.eos_token_id] or None
        for name, value in settings.items():
            setattr(config, name, value)
