"""Synthetic soft-masked rows, and a plain loop that `WeightedLM` is compared with."""

import copy

import torch
from transformers import Trainer

from polycorpus import DataCollatorForDNA, DNAProcessor, WeightedLM, as_eval
from polycorpus.scripts.demos.dna import tiny_causal_lm
from support import runs
from support.dna import soft_masked_bases

PROCESSOR = DNAProcessor()
# Evaluation rows keep their masks, and these differ widely in length and in their share of repeats.
CASES = (str.lower, str.upper, str.lower, str)
ROWS = as_eval([{"seq": CASES[number % 4](soft_masked_bases(30 + 20 * number, number))} for number in range(8)])
ONE_SGD_STEP = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0}


def plain_loss(model, batch, weight, causal):
    log_probabilities = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits.log_softmax(-1)
    total = weights = 0
    for row, position in (batch["labels"] != -100).nonzero().tolist():
        if position or not causal:
            share = weight if batch["soft_masked"][row, position] else 1
            total = total - share * log_probabilities[row, position - causal, batch["labels"][row, position]]
            weights += share
    return total / weights


def after_a_plain_step(model, objective):
    model = copy.deepcopy(model)
    loss = plain_loss(model, DataCollatorForDNA(PROCESSOR, objective)(ROWS), 0.1, objective == "clm")
    loss.backward()
    torch.optim.SGD(model.parameters(), 1.0).step()
    return loss.item(), model.state_dict()


def trainer_for(model, arguments, objective, **more):
    return Trainer(model, arguments, DataCollatorForDNA(PROCESSOR, objective), ROWS, **more)


def plain_metrics(model, objective, rows, prefix="eval"):
    batch = DataCollatorForDNA(PROCESSOR, objective)(rows)
    weights = {"loss": 0.1, "unweighted_loss": 1, "non_repeat_loss": 0}
    return {f"{prefix}_{name}": plain_loss(model, batch, w, objective == "clm").item() for name, w in weights.items()}


def on_this_rank(folder):
    """Train and evaluate on two ranks. Return what Trainer and the plain loop found, and how far they differ."""
    torch.manual_seed(0)  # each rank makes the same model
    model = tiny_causal_lm(initializer_range=0.5)
    loss, expected = after_a_plain_step(model, "clm")
    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 2}
    logged = {"logging_strategy": "steps", "logging_steps": 1}  # only a logged loss is averaged over the ranks
    arguments = runs.arguments(folder, **logged, **sizes, **ONE_SGD_STEP)
    trainer = trainer_for(WeightedLM(model, 0.1), arguments, "clm")
    found = {"loss": trainer.train().training_loss, **trainer.evaluate(ROWS[:7])}
    plain = {"loss": loss, **plain_metrics(model, "clm", ROWS[:7])}
    error = max(float((weights - expected[name]).abs().max()) for name, weights in model.state_dict().items())
    return {"found": {name: found[name] for name in plain}, "plain": plain, "weight error": error}
