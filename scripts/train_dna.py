"""Train a masked, diffusion or causal language model on genomes, and score variants with it."""

from collections.abc import Sequence
from typing import Any

from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, PreTrainedModel

from polycorpus.builders.dna.options import WINDOW_SIZE
from polycorpus.checks.trial.model_inputs import accepted_inputs
from polycorpus.collators.dna import DataCollatorForDNA
from polycorpus.collators.variants import DataCollatorForVariants
from polycorpus.errors import OptionError
from polycorpus.families.dna import RECIPE, SUPERVISED
from polycorpus.processors.dna.processor import DNAProcessor
from polycorpus.protocol import Row
from polycorpus.scripts.cli import exit_on_error
from polycorpus.scripts.running.dna_run import has_causal_config, load_config, load_model, own_objective, sampled, start
from polycorpus.scripts.running.recipe import Result, Run
from polycorpus.scripts.running.variant_sets import load_variant_sets, write_scores
from polycorpus.scripts.train_regions import train_on_labels
from polycorpus.training.callbacks.variant_scores import VariantScoreCallback, score_variants
from polycorpus.training.models.causality import is_causal
from polycorpus.training.models.weighted_lm import WeightedLM
from polycorpus.training.ranks.sharded import sample_once

_PROMPT_TOKENS = 16


def main(argv: Sequence[str] | None = None) -> Result:
    run, processor = start(RECIPE, argv)
    flags, arguments = run.flags, run.arguments
    flags.objective = flags.objective or own_objective(run)
    if flags.objective in SUPERVISED:
        if flags.variants:
            raise OptionError(f"--variants are scored by a language model, not with --objective {flags.objective}.")
        columns = flags.label_column and flags.label_column.split(",")
        return train_on_labels(run, processor, window_size=flags.window_size, label_column=columns)

    # `WeightedLM` weighs the repeats.
    collator = DataCollatorForDNA(processor, **run.options(DataCollatorForDNA, soft_masked_weight=None))
    scorer = DataCollatorForVariants(processor, **run.options(DataCollatorForVariants))
    model = run.with_lora(WeightedLM(_model(run, processor), flags.soft_masked_weight, causal=flags.objective == "clm"))
    data = run.load(processor, window_size=flags.window_size)
    sets, signs = load_variant_sets(flags, (flags.window_size or WINDOW_SIZE) // 2 * 2)

    callbacks, batch_size = [], arguments.per_device_eval_batch_size
    if labelled := {name: rows for name, rows in sets.items() if any(label is not None for label in rows["label"])}:
        signs = {name: signs[name] for name in labelled}
        callbacks.append(VariantScoreCallback(labelled, scorer, sign=signs, batch_size=batch_size))
    trainer = run.train(model, sampled(run, data), collator, callbacks=callbacks)
    run.save(trainer, processor)
    for name, rows in sets.items():
        scores = score_variants(model, rows, scorer, batch_size=batch_size)
        if arguments.should_save:
            write_scores(run.output_dir / f"scores_{name}.tsv", rows, scores)
    if flags.objective == "clm" and model.can_generate():
        row = next(iter(data["train"]))
        if (sample := sample_once(trainer, lambda: _sample(run, model, processor, row))) is not None:
            (run.output_dir / "sample.fa").write_text(f">sample\n{sample}\n")
    return run.result(trainer, data)


def _model(run: Run, processor: DNAProcessor) -> PreTrainedModel:
    flags, causal = run.flags, run.flags.objective == "clm"
    if not causal and has_causal_config(load_config(run)):
        raise OptionError(f"--objective {flags.objective} needs a masked model, but {flags.model} is causal.")
    model = load_model(run, processor, AutoModelForCausalLM if causal else AutoModelForMaskedLM)
    if causal and not is_causal(model, processor):  # it would see its targets
        raise OptionError(f"--objective clm needs a causal model, but {flags.model} attends in both directions.")
    if model.can_generate():
        spare = range(processor.vocab_size, getattr(model.config, "vocab_size", 0))
        model.generation_config.suppress_tokens = list(spare) or None
    return model


def _sample(run: Run, model: Any, processor: DNAProcessor, row: Row) -> str:
    """Return the start of a training row, as the model continues it."""
    ids = row["input_ids"][: max(1, min(_PROMPT_TOKENS, len(row["input_ids"]) // 2))]
    prompt = processor.prompt(processor.decode(ids)).to(model.device)
    room = getattr(model.config, "max_position_embeddings", None) or run.flags.sample_tokens + _PROMPT_TOKENS
    length = max(1, min(run.flags.sample_tokens, room - prompt["input_ids"].shape[1]))
    inputs = accepted_inputs(model, prompt)
    return processor.decode(model.eval().generate(**inputs, do_sample=True, max_new_tokens=length)[0])


if __name__ == "__main__":
    exit_on_error(main)
