"""The recipe of a family that has none of its own."""

from collections.abc import Sequence

import transformers

from polycorpus.families.base import Family, Recipe, resolve
from polycorpus.processors.base import CONFIG_NAME, Checkpoint, CorpusProcessor
from polycorpus.processors.whole_weights import whole_weights
from polycorpus.scripts.flags import load_processor
from polycorpus.scripts.running.recipe import Result, Run


def train(family: Family, recipe: Recipe, argv: Sequence[str]) -> Result:
    run = Run.start(recipe, argv)
    name = run.processor_source
    # A processor that cannot be made from a model's own files starts as its default.
    loader = resolve(family.processor or CorpusProcessor)
    is_new = loader.load_stock.__func__ is vars(CorpusProcessor)["load_stock"].__func__
    is_new = is_new and not Checkpoint(name).file(CONFIG_NAME)
    with whole_weights():
        processor = load_processor(run.kind, "default" if is_new else name, family.name)
    collator = family.make_collator(processor, **run.options(family.options))
    if callable(family.recipe):
        model = family.recipe(run.outputs.base, processor)
    else:
        architecture = (run.pretrained(transformers.AutoConfig).architectures or ["AutoModelForCausalLM"])[0]
        model = run.pretrained(getattr(transformers, architecture, transformers.AutoModelForCausalLM))
    data = run.load(processor)
    trainer = run.train(run.with_lora(model), data, collator)
    run.save(trainer, processor)
    return run.result(trainer, data)
