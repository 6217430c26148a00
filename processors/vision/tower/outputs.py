"""A picture's cached outputs: as a cell of a row, in a batch, and as the model reads them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from transformers import BatchFeature

from polycorpus.errors import CorpusError
from polycorpus.processors.vision.tower.replay import replay

_EMBEDDINGS = "pooler_output"  # beside it, Qwen3-VL has one more for each of several layers
_CALL = "call"
_END = b"."  # NumPy's format would strip a cell's last zeros


def projected_cell(outputs: Mapping[str, Any]) -> bytes:
    """Return the cell that caches what `get_image_features` gave."""
    return safetensors.torch.save({key: each.cpu().contiguous().clone() for key, each in _flat(outputs).items()}) + _END


def recorded_cell(call: str, tensors: Sequence[torch.Tensor]) -> bytes:
    """Return the cell that caches what `record` gave."""
    numbered = {str(number): each for number, each in enumerate(tensors)}
    return safetensors.torch.save({_CALL: torch.tensor(list(call.encode()), dtype=torch.uint8), **numbered}) + _END


def with_outputs(batch: Mapping[str, Any], cells: Sequence[bytes]) -> dict[str, Any]:
    """Return `batch` with the cached cell of each of its pictures, in place of their pixels."""
    kept = {name: value for name, value in batch.items() if not name.startswith("pixel_")}
    if not cells:
        return kept
    pictures = [safetensors.torch.load(bytes(cell).removesuffix(_END)) for cell in cells]
    if _CALL not in pictures[0]:
        return kept | {"mm_encoder_outputs": {"image": _joined(pictures)}}
    calls = [picture.pop(_CALL).numpy().tobytes().decode() for picture in pictures]
    tensors = [[picture[str(number)] for number in range(len(picture))] for picture in pictures]
    return kept | {"mm_encoder_outputs": {"image": _Unprojected({"tensors": tensors, "calls": calls})}}


def project_in_step(owner: torch.nn.Module) -> None:
    """Make `owner` run its projector on the batches that need it, inside its own `forward` as DDP requires."""
    if _project not in owner._forward_pre_hooks.values():
        owner.register_forward_pre_hook(_project, with_kwargs=True)


@torch.compiler.disable
def _project(owner: torch.nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    cached = (kwargs.get("mm_encoder_outputs") or {}).get("image")
    if not isinstance(cached, _Unprojected):
        return None
    pictures = [_flat(replay(owner, *each)) for each in zip(cached["calls"], cached["tensors"], strict=True)]
    return args, kwargs | {"mm_encoder_outputs": {**kwargs["mm_encoder_outputs"], "image": _joined(pictures)}}


def _flat(outputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """Return one tensor for each output and layer, under a key that says whether it was a tensor or a list."""
    flat = {}
    for name in outputs:
        if name == _EMBEDDINGS:
            layers = [outputs[name]]
        elif name.startswith("deepstack"):
            layers = outputs[name]
        else:
            continue
        for number, layer in enumerate(layers):
            if torch.is_tensor(layer):
                flat[f"{name} {number:03} tensor"] = layer
            else:
                flat[f"{name} {number:03} list"] = torch.cat(list(layer))
    return flat


def _joined(pictures: Sequence[Mapping[str, torch.Tensor]]) -> "_Outputs":
    """Join the pictures' flat outputs in the form that `get_image_features` gives for a batch."""
    layers = defaultdict(list)
    for key in sorted(pictures[0]):
        name, _, form = key.split()
        pieces = [picture[key] for picture in pictures]
        layers[name].append(pieces if form == "list" else torch.cat(pieces))
    return _Outputs({**layers, _EMBEDDINGS: layers[_EMBEDDINGS][0]})


class _Outputs(BatchFeature):
    """Stands for a `ModelOutput`, which a `DataLoader` cannot pin."""

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())


class _Unprojected(_Outputs):
    @property
    def pooler_output(self) -> Any:
        raise CorpusError(
            "This batch holds what comes before the projector, and this model has not been set up to go on from there. "
            "Give this very model to the processor as frozen=, or to the collator as model=."
        )
