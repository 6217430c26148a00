"""Telling a causal language model of DNA from a masked one."""

import numpy as np
import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from polycorpus.collators.model_inputs import accepted_inputs
from polycorpus.collators.packing.meta_model import stock_model
from polycorpus.errors import OptionError
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.processors.frozen import inferring

_TRIED_TOKENS = 64
_ROUNDING = 1e-4  # as a share of the largest logit; a convolution by FFT spreads it to earlier places
_ROUNDING_IN_16_BITS = 3e-2


def is_causal(model: torch.nn.Module, processor: DNAProcessor) -> bool:
    """Return whether the model predicts each token from those before it.

    A class may be named for masked training, but no name proves that a model is causal: BERT loads under either head,
    and diffusion models reuse causal classes. So any other model is tried.
    """
    inner = stock_model(model)
    config = getattr(inner, "config", None)
    if any(each.__name__.endswith("ForMaskedLM") for each in type(inner).__mro__):
        return False
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and getattr(config, "is_decoder", None) is False:
        return False
    length = min(_TRIED_TOKENS, getattr(config, "max_position_embeddings", None) or _TRIED_TOKENS)
    return not _sees_ahead(model, processor._encoder.base_ids, length if length > 1 else _TRIED_TOKENS)


def _sees_ahead(model: torch.nn.Module, bases: np.ndarray, length: int) -> bool:
    """Return whether the second half of a sequence changes the logits of the first."""
    weight, half = next(model.parameters()), length // 2
    drawn = np.random.default_rng(0).choice(bases, length)
    logits = []
    for filler in (bases[0], bases[-1]):
        ids = torch.tensor([[*drawn[:half].tolist(), *[int(filler)] * (length - half)]], device=weight.device)
        with inferring(model):
            outputs = model(**accepted_inputs(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}))
        if getattr(getattr(outputs, "logits", None), "ndim", 0) != 3:
            raise OptionError(
                f"{type(model).__name__} gives no `logits` for each token, so it is not a language model. "
                "Load it with AutoModelForMaskedLM or AutoModelForCausalLM."
            )
        logits.append(outputs.logits[0, :half, torch.from_numpy(bases).long()].float())
    is_16_bit = torch.is_autocast_enabled(weight.device.type) or weight.dtype.itemsize < 4
    rounding = _ROUNDING_IN_16_BITS if is_16_bit else _ROUNDING
    return bool((logits[0] - logits[1]).abs().max() > rounding * logits[0].abs().max())
