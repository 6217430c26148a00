"""Training a causal language model on MIDI."""

from contextlib import suppress
from pathlib import Path

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    LlamaConfig,
    PreTrainedModel,
    Trainer,
)

from polycorpus.errors import CorpusError, OptionError
from polycorpus.families.midi import MidiRecipeOptions
from polycorpus.hub.client import hub_api, hub_errors
from polycorpus.hub.snippets import PROCESSOR_FOLDER
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.processors.midi.processor import MidiProcessor
from polycorpus.recipes.base import Recipe, Setup
from polycorpus.recipes.corpora import location_of
from polycorpus.recipes.run import Run, Splits

_USUAL_LENGTH = 1024
_DEFAULT_TOKENIZER = "REMI"
_TEXT = "the water"
_NEW_MODEL = {"hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4, "num_attention_heads": 4}


class MidiRecipe(Recipe):
    collator_needs_data = True  # which gives the control tokens their values

    options: MidiRecipeOptions
    loaded_processor: MidiProcessor

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._config = run.pretrained(AutoConfig) if run.options.model else None
        self._context = self.options.max_length = self._choose_context()

    def task(self) -> str:
        return "MIDI generation"

    def processor(self) -> MidiProcessor:
        source = self._tokenizer_source()
        if source is None or source == _DEFAULT_TOKENIZER:
            processor = MidiProcessor()
        else:
            processor = MidiProcessor.from_pretrained(source)
        if self.options.sustain is not None:
            processor.sustain = self.options.sustain
        names = [name.strip() for listed in self.options.condition_on or () for name in listed.split(",")]
        if names and names != list(processor.condition_on):
            processor.condition_on = names
        return processor

    def data(self) -> Splits:
        data = self.run.load(self.loaded_processor, window=None if self.options.random_crops else self._context)
        self._prompt = self.loaded_processor.prompt(self.options.sample_conditions)  # refuses them before training
        return data

    def model(self, data: Splits) -> torch.nn.Module:
        """Return a model with the processor's vocabulary. With only a config.json, its weights are random."""
        model = self._trained_model() if self._has_weights() else self._new_model()
        return self.run.with_lora(model)

    def sample(self, trainer: Trainer, setup: Setup) -> None:
        """Write sample.mid."""
        if self.options.sample_tokens <= 0:
            return
        room = max(self._context - self._prompt["input_ids"].shape[1], 1)
        length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), min(self.options.sample_tokens, room))
        piece = self.predict_sample(trainer, setup.model, self.options.sample_conditions or {}, **length)
        if piece is not None:
            (self.run.output_dir / "sample.mid").write_bytes(piece["bytes"])

    def _choose_context(self) -> int:
        """Return the most tokens that a row may have."""
        limit = getattr(self._config, "max_position_embeddings", None)
        wanted = self.options.max_length or self.run.corpora.builder_options.get("window")
        if wanted is None:
            return min(length for length in (_USUAL_LENGTH, limit, self.run.options.pack) if length)
        if limit and wanted > limit:
            raise OptionError(
                f"{self.run.options.model} takes at most {limit} tokens, not {wanted}: lower --max-length or --window."
            )
        return wanted

    def _tokenizer_source(self) -> str | Path | None:
        """Return `--tokenizer`, else the model that has one, else the processor beside the rows, else None."""
        if self.options.tokenizer:
            return self.options.tokenizer
        for model in (self.run.options.model, self.run.base_model):
            if model and _has_tokenizer(model):
                return model
        if self._config is not None and self._has_weights():
            _refuse_unknown_vocabulary(self.run.base_model, self._config.get_text_config().vocab_size)
            return None
        return _processor_beside_rows(self.run.corpora.paths[0], self.run.corpora.loading.revision)

    def _has_weights(self) -> bool:
        """Return False for no `--model`, and for a folder that has only a config.json."""
        if not self.run.options.model:
            return False
        folder = Path(self.run.base_model)
        return not folder.is_dir() or any(folder.glob("*.safetensors")) or any(folder.glob("*.bin"))

    def _special_ids(self) -> dict[str, int | None]:
        names = ("pad_token_id", "bos_token_id", "eos_token_id")
        return {name: getattr(self.loaded_processor, name) for name in names}

    def _new_model(self) -> PreTrainedModel:
        if self.run.lora_rank:
            raise OptionError("--lora-rank adapts trained weights: give a --model that has them.")
        config = self._config or LlamaConfig(max_position_embeddings=self._context, **_NEW_MODEL)
        config.update({"vocab_size": self.loaded_processor.vocab_size, **self._special_ids()})
        return AutoModelForCausalLM.from_config(config)

    def _trained_model(self) -> PreTrainedModel:
        model = self.run.pretrained(AutoModelForCausalLM)
        size, wanted = model.get_input_embeddings().num_embeddings, self.loaded_processor.vocab_size
        assert wanted is not None  # a tokenizer that was loaded from files tells its size
        if not self.run.lora_rank:
            if size != wanted:
                model.resize_token_embeddings(wanted, mean_resizing=False)
        elif size < wanted:  # adapters must fit the model as it is stored
            raise OptionError(f"The model has {size} tokens, the tokenizer {wanted}: leave out --lora-rank.")
        model.config.update(self._special_ids())
        spare = list(range(wanted, model.get_input_embeddings().num_embeddings))
        model.generation_config = GenerationConfig(suppress_tokens=spare or None)  # `Trainer` adds the processor's
        return model


def _has_tokenizer(model: str) -> bool:
    checkpoint = Checkpoint(model)
    if checkpoint.file(CONFIG_NAME):
        return True
    stock = checkpoint.file("tokenizer.json")
    return stock is not None and b'"miditok_version":' in Path(stock).read_bytes()


def _refuse_unknown_vocabulary(model: str, size: int) -> None:
    """Allow the default vocabulary for a model of its size, and for a model of text, which has no music to lose."""
    if size == MidiProcessor().vocab_size or _reads_text(model):
        return
    raise OptionError(
        f"{model} has {size:,} tokens, and no MIDI tokenizer to name them. Give the one that it was trained "
        f"with as --tokenizer, or give --tokenizer {_DEFAULT_TOKENIZER} to train it on the default vocabulary."
    )


def _reads_text(model: str) -> bool:
    try:
        tokenizer = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    except (OSError, ValueError, TypeError, ImportError):  # it has none that transformers can load
        return False
    return tokenizer.decode(tokenizer(_TEXT)["input_ids"], skip_special_tokens=True).strip() == _TEXT


def _processor_beside_rows(path: str, revision: str | None) -> Path | None:
    """Return the folder of the processor that was exported or pushed with the rows at `path`, if there is one."""
    where, folder = location_of(path), path
    if "repo_id" in where:
        with suppress(CorpusError), hub_errors(path):  # the load says why, or has the rows in its cache
            folder = hub_api(None).snapshot_download(
                where["repo_id"],
                repo_type="dataset",
                revision=revision or where.get("revision"),
                allow_patterns=f"{PROCESSOR_FOLDER}/*",
            )
    saved = Path(folder, PROCESSOR_FOLDER)
    return saved if (saved / CONFIG_NAME).is_file() else None
