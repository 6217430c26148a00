"""Checkpoints such as MMS, which hold a vocabulary and an adapter for each language."""

import copy
import difflib
import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from transformers import PreTrainedModel, ProcessorMixin, Wav2Vec2CTCTokenizer

from polycorpus.errors import OptionError
from polycorpus.processors.base import Checkpoint
from polycorpus.rows.languages import language_code

_NAMES_SHOWN = 8


class Adapters:
    """The languages of a tokenizer that has a `target_lang`."""

    def __init__(self, tokenizer: Wav2Vec2CTCTokenizer) -> None:
        self.tokenizer = tokenizer

    @cached_property
    def _by_code(self) -> dict[str, list[str]]:
        by_code: dict[str, list[str]] = {}
        for name in self.tokenizer.vocab:
            by_code.setdefault(language_code(name), []).append(name)
        return by_code

    def name_of(self, language: str) -> str:
        """Return the checkpoint's name for a language, such as "deu" for "de" or "German"."""
        names = list(self.tokenizer.vocab)
        fitting = [language] if language in names else self._by_code.get(language_code(language), [])
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            raise OptionError(f"This checkpoint has several adapters for {language!r}: give one of {_listed(fitting)}.")
        nearest = difflib.get_close_matches(language, names, _NAMES_SHOWN, cutoff=0)
        raise OptionError(f"This checkpoint has no adapter for language={language!r}. It has {_listed(nearest)}.")

    def check_row(self, language: str) -> None:
        """Refuse to train the checkpoint's default adapter on a language that has an adapter of its own."""
        own = self._by_code.get(language_code(language))
        current = self.tokenizer.target_lang
        if own and current not in own:
            raise OptionError(
                f"A row's language is {language!r}, but the tokenizer is set to {current!r}. "
                f"Give the processor the language to train, as in language={own[0]!r} (--language)."
            )

    def check_model(self, model: PreTrainedModel) -> None:
        """Refuse a model that holds another language's adapter and head."""
        if not getattr(model.config, "adapter_attn_dim", None):
            return
        wanted = self.tokenizer.target_lang
        head_size = model.config.vocab_size
        loaded = getattr(model, "target_lang", None)
        if loaded is None:
            default = _default_language(model.name_or_path)
            has_new_head = head_size != len(self.tokenizer.vocab.get(default, ()))  # as when an adapter starts afresh
            loaded = wanted if has_new_head else default
        if loaded != wanted or head_size < len(self.tokenizer.encoder):
            raise OptionError(
                f"The processor's language is {wanted!r}, but the model holds the adapter and head of another. Load "
                f"the model with from_pretrained(..., target_lang={wanted!r}, ignore_mismatched_sizes=True)."
            )


def with_target_lang(stock: ProcessorMixin, language: str) -> ProcessorMixin:
    """Return the stock processor, or a copy of it, whose tokenizer is set to this language."""
    name = Adapters(stock.tokenizer).name_of(language)
    if name != stock.tokenizer.target_lang:
        stock = copy.copy(stock)
        stock.tokenizer = copy.deepcopy(stock.tokenizer)
        stock.tokenizer.set_target_lang(name)
    return stock


def _default_language(checkpoint: str) -> str | None:
    """Return the language of a checkpoint's main weights, which only its tokenizer records."""
    with suppress(OSError, ValueError):
        path = Checkpoint(checkpoint, hub={"local_files_only": True}).file("tokenizer_config.json")
        if path is not None:
            return json.loads(Path(path).read_bytes()).get("target_lang")
    return None


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names))
