"""Running a projector in the step, on the inputs that it had in the build.

No stock model takes a tower's outputs before its projector, and each has its own code around the two. So the step calls
the model's own `get_image_features`, on a shallow copy in which the tower's modules compute nothing: they give NaN in
the shapes that they gave in the build. The projector is the real one, and is handed its recorded inputs. Should a model
read the tower's outputs by any other way, its logits are NaN, and the trial refuses it.
"""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling

from polycorpus.checks.trial.model_trial import ModelTrial
from polycorpus.processors.vision.tower.split import image_inputs


def record(
    owner: PreTrainedModel, inputs: Mapping[str, Any], tower: Sequence[str], entries: Sequence[str]
) -> tuple[str, list[torch.Tensor]]:
    """Return JSON that describes one picture's way to the projector, and the tensors to which it refers."""
    tensors: list[torch.Tensor] = []
    given = image_inputs(owner, inputs)
    call: dict[str, Any] = {"inputs": {}, "tower": {path: [] for path in tower}, "entries": {}}
    for name, value in given.items():
        call["inputs"][name] = _described(value, tensors, _never if name.startswith("pixel_") else _always)

    def run(path: str, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        output = module(*args, **kwargs)
        call["tower"][path].append(_described(output, tensors, lambda each: not each.is_floating_point()))
        return output

    def enter(path: str, _: torch.nn.Module, /, *args: Any, **kwargs: Any) -> None:
        call["entries"][path] = _described([args, kwargs], tensors, _always)
        if len(call["entries"]) == len(entries):
            raise _Recorded

    twin = _standing_in(owner, dict.fromkeys(tower, run) | dict.fromkeys(entries, enter))
    with ModelTrial(twin), suppress(_Recorded):
        twin.get_image_features(**given, return_dict=True)
        raise ValueError("a picture did not reach the projector")
    return json.dumps(call, separators=(",", ":")), tensors


def replay(owner: PreTrainedModel, described: str, tensors: Sequence[torch.Tensor]) -> Any:
    """Return what `owner.get_image_features` gives for the recorded picture, with gradients for its projector."""
    call = json.loads(described)
    weights = (each for path in call["tower"] for each in owner.get_submodule(path).parameters())
    rebuilt = partial(_rebuilt, tensors=tensors, like=next(each for each in weights if each.is_floating_point()))

    def skip(path: str, _: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return rebuilt(call["tower"][path].pop(0))

    def enter(path: str, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        recorded_args, recorded_kwargs = rebuilt(call["entries"].pop(path))
        return module(*recorded_args, **recorded_kwargs)

    twin = _standing_in(owner, dict.fromkeys(call["tower"], skip) | dict.fromkeys(call["entries"], enter))
    return twin.get_image_features(**{name: rebuilt(each) for name, each in call["inputs"].items()}, return_dict=True)


def replaced(root: PreTrainedModel, members: Mapping[str, torch.nn.Module | None]) -> Any:
    """Return a shallow copy of `root` with other modules at these paths. None takes a module or a weight away."""
    twin = copy.copy(root)
    deeper: dict[str, dict[str, torch.nn.Module | None]] = defaultdict(dict)  # by child
    vars(twin).update(_modules=dict(root._modules), _parameters=dict(root._parameters))
    vars(twin).pop("forward", None)  # accelerate's, which would call the original
    for path, member in members.items():
        name, _, rest = path.partition(".")
        if rest:
            deeper[name][rest] = member
        elif member is not None:
            twin._modules[name] = member
        else:
            twin._modules.pop(name, None)
            twin._parameters.pop(name, None)
    twin._modules.update({name: replaced(root._modules[name], inner) for name, inner in deeper.items()})
    return twin


def _standing_in(owner: PreTrainedModel, calls: Mapping[str, Callable[..., Any]]) -> Any:
    """Return a shallow copy of `owner` in which the module at each path calls its function instead."""
    members = {path: _StandIn(owner.get_submodule(path), partial(call, path)) for path, call in calls.items()}
    return replaced(owner, members)


class _Recorded(Exception):
    """The build stops here, so it needs none of the projector's weights."""


class _StandIn(torch.nn.Module):
    """Has the attributes and weights of `real`, but calls `call` with it."""

    def __init__(self, real: torch.nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        self._modules["real"] = real
        self._call = call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._modules["real"], name)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(self._modules["real"], *args, **kwargs)


def _always(_: torch.Tensor) -> bool:
    return True


def _never(_: torch.Tensor) -> bool:
    return False


def _described(value: Any, tensors: list[torch.Tensor], is_kept: Callable[[torch.Tensor], bool]) -> Any:
    """Return `value` as JSON. A tensor that `is_kept` goes into `tensors`, and any other leaves only its shape."""
    if torch.is_tensor(value):
        if not is_kept(value):
            return {"blank": [value.shape, str(value.dtype).removeprefix("torch.")]}
        tensors.append(value.to("cpu", copy=True, memory_format=torch.contiguous_format))
        return {"kept": len(tensors) - 1}
    if isinstance(value, Mapping):
        form = "dict" if type(value) is dict else "output"
        return {form: {name: _described(each, tensors, is_kept) for name, each in value.items()}}
    return [_described(each, tensors, is_kept) for each in value] if isinstance(value, list | tuple) else value


def _rebuilt(value: Any, tensors: Sequence[torch.Tensor], like: torch.Tensor) -> Any:
    """Undo `_described`, on the device and in the precision of `like`. A tensor that was not kept is NaN."""
    match value:
        case {"kept": int(number)}:
            return tensors[number].to(like.device, like.dtype if tensors[number].is_floating_point() else None)
        case {"blank": [shape, str(name)]}:
            dtype = getattr(torch, name)
            blank = like.new_full((), torch.nan) if dtype.is_floating_point else like.new_ones((), dtype=dtype)
            return blank.expand(shape)
        case {"dict": dict(fields)} | {"output": dict(fields)}:
            made: Any = {} if "dict" in value else BaseModelOutputWithPooling()
            for name, each in fields.items():
                made[name] = _rebuilt(each, tensors, like)
            return made
    return tuple(_rebuilt(each, tensors, like) for each in value) if isinstance(value, list) else value
