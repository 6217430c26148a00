"""A run that may leave out logits, beside the same run with all of them."""

import torch
from transformers import Trainer, TrainerCallback

from polycorpus import ExactResume
from polycorpus.checks.trial.models import stock_model
from support import runs


class EveryLogit(Trainer):
    def compute_loss(self, *given, **named):
        return super().compute_loss(*given, **named)


class Gradients(TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_pre_optimizer_step(self, args, state, control, model, **kwargs):
        self.seen += [weight.grad.flatten().clone() for weight in model.parameters() if weight.grad is not None]


def with_large_vocabulary(dna):
    def model():
        (made := dna.model()).resize_token_embeddings(1024, mean_resizing=False)
        return made

    return dna._replace(model=model)


def trained(cls, chosen, folder, **settings):
    """The loss, all gradients, and how many positions the head ran on in the real steps."""
    torch.manual_seed(0)
    model, collator, gradients, positions = chosen.model(), chosen.collator(), Gradients(), []
    head = stock_model(model).get_output_embeddings()
    head.register_forward_hook(lambda _, __, out: positions.append(out[..., 0].numel() * torch.is_grad_enabled()))
    steps = {"max_steps": 2, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "optim": "sgd"}
    args = runs.arguments(folder, max_grad_norm=0, use_cpu=True, **steps | settings)
    callbacks = [gradients, ExactResume(collator)] if hasattr(collator, "processor") else [gradients]
    loss = cls(model, args, collator, chosen.load(), callbacks=callbacks).train().training_loss
    return loss, torch.cat(gradients.seen), sum(positions)


def compared(chosen, folder, classes=(Trainer, EveryLogit), **settings):
    """The share of the positions that were kept, and the relative errors."""
    ours, whole = (trained(cls, chosen, folder, **settings) for cls in classes)
    gradient = float((ours[1] - whole[1]).norm() / whole[1].norm())
    return {"share": ours[2] / whole[2], "loss": abs(ours[0] / whole[0] - 1), "gradient": gradient}
