"""Generating tokens so that a row's result does not depend on the rows beside it."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
import transformers
from transformers import GenerationConfig, LogitsProcessor, LogitsProcessorList

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.errors import BadRecord, OptionError
from polycorpus.families.base import Family
from polycorpus.families.prediction import GenerationOptions
from polycorpus.options import option_values, options_of
from polycorpus.protocol import Row
from polycorpus.recipes.prediction.base import Piece, Predictor, last_hidden_states

# Each setting that shapes the distribution, in the order of `generate`: its class, and the value that turns it off.
WARPERS = {
    "temperature": (transformers.TemperatureLogitsWarper, 1),
    "top_h": (transformers.TopHLogitsWarper, None),
    "top_k": (transformers.TopKLogitsWarper, 0),
    "top_p": (transformers.TopPLogitsWarper, 1),
    "min_p": (transformers.MinPLogitsWarper, 0),
    "typical_p": (transformers.TypicalLogitsWarper, 1),
    "epsilon_cutoff": (transformers.EpsilonLogitsWarper, 0),
    "eta_cutoff": (transformers.EtaLogitsWarper, 0),
}
_CONFIG_FIELDS = frozenset(name for name in vars(GenerationConfig()) if not name.startswith("_"))
_ONE_OUTPUT = {"num_return_sequences": 1, "return_dict_in_generate": False}


class RowSampler(LogitsProcessor):
    """Draws each row's next token from that row's own generator, and leaves `generate` no other choice."""

    def __init__(self, settings: Mapping[str, Any], seeds: Sequence[int]) -> None:
        self._warpers = LogitsProcessorList()
        for name, (warper, neutral) in WARPERS.items():
            if settings.get(name) not in (None, neutral):
                self._warpers.append(warper(settings[name] if name == "top_k" else float(settings[name])))
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        probabilities = self._warpers(input_ids, scores).float().softmax(-1)
        totals = probabilities.cumsum(-1)
        draws = torch.stack([torch.rand(1, generator=generator, device="cpu") for generator in self._generators])
        is_reached = totals >= draws.to(totals.device) * totals[:, -1:]
        chosen = (is_reached & (probabilities > 0)).byte().argmax(-1, keepdim=True)
        return torch.full_like(scores, -torch.inf).scatter_(1, chosen, 0.0)


class GeneratingPredictor(Predictor):
    """A predictor that calls `generate`. Beside its options, it takes any field of `GenerationConfig`."""

    defaults: ClassVar[Mapping[str, Any]] = {"do_sample": False, "max_new_tokens": 512}

    def __init__(self, family: Family, model: Any, processor: Any, settings: Mapping[str, Any]) -> None:
        declared = {field.name for field, _ in options_of(family.predictor_spec().options)}
        others = {name: settings[name] for name in settings.keys() & _CONFIG_FIELDS - declared}
        super().__init__(family, model, processor, {name: settings[name] for name in settings.keys() - others.keys()})
        given = option_values(GenerationOptions, self.options) | others
        self.given = {name: value for name, value in given.items() if name in _CONFIG_FIELDS and value is not None}
        if "max_length" in self.given:
            raise OptionError("max_length would count the padding of a batch: give max_new_tokens.")
        if any(self.given.get(name, value) != value for name, value in _ONE_OUTPUT.items()):
            raise OptionError("predict gives one sequence for each row. For another, repeat the row with a new id.")
        self.settings = self.model_settings() | self._implied_settings() | self.given
        if self.given.get("temperature") == 0:
            self.settings["do_sample"] = False
        if self.settings["do_sample"] and self.given.get("num_beams", 1) > 1:
            raise OptionError("Beam search does not go with sampling: leave out num_beams, or the sampling settings.")

    def model_settings(self) -> dict[str, Any]:
        """Return the family's defaults, and what training would have changed in the model's own settings."""
        own = getattr(self.model, "generation_config", None) or GenerationConfig()
        trained = copy.deepcopy(own)
        if self.processor is not None:
            self.processor.configure_generation(trained)
        changed = {name: value for name, value in vars(trained).items() if value != getattr(own, name, None)}
        stated = {name: getattr(own, name) for name in WARPERS if getattr(own, name) is not None}
        return {**self.defaults, **stated, **changed}

    def _implied_settings(self) -> dict[str, Any]:
        if self.given.get("num_beams", 1) > 1:
            return {"do_sample": False}
        return {"do_sample": True} if self.given.keys() & WARPERS.keys() else {}

    def room_after(self, prompt_length: int, wanted: int | None = None) -> int:
        """Return how many tokens may follow a prompt. Raises `BadRecord` if the model has no position left."""
        wanted = wanted or self.settings["max_new_tokens"]
        positions = getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or 0
        if positions <= 1:  # it states none, or a placeholder such as XLNet's -1
            return wanted
        if prompt_length >= positions:
            detail = f"{prompt_length:,} tokens, where the model has {positions:,} positions"
            raise BadRecord("prompt too long for the model", detail)
        return min(wanted, positions - prompt_length)

    def arguments(self, seeds: Sequence[int], room: int, *processors: LogitsProcessor) -> dict[str, Any]:
        """Return the arguments of `generate`, other than its inputs, for a batch of rows with these seeds."""
        arguments = {name: value for name, value in self.settings.items() if name not in WARPERS}
        arguments |= {"do_sample": False, "max_new_tokens": room, "max_length": None, **_ONE_OUTPUT}
        arguments.setdefault("use_cache", True)  # training may have turned it off
        if arguments.get("min_new_tokens"):
            arguments["min_new_tokens"] = min(arguments["min_new_tokens"], room)
        if self.settings["do_sample"]:
            processors = (*processors, RowSampler(self.settings, seeds))
            arguments["num_beams"] = 1
        return arguments | {"logits_processor": LogitsProcessorList(processors)}

    def generate(self, inputs: Mapping[str, Any], seeds: Sequence[int], room: int, **more: Any) -> list[list[int]]:
        """Return the tokens that follow each prompt of a left-padded batch, up to and without its end token."""
        inputs = self.on_device(inputs)
        ids = inputs["input_ids"]
        if self._setting("repetition_penalty") not in (None, 1):  # which would count the padding as said already
            inputs["input_ids"] = torch.where(inputs["attention_mask"].bool(), ids, ids[:, -1:])
        output = self.model.generate(**accepted_inputs(self.model, inputs), **self.arguments(seeds, room), **more)
        return [self._until_end(tokens) for tokens in output[:, ids.shape[1] :].tolist()]

    def _setting(self, name: str) -> Any:
        return self.settings.get(name, getattr(self.model.generation_config, name))

    def _until_end(self, tokens: list[int]) -> list[int]:
        ends = self._setting("eos_token_id")
        ends = ends if isinstance(ends, list | tuple) else [ends]
        return tokens[: next((place for place, token in enumerate(tokens) if token in ends), len(tokens))]


class Start(NamedTuple):
    """The tokens that a causal model goes on from."""

    ids: list[int]
    seed: int
    text: str = ""  # what they spell, where the prediction repeats it


class ContinuingPredictor(GeneratingPredictor):
    """A predictor of plain sequences of tokens. Only those of one length share a batch: many such models cannot pad."""

    def model_settings(self) -> dict[str, Any]:
        """Also ban the ids that the model has and the processor lacks, since a vocabulary may be rounded up."""
        settings = super().model_settings()
        known, size = getattr(self.processor, "vocab_size", None), getattr(self.model.config, "vocab_size", 0)
        if known is not None and size and known > size:
            raise OptionError(f"The processor has {known:,} tokens, but the model has only {size:,}.")
        banned = settings.get("suppress_tokens", self.model.generation_config.suppress_tokens) or ()
        return settings | {"suppress_tokens": sorted({*banned, *range(known or size, size)}) or None}

    def piece(self, row: Row, ids: list[int], text: str = "") -> Piece:
        """Return the piece for a row that starts with these ids."""
        if not self.options.embeddings:
            self.room_after(len(ids))
        return Piece(Start(ids, self.seed_of(row), text), len(ids), len(ids))

    def continuations(self, starts: list[Start]) -> list[list[int]]:
        """Return the new tokens of each."""
        room = self.room_after(len(starts[0].ids))
        return self.generate(self._inputs(starts), [start.seed for start in starts], room)

    def hidden_states(self, contents: list[Any], trial: ModelTrial) -> Sequence[torch.Tensor]:
        inputs = self.on_device(self._inputs(contents))
        return last_hidden_states(trial, accepted_inputs(self.model, inputs), inputs["attention_mask"])

    def _inputs(self, starts: list[Start]) -> dict[str, torch.Tensor]:
        ids = torch.tensor([start.ids for start in starts])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
