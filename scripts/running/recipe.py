"""What every training recipe does: flags, loading the corpus, LoRA, `Trainer`, saving."""

import argparse
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object
from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed
from transformers.utils import is_torch_xla_available

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError, CorpusWarning, OptionError
from polycorpus.evaluation import split_role
from polycorpus.families.base import Recipe
from polycorpus.options import options_of
from polycorpus.packing import pack
from polycorpus.processors.base import CONFIG_NAME, Checkpoint, CorpusProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.registry import builder_class
from polycorpus.reports import Report, report
from polycorpus.scripts.flags import HelpFormatter, declare_path, is_path_option, load_corpus
from polycorpus.scripts.running.adapter_folder import Adapter, find_adapter, from_any_folder
from polycorpus.scripts.running.attention import set_attention
from polycorpus.scripts.running.files_fingerprint import files_fingerprint
from polycorpus.scripts.running.first_check import SetUp, check_first
from polycorpus.scripts.running.flag_checks import check_flags, choose_lora_rank
from polycorpus.scripts.running.lora import add_adapter, continue_adapter, merge_adapter
from polycorpus.scripts.running.mixes import corpus_losses, load_paths
from polycorpus.scripts.running.outputs import Outputs
from polycorpus.scripts.running.overlap import overlap_batches
from polycorpus.scripts.running.recipe_flags import recipe_parser
from polycorpus.scripts.running.saved_run import settings_of
from polycorpus.scripts.running.stored_rows import load_stored
from polycorpus.training.callbacks.exact_resume import ExactResume
from polycorpus.training.data_fingerprint import data_fingerprint

_TRAINING_PATHS = ("output_dir", "resume_from_checkpoint", "deepspeed", "fsdp_config", "accelerator_config")
_SHUFFLED_BYTES = 2**30


class Result(NamedTuple):
    """What a recipe's `main` returns."""

    report: Report | None  # None for a stream, and for pushed rows
    losses: list[float]  # as logged
    output_dir: Path
    metrics: dict[str, float]  # all that were logged after the last step


def _has_accelerator() -> bool:
    return torch.accelerator.is_available() or is_torch_xla_available()


def training_parser(recipe: Recipe) -> HfArgumentParser:
    parser = recipe_parser(recipe, partial(HfArgumentParser, TrainingArguments, formatter_class=HelpFormatter))
    # With no accelerator, transformers needs use_cpu to allow bf16 and to join the processes of a torchrun launch.
    parser.set_defaults(remove_unused_columns=False, pack=None, use_cpu=not _has_accelerator())
    for action in parser._actions:
        if action.dest in _TRAINING_PATHS:
            declare_path(action)
    return parser


