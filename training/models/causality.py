"""Telling a causal language model of DNA from a masked one."""

import numpy as np
import torch
from transformers import MODEL_FOR_MASKED_LM_MAPPING

from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.checks.trial.models import stock_model
from polycorpus.errors import OptionError
from polycorpus.processors.dna.processor import DNAProcessor

_TRIED_TOKENS = 64


def is_causal(model: torch.nn.Module, processor: DNAProcessor) -> bool:
    """Return whether the model predicts each token from those before it.

    A class may be named for masked training, but no name proves that a model is causal: BERT loads under either head,
    and diffusion models reuse causal classes. So any other model is tried.
    """
    inner = stock_model(model)
    config = getattr(inner, "config", None)
    if any(base.__name__.endswith("ForMaskedLM") for base in type(inner).__mro__):
        return False
    if type(config) in MODEL_FOR_MASKED_LM_MAPPING and getattr(config, "is_decoder", None) is False:
        return False
    length = min(_TRIED_TOKENS, getattr(config, "max_position_embeddings", None) or _TRIED_TOKENS)
    if length <= 1:  # a placeholder, such as XLNet's -1
        length = _TRIED_TOKENS
    return not _sees_ahead(model, processor._encoder.base_ids, length)


def _sees_ahead(model: torch.nn.Module, bases: np.ndarray, length: int) -> bool:
    """Return whether the second half of a sequence changes the logits of the first."""
    half = length // 2
    first_half = np.random.default_rng(0).choice(bases, length)[:half].tolist()
    with ModelTrial(model) as trial:

        def logits_before(filler: int) -> torch.Tensor:
            ids = torch.tensor([first_half + [int(filler)] * (length - half)])
            outputs = trial.run(accepted_inputs(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}))
            if getattr(getattr(outputs, "logits", None), "ndim", 0) != 3:
                raise OptionError(
                    f"{type(model).__name__} gives no `logits` for each token, so it is not a language model. "
                    "Load it with AutoModelForMaskedLM or AutoModelForCausalLM."
                )
            return outputs.logits[0, :half, torch.from_numpy(bases).long()]

        # A convolution by FFT spreads its rounding to earlier positions.
        expected = logits_before(bases[0])
        found = logits_before(bases[-1])
        return bool(trial.difference(found, expected, lambda: logits_before(bases[0]), worst=True))
