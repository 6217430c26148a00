"""Making every folder that `Trainer` saves complete, and free of secrets."""

import copy
import json
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import gather_object
from transformers.trainer_utils import get_last_checkpoint
from transformers.utils import ADAPTER_CONFIG_NAME, CONFIG_NAME

from polycorpus.checks.trial.models import stock_model
from polycorpus.collators.wrappers import collators_in
from polycorpus.errors import CorpusError, CorpusWarning
from polycorpus.processors.base import CorpusProcessor
from polycorpus.training.adapter_base import Sample, checked_base, first_difference
from polycorpus.training.class_names import name_classes
from polycorpus.training.ownership import TrainerMixin, outer_modules
from polycorpus.training.quantization import was_loaded_in_4bit
from polycorpus.training.ranks.sharded import saving_whole_model

# Not config.json: with that beside an adapter, transformers looks for the base model's weights there too.
MODEL_SETTINGS_NAME = "polycorpus_model.json"
_CHANGED_BY_A_RUN = ("id2label", "label2id", "problem_type", "pad_token_id", "bos_token_id", "eos_token_id")


class SavingMixin(TrainerMixin):
    """Saves the processor, the generation settings and the class names with every model and checkpoint."""

    args: "transformers.TrainingArguments"
    _base_sample: Sample | None = None  # of the weights that the adapter is trained on

    def train(self, resume_from_checkpoint: str | bool | None = None, *more: Any, **named: Any) -> Any:
        if self._is_ours():
            refuse_mixed_folder(self.model, Path(str(self.args.output_dir)))
            if (processor := self._our_processor()) is not None:
                processor.note_training_rows(self.train_dataset)
            self._configure_model()
            if is_adapter(self.model):
                self._check_base(resume_from_checkpoint)
        return super().train(resume_from_checkpoint, *more, **named)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        if not self._is_ours():
            super().save_model(output_dir, _internal_call)
            return
        folder = Path(str(self.args.output_dir if output_dir is None else output_dir))
        refuse_mixed_folder(self.model, folder)
        self._configure_model()
        arguments = self.args
        self.args = _without_tokens(arguments)  # they are pickled beside the model
        try:
            # A checkpoint stays sharded, for the run to resume from.
            with nullcontext() if _internal_call else saving_whole_model(self):
                super().save_model(str(folder), _internal_call=True)  # which pushes nothing yet
        finally:
            self.args = arguments
        if self.args.should_save:
            folder.mkdir(parents=True, exist_ok=True)
            self._save_processor(folder)
            if is_adapter(self.model):
                _save_beside_adapter(stock_model(self.model), self._base_sample or {}, folder)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub(commit_message="Model save", revision=self.args.hub_revision)

    def _check_base(self, checkpoint: str | bool | None) -> None:
        """Stop if the frozen weights are not the stored base's, or not those that `checkpoint` was trained on."""
        model = stock_model(self.model)
        problem = None
        if self.args.should_save and isinstance(model, transformers.PreTrainedModel):
            try:
                self._base_sample = self._base_sample or checked_base(model)
                folder = get_last_checkpoint(self.args.output_dir) if checkpoint is True else checkpoint
                if folder:
                    _refuse_other_base(Path(str(folder)), self._base_sample)
            except CorpusError as error:
                problem = str(error)
        if problems := [each for each in gather_object([problem]) if each]:  # so that all ranks stop
            raise CorpusError(problems[0])

    def _our_processor(self) -> CorpusProcessor | None:
        held = [self.processing_class, *(collator.processor for collator in collators_in(self.data_collator))]
        return next((each for each in held if isinstance(each, CorpusProcessor)), None)

    def _configure_model(self) -> None:
        """Give the model the processor's generation settings, and the rows' class names."""
        model = stock_model(self.model)
        processor = self._our_processor()
        if not isinstance(model, transformers.PreTrainedModel):
            return
        if processor is not None and model.can_generate():
            processor.configure_generation(model.generation_config)
        name_classes(model.config, self.train_dataset)

    def _save_processor(self, folder: Path) -> None:
        processor = self._our_processor()
        if processor is None or processor is self.processing_class:  # which `Trainer` has saved
            return
        try:
            processor.save_pretrained(folder)
        except CorpusError as error:  # the checkpoint is worth more than the processor
            warnings.warn(f"The model is saved without its processor: {error}", CorpusWarning, stacklevel=2)


def is_adapter(model: torch.nn.Module) -> bool:
    """Return whether saving `model` writes an adapter in place of its weights."""
    if getattr(stock_model(model), "_hf_peft_config_loaded", False):
        return True
    return any(base.__name__ == "PeftModel" for each in outer_modules(model) for base in type(each).__mro__)


def refuse_mixed_folder(model: torch.nn.Module, folder: Path) -> None:
    """Refuse to put an adapter beside a whole model: `from_pretrained` would load the one on top of the other."""
    other, held = (CONFIG_NAME, "a whole model") if is_adapter(model) else (ADAPTER_CONFIG_NAME, "an adapter")
    if (folder / other).exists():
        raise CorpusError(
            f"{folder} holds {held} from another run ({other}), which would be loaded together with this model. "
            "Choose another folder, or remove that run."
        )


def _refuse_other_base(checkpoint: Path, sample: Sample) -> None:
    path = checkpoint / MODEL_SETTINGS_NAME
    expected = json.loads(path.read_bytes()).get("base_sample", {}) if path.is_file() else {}
    if name := first_difference(expected, sample):
        raise CorpusError(
            f"Cannot resume: the adapter in {checkpoint} was trained on another base model (their {name} differs). "
            "Start from the model that the run started from."
        )


def _without_tokens(arguments: "transformers.TrainingArguments") -> "transformers.TrainingArguments":
    public = copy.copy(arguments)
    public.hub_token = None
    return public


def _save_beside_adapter(model: torch.nn.Module, base_sample: Sample, folder: Path) -> None:
    """Write what PEFT leaves out, and `load_model` reads."""
    if not isinstance(model, transformers.PreTrainedModel):
        return
    if model.can_generate():
        model.generation_config.save_pretrained(folder)
    config = model.config.to_dict()
    settings = {
        "format_version": 1,
        "architecture": _architecture(model),
        "vocab_size": getattr(model.config.get_text_config(), "vocab_size", None),
        "config": {name: config[name] for name in _CHANGED_BY_A_RUN if config.get(name) is not None},
        "base_sample": base_sample,
    }
    if was_loaded_in_4bit(model):
        settings["load_in_4bit"] = True
    (folder / MODEL_SETTINGS_NAME).write_text(json.dumps(settings, indent=2, ensure_ascii=False), encoding="utf-8")


def _architecture(model: torch.nn.Module) -> str:
    """Return the name of the model's class, or of the stock class that one of ours or of FSDP's extends."""
    classes = getattr(model, "_stock_class", type(model)).__mro__
    return next(each.__name__ for each in classes if not each.__module__.startswith(("polycorpus.", "torch.")))
