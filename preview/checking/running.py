"""Running the user's model on batches, and leaving it as it was."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch
from accelerate.utils import send_to_device

from polycorpus.collators.model_inputs import accepted_inputs
from polycorpus.collators.packing.logits import same_random_numbers
from polycorpus.collators.packing.meta_model import stock_model
from polycorpus.collators.packing.precision import mixed_precision
from polycorpus.collators.wrappers import collators_in
from polycorpus.preview.checking.rows import Batch, Collator, Example, label_count

NARROW = {torch.float16, torch.bfloat16}
_OF_ONE_CALL = ("training", "rope_deltas")  # Qwen-VL keeps its last batch's positions


class Outputs(NamedTuple):
    loss: torch.Tensor | None
    logits: torch.Tensor | None
    has_router_loss: bool


class Bench:
    """A model and its collator."""

    def __init__(self, model: torch.nn.Module, collator: Collator) -> None:
        self.model, self.collator = model, collator
        self.stock = stock_model(model)
        self.name, self.config = type(self.stock).__name__, getattr(self.stock, "config", None)
        self.device = next(model.parameters(), torch.empty(0)).device
        self._types = {weight.dtype for weight in model.parameters()}
        self._computed_in: set[Any] = set()
        self._last: Batch = {}
        self.needs_mixed_precision = False

    def collate(self, *examples: Example, training: bool = False) -> Batch:
        """But for `training`, a row gives the same crop and the same masks each time, in any company."""
        marks = {"split": "validation"} if collators_in(self.collator) and not training else {}
        rows = [{**each.row, **marks} for each in examples]
        with nullcontext() if training else same_random_numbers():
            return dict(self.collator(rows))

    def labelled(self, examples: Sequence[Example], least: int = 1) -> Iterator[tuple[Example, Batch]]:
        """Those with so many labels, each with its batch."""
        for example in examples:
            if (count := label_count(batch := self.collate(example))) is None or count >= least:
                yield example, batch

    def run(self, batch: Batch, *, exact: bool = False) -> Outputs:
        """With `exact`, float32 weights compute in float32 if they can, and each run draws the same."""
        self._last = batch
        try:
            outputs = self._forward(batch, exact)
        except torch.OutOfMemoryError:
            raise
        except Exception:  # each kernel has its own error for float32
            if self._types & NARROW or self.needs_mixed_precision:
                raise
            outputs = self._forward(batch, exact, mixed=True)
            self.needs_mixed_precision = True
        if isinstance(outputs, tuple | list) and not hasattr(outputs, "loss"):
            outputs = dict(zip(("loss", "logits"), outputs, strict=False))
        elif not isinstance(outputs, Mapping):
            outputs = {"loss": getattr(outputs, "loss", outputs), "logits": getattr(outputs, "logits", None)}
        loss, logits = outputs.get("loss"), outputs.get("logits")
        loss = loss.sum() if torch.is_tensor(loss) and loss.numel() == 1 else None
        return Outputs(loss, logits if torch.is_tensor(logits) else None, outputs.get("aux_loss") is not None)

    def _forward(self, batch: Batch, exact: bool, mixed: bool = False) -> Any:
        narrow, kind = self._types & NARROW, self.device.type
        precision: Any = nullcontext()
        if mixed or self.needs_mixed_precision:
            precision = mixed_precision(self.device)
        elif exact and not narrow:
            precision = torch.autocast(kind, enabled=False)
        elif narrow and not torch.is_autocast_enabled(kind):  # as such a model is trained
            precision = torch.autocast(kind, max(narrow, key=str))
        with precision, same_random_numbers() if exact else nullcontext():
            return self.model(**accepted_inputs(self.model, send_to_device(batch, self.device)))

    @property
    def rounding(self) -> float:
        """By what share two results of `exact` runs may differ, and mean the same."""
        is_narrow = (self._types | self._computed_in) & NARROW or self.needs_mixed_precision
        if is_narrow or getattr(self.stock, "is_quantized", False):
            return 0.1
        return 1e-4 if self.device.type == "cpu" else 1e-2  # a GPU may round float32 to TF32

    @contextmanager
    def comparing(self) -> Iterator[None]:
        """Notes the types in which the layers compute: accelerate puts its autocast inside `forward`."""
        with ExitStack() as hooks, torch.no_grad():
            for layer in (each for each in self.model.modules() if isinstance(each, torch.nn.Linear)):
                hooks.enter_context(layer.register_forward_hook(self._note_type))
            yield

    def _note_type(self, layer: torch.nn.Module, inputs: Any, output: Any) -> None:
        self._computed_in.add(getattr(output, "dtype", None))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """The model evaluates, with no gradients yet. Its modes, gradients and saved buffers come back.

        What a first call sets up stays, such as caches and transformers' hooks: half of it cannot be undone alone.
        """
        states = [
            (each, {name: vars(each)[name] for name in _OF_ONE_CALL if name in vars(each)})
            for each in self.model.modules()
        ]
        buffers = [
            (module, name, each, each.clone())
            for module in self.model.modules()
            for name, each in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set
        ]
        weights = [(each, each.grad, each._version) for each in self.model.parameters()]
        try:
            self.model.eval().zero_grad()
            yield
        finally:
            # RWKV scales its weights down to evaluate, notes that, and scales them back when it next trains.
            if any(weight._version != version for weight, _, version in weights):
                with torch.no_grad(), suppress(Exception):
                    self.model.train()
                    self.run(self._last)
            for module, state in states:
                vars(module).update(state)
            for module, name, buffer, values in buffers:
                setattr(module, name, buffer)
                if not torch.equal(buffer, values):
                    buffer.detach().copy_(values)
            for weight, gradient, _ in weights:
                weight.grad = gradient


def distance(logits: torch.Tensor, others: torch.Tensor) -> float:
    """The mean over positions, as a share of the logits' size."""
    logits, others = (each.float().clamp(-1e4, 1e4) for each in (logits, others))  # a banned token has -inf
    return float(((logits - others).norm(dim=-1) / others.norm(dim=-1).clamp(min=1e-12)).mean())
