"""Digests of tokenizers and weights, and models' settings, that stay the same through use, saving and loading."""

from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedTokenizerBase

from polycorpus.digest import digest, digest_bytes, mapping_digest

# What transformers and diffusers note in a config about its saving and loading.
_IDLE_SETTINGS = (
    *("_name_or_path", "transformers_version", "architectures", "dtype"),
    *("_class_name", "_diffusers_version", "_use_default_values"),
)
# A load asks for a vocabulary's digest several times, and comparing is far quicker than sorting it again.
_digested: WeakKeyDictionary[PreTrainedTokenizerBase, tuple[dict[str, int], str]] = WeakKeyDictionary()


def vocabulary_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """Return a digest of which token has which id, which holds across library versions."""
    vocabulary = tokenizer.get_vocab()
    known, known_digest = _digested.get(tokenizer, (None, ""))
    if vocabulary != known:
        known_digest = mapping_digest(vocabulary)
        _digested[tokenizer] = (dict(vocabulary), known_digest)
    return known_digest


def tokenizer_digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """Return a digest that covers merges, normalisation and special tokens, but not the last call's padding."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend:
        # Truncation and padding come before the added tokens. Parsing would take a second for a large vocabulary.
        rules: Any = digest_bytes(backend.to_str().split(',"added_tokens":[', 1)[-1].encode())
    else:
        probe = tokenizer.encode("Ab ACGTNacgt, é 12.", add_special_tokens=True)
        rules = {"class": type(tokenizer).__name__, "vocabulary": tokenizer.get_vocab(), "probe": probe}
    return digest(rules, getattr(tokenizer, "special_tokens_map", None))


def model_settings(model: object) -> dict[str, Any]:
    """Return what the model's config says of how it computes, or nothing for a module with no config."""
    config: Any = getattr(model, "config", None)
    if hasattr(config, "to_dict"):
        config = config.to_dict()
    if not isinstance(config, Mapping):
        return {}
    return {name: value for name, value in config.items() if name not in _IDLE_SETTINGS}


def weights_digest(module: object) -> str:
    """Return a digest of the tensors' bytes, but not of their names, which libraries change between versions."""
    return digest(sorted(tensor_digests(module).values()))


def tensor_digests(module: object) -> dict[str, str]:
    """Return a digest of each tensor in the module's state, by name."""
    state = module.state_dict() if hasattr(module, "state_dict") else {}
    return {
        name: digest_bytes(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
        for name, tensor in state.items()
        if isinstance(tensor, torch.Tensor)
    }
