"""Models of DNA: language models, the scoring of variants with them, and models that predict a label."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from polycorpus.errors import OptionError
from polycorpus.families.base import SMALL_CONFIG, Family, PredictorSpec, RecipeSpec, SequenceOptions, Snippet
from polycorpus.families.prediction import GenerationOptions, PredictorOptions
from polycorpus.options import option

Objective = Literal["mlm", "dlm", "clm", "classification", "regression"]
SUPERVISED = ("classification", "regression")
_LONGEST_WHOLE_RECORD = 10_000  # bases
_OBJECTIVES = "masked, diffusion or causal; or to predict each row's label"


@dataclass(eq=False)
class NucleotideOptions(SequenceOptions):
    # A keyword, so that `objective` comes second.
    max_length: int | None = option(None, "tokens a row; longer ones are cut", minimum=1, kw_only=True)
    objective: Objective = option("mlm", _OBJECTIVES)


@dataclass(eq=False, kw_only=True)
class DNAOptions(NucleotideOptions):
    mlm_probability: float = option(0.15, "share of the bases that mlm labels", minimum=0, maximum=1)
    reverse_complement: bool | None = option(None, "flip half of the training rows (default: not if they have labels)")
    soft_masked_weight: float | None = option(None, "a lowercase base's weight in the loss", minimum=0)


@dataclass(eq=False)
class VariantsOptions(NucleotideOptions):
    objective: Literal["mlm", "dlm", "clm"] | None = option(  # type: ignore[assignment]
        None, "masked, diffusion or causal (default: what the model is)"
    )
    _: KW_ONLY
    both_strands: bool = option(False, "score each variant on the reverse strand too")


@dataclass
class SharedRecipeOptions(DNAOptions):
    """The options of both recipes for DNA."""

    from_scratch: bool = option(False, "take only --model's config, with new weights")
    trust_remote_code: bool = option(False, "run the code that --model comes with")
    total_batch_size: int | None = option(None, "rows an update, on all devices; sets the accumulation steps")
    max_validation_rows: int | None = option(None, "evaluate on so many rows at most", minimum=1)
    num_labels: int | None = option(None, "the number of classes (default: as many as the rows have)", minimum=2)


@dataclass
class RegionsRecipeOptions(SharedRecipeOptions):
    objective: Literal["classification", "regression"] | None = option(  # type: ignore[assignment]
        None, "what the label is (default: regression with --signal, and else classification)"
    )


@dataclass
class DNARecipeOptions(SharedRecipeOptions):
    objective: Objective | None = option(None, f"{_OBJECTIVES} (default: what --model is)")  # type: ignore[assignment]
    both_strands: bool = option(False, "score each variant on the reverse strand too")
    window_size: int | None = option(None, "bases a row and a variant (default: 512; a table's rows stay whole)")
    soft_masked_weight: float = option(0.01, "a lowercase base's weight in the loss")
    sample_tokens: int = option(100, "the most that a causal model adds in sample.fa", minimum=1)
    variants: list[str] | None = option(
        None,
        'a VCF or table, NAME=PATH, or JSON of "name", "sign" and any options of ./builders/variants; repeatable',
        is_path=True,
    )
    genome: str | None = option(None, "their reference: a path or a URL", is_path=True)
    label_column: str | None = option(None, "their column or INFO key of labels; or the table's, to predict them")
    variant_sign: Literal[1, -1] = option(1, "-1 where a high label means harmful")
    indels: bool = option(False, "score indels too, with a causal model")


@dataclass(kw_only=True)
class DNAPredictorOptions(GenerationOptions):
    max_length: int | None = option(None, "tokens a row; longer ones are cut (default: as in training)", minimum=1)


@dataclass(kw_only=True)
class VariantsPredictorOptions(PredictorOptions):
    max_length: int | None = option(None, "tokens a window; longer ones are cut (default: as in training)", minimum=1)
    both_strands: bool = option(False, "score each variant on the reverse strand too")


def _short_records_whole(given: Mapping[str, Any]) -> dict[str, Any]:
    """Take a FASTA file's short records for sequences to predict, and only its long ones for a genome to cut."""
    is_cut = any(given.get(name) for name in ("window_size", "step", "regions"))
    return {} if is_cut else {"whole_records": _LONGEST_WHOLE_RECORD}


