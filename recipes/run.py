"""One run of a recipe: what it was asked to do, and the services that every recipe needs."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeAlias

import torch
from accelerate.utils import gather_object
from datasets import Dataset, IterableDataset
from transformers import TrainingArguments, set_seed
from transformers.utils import is_torch_xla_available

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.families.base import Family
from polycorpus.options import options_of
from polycorpus.processors.base import CONFIG_NAME, Checkpoint, CorpusProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.recipes.corpora import Corpora
from polycorpus.recipes.options import RunOptions
from polycorpus.recipes.running.adapter_folder import find_adapter, from_any_folder
from polycorpus.recipes.running.adapter_settings import Targets, choose_settings, refuse_other_settings
from polycorpus.recipes.running.attention import set_attention
from polycorpus.recipes.running.files_fingerprint import files_fingerprint
from polycorpus.recipes.running.lora import add_adapter, continue_adapter, import_peft, merge_adapter
from polycorpus.recipes.running.merging import ADAPTER_FOLDER
from polycorpus.recipes.running.option_checks import check_lora, check_options, refuse_several_gpus
from polycorpus.recipes.running.outputs import Outputs
from polycorpus.recipes.running.precision import MIXED_PRECISION, loading_dtype
from polycorpus.recipes.running.stored_rows import load_stored
from polycorpus.registry import builder_class
from polycorpus.training.data_fingerprint import data_fingerprint
from polycorpus.training.quantization import from_pretrained
from polycorpus.training.shuffling import buffer_size

Rows: TypeAlias = Dataset | IterableDataset
Splits = Mapping[str, Rows]


def training_defaults() -> dict[str, Any]:
    """Return the `TrainingArguments` in which a recipe differs from transformers."""
    # With no accelerator, transformers needs use_cpu to allow bf16 and to join the processes of a torchrun launch.
    return {"remove_unused_columns": False, "use_cpu": not _has_accelerator()}


def _has_accelerator() -> bool:
    return torch.accelerator.is_available() or is_torch_xla_available()


class Run:
    """Checks a run's options and seeds it. A `Recipe` then loads its model and its rows through it.

    Args:
        family: That of the model.
        corpora: What to train on.
        arguments: For `Trainer`.
        options: Those that every recipe takes.
        recipe_options: The family's own: an instance of its `RecipeSpec.options`.
        settings: The flags as they were given, for run.yaml.
        will_train: False for a run that is only set up, which writes nothing.
    """

    def __init__(
        self,
        family: Family,
        corpora: Corpora,
        arguments: TrainingArguments,
        options: RunOptions,
        recipe_options: Any,
        settings: dict[str, Any],
        *,
        will_train: bool = True,
    ) -> None:
        self.family, self.corpora, self.kind = family, corpora, corpora.kind
        self.arguments, self.options, self.recipe_options = arguments, options, recipe_options
        self.settings = settings
        self._caches_features = getattr(recipe_options, "cache_features", False)
        check_options(arguments, options, caches_features=self._caches_features)
        if will_train:
            refuse_several_gpus(arguments)
        if options.pack is not None:
            recipe_options.padding_free = True

        self.adapter = find_adapter(options.model)  # the one that --model holds
        self.lora = choose_settings(options, self.adapter)
        self.lora_rank = self.lora.rank  # 0 if all the weights train
        if self.adapter or self.lora_rank:
            import_peft()  # now, and not after the build
        if self.lora_rank:
            in_4bit = self.lora.load_in_4bit
            check_lora(family, arguments, options, load_in_4bit=in_4bit, caches_features=self._caches_features)
        self.dtype = loading_dtype(options, arguments, self.lora_rank)  # of the model as it is loaded
        model = from_any_folder(options.model)
        self.outputs = Outputs(arguments, self.kind, settings, model, self.adapter.base if self.adapter else model)
        if will_train:
            self.outputs.refuse_overwriting(overwrite=options.overwrite_output_dir)
            if arguments.resume_from_checkpoint:
                refuse_other_settings(arguments.resume_from_checkpoint, options, self.lora)
        set_seed(arguments.seed)

    @property
    def output_dir(self) -> Path:
        return Path(str(self.arguments.output_dir))

    @property
    def save_dir(self) -> Path:
        """Where the trained weights go. With `--merge-lora`, the top of the output folder is for the merged model."""
        return self.output_dir / ADAPTER_FOLDER if self.options.merge_lora else self.output_dir

    @property
    def merged_dtype(self) -> torch.dtype:
        """The type of the model of `--merge-lora`. 16 bits round away part of an adapter, so they must be asked for."""
        return getattr(torch, str(self.options.dtype)) if self.options.dtype in MIXED_PRECISION else torch.float32

    @property
    def base_model(self) -> str:
        """`--model`, or its base if it is an adapter."""
        return self.outputs.base

    @property
    def processor_source(self) -> str:
        """`--model`, or its base if it is an adapter that was saved without a processor."""
        if self.adapter and Checkpoint(self.options.model).file(CONFIG_NAME) is None:
            return self.adapter.base
        return self.options.model

    def describe(self, task: str) -> str:
        """Return a line that says what the run has chosen."""
        lora, arguments = self.lora, self.arguments
        trained = "the weights themselves"
        if lora.rank:
            trained = f"LoRA of rank {lora.rank} and alpha {lora.alpha:g}"
        if lora.load_in_4bit:
            trained += " on a 4-bit base"
        precision = "float32"
        if arguments.bf16 or arguments.fp16:
            precision = f"{'bfloat16' if arguments.bf16 else 'float16'} mixed precision"
        return f"Family: {self.family.name}. Task: {task}. Training {trained}, in {precision}."

    def pretrained(self, loader: Any, **arguments: Any) -> Any:
        """Call `loader.from_pretrained` for `--model`, or for its base if it is an adapter, which `with_lora` adds.

        A model comes in float32, unless LoRA and 16 or 4 bits were asked for.
        """
        is_class = isinstance(loader, type)
        is_model = is_class and (issubclass(loader, torch.nn.Module) or hasattr(loader, "from_config"))
        if is_model:
            arguments.setdefault("dtype", self.dtype)
            if arguments.setdefault("load_in_4bit", self.lora.load_in_4bit):
                arguments["device_map"] = {"": self.arguments.device}  # it is quantised as it gets there
        is_processor = is_class and issubclass(loader, CorpusProcessor)
        name = self.processor_source if is_processor else self.base_model
        # A rank runs these by itself during the build: a processor's codec, and a model whose outputs are cached.
        runs_in_build = not is_model or self._caches_features
        try:
            with whole_weights() if runs_in_build else nullcontext():
                return from_pretrained(loader, name, **arguments)
        except OSError as error:
            whose = f", whose base is {name}" if self.adapter and name == self.adapter.base else ""
            raise CorpusError(f"Cannot load --model {self.options.model}{whose}: {error}") from error

    def with_lora(self, model: Any, target_modules: Targets = "all-linear", **settings: Any) -> Any:
        """Add a new adapter, or the one that `--model` holds.

        `--lora-target-modules` wins over `target_modules`. `settings` are for `LoraConfig`.
        """
        if self.adapter and self.lora_rank:
            return continue_adapter(model, self.adapter, self.lora, **settings)
        if self.adapter:
            return merge_adapter(model, self.adapter, **settings)
        if self.lora_rank:
            return add_adapter(model, self.lora, target_modules, **settings)
        return model

    def load(self, processor: CorpusProcessor | None, **builder_options: Any) -> Splits:
        """Return the splits of the corpus, or of the mix. The user's options win over `builder_options`."""
        corpora, seed, streaming = self.corpora, self.arguments.seed, self.options.streaming

        def load_one(path: str) -> Splits:
            if processor is not None:
                stored = load_stored(corpora, path, processor, builder_options, streaming=streaming)
                if stored is not None:
                    return stored
            # One rank builds and the others wait on the cache's file lock, which unlike a barrier has no time limit.
            return corpora.build(path, processor=processor, seed=seed, streaming=streaming, **builder_options)

        data = corpora.load_each(load_one, processor, seed)
        where = ", ".join(corpora.paths)
        if "train" not in data:
            raise CorpusError(f"{where} has no train split, only {', '.join(data)}.")
        if not streaming and any(other != data.num_rows for other in gather_object([data.num_rows])):
            raise CorpusError(
                f"The ranks read different rows from {where}, and would wait for each other. "
                "Give every machine the same files, or one --cache-dir that they share."
            )
        return data

    def load_on_device(self, processor: CorpusProcessor, **builder_options: Any) -> Splits:
        """Call `load` with the processor's models on the GPU. For a stream they stay there, unless workers run them."""
        models = [each for each in processor.models() if isinstance(each, torch.nn.Module)]
        workers_encode = self.options.streaming and self.arguments.dataloader_num_workers
        for model in models:
            model.to("cpu" if workers_encode else self.arguments.device)
        data = self.load(processor, **builder_options)
        if not self.options.streaming:
            for model in models:
                model.cpu()
        return data

    def prepare_model(self, model: torch.nn.Module) -> None:
        """Put the weights that train in float32, and set the attention.

        Small updates vanish in 16-bit weights, however the model was made. --bf16 still computes in 16 bits.
        """
        if self.dtype == torch.float32:
            torch.nn.Module.float(model)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()
        if self.options.attn_implementation:
            set_attention(model, self.options.attn_implementation)

    def check_data(self, splits: Splits) -> None:
        """Stop a resumed run whose data has changed, and warn a repeated one."""
        found = self._fingerprint(splits) if self.arguments.should_save else ""
        found = next(filter(None, gather_object([found])))
        compared = []
        if self.options.streaming:
            declared = options_of(builder_class(self.kind).OPTIONS)
            compared = [field.name for field, _ in declared if not field.metadata["is_path"]]
        self.outputs.refuse_other_data(found, compared)

        expected = self.options.data_fingerprint
        is_comparable = expected and expected.startswith("stream") == found.startswith("stream")
        if is_comparable and expected != found and self.arguments.should_save:
            changed = f"The data differs from that of the saved run: its fingerprint is {found}, not {expected}"
            warnings.warn(f"{changed}. The files, the builder's flags or the processor have changed.", CorpusWarning, 2)

    def shuffled(self, stream: IterableDataset) -> IterableDataset:
        """Return a stream that is shuffled among `--shuffle-buffer` rows."""
        size = self.options.shuffle_buffer
        if size is None:
            first_row = next(iter(stream.take(1)), None)
            size = buffer_size(first_row, is_dna=self.kind == "dna")
        return stream.shuffle(seed=self.arguments.seed, buffer_size=size)

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Note the files that are saved within it as the run's own, which a run that replaces this one deletes."""
        with self.outputs.folder.recording() if self.arguments.should_save else nullcontext():
            yield

    def record_results(self) -> None:
        """Note the metrics, samples and logs that have been written so far as the run's own."""
        if self.arguments.should_save:
            self.outputs.folder.record_results()

    def _fingerprint(self, splits: Splits) -> str:
        with same_random_numbers():
            fingerprint = data_fingerprint(splits)
        if not self.options.streaming:
            return fingerprint
        # A stream's covers only its first rows.
        files = files_fingerprint(self.corpora.paths, (self.output_dir, self.corpora.loading.cache_dir))
        return f"{fingerprint}-{files}"
