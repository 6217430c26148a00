"""What a command's flags ask for: a saved model, its processor, and the rows to run it on."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import torch
from accelerate import PartialState
from datasets import Dataset, IterableDataset

from polycorpus.errors import CorpusError, OptionError
from polycorpus.families.base import Family, resolve
from polycorpus.options import options_of
from polycorpus.processors.base import CONFIG_NAME, Checkpoint
from polycorpus.protocol import Row
from polycorpus.recipes.corpora import Corpora, corpus_names
from polycorpus.recipes.prediction.api import make_predictor
from polycorpus.recipes.prediction.base import Predictor
from polycorpus.recipes.prediction.options import JobOptions
from polycorpus.recipes.prediction.prompt_files import read_prompts
from polycorpus.recipes.running.adapter_folder import find_adapter
from polycorpus.recipes.running.stored_rows import load_stored
from polycorpus.registry import builder_class
from polycorpus.training.quantization import is_quantized, was_loaded_in_4bit

Rows: TypeAlias = Dataset | IterableDataset | list[Row]


@dataclass
class Job:
    """Loads what `polycorpus predict` and `polycorpus evaluate` work on.

    Args:
        family: That of the model.
        corpora: The rows. It has no paths where prompts take their place.
        options: Those of every such command.
        settings: The predictor's options that were given.
        processor_settings: The processor's options that were given.
    """

    family: Family
    corpora: Corpora
    options: JobOptions
    settings: dict[str, Any] = field(default_factory=dict)
    processor_settings: dict[str, Any] = field(default_factory=dict)

    def load_predictor(self) -> Predictor:
        """Return the predictor of `--model`."""
        return make_predictor(*self.load_model(), family=self.family, **self.settings)

    def load_model(self) -> tuple[Any, Any]:
        """Return the model, on its device, and its processor. Under torchrun, this joins the ranks."""
        options = self.options
        device = choose_device(options.device)
        spec = self.family.predictor_spec()
        loader: type[Predictor] = resolve(spec.predictor)
        hub = {"trust_remote_code": True} if options.trust_remote_code else {}
        arguments: dict[str, Any] = {"dtype": options.dtype or ("float32" if device.type == "cpu" else "auto"), **hub}
        if options.attn_implementation:
            arguments["attn_implementation"] = options.attn_implementation
        if options.load_in_4bit is not None:
            arguments["load_in_4bit"] = options.load_in_4bit
        if options.load_in_4bit:
            arguments["device_map"] = {"": device}  # it is quantised as it gets there
        try:
            given, own = self.processor_settings | hub, spec.options(**self.settings)
            processor = loader.load_processor(self.family, self._processor_source(), given, own)
            model = loader.load_model(self.family, options.model, processor, arguments)
        except OSError as error:
            raise CorpusError(f"Cannot load --model {options.model}: {error}") from error
        except (ImportError, ValueError) as error:
            if isinstance(error, CorpusError) or not options.attn_implementation:
                raise
            flags = f"--model {options.model} with --attn-implementation {options.attn_implementation}"
            raise OptionError(f"Cannot load {flags}: {error}") from error
        if not is_quantized(model) or was_loaded_in_4bit(model):  # other quantised models cannot be moved
            model.to(device)
        for part in () if processor is None else processor.models():  # such as a codec
            if isinstance(part, torch.nn.Module):
                part.to(device)
        return model, processor

    def load_splits(self, predictor: Predictor, **defaults: Any) -> dict[str, Rows]:
        """Return the rows of `--split`, or of every split. With several corpora, a key is `corpus/split`.

        They are plain rows, with or without answers, unless a path holds rows that were processed for this model.
        `defaults` are for the builder.
        """
        paths = self.corpora.paths
        splits: dict[str, Rows] = {}
        for name, path in zip(corpus_names(paths), paths, strict=True):
            prefix = f"{name}/" if len(paths) > 1 else ""
            loaded = self._load(path, predictor, defaults)
            splits |= {prefix + split: rows for split, rows in self._chosen(path, loaded).items()}
        return splits

    def _load(self, path: str, predictor: Predictor, defaults: dict[str, Any]) -> Mapping[str, Rows]:
        corpora, streaming = self.corpora, self.options.streaming
        prompts = read_prompts(path, predictor, corpora.builder_options.get("encoding"))
        if prompts is not None:
            return {"train": prompts}
        if predictor.processor is not None:
            stored = load_stored(corpora, path, predictor.processor, {}, streaming=streaming)
            if stored is not None:
                return stored
        defaults = predictor.builder_options() | defaults
        declared = {each.name for each, _ in options_of(builder_class(corpora.kind).OPTIONS)}
        if "unlabelled" in declared and "processor" not in defaults:
            defaults["unlabelled"] = True
        if defaults.get("keep_columns") is True:  # which covers those that the user names
            corpora = replace(corpora, builder_options=corpora.builder_options | {"keep_columns": True})
        return corpora.build(path, streaming=streaming, **defaults)

    def _chosen(self, path: str, splits: Mapping[str, Rows]) -> dict[str, Rows]:
        wanted = self.options.split
        if wanted is not None and wanted not in splits:
            raise OptionError(f"{path} has no split {wanted!r}, only {', '.join(splits)}.")
        return {str(name): rows for name, rows in splits.items() if wanted in (None, name)}

    def _processor_source(self) -> str:
        """Return `--model`, or its base if it is an adapter that was saved without a processor."""
        model = self.options.model
        is_path = os.path.isabs(model) or model.startswith((".", "~")) or model.endswith("/") or model.count("/") > 1
        if is_path and not Path(model).is_dir():
            raise CorpusError(f"The model {model} is no folder.")
        adapter = find_adapter(model)
        return adapter.base if adapter and Checkpoint(model).file(CONFIG_NAME) is None else model


def choose_device(asked: str | None) -> torch.device:
    """Return the device that `--device` names, or this rank's accelerator, or the CPU."""
    device = None
    if asked is not None:
        with suppress(RuntimeError):
            device = torch.device(asked)
        if device is None:
            raise OptionError(f"--device {asked} is unknown. Give one such as cpu, cuda or cuda:1.")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device is not None and device.type not in ("cpu", accelerator and accelerator.type):
        raise OptionError(f"--device {asked} is not available here.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        return PartialState(cpu=accelerator is None or asked == "cpu").device
    return device or accelerator or torch.device("cpu")
