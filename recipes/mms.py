"""MMS, whose checkpoint holds an adapter and a head for each language."""

from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoModelForCTC, AutoTokenizer, PreTrainedModel

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import OptionError
from polycorpus.processors.speech.asr.processor import ASRProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.recipes.run import Run


def load_ctc_model(run: Run, processor: ASRProcessor) -> PreTrainedModel:
    """Load a CTC model, with the adapter and the head of the processor's language if it has one for each."""
    language = getattr(processor.tokenizer, "target_lang", None)
    if language is None or language == run.pretrained(AutoTokenizer).target_lang:
        return run.pretrained(AutoModelForCTC)

    def load(**arguments: bool) -> PreTrainedModel:
        model = run.pretrained(AutoModelForCTC, **arguments)
        load_language(model, processor, run.options.model)
        return model

    def save_base(folder: Path) -> None:
        with same_random_numbers(), whole_weights():
            load(load_in_4bit=False).save_pretrained(folder)
        processor.save_pretrained(folder)
        save_language_adapter(folder, processor)

    model = load()
    if run.lora_rank:  # a LoRA's base is loaded as it is stored, in its default language
        run.outputs.save_base = save_base
        model.name_or_path = ""  # the adapter's base is that copy, and not --model
    return model


def load_language(model: PreTrainedModel, processor: ASRProcessor, name: str) -> None:
    """Give the model of the checkpoint `name` the adapter and the head of the processor's language."""
    language = processor.tokenizer.target_lang
    if getattr(model.config, "adapter_attn_dim", None) is None:
        raise OptionError(f"{name} has a vocabulary for {language!r}, but no adapter or head for it.")
    try:
        model.load_adapter(language)
    except OSError as error:
        raise OptionError(
            f"{name} has no adapter.{language}.safetensors. To train {language!r}, start from a "
            "checkpoint that has it, such as the one that this model was fine-tuned from."
        ) from error
    model.config.pad_token_id = processor.tokenizer.pad_token_id  # CTC's blank, which each vocabulary numbers


def save_language_adapter(folder: Path, processor: ASRProcessor) -> None:
    """Copy a saved model's adapter and head to the file that `from_pretrained(..., target_lang=...)` reads."""
    language = getattr(processor.tokenizer, "target_lang", None)
    if not language:
        return
    weights: dict[str, torch.Tensor] = {}
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            names = (name for name in file.offset_keys() if ".adapter_layer." in name or name.startswith("lm_head."))
            weights |= {name: file.get_tensor(name) for name in names}
    if weights:
        save_file(weights, folder / f"adapter.{language}.safetensors", metadata={"format": "pt"})