def _on_the_genome(given: dict[str, list[str]]) -> None:
    """Turn `train variants PATH --genome G` into `train dna G --genome G --variants PATH`."""
    if "genome" not in given:
        raise OptionError("Variants are scored, and their genome is trained on: give --genome.")
    given["variants"] = [*given["path"], *given.get("variants", ())]
    given["path"] = given["genome"][-1:]


_CODE = f"""config = ModernBertConfig(
    {SMALL_CONFIG}, pad_token_id=processor.pad_token_id,
    bos_token_id=None, eos_token_id=None, cls_token_id=None, sep_token_id=None,
)
model = polycorpus.WeightedLM(ModernBertForMaskedLM(config))"""
_LABEL_CODE = f"""labels = np.array(next(iter(data.values()))["label"][:])
objective = "classification" if labels.dtype.kind == "i" else "regression"
one_class = objective == "classification" and labels.ndim == 1
config = ModernBertConfig(
    {SMALL_CONFIG}, pad_token_id=processor.pad_token_id,
    bos_token_id=None, eos_token_id=None, cls_token_id=None, sep_token_id=None, classifier_pooling="mean",
    num_labels=int(labels.max()) + 1 if one_class else labels[0].size,
    problem_type="regression" if objective == "regression" else None,
)
model = ModernBertForSequenceClassification(config)"""
_ABOUT = "Train a language model on genomes and score variants, or predict a table's labels."
RECIPE = RecipeSpec("dna", "recipes.dna:DNARecipe", "dna", _ABOUT, DNARecipeOptions)
_PREDICTOR = PredictorSpec(
    "recipes.prediction.dna:DNAPredictor",
    DNAPredictorOptions,
    inherited=("max_length", "window_size", "whole_records"),
    columns=("chrom", "start", "end", "strand"),
    prompt="a sequence, in place of PATH; repeatable",
    reading=_short_records_whole,
)
FAMILY = Family(
    name="dna",
    kinds=("dna",),
    processor="processors.dna.processor:DNAProcessor",
    collator="collators.dna:DataCollatorForDNA",
    options=DNAOptions,
    view="preview.views.dna:DNAView",
    recipe=RECIPE,
    predictor=_PREDICTOR,
    snippet=Snippet("from transformers import ModernBertConfig, ModernBertForMaskedLM", _CODE, None),
)
VARIANTS = Family(
    name="variants",
    kinds=("variants",),
    processor=FAMILY.processor,
    collator="collators.variants:DataCollatorForVariants",
    options=VariantsOptions,
    view="preview.views.dna:VariantsView",
    recipe=RECIPE._replace(
        description="The dna recipe: train on --genome, and score the variants of PATH.", rewrite=_on_the_genome
    ),
    predictor=PredictorSpec(
        "recipes.prediction.dna:VariantsPredictor",
        VariantsPredictorOptions,
        inherited=("max_length", "window_size", "both_strands"),
        columns=("chrom", "pos", "ref", "alt"),
        optional_columns=("label",),
    ),
    # Variants are for scoring: a model learns from their windows as from any DNA.
    snippet=FAMILY.snippet._replace(
        collator="polycorpus.DataCollatorForDNA(processor)",
        after="scores = polycorpus.score_variants(model, {rows}, polycorpus.DataCollatorForVariants(processor))",
    ),
)
REGION_RECIPE = RecipeSpec(
    "regions",
    "recipes.dna_labels:LabelRecipe",
    "regions",
    "Train a model to tell regions of a genome apart, or to predict their signal.",
    RegionsRecipeOptions,
    without=("padding_free", "mlm_probability", "soft_masked_weight"),
)
REGIONS = Family(
    name="regions",
    kinds=("regions",),
    processor=FAMILY.processor,
    collator=FAMILY.collator,
    options=DNAOptions,
    view=FAMILY.view,
    recipe=REGION_RECIPE,
    predictor=_PREDICTOR._replace(optional_columns=("label",), reading=None),
    snippet=Snippet(
        "import numpy as np\nfrom transformers import ModernBertConfig, ModernBertForSequenceClassification",
        _LABEL_CODE,
        None,
        collator="polycorpus.DataCollatorForDNA(processor, objective)",
    ),
)
