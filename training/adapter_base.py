"""Making sure that an adapter is only ever loaded onto the weights that it was trained on.

PEFT saves the adapter and the name of its base model, and takes that name to stand for the weights in memory.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import transformers
from transformers import PreTrainedModel

from polycorpus.checks.trial.state import same_random_numbers
from polycorpus.errors import CorpusError
from polycorpus.processors.whole_weights import whole_weights

Sample = dict[str, list[float]]  # a few values of each weight, by its name

_VALUES = 8
_SAMPLED_WEIGHTS = 64  # that are saved beside an adapter
_ROUNDING = 2**-7  # the two models may be in different precisions
_UNCHANGING_INITS = (True, False, "gaussian")  # PiSSA, LoftQ and others move part of the base into the adapter


def checked_base(model: PreTrainedModel) -> Sample:
    """Raise a `CorpusError` if the frozen weights are not those of the stored base model. Return a sample of them.

    Args:
        model: The transformers model that holds the adapter's layers.
    """
    configs = list(getattr(model, "peft_config", {}).values())
    if not configs or any(getattr(each, "init_lora_weights", True) not in _UNCHANGING_INITS for each in configs):
        return {}
    base = configs[0].base_model_name_or_path
    stored = _load_base(model, base) if base and not getattr(model, "is_quantized", False) else None
    if stored is None:
        return {}
    sample, new_weights = stored
    frozen = dict(_frozen_weights(model))
    if new := sorted(new_weights & frozen.keys()):
        part = new[0].split(".")[-3:][0] if ".dense." in new[0] else new[0].split(".")[-2]
        raise CorpusError(
            f"{base} has no {new[0]}, so it was made at random, and the adapter would be saved without it. Add "
            f'"{part}" to modules_to_save in LoraConfig, or save the model and load it from there before adding LoRA.'
        )
    names = sorted(frozen.keys() & sample.keys())
    if name := first_difference({name: sample[name] for name in names}, sample_weights(frozen)):
        raise CorpusError(
            f"The adapter would be saved for {base}, but this model's {name} differs from the one stored there, as "
            "after training or merging. Save the model with save_pretrained, and load it from there before adding LoRA."
        )
    return {name: sample[name] for name in names[:: len(names) // _SAMPLED_WEIGHTS + 1]}


def sample_weights(weights: dict[str, torch.Tensor]) -> Sample:
    """Return a few values from across each weight, without reading the rest of it."""
    sample = {}
    for name, weight in weights.items():
        values = weight.detach().reshape(-1)
        sample[name] = values[:: max(len(values) // _VALUES, 1)][:_VALUES].float().tolist()
    return sample


def first_difference(expected: Sample, found: Sample) -> str | None:
    """Return the name of a weight that differs by more than rounding, among those that both samples have."""
    for name in sorted(expected.keys() & found.keys()):
        one, other = torch.tensor(expected[name]), torch.tensor(found[name])
        if one.shape != other.shape or not torch.allclose(one, other, rtol=_ROUNDING, atol=1e-6):
            return name
    return None


@contextmanager
def no_load_report() -> Iterator[None]:
    """Keep `from_pretrained` from listing the weights that a checkpoint lacks or has too many of."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def _load_base(model: PreTrainedModel, base: str) -> tuple[Sample, set[str]] | None:
    """Return a sample of the stored weights, and the names of those that it lacks. None if it cannot be loaded."""
    config = copy.deepcopy(model.config)
    config._attn_implementation = "eager"  # it is never run
    loader = getattr(model, "_stock_class", type(model))
    try:
        with same_random_numbers(), whole_weights(), no_load_report():  # the user has seen this load's report once
            stored, loading = loader.from_pretrained(
                base, config=config, dtype="auto", ignore_mismatched_sizes=True, output_loading_info=True
            )
    except OSError:  # moved, or not to be reached now: whatever loads the adapter will say so
        return None
    resized = {name for name, *_ in loading["mismatched_keys"]}  # PEFT saves resized embeddings itself
    weights = {name: weight for name, weight in stored.named_parameters() if name not in resized}
    return sample_weights(weights), set(loading["missing_keys"])


def _frozen_weights(model: PreTrainedModel) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the weights that an adapter's folder leaves out, under the names that the base model has for them."""
    for name, weight in model.named_parameters():
        is_whole = type(weight) is torch.nn.Parameter and not weight.is_meta and weight.numel() > 0
        if is_whole and not weight.requires_grad and ".original_module." not in name:
            yield name.replace(".base_layer.", ".").replace(".token_adapter.", "."), weight
