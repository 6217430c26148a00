"""Whether the weights that are meant to train can."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, islice

import torch

from polycorpus.checks.model_runner import ModelRunner
from polycorpus.checks.problems import Finding, describe_error, problem
from polycorpus.checks.rows import Example, RowSample, first_labelled
from polycorpus.checks.trial.precision import HALF_PRECISION

_MORE_TRIES = 3
# Stock architectures carry these, and never use them in some configurations.
_SPARE = re.compile(
    r"pooler|contact_head|masked_spec_embed|mask_token|position_embeddings|(lm_head|predictions)\.bias"
    r"|vqmodel|generation_(aligner|embeddings|head)"  # with which Janus draws pictures
)
_EXPERTS = re.compile(r".*?expert")
# A tower's name, and the inputs without which it does not run.
_TOWERS = (
    (re.compile(r"vision|visual|image_|projector|connector|merger|cross_attn_|perceiver"), r"pixel|image|mm_encoder"),
    (re.compile(r"audio_tower|audio_model|embed_audio"), r"input_features|audio"),
    (re.compile(r"video"), r"video"),
)
_NO_GRADIENT_FIX = (
    "Freeze them with requires_grad_(False), or leave them out of LoRA's target_modules. If they should learn, look "
    "for a detach or a no_grad on their way to the loss; checkpointing with LoRA needs use_reentrant=False."
)


def check_types(model: torch.nn.Module) -> Iterator[Finding]:
    """Find a model with no trainable weights, or with trainable weights in 16 bits."""
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if not trainable:
        fix = "Call requires_grad_(True) on what should learn; load a PEFT adapter with is_trainable=True."
        yield problem("no_gradient", "No weight is trainable, so none gets a gradient", fix)
    in_16_bits = [name for name, weight in trainable.items() if weight.dtype in HALF_PRECISION]
    if in_16_bits:
        kind = str(trainable[in_16_bits[0]].dtype).removeprefix("torch.")
        listed = _listed(in_16_bits)
        fault = f"The master weights are 16-bit ({kind}), in which small updates round to nothing: {listed}"
        fix = "Load the model with dtype=torch.float32, and set bf16=True in TrainingArguments to compute in 16 bits."
        yield problem("narrow_weights", fault, fix)


def try_gradients(runner: ModelRunner, sample: RowSample) -> Iterator[Finding]:
    """Find trainable weights with no finite gradient. One of zeros counts: half of a new LoRA has that."""
    names = {weight: name for name, weight in runner.model.named_parameters() if weight.requires_grad}
    finite: dict[str, torch.Tensor] = {}

    def record_gradient(weight: torch.nn.Parameter) -> None:
        assert weight.grad is not None
        finite[names[weight]] = weight.grad.to_dense().isfinite().all() & finite.get(names[weight], True)
        weight.grad = None  # so that the gradients never fill the memory together

    shortest = sample.shortest_by_inputs()
    inputs = " ".join(name for example in shortest for name in example.inputs)
    drops_layers = any(getattr(part, "layerdrop", False) for part in (runner.config, *runner.model.modules()))
    missing = list(names.values())
    with ExitStack() as hooks, torch.enable_grad():
        for weight in names:
            hooks.enter_context(weight.register_post_accumulate_grad_hook(record_gradient))
        for number, example in enumerate([*shortest, *islice(cycle(sample.examples), _MORE_TRIES)]):
            if not missing:
                break
            # Layers may be dropped at random, but not in evaluation, so the first further try evaluates.
            evaluates = drops_layers and number == len(shortest)
            runner.model.train(not evaluates)
            try:
                _backward(runner, example)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                fault = f"{runner.name} evaluates row {example.name}, but cannot train on it. {describe_error(error)}"
                yield problem("batch", fault, "Run model.train()(**batch).loss.backward() to see where.")
                return
            missing = [name for name in names.values() if name not in finite]
            if number >= len(shortest) - 1:
                missing = [name for name in missing if not _may_be_unreached(name, finite, inputs)]
    unreached = [name for name in names.values() if name not in finite]
    if missing:
        yield problem("no_gradient", f"Trainable weights get no gradient: {_listed(missing)}", _NO_GRADIENT_FIX)
    elif unreached:
        yield f"These rows did not reach {_listed(unreached)}, as is usual for experts, towers and spare parts."
    broken = [name for name, is_finite in finite.items() if not is_finite]
    if broken:
        fix = "Find the operation with torch.autograd.detect_anomaly(); float16 may need bfloat16 in its place."
        yield problem("gradient_not_finite", f"The loss is finite, but not the gradients of {_listed(broken)}", fix)


def _backward(runner: ModelRunner, example: Example) -> None:
    """Run a training batch of the example forward and backward."""
    examples = [example]
    if any(isinstance(module, torch.nn.modules.batchnorm._BatchNorm) for module in runner.model.modules()):
        examples.append(example)  # batch normalisation cannot train on one row
    batch = first_labelled(lambda: runner.collate(*examples, training=True))
    if not batch:
        return
    loss = runner.run(batch).loss
    if loss is not None and loss.requires_grad:
        with torch.autocast(runner.trial.device.type, enabled=False):
            loss.backward()


def _may_be_unreached(name: str, reached: dict[str, torch.Tensor], inputs: str) -> bool:
    """Return whether a sound model may leave this weight out of a few batches."""
    if _SPARE.search(name):
        return True
    experts = _EXPERTS.match(name)
    if experts:
        return any(other.startswith(experts[0]) for other in reached)
    for tower_name, tower_inputs in _TOWERS:
        tower = tower_name.search(name)
        if tower is None:
            continue
        if not re.search(tower_inputs, inputs):
            return True
        # LLaVA, for one, stops before its tower's last layer.
        return any(other.startswith(name[: tower.end()]) for other in reached)
    return False


def _listed(names: list[str]) -> str:
    listed = ", ".join(names[:3])
    if len(names) > 3:
        listed += f" and {len(names) - 3:,} more"
    return listed
