"""The kinds of corpus, the families of models, and where each public name lives."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from polycorpus.errors import OptionError
from polycorpus.families import asr, codec_lm, csm, dna, midi, music, vision_chat
from polycorpus.families.base import ANY_MODEL, Family, Target, class_name, resolve

# Each kind's builder: a class, or the module of ours that holds it.
KINDS: dict[str, Target] = {
    kind: f"builders.{kind}.{kind}"
    for kind in ("speech", "vision", "midi", "dna", "variants", "regions", "music", "latents")
}
# A kind's first family is its default.
_OURS = (
    csm.FAMILY,
    asr.FAMILY,
    codec_lm.FAMILY,
    vision_chat.FAMILY,
    midi.FAMILY,
    dna.FAMILY,
    dna.VARIANTS,
    dna.REGIONS,
    music.FAMILY,
    music.LATENTS,
)
FAMILIES = {family.name: family for family in _OURS}

_NAMES = (
    *(str(target) for family in _OURS for target in (family.processor, family.collator) if target),
    "builders.base:CorpusBuilder",
    "builders.corpus.records:Record",
    "builders.corpus.records:Source",
    "collators.base:CorpusCollator",
    "collators.sequences:SequenceCollator",
    "errors:BadRecord",
    "errors:CorpusError",
    "errors:CorpusWarning",
    "evaluation:as_eval",
    "media.audio:read_audio",
    "media.image:read_image",
    "mixing:by_corpus",
    "mixing:mix",
    "options:option",
    "packing:pack",
    "checks.check:check",
    "preview.show:show",
    "builders.processing:process",
    "processors.base:CorpusProcessor",
    "recipes.prediction.api:predict",
    "recipes.scoring.api:evaluate",
    "registry:register",
    "reports:report",
    "training.accumulation:accumulation_steps",
    "training.callbacks.exact_resume:ExactResume",
    "training.callbacks.variant_scores:VariantScoreCallback",
    "training.callbacks.variant_scores:score_variants",
    "training.loader.api:dataloader",
    "training.loading:load_model",
    "training.models.acestep:AceStepForTraining",
    "training.models.csm:CSMForTraining",
    "training.models.weighted_lm:WeightedLM",
    "training.trainer:CorpusTrainer",
)
PUBLIC_NAMES = {name: module for module, name in (target.split(":") for target in _NAMES)}


def register(
    name: str,
    *,
    builder: type | None = None,
    processor: type | None = None,
    collator: type | None = None,
    model_types: Sequence[str] = (),
    view: type | None = None,
    recipe: Callable[..., Any] | None = None,
    predict: Callable[..., Any] | None = None,
) -> None:
    """Add a kind of corpus, a family of models, or both. Registering a name of your own again replaces it.

    Args:
        name: A kind's, as in `load_dataset("./builders/<name>")`, or a family's, as in `--family <name>`.
        builder: The `CorpusBuilder` of a new kind.
        processor: The family's `CorpusProcessor`. Its `kinds` are those that the family serves.
        collator: The family's `CorpusCollator`.
        model_types: Those of the checkpoints for which the commands choose this family.
        view: What draws its batches in a preview. By default they are shown as tokens.
        recipe: Makes the model for `polycorpus train`, from `--model` and the processor.
        predict: Returns a prediction for each row, from the model, the processor and a batch without its labels.
    """
    given = {"CorpusBuilder": builder, "CorpusProcessor": processor, "CorpusCollator": collator}
    for base, cls in given.items():
        if cls is not None and not (isinstance(cls, type) and issubclass(cls, resolve(f"{PUBLIC_NAMES[base]}:{base}"))):
            raise OptionError(f"register({name!r}) takes a subclass of polycorpus.{base}, not {cls!r}.")
    if collator is None and (builder is None or processor or model_types or view or recipe or predict):
        raise OptionError(f"register({name!r}) needs builder= for a kind of corpus, or collator= for a family.")
    if (builder and isinstance(KINDS.get(name), str)) or (collator and FAMILIES.get(name) in _OURS):
        raise OptionError(f"{name!r} is polycorpus's own: register yours under another name.")
    if builder:
        if getattr(builder, "KIND", None) != name:
            raise OptionError(f"To be registered as {name!r}, {builder.__name__} needs KIND = {name!r}.")
        KINDS[name] = builder
    if collator:
        kinds = tuple(getattr(processor, "kinds", [getattr(collator, "kind", "")]))
        if not set(kinds) <= set(KINDS):
            raise OptionError(f"The family {name!r} is for {kinds}, but the kinds of corpus are {', '.join(KINDS)}.")
        if processor is None and getattr(collator, "processor", True) is not None:
            raise OptionError(f"{name!r} needs processor=, or a collator with `processor: ClassVar = None`.")
        types = (model_types,) if isinstance(model_types, str) else tuple(model_types)
        parts: dict[str, Any] = {"processor": processor, "collator": collator, "view": view, "load_model": recipe}
        FAMILIES[name] = Family(name=name, kinds=kinds, options=collator, model_types=types, predict=predict, **parts)


def builder_class(kind: str) -> Any:
    module = KINDS[kind]
    if not isinstance(module, str):
        return module
    members = vars(import_module(f"polycorpus.{module}")).values()
    return next(each for each in members if getattr(each, "KIND", None) == kind)


def encode_plain_row(kind: str, processor: Any, stamp: str, row: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Run one row through its kind's pipeline, for a collator, which imports no builder. Returns rows and skips."""
    return resolve("builders.in_memory.collated:encode_row")(kind, processor, stamp, row)


def leak_finders() -> tuple[Any, Any]:
    """Return `leaked_rows` and `HeldOutContent` of the engine, for a mix, which imports no builder."""
    module = "builders.engine.near.stored_rows"
    return resolve(f"{module}:leaked_rows"), resolve(f"{module}:HeldOutContent")


def families_of(kind: str) -> list[Family]:
    return [family for family in FAMILIES.values() if kind in family.kinds]


def processor_names(kind: str) -> list[str]:
    """Return the classes that can process this kind's rows, for messages."""
    return list(dict.fromkeys(class_name(family.processor) for family in families_of(kind) if family.processor))


def choose_family(kind: str, checkpoint: str | None = None, name: str | None = None, stamp: str = "") -> Family | None:
    """Return the family of this `name`; else of the rows' `stamp` or the `checkpoint`; else the kind's default."""
    families = families_of(kind)
    if name is not None:
        if FAMILIES.get(name) not in families:
            known = ", ".join(family.name for family in families) or "none"
            raise OptionError(f"There is no family {name!r} for {kind}, which has: {known}. --plugin adds your own.")
        return FAMILIES[name]
    saved, model_type = stamp.partition("/")[0], None
    if len(families) > 1 and checkpoint and checkpoint != "default":
        saved = _setting(checkpoint, "polycorpus_processor.json", "processor_class")
        saved = saved or _setting(checkpoint, "processor/polycorpus_processor.json", "processor_class")
        model_type = _setting(checkpoint, "config.json", "model_type")
    families = [each for each in families if each.processor and class_name(each.processor) == saved] or families
    serving = [each for wanted in (model_type, ANY_MODEL) for each in families if wanted in each.model_types]
    return next(iter(serving if model_type and serving else families), None)


def _setting(checkpoint: str, file: str, key: str) -> Any:
    """Return a checkpoint's setting, or None if it cannot be read: whatever loads the checkpoint next tells why."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(checkpoint, file) if Path(checkpoint).is_dir() else Path(hf_hub_download(checkpoint, file))
        return json.loads(path.read_bytes()).get(key)
    except (OSError, ValueError):
        return None