@dataclass
class Run:
    kind: str
    arguments: TrainingArguments
    flags: argparse.Namespace
    settings: dict[str, Any]  # the flags as they were given, for run.yaml
    adapter: Adapter | None  # the one that --model holds
    outputs: Outputs

    @classmethod
    def start(cls, recipe: Recipe, argv: Sequence[str] | None) -> "Run":
        parser, argv = training_parser(recipe), sys.argv[1:] if argv is None else argv
        try:
            arguments, flags, unknown = parser.parse_args_into_dataclasses(
                argv, return_remaining_strings=True, look_for_args_file=False
            )
        except ValueError as error:
            raise OptionError(str(error)) from error
        if unknown:
            parser.error(f"unrecognized arguments: {' '.join(unknown)}")
        check_flags(recipe, arguments, flags)
        adapter = find_adapter(flags.model)
        flags.lora_rank = choose_lora_rank(flags.lora_rank, adapter)
        if flags.pack is not None:
            flags.padding_free = True
        settings, model = settings_of(recipe.kind, parser, argv, flags), from_any_folder(flags.model or "")
        outputs = Outputs(arguments, recipe.kind, settings, model, adapter.base if adapter else model)
        if not flags.set_up_only:
            outputs.refuse_overwriting(overwrite=flags.overwrite_output_dir)
        set_seed(arguments.seed)
        return cls(recipe.kind, arguments, flags, settings, adapter, outputs)

    @property
    def output_dir(self) -> Path:
        return Path(str(self.arguments.output_dir))

    def options(self, options: type, **given: Any) -> dict[str, Any]:
        """The values of the flags for a collator's options."""
        return {field.name: getattr(self.flags, field.name) for field, _ in options_of(options)} | given

    @property
    def _keeps_frozen_narrow(self) -> bool:
        return bool(self.flags.lora_rank and (self.arguments.bf16 or self.arguments.fp16))

    def pretrained(self, loader: Any, **arguments: Any) -> Any:
        """Call `loader.from_pretrained` for `--model`, or for its base if it is an adapter, which `with_lora` adds.

        A model comes in float32, unless LoRA and 16 bits were asked for.
        """
        is_class = isinstance(loader, type)
        is_model = is_class and (issubclass(loader, torch.nn.Module) or hasattr(loader, "from_config"))
        if is_model:
            arguments.setdefault("dtype", "auto" if self._keeps_frozen_narrow else torch.float32)
        name = self.processor_source if is_class and issubclass(loader, CorpusProcessor) else self.outputs.base
        try:
            # A rank runs these by itself during the build: a processor's codec, and a model whose outputs are cached.
            is_encoder = not is_model or getattr(self.flags, "cache_features", False)
            with whole_weights() if is_encoder else nullcontext():
                return loader.from_pretrained(name, **arguments)
        except OSError as error:
            whose = f", whose base is {name}" if self.adapter and name == self.adapter.base else ""
            raise CorpusError(f"Cannot load --model {self.flags.model}{whose}: {error}") from error

    @property
    def processor_source(self) -> str:
        """`--model`, or its base if it is an adapter that was saved without a processor."""
        if self.adapter and Checkpoint(self.flags.model).file(CONFIG_NAME) is None:
            return self.adapter.base
        return self.flags.model

    def load(self, processor: Any, **options: Any) -> Any:
        given = {"processor": processor, "seed": self.arguments.seed, "streaming": self.flags.streaming}

        def load_one(flags: argparse.Namespace) -> Any:
            stored = None if processor is None else load_stored(flags, processor, **options)
            # One rank builds and the others wait on the cache's file lock, which unlike a barrier has no time limit.
            return load_corpus(self.kind, flags, **given, **options) if stored is None else stored

        data = load_paths(self.flags, load_one, processor, self.arguments.seed)
        if "train" not in data:
            raise CorpusError(f"{self.flags.path} has no train split, only {', '.join(data)}.")
        if not self.flags.streaming and any(other != data.num_rows for other in gather_object([data.num_rows])):
            raise CorpusError(
                f"The ranks read different rows from {self.flags.path}, and would wait for each other. "
                "Give every machine the same files, or one --cache-dir that they share."
            )
        return data

    def load_on_device(self, processor: Any, **options: Any) -> Any:
        """`load`, for which the processor's models visit the GPU. For a stream they stay, unless workers run them."""
        models = [each for each in processor.models() if isinstance(each, torch.nn.Module)]
        for model in models:
            model.to("cpu" if self.flags.streaming and self.arguments.dataloader_num_workers else self.arguments.device)
        data = self.load(processor, **options)
        for model in [] if self.flags.streaming else models:
            model.cpu()
        return data

    def with_lora(self, model: Any, target_modules: Any = "all-linear", **settings: Any) -> Any:
        """Add a new adapter, or the one that `--model` holds. `settings` are for `LoraConfig`."""
        rank = self.flags.lora_rank
        if self.adapter:
            return (continue_adapter if rank else merge_adapter)(model, self.adapter, **settings)
        return add_adapter(model, rank, target_modules=target_modules, **settings) if rank else model

    def train(self, model: Any, data: Any, collator: Any, **trainer_arguments: Any) -> Any:
        """Train with the stock `Trainer`, and evaluate on each validation split. A test split is left alone."""
        held_out = {str(name): rows for name, rows in data.items() if split_role(str(name)) == "validation"}
        if not held_out and self.arguments.eval_strategy != "no":
            raise OptionError("--eval-strategy needs a validation split: give --validation-fraction.")
        self._widen(model)
        if self.flags.attn_implementation:
            set_attention(model, self.flags.attn_implementation)
        self._check_data(data)
        if self.flags.set_up_only:
            model = model if getattr(model, "is_quantized", False) else model.to(self.arguments.device)
            raise SetUp(model, collator, data["train"] if self.flags.streaming else data, self.arguments)
        rows = self._shuffled(data["train"]) if self.flags.streaming else data["train"]
        splits = {
            "train_dataset": pack(rows, self.flags.pack) if self.flags.pack else rows,
            "eval_dataset": held_out if len(held_out) > 1 else next(iter(held_out.values()), None),
        }
        overlap_batches(self.arguments, self.settings, collator.processor if self.flags.streaming else None)
        trainer = Trainer(model, self.arguments, data_collator=collator, **{**splits, **trainer_arguments})
        if not self.flags.no_check:
            check_first(trainer, collator, data, is_stream=self.flags.streaming)
        trainer.add_callback(ExactResume(collator))
        self.outputs.train(trainer)
        if trainer.eval_dataset is not None:
            metrics = trainer.evaluate() | corpus_losses(trainer, self.flags)
            trainer.log_metrics("eval", metrics)
            trainer.save_metrics("eval", metrics)
        self._record_results()
        return trainer

    def _check_data(self, data: Any) -> None:
        """Stop a resumed run whose data has changed, and warn a repeated one."""
        found, expected = "", self.flags.data_fingerprint
        if self.arguments.should_save:
            with same_random_numbers():
                found = data_fingerprint(data)
            if self.flags.streaming:  # of which that covers only the first rows
                found += f"-{files_fingerprint(self.flags.paths, (self.output_dir, self.flags.cache_dir))}"
        found = next(filter(None, gather_object([found])))
        options = options_of(builder_class(self.kind).OPTIONS) if self.flags.streaming else []
        self.outputs.refuse_other_data(found, [field.name for field, _ in options if not is_path_option(field)])
        is_comparable = expected and expected.startswith("stream") == found.startswith("stream")
        if is_comparable and expected != found and self.arguments.should_save:
            changed = f"The data differs from that of the saved run: its fingerprint is {found}, not {expected}"
            warnings.warn(f"{changed}. The files, the builder's flags or the processor have changed.", CorpusWarning, 2)

    def _shuffled(self, stream: Any) -> Any:
        if (size := self.flags.shuffle_buffer) is None:
            size = 10_000 if self.kind == "dna" else 1000  # others cost far more to encode before the first step
            size = min(size, _SHUFFLED_BYTES // len(pickle.dumps(next(iter(stream.take(1)), None))) + 1)
        return stream.shuffle(seed=self.arguments.seed, buffer_size=size)

    def _widen(self, model: torch.nn.Module) -> None:
        """Small updates vanish in 16-bit weights, however the model was made. --bf16 still computes in 16 bits."""
        if not self._keeps_frozen_narrow:
            torch.nn.Module.float(model)
        for weight in model.parameters():
            if weight.requires_grad:
                weight.data = weight.data.float()

    def save(self, trainer: Trainer, processor: CorpusProcessor | None) -> None:
        """Save the model (with LoRA, its adapter) and the processor, side by side. Every rank must call this."""
        with self.saving():
            trainer.processing_class = processor
            trainer.save_model()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """Note the files that are saved within it as the run's own, which a run that replaces this one deletes."""
        with self.outputs.folder.recording() if self.arguments.should_save else nullcontext():
            yield

    def _record_results(self) -> None:
        if self.arguments.should_save:
            self.outputs.folder.record_results()

    def result(self, trainer: Trainer, data: Any) -> Result:
        self._record_results()
        losses: list[float] = []
        metrics: dict[str, float] = {}
        built = None
        for entry in trainer.state.log_history:
            losses += [entry["loss"]] if "loss" in entry else []
            metrics = {} if "train_runtime" in entry else metrics | entry  # which training logs as it ends
        with suppress(CorpusError):
            built = report(data)
        metrics = {name: value for name, value in metrics.items() if name not in ("epoch", "step")}
        return Result(built, losses, self.output_dir, metrics)
