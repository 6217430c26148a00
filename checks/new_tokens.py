"""Whether the labels hold tokens that are new to the model, in embeddings that cannot learn them."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch
from transformers import PreTrainedModel
from transformers.utils import cached_file

from polycorpus.checks.problems import Finding, problem
from polycorpus.checks.trial.models import stock_model

_ROWS_AT_ONCE = 4096
_AT_THE_MEAN = 1e-3  # of the table's spread; `resize_token_embeddings` puts new rows within 3e-5 of it
_STANDARD_ERRORS = 6
_FIX = (
    "Call requires_grad_(True) on model.get_input_embeddings() and model.get_output_embeddings(), or list them in "
    "LoRA's modules_to_save."
)


@torch.no_grad()
def find_frozen_new_tokens(model: torch.nn.Module, labelled: set[int]) -> Iterator[Finding]:
    """Find labelled tokens whose rows are frozen, and still as `resize_token_embeddings` left them."""
    stock = stock_model(model)
    if not (labelled and isinstance(stock, PreTrainedModel)):
        return
    try:
        layers = {"output layer": stock.get_output_embeddings(), "embedding": stock.get_input_embeddings()}
    except NotImplementedError:  # a model of sound has no embedding of tokens
        return
    if None in layers.values():
        return
    found = {}
    for name, layer in layers.items():
        table = getattr(layer, "weight", None)
        if table is None or table.ndim != 2 or not table.is_floating_point() or table.is_meta:
            continue
        candidates = labelled - _trainable_rows(layer, labelled) - {getattr(layer, "padding_idx", None)}
        frozen = sorted(token for token in candidates if 0 <= token < len(table))
        if not frozen:
            continue
        new = _at_the_mean(table, frozen) or _as_initialised(stock, table, frozen)
        if new:
            found[name] = new
    tokens = sorted({token for new in found.values() for token in new})
    if tokens:
        fault = f"{len(tokens):,} of the labelled tokens, such as id {tokens[0]:,}, are new to the model, and their "
        fault += f"rows in the {' and the '.join(found)} are frozen at their first values, so it cannot learn them"
        yield problem("frozen_new_tokens", fault, _FIX)


def _trainable_rows(layer: torch.nn.Module, tokens: set[int]) -> set[int]:
    """Return those of the tokens whose rows can change: by themselves, through LoRA, or as PEFT's trainable tokens."""
    trainable = [name for name, weight in layer.named_parameters() if weight.requires_grad]
    if any("trainable_tokens" not in name for name in trainable):
        return tokens
    if not trainable:
        return set()
    rows = set()
    for module in layer.modules():
        by_adapter = getattr(module, "token_indices", None)
        if isinstance(by_adapter, dict):
            for indices in by_adapter.values():
                rows.update(indices)
    return rows


def _at_the_mean(table: torch.Tensor, tokens: list[int]) -> list[int]:
    """Return the tokens whose rows equal the mean of all, as new ones do by default."""
    mean = torch.stack([rows.float().sum(0) for rows in table.split(_ROWS_AT_ONCE)]).sum(0) / len(table)
    spread = (table[:: math.ceil(len(table) / _ROWS_AT_ONCE)].float() - mean).norm(dim=1).mean()
    tolerance = _AT_THE_MEAN * spread + torch.finfo(table.dtype).eps * mean.norm()
    distances = torch.cat([(rows.float() - mean).norm(dim=1) for rows in table[tokens].split(_ROWS_AT_ONCE)])
    return [token for token, is_near in zip(tokens, (distances < tolerance).tolist(), strict=True) if is_near]


def _as_initialised(model: PreTrainedModel, table: torch.Tensor, tokens: list[int]) -> list[int]:
    """Return the tokens beyond the model's first vocabulary, if their rows look like a random initialisation."""
    size = _first_vocab_size(model)
    new = [token for token in tokens if token >= size]
    if not new:
        return []
    values = table[new[:_ROWS_AT_ONCE]].float()
    expected = getattr(model.config.get_text_config(), "initializer_range", None) or 0.02
    error = float(values.square().mean().sqrt()) / expected - 1
    return new if abs(error) < _STANDARD_ERRORS / math.sqrt(2 * values.numel()) else []


def _first_vocab_size(model: PreTrainedModel) -> float:
    """Return the size from before any resizing, which the decoder and the checkpoint's own config still have."""
    sizes = [getattr(model.get_decoder(), "vocab_size", None)]
    with suppress(OSError, ValueError):
        path = model.name_or_path and cached_file(model.name_or_path, "config.json", local_files_only=True)
        if path:
            config = json.loads(Path(path).read_text(encoding="utf-8"))
            sizes.append((config.get("text_config") or config).get("vocab_size"))
    return min((size for size in sizes if isinstance(size, int)), default=math.inf)
